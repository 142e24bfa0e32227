//! The `COPY` statement of stock's sync worker, which has the columns and the row filters.

use crate::pg::SqlState;
use crate::pg::copy::Table;
use crate::pg::copy::sync_worker::BINARY_FORMAT;
use crate::pg::error::Report;
use crate::pg::query;
use crate::pg::text::{Text, text};

pub struct Statement {
    /// All of it but the format.
    whole: Text,
    /// The table's schema and name, as messages show them.
    pub label: Text,
    /// The same, as SQL must spell them.
    pub name: Text,
    /// The name alone, as SQL must spell it.
    pub alias: Text,
    /// Whether the publisher's table holds its rows itself.
    pub is_plain: bool,
    pub columns: Vec<Text>,
    /// The same, as a select list.
    pub column_list: Text,
    pub filter: Option<Text>,
    pub is_binary: bool,
}

impl Statement {
    /// `None` for a table without columns, or a form that is not one of these two:
    ///
    /// ```text
    /// COPY name (columns) TO STDOUT
    /// COPY (SELECT columns FROM [ONLY] name [WHERE filter]) TO STDOUT
    /// ```
    pub fn parse(sql: &[u8], table: &Table) -> Option<Self> {
        let alias = query::identifier(&table.name());
        let name = text![query::identifier(&table.schema()), ".", alias];
        let whole = sql.strip_suffix(BINARY_FORMAT.as_bytes()).unwrap_or(sql);
        let body = whole.strip_prefix(b"COPY ")?.strip_suffix(b") TO STDOUT")?;
        let (columns, is_plain, filter) = match body.strip_prefix(b"(SELECT ") {
            None => {
                let list = body.strip_prefix(name.as_bytes())?.strip_prefix(b" (")?;
                let (columns, b"") = identifiers(list)? else { return None };
                (columns, true, None)
            }
            Some(query) => {
                let (columns, rest) = identifiers(query)?;
                let from = rest.strip_prefix(b" FROM ")?;
                let only = from.strip_prefix(b"ONLY ");
                let filter = match only.unwrap_or(from).strip_prefix(name.as_bytes())? {
                    b"" => None,
                    rest => Some(text![rest.strip_prefix(b" WHERE ")?]),
                };
                (columns, only.is_some(), filter)
            }
        };
        Some(Self {
            whole: text![whole],
            label: table.label(),
            name,
            alias,
            is_plain,
            column_list: Text::join(columns.iter().map(query::identifier), ", "),
            columns,
            filter,
            is_binary: whole.len() < sql.len(),
        })
    }

    /// The statement for all rows, in either format.
    pub fn whole(&self, is_binary: bool) -> Text {
        text![self.whole, if is_binary { BINARY_FORMAT } else { "" }]
    }

    /// The table as a `FROM` item: with its partitions, but without tables that inherit from it.
    pub fn source(&self) -> Text {
        text![if self.is_plain { "ONLY " } else { "" }, self.name]
    }
}

/// Stock's error for a statement that the publisher has refused.
pub fn refusal(label: &Text, reason: &Text) -> Report {
    let message =
        text!["could not start initial contents copy for table \"", label, "\": ", reason];
    Report::new(SqlState::ERRCODE_CONNECTION_FAILURE, message)
}

/// The names of a list that `quote_identifier` has spelled, and what follows it.
fn identifiers(mut rest: &[u8]) -> Option<(Vec<Text>, &[u8])> {
    let mut names = Vec::new();
    loop {
        let mut name = Text::default();
        if rest.starts_with(b"\"") {
            // A doubled quote ends one piece, and starts the next.
            while let Some(piece) = rest.strip_prefix(b"\"") {
                let len = piece.iter().position(|byte| *byte == b'"')?;
                rest = &piece[len + 1..];
                name.push(&piece[..len + usize::from(rest.starts_with(b"\""))]);
            }
        } else {
            let len = rest.iter().take_while(|byte| !b", ".contains(byte)).count();
            name.push(rest.split_off(..len)?);
        }
        names.push(Some(name).filter(|name| !name.is_empty())?);
        match rest.strip_prefix(b", ") {
            Some(next) => rest = next,
            None => return Some((names, rest)),
        }
    }
}
