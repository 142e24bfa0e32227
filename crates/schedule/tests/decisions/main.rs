//! Single decisions of the scheduler, one test for each.

mod feedback;
mod fixture;
mod gathering;
mod groups;
mod pacing;
mod plans;
mod pool;
mod recall;
mod watch;
