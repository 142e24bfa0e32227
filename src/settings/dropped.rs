//! The statements that change a table's option `dropped_columns`, for hints.

use options::{TableOption, TableOptions};

use crate::pg::catalog::{self, DroppedColumns};
use crate::pg::text::{Text, text};
use crate::pg::{Oid, encoding, label, query};

/// A sentence that offers the option for `columns` of the publisher's that a table lacks. `None` if
/// the table has never lost a column. The catalog keeps no name of one that it has.
pub fn offer(table: Oid, columns: &[Text]) -> Option<Text> {
    let root = catalog::ancestors(table).pop().unwrap_or(table);
    let (listed, mut unlisted) = (DroppedColumns::listed(table), columns.to_vec());
    unlisted.retain(|name| !listed.contains(name.as_bytes()));
    if unlisted.is_empty() {
        return Some(text![
            "The option \"dropped_columns\" has no effect on stock apply, or on a column of the \
             publisher's key."
        ]);
    }
    let subject = if unlisted.len() == 1 { "column was" } else { "columns were" };
    [table, root].into_iter().any(catalog::has_lost_a_column).then(|| {
        let statement = statement_to_list(root, &unlisted);
        text!["If the ", subject, " dropped on purpose, and not renamed, run ", statement, "."]
    })
}

/// Adds columns to those that the table lists.
pub fn statement_to_list(table: Oid, columns: &[Text]) -> Text {
    let mut names = catalog::listed_as_dropped(table);
    names.extend_from_slice(columns);
    statement_to_set(table, &names)
}

/// Takes columns from those that the table lists.
pub fn statement_to_unlist(table: Oid, columns: &[Text]) -> Text {
    let mut names = catalog::listed_as_dropped(table);
    names.retain(|name| !columns.contains(name));
    statement_to_set(table, &names)
}

fn statement_to_set(table: Oid, names: &[Text]) -> Text {
    let (name, value) =
        (catalog::spelled(table), Text::join(names.iter().map(query::identifier), ", "));
    if !has_table_functions()
        && let Some(options) = options_with(table, &value)
    {
        let label = options.to_label().map_or(text!["NULL"], |it| query::literal(&text![it]));
        return text!["SECURITY LABEL FOR parallel_apply ON TABLE ", name, " IS ", label];
    }
    let option = text![query::literal(&name), ", 'dropped_columns'"];
    match names {
        [] => text!["SELECT parallel_apply.reset_table_option(", option, ")"],
        _ => text![
            "SELECT parallel_apply.set_table_option(",
            option,
            ", ",
            query::literal(&value),
            ")"
        ],
    }
}

/// The extension may not have been created, or not updated. They came together with this view.
fn has_table_functions() -> bool {
    catalog::find_relation(&text!["parallel_apply"], &text!["findings"]).is_some()
}

fn options_with(table: Oid, value: &Text) -> Option<TableOptions> {
    let mut options = label::table_options(table);
    let value = encoding::try_to_utf8(value)?;
    let value = Some(value.as_bytes()).filter(|value| !value.is_empty());
    options.set(TableOption::DroppedColumns, value).ok()?;
    Some(options)
}
