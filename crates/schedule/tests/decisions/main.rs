//! Single decisions of the scheduler, one test for each.

mod attempts;
mod failures;
mod feedback;
mod fixture;
mod groups;
mod jobs;
mod pacing;
mod plans;
mod pool;
mod read_pacer;
mod recall;
mod watch;
