//! The table in which a subscription keeps its conflicts, and the transactions that it has set aside.

mod create;
mod entry;
mod layout;
mod locate;
mod writer;

pub use entry::{Cell, Entry, Image};
pub use layout::{CONFLICT, RAW_BINARY, RAW_TEXT, SET_ASIDE};
pub use locate::{LogTable, Unsettled};
pub use writer::{Heading, Writer, note_gap};
