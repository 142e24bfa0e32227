//! The functions that set and reset the options of a subscription or a table.

use std::fmt::Display;

use options::{Invalid, MAX_LABEL_BYTES, Name, Options, TableOption, TableOptions};

use super::checks::{require_preloaded, required};
use super::subscriptions;
use crate::log_table::{self, LogTable};
use crate::monitor::survey::Survey;
use crate::pg::catalog::{self, NewName};
use crate::pg::error::{Level, Report};
use crate::pg::function::{Call, sql_function};
use crate::pg::label::{self, Labelled};
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};
use crate::pg::{SqlState, encoding, guc, interval, privilege};
use crate::settings::{Settings, change, limits};

sql_function!(parallel_apply_set_workers, set_workers);
sql_function!(parallel_apply_set_option, set_option);
sql_function!(parallel_apply_create_log, create_log);
sql_function!(parallel_apply_reset_option, reset_option);
sql_function!(parallel_apply_set_table_option, set_table_option);
sql_function!(parallel_apply_reset_table_option, reset_table_option);

fn set_workers(call: &mut Call) {
    set(call, Name::Workers, &required(call.text(1), "workers"), None);
}

fn set_option(call: &mut Call) {
    let name = option_named(&required(call.text(1), "option"));
    let value = required(call.text(2), "value");
    // The form that takes text is declared without a `search_path`, for the sake of this name.
    let table = (name == Name::LogTable).then(|| catalog::find_typed(&value));
    guc::with_safe_search_path(|| match table {
        None => set(call, name, &value, call.interval(2)),
        Some(table) => set_log(call, |subscription| {
            let table = table.unwrap_or_else(|| refuse_missing_log(&value));
            LogTable::adopt(subscription, &catalog::spelled(table))
        }),
    });
}

/// It is declared without a `search_path`, since the caller's completes the name.
fn create_log(call: &mut Call) {
    privilege::require_writable(c"create_log()");
    let name = NewName::read(&required(call.text(1), "name")).unwrap_or_else(|| {
        let message = "cannot create a log table in a temporary schema";
        Report::new(SqlState::ERRCODE_INVALID_TABLE_DEFINITION, message).raise()
    });
    guc::with_safe_search_path(|| {
        set_log(call, |subscription| LogTable::create(subscription, &name));
    });
}

fn set_log(call: &Call, log_of: impl FnOnce(&Subscription) -> LogTable) {
    require_preloaded();
    let subscription = locked(call);
    let log = log_of(&subscription);
    change(&subscription, |options| options.log_table = Some(log.option()));
    if let Some(problem) = log.publication_problem() {
        problem.log(Level::Warning);
    }
}

fn refuse_missing_log(name: &Text) -> ! {
    Report::new(SqlState::ERRCODE_UNDEFINED_TABLE, text!["relation \"", name, "\" does not exist"])
        .hint("Name the table with its schema, or create it with parallel_apply.create_log().")
        .raise()
}

/// `micros` is the value, if that was given as an interval.
fn set(call: &Call, name: Name, value: &Text, micros: Option<i128>) {
    require_preloaded();
    let subscription = locked(call);
    let settings = change(&subscription, |options| {
        let outcome = match micros {
            Some(micros) => options.set_micros(name, micros),
            None => set_text(options, name, value),
        };
        match outcome {
            Ok(()) => {}
            Err(invalid @ (Invalid::Number | Invalid::Unit(_))) if name.is_duration() => {
                let hint = format!("{invalid} An interval, such as \"1 hour\", is valid too.");
                refuse_value(name.as_str(), value, &hint)
            }
            Err(invalid) => refuse_value(name.as_str(), value, &invalid),
        }
    });
    if name == Name::Workers && settings.workers > 0 {
        limits::shortages(&subscription, &settings).for_each(|problem| problem.log(Level::Warning));
    }
}

/// A duration is read as an interval only if it is not spelled as for a GUC.
fn set_text(options: &mut Options, name: Name, value: &Text) -> Result<(), Invalid> {
    // An interval takes a bare number too, but as seconds.
    let has_unit = value.as_bytes().iter().any(|byte| byte.is_ascii_alphabetic() || *byte == b':');
    match options.set(name, Some(value.as_bytes())) {
        Err(invalid @ (Invalid::Number | Invalid::Unit(_))) if name.is_duration() && has_unit => {
            options.set_micros(name, interval::parse(value).ok_or(invalid)?)
        }
        outcome => outcome,
    }
}

