//! The reasons for which a replay would put an older state over a newer one.

use super::stored::Stored;
use crate::pg::encoding;
use crate::pg::error::Report;
use crate::pg::text::{Text, text};

/// A replay ends once it has this many.
pub const MOST_OBJECTIONS: usize = 10;

pub struct Objections<'s> {
    stored: &'s Stored<'s>,
    /// Each is a subject and the rest of its sentence.
    sentences: Vec<(Text, Text)>,
}

impl<'s> Objections<'s> {
    pub fn new(stored: &'s Stored<'s>) -> Self {
        Self { stored, sentences: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.sentences.is_empty()
    }

    pub fn is_about(&self, subject: &Text) -> bool {
        self.sentences.iter().any(|(other, _)| other == subject)
    }

    /// Only the first about each subject is kept. It may raise the refusal.
    pub fn add(&mut self, subject: Text, predicate: Text) {
        if self.is_about(&subject) {
            return;
        }
        if self.sentences.len() == MOST_OBJECTIONS {
            self.raise("\nThere are more such rows.");
        }
        self.sentences.push((subject, predicate));
    }

    pub fn raise_any(&self) {
        if !self.is_empty() {
            self.raise("");
        }
    }

    fn raise(&self, more: &str) -> ! {
        let lines = self.sentences.iter().map(|(subject, rest)| text![subject, " ", rest, "."]);
        Report::unfit(text!["replay of ", self.stored.name(), " could overwrite newer data"])
            .detail(encoding::sendable(&text![Text::join(lines, "\n"), more]))
            .hint(
                "To apply it all the same, call parallel_apply.replay() with overwrite => true. To \
                 give it up, call parallel_apply.discard().",
            )
            .raise()
    }
}
