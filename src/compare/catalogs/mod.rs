//! Where the two catalogs differ, in ways that stop apply or keep rows from arriving.
//!
//! It takes a fixed number of queries on each side, however many tables there are.

mod both;
mod columns;
mod difference;
mod inquiry;
mod keys;
mod left_out;
mod missing;
mod needs;
mod required;
mod side;
mod tables;
mod types;
mod width;

pub use difference::{
    Comparison, Difference, KeyFault, KeyProblem, Mend, MissingColumn, MissingLabels, MissingTable,
    NarrowerType, OldRows,
};
pub use inquiry::Inquiry;
pub use side::{Name, any_of};
pub use width::Loss;