/// It works without the library preloaded, so that labels can still be removed after the fact.
fn reset_option(call: &mut Call) {
    let name = call.text(1).as_ref().map(option_named);
    change(&locked(call), |options| match name {
        Some(name) => options.set(name, None).expect("only a value can be invalid"),
        None => *options = Options::default(),
    });
}

fn set_table_option(call: &mut Call) {
    let name = table_option_named(&required(call.text(1), "option"));
    let value = required(call.text(2), "value");
    require_preloaded();
    let spelled = match name {
        TableOption::DroppedColumns => text![encoding::to_utf8(&value)],
        TableOption::Triggers => value.clone(),
    };
    change_table(call, |options| {
        if let Err(invalid) = options.set(name, Some(spelled.as_bytes())) {
            refuse_value(name.as_str(), &value, &invalid);
        }
    });
}

/// As [`reset_option`], it works without the library preloaded.
fn reset_table_option(call: &mut Call) {
    let name = call.text(1).as_ref().map(table_option_named);
    change_table(call, |options| match name {
        Some(name) => options.set(name, None).expect("only a value can be invalid"),
        None => *options = TableOptions::default(),
    });
}

fn option_named(spelling: &Text) -> Name {
    Name::parse(spelling.as_bytes())
        .unwrap_or_else(|| refuse_name(spelling, "subscription", &Name::ALL.map(Name::as_str)))
}

fn table_option_named(spelling: &Text) -> TableOption {
    let names = TableOption::ALL.map(TableOption::as_str);
    TableOption::parse(spelling.as_bytes())
        .unwrap_or_else(|| refuse_name(spelling, "table", &names))
}

fn refuse_name(spelling: &Text, object: &str, names: &[&str]) -> ! {
    let message = text!["unrecognized option \"", spelling, "\""];
    Report::new(SqlState::ERRCODE_INVALID_PARAMETER_VALUE, message)
        .hint(format!("The options of a {object} are: {}.", names.join(", ")))
        .raise()
}

fn refuse_value(name: &str, value: &Text, hint: &impl Display) -> ! {
    let message = text!["invalid value for option \"", name, "\": \"", value, "\""];
    Report::new(SqlState::ERRCODE_INVALID_PARAMETER_VALUE, message).hint(hint.to_string()).raise()
}

/// The subscription that the first argument names, once the user may change its options.
fn locked(call: &Call) -> Subscription {
    privilege::require_writable(c"SECURITY LABEL");
    let subscription = subscriptions::owned(&required(call.text(0), "subscription"));
    label::lock(Labelled::Subscription(subscription.oid));
    let subscription = subscriptions::reread(&subscription);
    privilege::require_ownership(subscription.oid, &subscription.name);
    subscription
}

fn change(subscription: &Subscription, edit: impl FnOnce(&mut Options)) -> Settings {
    let old_log = Settings::load(subscription.oid).log_table;
    let settings = change::edit_options(subscription, edit);
    if settings.log_table != old_log
        && let Survey::Read(log, Some(unsettled)) = Survey::of(subscription, old_log.as_deref())
        && settings.log_table != Some(log.option())
    {
        log_table::note_gap(&log);
        Report::plain(text!["log table ", log.name, " is left with unsettled transactions"])
            .detail(text![
                "It has ",
                unsettled.amount(),
                " that subscription \"",
                subscription.name,
                "\" has not applied, and no longer reports."
            ])
            .hint("To replay or discard them, set \"log_table\" to that table again.")
            .log(Level::Warning);
    }
    settings
}

/// Edits the options of the table that the first argument names.
fn change_table(call: &Call, edit: impl FnOnce(&mut TableOptions)) {
    privilege::require_writable(c"SECURITY LABEL");
    let table = required(call.relation(0), "relid");
    privilege::require_own_table(table);
    label::lock(Labelled::Table(table));
    privilege::require_own_table(table);

    let mut options = label::table_options(table);
    edit(&mut options);
    let label = options.to_label();
    if label.as_ref().is_some_and(|label| label.len() > MAX_LABEL_BYTES) {
        let message = text!["options of table ", catalog::spelled(table), " are too long"];
        Report::new(SqlState::ERRCODE_PROGRAM_LIMIT_EXCEEDED, message)
            .detail(options::Error::TooLong.to_string())
            .hint("Drop fewer columns at a time.")
            .raise();
    }
    label::write(Labelled::Table(table), label.as_deref());
}
