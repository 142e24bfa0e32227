//! A list of column names, as SQL spells one.

use std::fmt;

use crate::Invalid;

/// It is never empty, and has no name twice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnNames(Vec<String>);

impl ColumnNames {
    /// Commas part the names. One that is not in double quotes is folded to lower case.
    pub fn parse(text: &[u8]) -> Result<Self, Invalid> {
        let mut rest = str::from_utf8(text).map_err(|_| Invalid::ColumnNames)?;
        let mut names = Vec::new();
        loop {
            let (name, after) = split_name(rest.trim_ascii_start()).ok_or(Invalid::ColumnNames)?;
            if !names.contains(&name) {
                names.push(name);
            }
            rest = match after.trim_ascii_start() {
                "" => return Ok(Self(names)),
                more => more.strip_prefix(',').ok_or(Invalid::ColumnNames)?,
            };
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }
}

impl fmt::Display for ColumnNames {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spell = |name: &str| {
            let is_bare = name.chars().all(|it| is_in_word(it) && !it.is_ascii_uppercase());
            if is_bare { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
        };
        formatter.write_str(&Vec::from_iter(self.iter().map(spell)).join(", "))
    }
}

/// The name that `text` starts with, and what follows it.
fn split_name(text: &str) -> Option<(String, &str)> {
    let (name, rest) = match text.strip_prefix('"') {
        Some(quoted) => split_quoted(quoted)?,
        None => {
            let (word, rest) = text.split_at(text.find(|it| !is_in_word(it)).unwrap_or(text.len()));
            (word.to_ascii_lowercase(), rest)
        }
    };
    (!name.is_empty() && !name.contains('\0')).then_some((name, rest))
}

/// The same, from after the opening quote. Two quotes in a row stand for one.
fn split_quoted(mut text: &str) -> Option<(String, &str)> {
    let mut name = String::new();
    loop {
        let (part, rest) = text.split_once('"')?;
        name.push_str(part);
        let Some(more) = rest.strip_prefix('"') else { return Some((name, rest)) };
        name.push('"');
        text = more;
    }
}

fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '$') || !character.is_ascii()
}
