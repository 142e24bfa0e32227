//! Options as a JSON object, such as `{"memory_limit":"1GB","workers":8}`.

use serde_json::{Map, Value};

use crate::error::{Error, MAX_LABEL_BYTES};
use crate::name::Name;
use crate::set::Options;
use crate::table::{TableOption, TableOptions};

impl Options {
    /// Reads a label, all of which must be valid.
    pub fn from_label(label: &[u8]) -> Result<Self, Error> {
        let (options, error) = Self::salvage(label);
        error.map_or(Ok(options), Err)
    }

    /// The options of a label that are valid, and the first fault in the rest. A label written by a
    /// later release thus loses only the options that this one does not know.
    pub fn salvage(label: &[u8]) -> (Self, Option<Error>) {
        let mut options = Self::default();
        let error = read(label, Name::parse, |name, text| {
            if options.show(name).is_some() {
                return Err(Error::Repeated(name.as_str()));
            }
            options.set(name, Some(text)).map_err(|invalid| Error::Value(name.as_str(), invalid))
        });
        (options, error)
    }

    /// `None` if no option is set.
    pub fn to_label(&self) -> Option<String> {
        write(Name::ALL.into_iter().filter_map(|name| {
            let value = match name {
                Name::Workers => Value::from(self.workers?),
                Name::RetainDeadTuples => Value::from(self.retain_dead_tuples?),
                Name::PaceReads => Value::from(self.pace_reads?),
                Name::ParallelCopy => Value::from(self.parallel_copy?),
                Name::ReadAhead => Value::from(self.read_ahead?),
                Name::MaxSetAside => Value::from(self.max_set_aside?),
                _ => Value::from(self.show(name)?),
            };
            Some((name.as_str(), value))
        }))
    }
}

impl TableOptions {
    /// As [`Options::salvage`].
    pub fn salvage(label: &[u8]) -> (Self, Option<Error>) {
        let mut options = Self::default();
        let error = read(label, TableOption::parse, |name, text| {
            if options.show(name).is_some() {
                return Err(Error::Repeated(name.as_str()));
            }
            options.set(name, Some(text)).map_err(|invalid| Error::Value(name.as_str(), invalid))
        });
        (options, error)
    }

    /// `None` if no option is set.
    pub fn to_label(&self) -> Option<String> {
        let member = |name: TableOption| Some((name.as_str(), self.show(name)?.into()));
        write(TableOption::ALL.into_iter().filter_map(member))
    }
}

/// Passes `add` each member whose name is known, and returns the first fault.
fn read<N>(
    label: &[u8],
    parse_name: impl Fn(&[u8]) -> Option<N>,
    mut add: impl FnMut(N, &[u8]) -> Result<(), Error>,
) -> Option<Error> {
    if label.len() > MAX_LABEL_BYTES {
        return Some(Error::TooLong);
    }
    let Ok(members) = serde_json::from_slice::<Map<String, Value>>(label) else {
        return Some(Error::NotAnObject);
    };
    let mut first_error = None;
    for (key, value) in members {
        let text = match value {
            Value::String(text) => text,
            other => other.to_string(),
        };
        let name = parse_name(key.as_bytes()).ok_or(Error::UnknownOption(key));
        first_error = first_error.or(name.and_then(|name| add(name, text.as_bytes())).err());
    }
    first_error
}

fn write(members: impl Iterator<Item = (&'static str, Value)>) -> Option<String> {
    let members: Map<_, _> = members.map(|(name, value)| (name.to_owned(), value)).collect();
    (!members.is_empty()).then(|| in_ascii(&Value::Object(members).to_string()))
}

/// All databases share the catalog of labels, whatever their encodings.
fn in_ascii(json: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(escape).collect()
}
