//! The state machine by which a worker tries ahead, waits, redoes and commits.
//!
//! Its driver asks a [`Job`] for the [next](Job::next) command. During an attempt it reports what
//! it [meets](Job::meet), and in the end that it has [committed](Job::committed) or
//! [failed](Job::failed). A job makes at most one tentative attempt, which is its first, unless it
//! is a hand of a [deal](Mode::Dealt), which may make one at each transaction:
//!
//! ```text
//! start ──► tentative attempt ──fails───► wait to be the oldest ──recalled──► done
//!   │              │                        ▲           │
//!   └──────────────┼────────────────────────┤           ▼
//!                  └──commits, more to do───┴──── attempt in order ──fails──► a real error
//! ```
//!
//! Where bad transactions are [set aside](Job::allow_setting_aside), an error in the data is not the
//! end: the next attempt stores that transaction, and those around it are redone [in parts](Task::Part).

use pgoutput::Lsn;

use crate::assignment::{Mode, Step};
use crate::attempt::{Attempt, Event, Manner, Reaction};
use crate::failure::{self, ErrorKind, Response, Stage};
use crate::ids::Turn;
use crate::order::{CommitOrder, Wait};
use crate::pace::{Effort, Overrun};
use crate::patience::Patience;
use crate::salvage::Salvage;

/// How often an attempt in order is repeated for an error that may pass.
const REDOS_IN_ORDER: u8 = 2;

/// Of transactions that commit one by one, only the first can run ahead of its turn, and waiting in
/// an open transaction keeps earlier workers from pruning their hot rows. So it pays only if that
/// one is at least one part in this many of the job.
const WORTH_A_HEAD_START: usize = 4;

/// How many turns before its own a run starts to read ahead. Reading takes less time than applying,
/// and a page that is read too early has been written to, or has left the cache, when it is needed.
fn reading_lead(turns: usize) -> usize {
    turns * 2 / 3
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    /// Wait, and then ask again.
    Await(Wait),
    Attempt(Task),
    /// The rest of the job has been recalled, for which those who wait for it must be woken.
    GiveBack,
    /// [Settle](CommitOrder::settle) the [last finished turn](Job::last_finished), if there is one.
    /// The leader takes back any others.
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    /// Follow the steps of all `count` transactions, and end them as one.
    Planned { count: usize },
    /// Follow the steps of the transaction at `index`, which are in its own order, and end it.
    Ahead { index: usize },
    /// Apply all changes of `count` transactions from `index` on, in the publisher's order, and end
    /// them as one. All before them have committed.
    Part { index: usize, count: usize },
    /// Apply the transaction at `index`, change by change, and end it.
    InOrder { index: usize },
    /// Look up the rows of the steps that are [first](Step::is_first), for as long as there
    /// [is time](Job::has_time_to_read), and then [say so](Job::has_read). Finding a row, with the
    /// reading and pruning of its pages, is the part of a transaction that needs no turn.
    ReadAhead,
    /// Apply a stream as it arrives.
    Follow,
}

/// One assignment, or one stream to follow. The default has nothing to do.
#[derive(Clone, Debug, Default)]
pub struct Job {
    /// The turn of each transaction, unless it has been given up.
    turns: Vec<Turn>,
    finished: usize,
    /// The manner of its tentative attempt, if that has yet to be made.
    head_start: Option<Manner>,
    is_dealt: bool,
    /// The turn that its head start waits for, until that has finished.
    gate: Option<Turn>,
    attempt: Option<Attempt>,
    /// Whether the leader has kept the transactions, and can assign them again.
    can_be_given_back: bool,
    redos_left: u8,
    overrun: Overrun,
    /// Whether its changes can be read more than once.
    can_be_redone: bool,
    may_set_aside: bool,
    is_setting_aside: bool,
    /// The transaction of the last step that was taken.
    current: usize,
    salvage: Option<Salvage>,
}

impl Job {
    /// An assignment whose changes can be read again.
    pub fn new(mode: Mode, turns: Vec<Turn>, steps: &[Step]) -> Self {
        assert!(!turns.is_empty() && turns.is_sorted(), "turns are assigned in order");
        let is_rearranged = || steps.iter().zip(0..).any(|(step, index)| step.change != index);
        let first_steps = || steps.iter().take_while(|step| step.transaction == 0).count();
        let head_start = match mode {
            Mode::Merged if turns.len() > 1 || is_rearranged() => {
                assert_eq!(turns[0].plus(turns.len() - 1), turns[turns.len() - 1], "one commit");
                Some(Manner::Merged)
            }
            Mode::Merged | Mode::Separate => {
                match first_steps() * WORTH_A_HEAD_START >= steps.len() {
                    true => Some(Manner::Ahead),
                    false => steps.iter().any(|step| step.is_first).then_some(Manner::Reading),
                }
            }
            Mode::Dealt { .. } => Some(Manner::Ahead),
            Mode::Alone => None,
        };
        let gate = match (mode, head_start) {
            (Mode::Dealt { after }, _) => Some(after),
            (_, Some(Manner::Reading)) => {
                Some(turns[0].previous().minus(reading_lead(turns.len())))
            }
            _ => None,
        };
        Self {
            turns,
            head_start,
            is_dealt: matches!(mode, Mode::Dealt { .. }),
            gate,
            can_be_given_back: mode != Mode::Alone,
            redos_left: REDOS_IN_ORDER,
            can_be_redone: true,
            ..Self::default()
        }
    }

