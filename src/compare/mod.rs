//! Holds the subscriber against its publisher, in a user's own backend: their catalogs, their
//! sequences and their rows.

pub mod catalogs;
pub mod published;
pub mod sequences;
pub mod verify;
