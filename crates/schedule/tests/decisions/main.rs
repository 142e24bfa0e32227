//! Single decisions of the scheduler, one test for each.

mod attempts;
mod dealer;
mod deals;
mod failures;
mod feedback;
mod fixture;
mod groups;
mod hands;
mod horizons;
mod jobs;
mod lookahead;
mod meetings;
mod pacing;
mod patience;
mod places;
mod plans;
mod pool;
mod read_ahead;
mod read_pacer;
mod recall;
mod resolution;
mod set_aside;
mod triggers;
mod watch;
