//! The options of one table.

use schedule::Triggers;

use crate::name::normalize;
use crate::set::assign;
use crate::word::{parse_choice, show_choice};
use crate::{ColumnNames, Invalid};

const TRIGGERS: &[(&str, Triggers)] = &[
    ("serial", Triggers::Serial),
    ("ordered", Triggers::Ordered),
    ("independent", Triggers::Independent),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableOption {
    Triggers,
    DroppedColumns,
}

impl TableOption {
    pub const ALL: [Self; 2] = [Self::Triggers, Self::DroppedColumns];

    /// Takes the spellings that [`Name::parse`](crate::Name::parse) does.
    pub fn parse(spelling: &[u8]) -> Option<Self> {
        let bare = normalize(spelling);
        Self::ALL.into_iter().find(|name| name.as_str().as_bytes() == bare)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Triggers => "triggers",
            Self::DroppedColumns => "dropped_columns",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TableOptions {
    /// `None` stands for that of the partitioned table above, or else for the default.
    pub triggers: Option<Triggers>,
    /// They are in addition to those of the partitioned tables above.
    pub dropped_columns: Option<ColumnNames>,
}

impl TableOptions {
    /// Sets an option from the text of its value, or resets it. An error changes nothing.
    pub fn set(&mut self, name: TableOption, value: Option<&[u8]>) -> Result<(), Invalid> {
        match name {
            TableOption::Triggers => {
                assign(&mut self.triggers, value, |text| parse_choice(TRIGGERS, text))
            }
            TableOption::DroppedColumns => {
                assign(&mut self.dropped_columns, value, ColumnNames::parse)
            }
        }
    }

    /// The value of an option that is set.
    pub fn show(&self, name: TableOption) -> Option<String> {
        match name {
            TableOption::Triggers => Some(show_choice(TRIGGERS, self.triggers?).to_owned()),
            TableOption::DroppedColumns => Some(self.dropped_columns.as_ref()?.to_string()),
        }
    }
}
