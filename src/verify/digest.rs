//! The queries that hash a table, alike on both sides.
//!
//! Each value is hashed with its place in the row, and a row's hashes are mixed into one. A bucket
//! holds the rows whose keys' hashes end in the same bits, and is known by their count and their sum.

use std::collections::BTreeSet;

use super::reading::{Form, Reading, printed};
use crate::pg::executor::json_string;
use crate::pg::query;
use crate::pg::text::{Text, text};

/// How many characters of a value are shown, in a key and in a row that stands for one.
const KEY_CHARACTERS: usize = 2048;
const ROW_CHARACTERS: usize = 256;

#[derive(Clone, Copy)]
pub enum Side {
    Publisher,
    Subscriber,
}

/// The buckets to look at: those that end in one of `endings`, of so many bits.
#[derive(Default)]
pub struct Selection {
    pub bits: u32,
    pub endings: Vec<i64>,
}

pub struct Digest {
    /// What follows `FROM`, on each side.
    pub sources: [Text; 2],
    /// A condition on the publisher's rows.
    pub filter: Option<Text>,
    /// For a table without a key, all columns that are not doubtful.
    pub key: Vec<Reading>,
    pub has_key: bool,
    pub others: Vec<Reading>,
    pub doubtful: Vec<Reading>,
    /// The encoding to hash text in, where the two servers' own hash of it would differ.
    pub common_encoding: Option<Text>,
    /// Keeps a collision from lasting beyond one call.
    pub salt: u16,
    /// The hashes of keys whose rows do not count.
    pub left_out: BTreeSet<i64>,
}

impl Digest {
    /// For each bucket of so many bits: its ending, its rows, their sum, and the sum with doubtful columns.
    pub fn buckets(&self, side: Side, within: &Selection, bits: u32) -> Text {
        let doubtful = match self.doubtful.is_empty() {
            true => "0",
            false => "sum(hashint4extended(0, key # others # doubtful))",
        };
        text![
            "SELECT key & ",
            mask(bits),
            ", count(*), sum(hashint4extended(0, key # others)), ",
            doubtful,
            self.rows(side, within, &text![self.hash(side, &self.doubtful, 2), " AS doubtful"]),
            " GROUP BY 1"
        ]
    }

    /// For each distinct row: the hash of its key, its own, how often it is there, and its key in JSON.
    pub fn keys(&self, side: Side, within: &Selection) -> Text {
        let members = self.key.iter().map(|reading| {
            let name = query::literal(&json_string(&reading.name.to_c_string()));
            text![
                name,
                " || ':' || coalesce(to_json(",
                self.shown(side, reading),
                ")::text, 'null')"
            ]
        });
        let json = text!["array_to_string(ARRAY[", Text::join(members, ", "), "]::text[], ',')"];
        text![
            "SELECT key, others, count(*), '{' || min(json) || '}'",
            self.rows(side, within, &text![json, " COLLATE \"C\" AS json"]),
            " GROUP BY 1, 2"
        ]
    }

    /// The hashes of the keys in `$1`, an array of the subscriber's rows.
    pub fn keys_of_array(&self) -> Text {
        text!["SELECT DISTINCT ", self.hash(Side::Subscriber, &self.key, 0), " FROM unnest($1)"]
    }

    /// The most characters that [`keys`](Self::keys) gives for a row.
    pub fn key_size(&self) -> usize {
        let size = |reading: &Reading| match reading.form {
            Form::Integer => 20,
            _ => self.most_characters(),
        };
        self.key.iter().map(|reading| reading.name.as_bytes().len() + size(reading)).sum()
    }

    fn most_characters(&self) -> usize {
        if self.has_key { KEY_CHARACTERS } else { ROW_CHARACTERS }
    }

    fn shown(&self, side: Side, reading: &Reading) -> Text {
        let (value, most) = (&reading.values[side as usize], self.most_characters());
        if reading.is_number_or_boolean {
            return value.clone();
        }
        let value = printed(value);
        text![
            "left(",
            value,
            ", ",
            most,
            ") || left('...', 3 * (length(",
            value,
            ") > ",
            most,
            ")::int)"
        ]
    }

