//! Why a value or a label is refused. Each message is a full sentence, for a DETAIL or a HINT.

/// A longer label could be moved to the TOAST table, which a process without a database cannot read.
pub const MAX_LABEL_BYTES: usize = 1024;

/// What is wrong with a value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("The value must be a Boolean, such as \"on\" or \"off\".")]
    Boolean,
    #[error("The value must be a number.")]
    Number,
    #[error("Valid units are {}.", .0.join(", "))]
    Unit(Vec<&'static str>),
    #[error("The value must be between {least} and {most}.")]
    Range { least: String, most: String },
    #[error("The option is not a duration, so it takes no interval.")]
    NoDuration,
    #[error("The value must be the name of a table.")]
    TableName,
    #[error("The value must be the names of columns, separated by commas.")]
    ColumnNames,
    #[error("Available values: {}.", .0.join(", "))]
    Choice(Vec<&'static str>),
}

/// What is wrong with a label.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("The label is longer than {MAX_LABEL_BYTES} bytes.")]
    TooLong,
    #[error("The label is not a JSON object.")]
    NotAnObject,
    #[error("There is no option \"{}\".", .0.escape_default())]
    UnknownOption(String),
    #[error("Option \"{0}\" is given more than once.")]
    Repeated(&'static str),
    #[error("Option \"{0}\" has an invalid value. {1}")]
    Value(&'static str, Invalid),
}
