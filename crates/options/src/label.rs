//! Options as a JSON object, such as `{"memory_limit":"1GB","workers":8}`.

use serde_json::{Map, Value};

use crate::error::{Error, MAX_LABEL_BYTES};
use crate::name::Name;
use crate::set::Options;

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
        if label.len() > MAX_LABEL_BYTES {
            return (options, Some(Error::TooLong));
        }
        let Ok(members) = serde_json::from_slice::<Map<String, Value>>(label) else {
            return (options, Some(Error::NotAnObject));
        };
        let mut first_error = None;
        for (key, value) in members {
            first_error = first_error.or(options.add_member(key, value).err());
        }
        (options, first_error)
    }

    fn add_member(&mut self, key: String, value: Value) -> Result<(), Error> {
        let name = Name::parse(key.as_bytes()).ok_or(Error::UnknownOption(key))?;
        if self.show(name).is_some() {
            return Err(Error::Repeated(name));
        }
        let text = match value {
            Value::String(text) => text,
            other => other.to_string(),
        };
        self.set(name, Some(text.as_bytes())).map_err(|invalid| Error::Value(name, invalid))
    }

    /// `None` if no option is set.
    pub fn to_label(&self) -> Option<String> {
        let members = Name::ALL.into_iter().filter_map(|name| {
            let value = match name {
                Name::Workers => Value::from(self.workers?),
                Name::RetainDeadTuples => Value::from(self.retain_dead_tuples?),
                Name::PaceReads => Value::from(self.pace_reads?),
                Name::ParallelCopy => Value::from(self.parallel_copy?),
                _ => Value::from(self.show(name)?),
            };
            Some((name.to_string(), value))
        });
        (!self.is_empty()).then(|| Value::Object(members.collect()).to_string())
    }
}
