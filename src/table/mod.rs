//! One local table: finding, routing and writing its rows.
//!
//! A [`Table`] is open for part of one local transaction. It decodes a change's values into a
//! [`Row`], and routes that to the [`Leaf`] that holds such rows, which finds and writes them.
//! Leaves and rows last until the change ends.

mod batch;
mod content;
pub mod deed;
mod deferrable;
mod describe;
mod find;
mod incoming;
mod leaf;
mod mapping;
mod open;
mod past;
mod stamp;
mod unique;
mod write;

pub use deferrable::{DeferrableKey, Holder};
pub use find::reserve_places;
pub use incoming::{Incoming, Side};
pub use leaf::Leaf;
pub use open::{KeptTable, Table};
pub use stamp::Stamp;
pub use unique::Clash;

pub use crate::pg::executor::{MapEntry, Purpose, Row, Target, define, prefetch, truncate};
