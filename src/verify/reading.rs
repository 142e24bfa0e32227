//! How to read a column on each side, so that a faithful copy of a value gives the same text.

use super::shape::{Column, Part};
use crate::pg::query;
use crate::pg::text::{Text, text};

const INTEGERS: &[&str] = &["int2", "int4", "int8"];
const NUMBERS: &[&str] = &["int2", "int4", "int8", "numeric", "float4", "float8"];
const STRINGS: &[&str] = &["text", "varchar"];
const DATES: &[&str] = &["date", "timestamp"];

/// Besides numbers, these read text alike on any server, whatever its settings.
const STEADY_INPUT: &[&str] = &["bool", "uuid", "json", "jsonb", "inet"];

/// What was sent for these depended on settings of the walsender, which are not known.
const UNSTEADY_OUTPUT: &[&str] = &["timestamptz", "tstzmultirange", "bytea", "money"];

/// These order their contents by bytes, and so by the encoding.
const SORTED_INSIDE: &[&str] = &["jsonb", "tsvector"];

/// The function of `numeric` ignores the sign, and those of others what equality ignores.
const HASHABLE: &[&str] = &["bool", "bytea", "date"];

/// Their own functions would fold these into 32 bits.
const SENDABLE: [&str; 3] = ["time", "timestamp", "timestamptz"];

/// The modifier of a string type is its length and this.
const LENGTH_OFFSET: i32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Integer,
    /// A string, or what a cast to one tells all about.
    Text,
    /// A `char(n)`, whose padding does not count.
    Padded,
    /// A type whose own hash function tells any two values apart, and is faster than printing them.
    Hashable,
    /// The same, with a function that SQL can call in all versions.
    Uuid,
    /// A type of this name, whose binary form is hashed.
    Sendable(&'static str),
    /// Any other type, which is compared as it is printed.
    Printed,
    /// The same, but a faithful copy may be printed differently.
    Doubtful,
}

pub struct Reading {
    pub name: Text,
    pub form: Form,
    /// Whether JSON has a type for its values.
    pub is_number_or_boolean: bool,
    /// The expression on the publisher, and on the subscriber.
    pub values: [Text; 2],
}

impl Reading {
    pub fn new(remote: &Column, local: &Column, has_same_encoding: bool) -> Self {
        let column = query::identifier(&local.name);
        let (form, values) = match convert(&column, &remote.parts, &local.parts) {
            // Each printing of a document may take white space off its start.
            Some(_) if local.parts.iter().any(|part| part.is(&["xml"])) => None,
            Some(_) if !has_same_encoding && depends_on_encoding(&local.parts) => None,
            converted => converted,
        }
        .unwrap_or_else(|| (Form::Doubtful, [printed(&column), printed(&column)]));
        let is_number_or_boolean = local.parts[0].is(NUMBERS) || local.parts[0].is(&["bool"]);
        Self { name: local.name.clone(), form, is_number_or_boolean, values }
    }
}

/// What the type's output function makes of a value. A cast to `text` might run a user's function, and
/// `IS NULL` would look into a record.
pub fn printed(value: &Text) -> Text {
    text!["CASE WHEN num_nulls(", value, ") = 0 THEN concat(", value, ") END"]
}

/// Has the publisher turn its value into what the subscriber would store, if that can be done.
fn convert(column: &Text, remote: &[Part], local: &[Part]) -> Option<(Form, [Text; 2])> {
    let both = |value: Text| [value.clone(), value];
    let (from, to) = (&remote[0], &local[0]);
    let is_steady = !remote.iter().any(|part| part.is(UNSTEADY_OUTPUT) || is_object_name(part));
    let as_text = text![column, "::text"];
    if from.is(INTEGERS) && to.is(INTEGERS) {
        return Some((Form::Integer, both(text![column, "::int8"])));
    }
    if to.is(&["bpchar"]) && (from.is(&["bpchar"]) || from.is(STRINGS)) {
        return Some((Form::Padded, both(text![column, "::bpchar"])));
    }
    if from.is(STRINGS) && to.is(STRINGS) && prints_as(from, to) {
        return Some((Form::Text, both(as_text)));
    }
    if remote.len() == local.len() && remote.iter().zip(local).all(|(a, b)| prints_as(a, b)) {
        return Some((form_of(to), both(column.clone())));
    }
    let sent = printed(column);
    if is_steady && (to.is(STRINGS) || to.is(&["bpchar"])) {
        let trimmed = text!["rtrim(", sent, ", ' ')"];
        let stored = match to.modifier - LENGTH_OFFSET {
            _ if to.is(&["bpchar"]) => trimmed,
            ..0 => sent,
            // Spaces that do not fit are dropped. Anything else that does not would have been an error.
            most => text!["left(", sent, ", greatest(", most, ", length(", trimmed, ")))"],
        };
        return Some((Form::Text, [stored, as_text]));
    }
    let (from, element, brackets) = match (remote, local) {
        ([.., from], [element]) => (from, element, ""),
        ([outer, from], [array, element]) if outer.is(&["array"]) && array.is(&["array"]) => {
            (from, element, "[]")
        }
        _ => return None,
    };
    let is_rounded = from.kind == element.kind
        && element.is(&["time", "timetz", "timestamp", "timestamptz", "interval"]);
    let is_parsed = is_steady && (element.is(NUMBERS) || element.is(STEADY_INPUT));
    (is_rounded || is_parsed || from.is(DATES) && element.is(DATES)).then(|| {
        (form_of(to), [text!["(", sent, ")::", element.spelling, brackets], column.clone()])
    })
}

fn form_of(part: &Part) -> Form {
    match SENDABLE.into_iter().find(|kind| part.is(&[kind])) {
        Some(kind) => Form::Sendable(kind),
        _ if part.is(&["uuid"]) => Form::Uuid,
        _ if part.is(HASHABLE) => Form::Hashable,
        _ if part.is(NUMBERS) || part.is(&["json", "jsonb"]) => Form::Text,
        _ => Form::Printed,
    }
}

/// Whether all that `to` accepts of what `from` prints is printed the same way again.
fn prints_as(from: &Part, to: &Part) -> bool {
    let is_unchanged = to.modifier < 0 || from.kind == to.kind && from.modifier == to.modifier;
    let is_longer = from.is(STRINGS) && (0..=to.modifier).contains(&from.modifier);
    let is_word = |part: &Part| part.is(STRINGS) || part.is(&["enum"]);
    from.depth == to.depth
        && (from.is(INTEGERS) && to.is(INTEGERS)
            || from.kind == to.kind && (is_unchanged || to.is(&["array", "bit", "varbit"]))
            || is_word(from) && is_word(to) && (is_unchanged || is_longer))
}

fn is_object_name(part: &Part) -> bool {
    part.kind.as_bytes().starts_with(b"reg")
}

/// Without an encoding, padding is counted in bytes. Of a type that is not built in, nothing is known.
fn depends_on_encoding(parts: &[Part]) -> bool {
    parts.iter().any(|part| {
        part.is(SORTED_INSIDE)
            || part.depth > 0 && part.is(&["bpchar"])
            || part.kind.as_bytes().starts_with(b"+")
    })
}
