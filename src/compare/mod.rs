//! Holds the subscriber against its publisher, in a user's own backend: their catalogs and their
//! sequences.

pub mod catalogs;
pub mod published;
pub mod resync;
pub mod sequences;
