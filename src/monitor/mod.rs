//! Works out, in any backend, how a subscription is doing: all that the views and `diagnose()` tell,
//! and whether it is safe to cut over.

pub mod column_changes;
pub mod culprit;
pub mod cutover;
pub mod diagnose;
pub mod lag;
pub mod progress;
pub mod survey;
pub mod sync;
pub mod tables;
pub mod waits;