    /// A transaction whose changes pass by only once, so that it cannot be redone.
    pub fn passing(turn: Turn) -> Self {
        Self { turns: vec![turn], ..Self::default() }
    }

    /// A stream that has not ended. If following it fails, the job is done, and its end is another.
    pub fn following() -> Self {
        Self { head_start: Some(Manner::Following), ..Self::default() }
    }

    pub fn next(&mut self, order: &CommitOrder) -> Command {
        assert!(self.attempt.is_none(), "an attempt commits or fails before the next command");
        self.gate.take_if(|gate| order.has_finished(*gate));
        let head_start = self.head_start.take_if(|_| self.gate.is_none());
        if head_start == Some(Manner::Following) {
            return self.start(Attempt::new(Manner::Following, 1, None), Task::Follow);
        }
        let Some(&turn) = self.turns.get(self.finished) else { return Command::Done };
        // The first transaction is never given back for its time, so that each job makes progress.
        if self.can_be_given_back && self.finished > 0 && self.overrun.is_over() {
            order.recall(turn);
            self.give_up();
            return Command::GiveBack;
        }
        let wait = Wait { turn: self.gate.unwrap_or(turn.previous()), has_turn: true };
        let index = self.finished;
        match (head_start, self.gate.is_none() && order.has_finished(wait.turn)) {
            (Some(manner @ Manner::Merged), _) => {
                let count = self.turns.len();
                self.start(Attempt::new(manner, count, Some(wait.turn)), Task::Planned { count })
            }
            (Some(manner @ Manner::Reading), false) => {
                self.start(Attempt::new(manner, 0, Some(wait.turn)), Task::ReadAhead)
            }
            (Some(manner), false) => {
                self.start(Attempt::new(manner, 1, Some(wait.turn)), Task::Ahead { index })
            }
            (_, true) => match self.salvage.map(|salvage| salvage.part(index, self.turns.len())) {
                Some(count @ 2..) if !self.is_setting_aside => self
                    .start(Attempt::new(Manner::Merged, count, None), Task::Part { index, count }),
                _ => self.start(Attempt::new(Manner::InOrder, 1, None), Task::InOrder { index }),
            },
            (None, false) if wait.is_in_vain(order) => {
                self.give_up();
                Command::Done
            }
            (None, false) => {
                assert!(self.can_be_given_back, "what runs alone is assigned as the oldest");
                Command::Await(wait)
            }
        }
    }

    #[inline]
    pub fn meet(&mut self, event: Event, order: &CommitOrder) -> Reaction {
        let attempt = self.attempt.as_mut().expect("events are met in an attempt");
        let reaction = attempt.meet(event, !self.turns.is_empty(), order);
        debug_assert!(reaction != Reaction::StartOver || attempt.is_tentative());
        reaction
    }

    /// Says whether a transaction that fails because of its data is to be stored, from now on.
    pub fn allow_setting_aside(&mut self, is_allowed: bool) {
        self.may_set_aside = is_allowed && self.can_be_redone;
    }

    /// Whether the transaction whose turn it is has failed, and is to be stored.
    pub fn is_setting_aside(&self) -> bool {
        self.is_setting_aside
    }

    /// Records whose change is next, in case that fails.
    #[inline]
    pub fn take_step(&mut self, step: &Step) {
        self.current = step.transaction as usize;
    }

    /// Whether the attempt is at a [part](Task::Part), which should write each row as it comes.
    #[inline]
    pub fn is_salvaging(&self) -> bool {
        self.salvage.is_some() && self.is_merged()
    }

    /// Gives the stream that is being followed its turn.
    pub fn end_stream(&mut self, turn: Turn, order: &CommitOrder) {
        assert!(self.is_following() && self.turns.is_empty(), "a stream ends once");
        assert_eq!(order.finished(), turn.previous(), "its end is assigned as the oldest");
        self.turns.push(turn);
    }

    /// Records that the stream that was being followed has been rolled back, at the leader's word.
    pub fn drop_stream(&mut self) {
        assert!(self.is_following() && self.turns.is_empty(), "it has not ended");
        self.attempt = None;
    }

    pub fn has_time_to_read(&self, order: &CommitOrder) -> bool {
        !Wait { turn: self.turns[0].previous(), has_turn: true }.is_over(order)
    }

    pub fn has_read(&mut self) {
        assert!(self.is_reading(), "any other attempt commits or fails");
        self.attempt = None;
    }

