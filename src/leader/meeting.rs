//! The leader's side of a [meeting](crate::shared::meeting), for `verify()`.

use std::time::{Duration, Instant};

use pgoutput::{Ending, Lsn, Message, Xid};
use schedule::Turn;
use schedule::meeting::{Commits, Meeting, Stop};

use crate::shared::meeting::{Place, Stand, Step, Ticket};

/// How long apply stands still for a guest. The leader's longest sleep comes on top.
const PATIENCE: Duration = Duration::from_millis(800);

/// A guest is told that commits are remembered for no longer than this many take to apply.
const MILESTONE_TURNS: usize = 1 << 15;

struct Current {
    ticket: Ticket,
    meeting: Meeting,
    stopped_at: Option<Instant>,
}

pub struct Usher {
    place: &'static Place,
    commits: Commits,
    /// The last two turns that were [`MILESTONE_TURNS`] apart, each with the time when it had settled.
    milestones: [(Turn, Instant); 2],
    current: Option<Current>,
}

impl Usher {
    pub fn new(place: &'static Place) -> Self {
        let mut commits = Commits::default();
        // A session's first turn is empty.
        commits.push(Xid::INVALID);
        Self { place, commits, milestones: [(Turn::NONE, Instant::now()); 2], current: None }
    }

    /// Call it for each message that begins or ends a turn.
    #[inline]
    pub fn note(&mut self, message: &Message<'_>) {
        let finish = match *message {
            Message::Begin { xid, .. } => return self.commits.push(xid),
            Message::Finish(finish) => finish,
            Message::Decide(finish) | Message::StreamFinish(finish) => {
                self.commits.push(finish.xid);
                finish
            }
            _ => return,
        };
        if !matches!(finish.ending, Ending::Commit | Ending::CommitPrepared) {
            self.commits.withdraw_last();
        }
    }

    /// Takes the meeting as far as it will go, and returns the last turn that may be assigned.
    pub fn attend(&mut self, assigned: Turn, settled: Turn, applied: Lsn) -> Option<Turn> {
        self.commits.forget_old(settled);
        if settled >= self.milestones[1].0.plus(MILESTONE_TURNS) {
            self.milestones = [self.milestones[1], (settled, Instant::now())];
        }
        let found = self.place.current();
        self.current.take_if(|current| found.is_none_or(|(ticket, _)| ticket != current.ticket));
        let (ticket, step) = found?;
        if step == Step::Requested {
            let meeting = Meeting::begin(assigned);
            self.current = Some(Current { ticket, meeting, stopped_at: None });
        }
        let is_patient =
            |current: &&mut Current| current.stopped_at.is_none_or(|at| at.elapsed() < PATIENCE);
        let Some(Current { meeting, stopped_at, .. }) = self.current.as_mut().filter(is_patient)
        else {
            // If it was not given up just now, an earlier leader began it.
            self.place.answer(ticket, Step::Over);
            return None;
        };
        match step {
            Step::Stopped(Stand { stop: Stop::Passed, .. }) => return None,
            Step::Stopped(_) => return Some(meeting.limit()),
            Step::Offered if meeting.accept(self.place.offered(), &self.commits) => {
                *stopped_at = None
            }
            Step::Resumed => {
                meeting.begin_next_run();
                *stopped_at = None;
            }
            _ => {}
        }
        let stop = meeting.advance(&self.commits, settled, applied);
        let memory = self.milestones[0].1.elapsed();
        let next =
            stop.map_or(Step::Applying, |stop| Step::Stopped(Stand { stop, applied, memory }));
        if next != step {
            self.place.answer(ticket, next);
        }
        match stop {
            Some(Stop::Passed) => return None,
            Some(_) => _ = stopped_at.get_or_insert_with(Instant::now),
            None => {}
        }
        Some(meeting.limit())
    }
}
