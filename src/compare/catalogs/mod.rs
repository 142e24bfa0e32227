//! Where the two catalogs differ, in ways that stop apply, keep rows from arriving, or keep a
//! pair from converging.
//!
//! It takes a fixed number of queries on each side, however many tables there are.

mod both;
mod columns;
mod difference;
mod dropped;
mod fed;
mod hazard;
mod indexes;
mod inquiry;
mod keys;
mod left_out;
mod missing;
mod needs;
mod overlap;
mod pair;
mod required;
mod side;
mod tables;
mod types;
mod unique;
mod way_back;
mod width;

pub use difference::{
    Comparison, Difference, KeyFault, KeyProblem, ListedColumns, Listing, Mend, MissingColumn,
    MissingLabels, MissingTable, NarrowerType, OldRows, WithheldToast,
};
pub use fed::{FedColumn, fed_columns};
pub use hazard::{Hazard, LoneColumn, SecondIndex, Setup, SharedValues};
pub use inquiry::Inquiry;
pub use side::{Name, any_of};
pub use width::Loss;
