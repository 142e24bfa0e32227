//! Why an attempt to compare a table has come to nothing.

use crate::pg::error::Report;
use crate::pg::text::{Piece, Text, text};
use crate::publisher::session::Failure;

/// A lost connection, a conflict with recovery, and an operator's doing.
const PASSING_CLASSES: [&str; 3] = ["08", "40", "57"];

/// The messages of this class may quote a value.
const DATA_EXCEPTION: &str = "22";

pub struct Setback {
    pub reason: Text,
    /// The same for a user who may not read the table, if it has to differ.
    pub discreet_reason: Option<Text>,
    /// Whether another attempt may succeed.
    pub is_passing: bool,
}

impl Setback {
    pub fn passing(reason: impl Piece) -> Self {
        Self { is_passing: true, ..Self::lasting(reason) }
    }

    pub fn lasting(reason: impl Piece) -> Self {
        Self { reason: text![reason], discreet_reason: None, is_passing: false }
    }

    pub fn of_error(side: &str, error: &Report) -> Self {
        let (state, start) =
            (error.sql_state(), text!["the ", side, " could not read the table: "]);
        Self {
            reason: text![start, error.message],
            discreet_reason: state
                .starts_with(DATA_EXCEPTION)
                .then(|| text![start, "error ", state]),
            is_passing: PASSING_CLASSES.iter().any(|class| state.starts_with(class)),
        }
    }
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self::of_error("publisher", &failure)
    }
}