    /// Ends the attempt, whose commit record ends at `local_end`. Returns the last of its turns,
    /// for which those who wait for it must be woken.
    pub fn committed(&mut self, local_end: Lsn, order: &CommitOrder) -> Turn {
        let attempt = self.attempt.take().filter(|attempt| attempt.is_sealed);
        let count = attempt.expect("an attempt is sealed before it commits").count;
        let (first, last) = (self.turns[self.finished], self.turns[self.finished + count - 1]);
        order.finish(first..=last, local_end);
        self.finished += count;
        (self.redos_left, self.is_setting_aside) = (REDOS_IN_ORDER, false);
        self.head_start = self.is_dealt.then_some(Manner::Ahead);
        last
    }

    /// Ends the attempt, which has been rolled back. An attempt that was told to
    /// [start over](Reaction::StartOver) may name any kind of error.
    pub fn failed(&mut self, kind: ErrorKind, order: &CommitOrder) -> Response {
        let is_bad = self.may_set_aside && kind.is_about_data();
        let stage = match self.attempt.take() {
            Some(attempt) if attempt.manner == Manner::Reading => Stage::ReadingAhead,
            Some(attempt) if attempt.is_tentative() => {
                if attempt.manner == Manner::Following {
                    self.give_up();
                }
                // Each failed part is shorter than the last, since it ends before the suspect.
                self.salvage = (is_bad && attempt.count > 1).then(|| Salvage {
                    suspect: self.current.clamp(self.finished, self.finished + attempt.count - 1),
                });
                let is_recalled = self.turn().is_some_and(|turn| order.is_recalled(turn));
                if is_recalled { Stage::Recalled } else { Stage::Tentative }
            }
            // An error that stops apply is tried again, but what is set aside stays so.
            Some(attempt) if !attempt.is_sealed && is_bad && attempt.began_ahead => {
                Stage::Tentative
            }
            Some(attempt) if !attempt.is_sealed && is_bad && !self.is_setting_aside => {
                self.is_setting_aside = true;
                Stage::Lenient
            }
            Some(attempt) if !attempt.is_sealed && self.redos_left > 0 => {
                self.redos_left -= 1;
                Stage::InOrder
            }
            _ => Stage::Final,
        };
        failure::respond(kind, stage)
    }

    /// Counts the time of one step of the work. Waits for other workers are no part of any.
    #[inline]
    pub fn spend(&mut self, step: Effort) {
        self.overrun.add(step);
    }

    /// Whether the attempt is at several transactions, and so is to be [timed](Self::spend) and
    /// [cut short](Self::cut_short) between its changes.
    #[inline]
    pub fn is_timed(&self) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.count > 1 && !attempt.is_sealed)
    }

    /// Recalls the job if its attempt has taken far longer than the leader meant. The driver must
    /// then wake those who wait for it, and start over.
    #[inline]
    pub fn cut_short(&self, order: &CommitOrder) -> bool {
        let is_over = self.is_timed() && self.overrun.is_over();
        if is_over {
            order.recall(self.turns[self.finished]);
        }
        is_over
    }

    /// For a merged attempt, which must not wait for a row in any other way.
    pub fn patience(&self) -> Option<Patience> {
        let wait = || Wait { turn: self.turns[self.finished].previous(), has_turn: true };
        self.is_merged().then(|| Patience::new(wait()))
    }

    /// The first of its turns that has not finished.
    #[inline]
    pub fn turn(&self) -> Option<Turn> {
        self.turns.get(self.finished).copied()
    }

    /// Whether it is a hand of a deal that has begun, so that its waits are for workers that are
    /// running, and short enough to spin through.
    #[inline]
    pub fn is_in_a_deal(&self) -> bool {
        self.is_dealt && self.gate.is_none()
    }

    pub fn last_finished(&self) -> Option<Turn> {
        self.turns[..self.finished].last().copied()
    }

    /// Whether the attempt differs from stock apply's, and can still be undone. Just so long, it
    /// yields when asked to, and holds back the conflicts that it meets.
    #[inline]
    pub fn is_tentative(&self) -> bool {
        self.attempt.as_ref().is_some_and(Attempt::is_tentative)
    }

    /// Whether the attempt is at one transaction, with all earlier ones committed.
    #[inline]
    pub fn is_in_order(&self) -> bool {
        self.is(Manner::InOrder)
    }

    /// Whether the attempt may write rows in another order than the publisher's.
    #[inline]
    pub fn is_merged(&self) -> bool {
        self.is(Manner::Merged)
    }

    /// Whether it is tentative, and yet should be redone only if it must be.
    #[inline]
    pub fn is_firing(&self) -> bool {
        self.is(Manner::Firing)
    }

    #[inline]
    pub fn is_following(&self) -> bool {
        self.is(Manner::Following)
    }

    #[inline]
    pub fn is_reading(&self) -> bool {
        self.is(Manner::Reading)
    }

    #[inline]
    fn is(&self, manner: Manner) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.manner == manner)
    }

    fn start(&mut self, attempt: Attempt, task: Task) -> Command {
        self.attempt = Some(attempt);
        Command::Attempt(task)
    }

    fn give_up(&mut self) {
        self.turns.truncate(self.finished);
    }
}
