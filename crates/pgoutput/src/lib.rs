//! The wire format of logical replication with the `pgoutput` plugin, protocol versions 1 to 4.
//!
//! A [`Frame`] is one message of the replication connection. A [`Scanner`] turns the payloads of
//! data frames into [`Message`]s and rejects any that is malformed or out of order. Nothing is
//! copied: every value borrows the bytes that it was read from. Names and values stay bytes, since
//! they arrive in the subscriber's encoding, which need not be UTF-8.

mod change;
mod error;
mod frame;
mod ids;
mod message;
mod reader;
mod relation;
mod scanner;
mod writer;

pub use change::{Change, ChangeKind, Row, Truncate, Tuple, Value, Values};
pub use error::Error;
pub use frame::{Feedback, Frame};
pub use ids::{Lsn, RelationId, Timestamp, Xid};
pub use message::{Ending, Finish, Message};
pub use relation::{Column, Relation};
pub use scanner::Scanner;
pub use writer::OwnedTuple;
