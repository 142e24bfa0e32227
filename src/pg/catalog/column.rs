//! The facts of a column.

use super::spelling::ColumnType;
use crate::pg::text::Text;

#[derive(Clone, Debug)]
pub struct ColumnFacts {
    pub name: Text,
    pub number: usize,
    pub generated: bool,
    pub not_null: bool,
    /// Whether its value picks a partition.
    pub routes: bool,
    pub column_type: ColumnType,
    /// Why evaluating its default may read or write other tables.
    pub default_hazard: Option<Text>,
}
