//! The numbers of turns and of workers.

/// A place in the commit order. The first is 1, so the default is before all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Turn(pub u64);

impl Turn {
    pub const NONE: Self = Self(0);

    pub fn previous(self) -> Self {
        Self(self.0 - 1)
    }

    /// Stops at [`NONE`](Self::NONE).
    pub fn minus(self, turns: usize) -> Self {
        Self(self.0.saturating_sub(turns as u64))
    }

    pub fn plus(self, turns: usize) -> Self {
        Self(self.0 + turns as u64)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkerId(pub usize);

impl WorkerId {
    /// Runs all that runs alone but the end of a followed stream, so that triggers see one session,
    /// as under stock apply. It is never lent, and so is in reserve for the oldest turn.
    pub const FIRST: Self = Self(0);
}
