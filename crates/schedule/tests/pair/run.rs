//! What all parts of the model share.

use fastrand::Rng;

use crate::check::Checkers;
use crate::row::ChangeId;
use crate::settings::Settings;

pub struct Run {
    pub rng: Rng,
    pub settings: Settings,
    pub checkers: Checkers,
    last_change: ChangeId,
}

impl Run {
    pub fn new(rng: Rng, settings: Settings, checkers: Checkers) -> Self {
        Self { rng, settings, checkers, last_change: ChangeId::default() }
    }

    pub fn next_change_id(&mut self) -> ChangeId {
        self.last_change.0 += 1;
        self.last_change
    }
}
