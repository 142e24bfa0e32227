//! The messages of a `COPY TO`, each of which is one row.

use pgoutput::{OwnedTuple, Timestamp, Value};

use crate::copy::statement::Statement;
use crate::pg::error::Report;
use crate::pg::{SqlState, memory};

/// The signature, the flags, and the length of an extension that no version sends.
const BINARY_HEADER_BYTES: usize = 19;
const BINARY_TRAILER: &[u8] = b"\xFF\xFF";

pub struct Line {
    columns: usize,
    is_binary: bool,
    /// What comes before the next row.
    header_bytes: usize,
}

impl Line {
    pub fn new(statement: &Statement) -> Self {
        let is_binary = statement.is_binary;
        let header_bytes = if is_binary { BINARY_HEADER_BYTES } else { 0 };
        Self { columns: statement.columns.len(), is_binary, header_bytes }
    }

    /// The table's columns, and the commit time that follows them. `None` if the message has no row.
    pub fn split(&mut self, message: &[u8]) -> Option<(OwnedTuple, Option<Timestamp>)> {
        let row = message.get(std::mem::take(&mut self.header_bytes)..);
        let row = row.unwrap_or_else(|| malformed());
        if self.is_binary && row == BINARY_TRAILER {
            return None;
        }
        let texts;
        let values = if self.is_binary {
            binary_values(row)
        } else {
            texts = text_fields(row);
            Some(
                texts.iter().map(|text| text.as_deref().map_or(Value::Null, Value::Text)).collect(),
            )
        };
        let mut values =
            values.filter(|values| values.len() == self.columns + 1).unwrap_or_else(|| malformed());
        let time = match values.pop() {
            Some(Value::Text(digits) | Value::Binary(digits)) => {
                str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()).map(Timestamp)
            }
            _ => None,
        };
        let out_of_memory =
            || Report::new(SqlState::ERRCODE_OUT_OF_MEMORY, "out of memory").raise();
        Some((OwnedTuple::new(&values).unwrap_or_else(out_of_memory), time))
    }
}

fn binary_values(mut row: &[u8]) -> Option<Vec<Value<'_>>> {
    let count = u16::from_be_bytes(row.split_off(..2)?.try_into().ok()?);
    let values = (0..count).map(|_| {
        match usize::try_from(i32::from_be_bytes(row.split_off(..4)?.try_into().ok()?)) {
            Ok(len) => row.split_off(..len).map(Value::Binary),
            Err(_) => Some(Value::Null),
        }
    });
    values.collect()
}

/// The row is in this database's encoding, in which no character holds an ASCII byte.
fn text_fields(row: &[u8]) -> Vec<Option<Vec<u8>>> {
    let fields = row.strip_suffix(b"\n").unwrap_or(row).split(|byte| *byte == b'\t');
    fields.map(|field| (field != br"\N").then(|| unescape(field))).collect()
}

fn unescape(field: &[u8]) -> Vec<u8> {
    let (mut bytes, mut plain) = (field.iter().copied(), Vec::new());
    memory::reserve(&mut plain, field.len());
    while let Some(byte) = bytes.next() {
        plain.push(match (byte == b'\\').then(|| bytes.next()).flatten() {
            None => byte,
            Some(b'b') => 0x08,
            Some(b'f') => 0x0C,
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            Some(b't') => b'\t',
            Some(b'v') => 0x0B,
            Some(other) => other,
        });
    }
    plain
}

fn malformed() -> ! {
    Report::new(SqlState::ERRCODE_BAD_COPY_FILE_FORMAT, "invalid row from the publisher").raise()
}
