//! The parallel initial copy ends as stock's does, whatever the table and whatever happens meanwhile.

mod concurrency;
mod crashes;
mod errors;
mod indexes;
mod leftovers;
mod privileges;
mod publishers;
mod report;
mod rig;
mod shortages;
mod sources;
mod targets;
mod trio;
mod values;

pub use report::Report;
pub use rig::POINTS;
