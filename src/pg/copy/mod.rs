//! The steps of an initial copy. `crate::copy` orders them.
//!
//! Rows come from a [`Source`], and a [`Parser`] makes a [`Batch`] of heap tuples of them. That may
//! pass through a [`channel`] to the process whose [`Loader`] stores it.

mod batch;
pub mod channel;
pub mod files;
pub mod index;
mod leaf;
mod loader;
mod parser;
mod source;
pub mod statistics;
pub mod sync_worker;
mod table;

pub use batch::{Batch, Rows};
pub use leaf::DeferredIndex;
pub use loader::Loader;
pub use parser::{Layout, Parser};
pub use source::Source;
pub use table::Table;
