//! The table in which a subscription keeps its conflicts, and the transactions that it has set aside.

mod layout;
mod locate;

pub use layout::{CONFLICT, RAW_BINARY, RAW_TEXT, SET_ASIDE, UNSETTLED, definition};
pub use locate::LogTable;
