//! Values that are one of a few words, in any case.

use schedule::resolution::Resolution;

use crate::Invalid;

/// The option `group_transactions`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    Auto,
    On,
    Off,
}

impl Grouping {
    /// The first spelling of each value is the one that is shown.
    pub const SPELLINGS: &[(&str, Self)] = &[
        ("auto", Self::Auto),
        ("on", Self::On),
        ("off", Self::Off),
        ("true", Self::On),
        ("false", Self::Off),
        ("yes", Self::On),
        ("no", Self::Off),
        ("1", Self::On),
        ("0", Self::Off),
    ];
}

/// The option `on_error`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnError {
    Stop,
    SetAside,
}

pub(crate) const ON_ERROR: &[(&str, OnError)] = &[
    ("stop", OnError::Stop),
    ("set_aside", OnError::SetAside),
    ("set aside", OnError::SetAside),
    ("set-aside", OnError::SetAside),
];

pub(crate) const RESOLUTIONS: &[(&str, Resolution)] = &[
    ("stock", Resolution::Stock),
    ("apply_remote", Resolution::ApplyRemote),
    ("last_update_wins", Resolution::LastUpdateWins),
];

pub(crate) fn parse_choice<T: Copy + PartialEq>(
    spellings: &[(&'static str, T)],
    text: &[u8],
) -> Result<T, Invalid> {
    let found = spellings.iter().find(|(word, _)| word.as_bytes().eq_ignore_ascii_case(text));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let shown =
            spellings.iter().filter(|(word, value)| show_choice(spellings, *value) == *word);
        Invalid::Choice(shown.map(|(word, _)| *word).collect())
    })
}

pub(crate) fn show_choice<T: PartialEq>(spellings: &[(&'static str, T)], value: T) -> &'static str {
    let found = spellings.iter().find(|(_, candidate)| *candidate == value);
    found.expect("every value has a spelling").0
}

/// Takes any prefix of a word that is the prefix of no other.
pub fn parse_boolean(text: &[u8]) -> Result<bool, Invalid> {
    let text = text.to_ascii_lowercase();
    let begins = |words: [&str; 4]| words.iter().any(|word| word.as_bytes().starts_with(&text));
    match (begins(["on", "true", "yes", "1"]), begins(["off", "false", "no", "0"])) {
        (true, false) => Ok(true),
        (false, true) => Ok(false),
        _ => Err(Invalid::Boolean),
    }
}

pub(crate) fn show_boolean(value: bool) -> &'static str {
    if value { "on" } else { "off" }
}
