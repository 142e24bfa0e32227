//! Holds the subscriber against its publisher, in a user's own backend: their catalogs, their
//! sequences, and whether a table can be copied again.

pub mod catalogs;
pub mod interleave;
pub mod published;
pub mod readers;
pub mod resync;
pub mod sequences;
