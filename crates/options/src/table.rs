//! The options of one table.

use schedule::Triggers;

use crate::Invalid;
use crate::name::normalize;
use crate::set::assign;
use crate::word::{parse_choice, show_choice};

const TRIGGERS: &[(&str, Triggers)] = &[
    ("serial", Triggers::Serial),
    ("ordered", Triggers::Ordered),
    ("independent", Triggers::Independent),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableOption {
    Triggers,
}

impl TableOption {
    pub const ALL: [Self; 1] = [Self::Triggers];

    /// Takes the spellings that [`Name::parse`](crate::Name::parse) does.
    pub fn parse(spelling: &[u8]) -> Option<Self> {
        let bare = normalize(spelling);
        Self::ALL.into_iter().find(|name| name.as_str().as_bytes() == bare)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Triggers => "triggers",
        }
    }
}

/// An option that is `None` is that of the partitioned table above, or else the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TableOptions {
    pub triggers: Option<Triggers>,
}

impl TableOptions {
    /// Sets an option from the text of its value, or resets it. An error changes nothing.
    pub fn set(&mut self, name: TableOption, value: Option<&[u8]>) -> Result<(), Invalid> {
        match name {
            TableOption::Triggers => {
                assign(&mut self.triggers, value, |text| parse_choice(TRIGGERS, text))
            }
        }
    }

    /// The value of an option that is set.
    pub fn show(&self, name: TableOption) -> Option<&'static str> {
        match name {
            TableOption::Triggers => Some(show_choice(TRIGGERS, self.triggers?)),
        }
    }
}
