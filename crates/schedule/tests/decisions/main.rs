//! Single decisions of the scheduler, one test for each.

mod attempts;
mod failures;
mod feedback;
mod fixture;
mod groups;
mod horizons;
mod jobs;
mod pacing;
mod patience;
mod places;
mod plans;
mod pool;
mod read_pacer;
mod recall;
mod resolution;
mod watch;
