//! Tests that need real servers. They are one program, so that they are linked once.
//!
//! `scripts/cluster-test 17 scenarios` runs those whose names contain `scenarios` on PostgreSQL 17.

mod active_active;
mod backfill;
mod batch_sends;
mod bounds;
mod commit_order;
mod conflicts;
mod copy;
mod differential;
mod dropped_columns;
mod errors;
mod faults;
mod feedback;
mod findings;
mod groups;
mod harness;
mod in_use;
mod lifecycle;
mod manual;
mod old_publisher;
mod operations;
mod pacing;
mod privileges;
mod protocol;
mod read_ahead;
mod retention;
mod scenarios;
mod set_aside;
mod settings;
mod single_commits;
mod status;
mod streaming;
mod support;
mod table_sync;
mod tables;
mod topology;
mod triggers;
mod twins;
mod two_phase;
mod upgrade;
mod verify;
