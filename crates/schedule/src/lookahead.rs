//! Decides when a busy worker names the rows that it is about to change, for idle ones to look up.
//!
//! That pays only while pages come from storage. From the kernel's cache a page is read in less time
//! than it takes to ask for it, so what counts is waits, and not reads.

/// The most changes that may be named ahead of the worker.
pub const WIDEST_WINDOW: usize = 256;

/// Each change in the window has this many buffers behind it. It needs a few, and the rest keep
/// those from being evicted before their turn.
const BUFFERS_PER_CHANGE: usize = 32;

/// Fewer changes than this are applied before another worker has woken.
const NARROWEST_WINDOW: usize = 8;

/// How many changes pass between two reviews.
const STRIDE: usize = 32;

/// It starts at one wait in this many changes, and stops at half of that.
const CHANGES_PER_WAIT: u64 = 16;

/// Readers are ahead, so their waits say little of fewer changes than this.
const WORTH_A_VERDICT: u64 = 2 * WIDEST_WINDOW as u64;

#[derive(Debug, Default)]
pub struct Lookahead {
    is_on: bool,
    /// Since the last verdict.
    changes: u64,
    waits: u64,
    /// How many changes have been named and not applied yet.
    lead: usize,
    until_review: usize,
}

/// Which of the changes to come are to be named, counted from the next one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub skip: usize,
    pub take: usize,
    /// If there are fewer, none is named.
    pub at_least: usize,
}

impl Lookahead {
    /// For a new sequence of changes, of which none has been named.
    pub fn restart(&mut self) {
        (self.lead, self.until_review) = (0, if self.is_on { 0 } else { self.until_review });
    }

    /// Counts the change that has just been applied, and says whether a review is due.
    #[inline]
    pub fn advance(&mut self) -> bool {
        self.changes += 1;
        self.lead = self.lead.saturating_sub(1);
        self.until_review = self.until_review.saturating_sub(1);
        let is_due = self.until_review == 0;
        if is_due {
            self.until_review = STRIDE;
        }
        is_due
    }

    /// Takes note of how often the worker and its readers have waited for storage since the last call.
    pub fn observe(&mut self, waits: u64) {
        self.waits += waits;
        let (enough, changes_per_wait) = match self.is_on {
            true => (WORTH_A_VERDICT, 2 * CHANGES_PER_WAIT),
            false => (STRIDE as u64, CHANGES_PER_WAIT),
        };
        if self.changes >= enough {
            self.is_on = self.waits * changes_per_wait >= self.changes;
            (self.changes, self.waits) = (0, 0);
        }
    }

    /// What to name at this review, on a server with so many shared buffers.
    pub fn wanted(&self, buffers: usize) -> Option<Span> {
        let window = (buffers / BUFFERS_PER_CHANGE).min(WIDEST_WINDOW);
        (self.is_on && window >= NARROWEST_WINDOW).then(|| Span {
            skip: self.lead,
            take: window.saturating_sub(self.lead),
            at_least: if self.lead == 0 { NARROWEST_WINDOW } else { 1 },
        })
    }

    /// Records that so many more have been named. The next review comes before they run out.
    pub fn named(&mut self, count: usize) {
        self.lead += count;
        if self.lead > 0 {
            self.until_review = match count {
                // No more have arrived yet. They will have once these are applied.
                0 => self.lead,
                _ => self.lead.div_ceil(2),
            }
            .min(STRIDE);
        }
    }

    /// Whether storage is in the way.
    pub fn is_on(&self) -> bool {
        self.is_on
    }
}