    /// The offset keeps each hash from being computed again wherever it is used.
    fn rows(&self, side: Side, within: &Selection, more: &Text) -> Text {
        let key = self.hash(side, &self.key, 0);
        let selected = (within.bits > 0).then(|| {
            text!["(", key, " & ", mask(within.bits), ") = ANY (", array(&within.endings), ")"]
        });
        let counted = (!self.left_out.is_empty())
            .then(|| text![key, " <> ALL (", array(&self.left_out), ")"]);
        let filter = self.filter.as_ref().filter(|_| matches!(side, Side::Publisher));
        let conditions =
            [Some(text!["true"]), filter.map(|filter| text!["(", filter, ")"]), selected, counted];
        text![
            " FROM (SELECT ",
            key,
            " AS key, ",
            self.hash(side, &self.others, 1),
            " AS others, ",
            more,
            " FROM ",
            self.sources[side as usize],
            " WHERE ",
            Text::join(conditions.into_iter().flatten(), " AND "),
            " OFFSET 0) AS hashed"
        ]
    }

    /// `group` sets the places of these columns apart from those of others.
    fn hash(&self, side: Side, readings: &[Reading], group: u32) -> Text {
        let place = |index: usize| u32::from(self.salt) << 14 | group << 12 | index as u32;
        let (mut terms, mut rest) = (vec![text!["0::int8"]], Vec::new());
        for reading in readings {
            let value = &reading.values[side as usize];
            match self.hash_alone(reading.form, value, place(terms.len())) {
                Some(term) => terms.push(text!["coalesce(", term, ", 0)"]),
                None => rest.push(value.clone()),
            }
        }
        if !rest.is_empty() {
            terms.push(self.hash_text(&text!["ROW(", Text::join(rest, ", "), ")::text"], place(0)));
        }
        text!["(", Text::join(terms, " # "), ")"]
    }

    /// `None` for a value that is hashed with the others of its kind, as a printed row.
    fn hash_alone(&self, form: Form, value: &Text, place: u32) -> Option<Text> {
        let is_native = self.common_encoding.is_none();
        Some(match form {
            Form::Integer => hash_integer(value, place),
            Form::Padded if is_native => {
                text!["hashbpcharextended(", value, " COLLATE \"C\", ", place, ")"]
            }
            // The cast takes off any padding.
            Form::Text | Form::Padded => self.hash_text(&text!["(", value, ")::text"], place),
            Form::Uuid if is_native => text!["uuid_hash_extended(", value, ", ", place, ")"],
            Form::Hashable if is_native => hash_any(value, place),
            Form::Sendable(kind) if is_native => {
                hash_any(&text![kind, "_send(", value, ")"], place)
            }
            Form::Uuid | Form::Hashable | Form::Sendable(_) | Form::Printed | Form::Doubtful => {
                return None;
            }
        })
    }

    fn hash_text(&self, value: &Text, place: u32) -> Text {
        let Some(encoding) = &self.common_encoding else {
            return text!["hashtextextended((", value, ") COLLATE \"C\", ", place, ")"];
        };
        let digest = text!["sha256(convert_to(", value, ", ", query::literal(encoding), "))"];
        hash_integer(&text!["('x' || encode(", digest, ", 'hex'))::bit(64)::int8"], place)
    }
}

/// The value goes in as the seed, since `hashint8extended` would fold it into 32 bits.
fn hash_integer(value: &Text, place: u32) -> Text {
    text!["hashint4extended(", place, ", ", value, ")"]
}

/// Not all versions have a function for each type that SQL can call.
fn hash_any(value: &Text, place: u32) -> Text {
    text!["hash_array_extended(ARRAY[", value, "], ", place, ")"]
}

fn array<'a>(numbers: impl IntoIterator<Item = &'a i64>) -> Text {
    text!["'{", Text::join(numbers.into_iter().map(|number| text![number]), ","), "}'::int8[]"]
}

fn mask(bits: u32) -> i64 {
    (1 << bits) - 1
}
