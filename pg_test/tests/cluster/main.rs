//! Tests that need real servers. They are one program, so that they are linked once.
//!
//! `scripts/cluster-test 17 scenarios` runs those whose names contain `scenarios` on PostgreSQL 17.

mod harness;
