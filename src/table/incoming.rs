//! The values of a change, as the publisher sent them.

use pgoutput::{Tuple, Value};

/// Which of a change's two rows. Each has slots of its own, so both can be held at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Old,
    New,
}

/// A tuple, and another that may hold the out-of-line values that it leaves out.
#[derive(Clone, Copy, Debug)]
pub struct Incoming<'a> {
    pub tuple: Tuple<'a>,
    pub spare: Option<Tuple<'a>>,
}

impl<'a> From<Tuple<'a>> for Incoming<'a> {
    fn from(tuple: Tuple<'a>) -> Self {
        Self { tuple, spare: None }
    }
}

impl<'a> Incoming<'a> {
    #[inline]
    pub fn values(self) -> impl Iterator<Item = Value<'a>> {
        self.tuple.values().enumerate().map(move |(column, value)| match value {
            Value::Unchanged => {
                let spare = self.spare.and_then(|spare| spare.get(column));
                spare.filter(|spare| *spare != Value::Null).unwrap_or(value)
            }
            _ => value,
        })
    }

    /// The columns whose values neither tuple has.
    pub(super) fn left_out(self) -> impl Iterator<Item = usize> {
        let values = self.values().enumerate();
        values.filter_map(|(column, value)| (value == Value::Unchanged).then_some(column))
    }

    pub fn is_whole(self) -> bool {
        self.left_out().next().is_none()
    }
}
