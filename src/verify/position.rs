//! Finds a snapshot on each side, such that the two hold the same transactions.

use std::time::{Duration, Instant};

use pgoutput::Lsn;
use schedule::meeting::Stop;

use super::link::{Link, Snapshot};
use super::setback::Setback;
use super::watch::{Applier, Watch};
use crate::failpoint;
use crate::pg::inspection::{Inspection, Moment};
use crate::pg::text::{Text, text};
use crate::pg::wait::{self, WaitEvent};
use crate::pg::{Oid, origin};
use crate::shared::meeting::{Guest, Stand, Step};
use crate::shared::slot::SubscriptionSlot;

/// The leader wakes its guest, so this only bounds how late one notices that there is none.
const NAP: Duration = Duration::from_millis(100);

/// While another backend has a meeting.
const QUEUE_NAP: Duration = Duration::from_millis(10);

/// Before another snapshot is taken, in the hope that it sees what the last did not.
const RETAKE_PAUSE: Duration = Duration::from_millis(1);

/// A busy publisher flushes its log by itself within this time. Any other is asked to.
const FLUSH_PATIENCE: Duration = Duration::from_millis(10);

/// The publisher's snapshot is that of the reader's open transaction.
pub struct Position<'i> {
    pub moment: Moment<'i>,
    /// Invalid if it is not known.
    pub lsn: Lsn,
    /// Whether commits that are applied had to be left out of `moment`.
    pub has_gaps: bool,
    /// Why the two may hold different transactions, if apply could not be stopped.
    pub caveat: Option<Text>,
    /// Whether they hold the same, by stopping or by luck.
    pub is_exact: bool,
}

pub struct Finder<'a> {
    pub subscription: Oid,
    pub link: &'a mut Link,
    pub watch: &'a mut Watch,
    /// The meeting, which the caller is to leave however the attempt ends.
    pub guest: &'a mut Option<Guest>,
    /// How long to go on taking snapshots that the leader refuses.
    pub patience: Duration,
}

impl Finder<'_> {
    pub fn find<'i>(&mut self, inspection: Inspection<'i>) -> Result<Position<'i>, Setback> {
        let caveat = match self.watch.applier() {
            Applier::Leader(slot) if !self.link.is_standby => return self.meet(slot, inspection),
            Applier::Leader(_) => text!["a standby does not tell which transactions it sees"],
            Applier::Stock => text!["stock apply cannot be stopped at one position"],
            Applier::Nobody(reason) => reason,
        };
        self.link.control.flush_log()?;
        let mark = self.link.mark()?;
        let end = self.link.take_snapshot()?.visibility.end;
        self.link.control.flush_log()?;
        let has_arrived = !matches!(self.watch.wait_for(end), Applier::Nobody(_));
        let moment = inspection.now();
        let is_exact = has_arrived && mark.is_some() && self.link.mark()? == mark;
        let lsn = if is_exact { end } else { Lsn::INVALID };
        Ok(Position { moment, lsn, has_gaps: false, caveat: Some(caveat), is_exact })
    }

    /// Has the leader stop, and notes the subscriber's state at the end of each run.
    fn meet<'i>(
        &mut self,
        slot: &'static SubscriptionSlot,
        inspection: Inspection<'i>,
    ) -> Result<Position<'i>, Setback> {
        let guest = loop {
            match Guest::enter(slot) {
                Some(guest) => break *self.guest.insert(guest),
                None => wait::wait(WaitEvent::Verify, QUEUE_NAP),
            }
        };
        let (mut has_snapshot, mut refused_at, mut caveat) = (false, None, None);
        // The first run is one that the snapshot sees, and so is every other one after it.
        let mut ends = Vec::new();
        loop {
            let Stand { stop, applied, memory } = self.await_stop(guest, has_snapshot)?;
            failpoint::reach("verify_stop");
            if stop == Stop::Start {
                if has_snapshot {
                    if refused_at.get_or_insert_with(Instant::now).elapsed() > self.patience {
                        return Err(Setback::passing(
                            "a commit that is applied here is still invisible on the publisher, \
                             where it may be waiting for another synchronous standby",
                        ));
                    }
                    // What the last snapshot missed may be waiting to hear that it is durable here.
                    origin::durable_progress_of(self.subscription);
                    slot.wake_leader();
                    wait::wait(WaitEvent::Verify, RETAKE_PAUSE);
                }
                let Snapshot { visibility, longest_wait } = self.link.take_snapshot()?;
                has_snapshot = true;
                // Such a commit may be applied, and forgotten.
                caveat = (longest_wait > memory)
                    .then(|| text!["a commit has long been waiting for a standby"]);
                guest.offer(&visibility).ok_or_else(missed)?;
                continue;
            }
            if stop == Stop::Passed {
                _ = guest.leave();
                break;
            }
            ends.push((inspection.now(), applied));
            if stop == Stop::End {
                break guest.leave().ok_or_else(missed)?;
            }
            guest.resume().ok_or_else(missed)?;
        }
        let (last, lsn) = ends.pop().expect("the first run has ended");
        let gaps = Vec::from_iter(ends.as_chunks().0.iter().map(|[from, to]| (from.0, to.0)));
        let moment = last.without(&gaps).ok_or_else(missed)?;
        Ok(Position { moment, lsn, has_gaps: !gaps.is_empty(), is_exact: caveat.is_none(), caveat })
    }

    fn await_stop(&mut self, guest: Guest, has_snapshot: bool) -> Result<Stand, Setback> {
        let mut flush_at = has_snapshot.then(|| Instant::now() + FLUSH_PATIENCE);
        loop {
            match guest.look() {
                Step::Stopped(stand) => return Ok(stand),
                Step::Over => return Err(missed()),
                _ if flush_at.take_if(|at| *at <= Instant::now()).is_some() => {
                    self.link.control.flush_log()?;
                }
                _ => {
                    self.watch.keep_waiting();
                    wait::wait(WaitEvent::Verify, flush_at.map_or(NAP, |_| FLUSH_PATIENCE));
                }
            }
        }
    }
}

fn missed() -> Setback {
    Setback::passing("apply could not be stopped at a snapshot of the publisher")
}
