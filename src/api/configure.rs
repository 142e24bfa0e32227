//! `set_workers`, `set_option` and `reset_option`.

use options::{Name, Options};

use super::checks::{require_preloaded, required};
use super::subscriptions;
use crate::pg::error::{Level, Report};
use crate::pg::function::{Call, sql_function};
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};
use crate::pg::{self, SqlState, privilege};
use crate::settings::{Settings, change, limits};

sql_function!(parallel_apply_set_workers, set_workers);
sql_function!(parallel_apply_set_option, set_option);
sql_function!(parallel_apply_reset_option, reset_option);

fn set_workers(call: &mut Call) {
    set(call, Name::Workers, &required(call.text(1), "workers"));
}

fn set_option(call: &mut Call) {
    let name = option_named(&required(call.text(1), "option"));
    set(call, name, &required(call.text(2), "value"));
}

fn set(call: &Call, name: Name, value: &Text) {
    require_preloaded();
    let (subscription, settings) = change(call, |options| {
        if let Err(invalid) = options.set(name, Some(value.as_bytes())) {
            let message =
                text!["invalid value for option \"", name.as_str(), "\": \"", value, "\""];
            Report::new(SqlState::ERRCODE_INVALID_PARAMETER_VALUE, message)
                .hint(invalid.to_string())
                .raise();
        }
    });
    if name == Name::Workers && settings.workers > 0 {
        limits::shortages(&subscription, &settings).for_each(|problem| problem.log(Level::Warning));
    }
}

/// It works without the library preloaded, so that labels can still be removed after the fact.
fn reset_option(call: &mut Call) {
    let name = call.text(1).as_ref().map(option_named);
    change(call, |options| match name {
        Some(name) => options.set(name, None).expect("only a value can be invalid"),
        None => *options = Options::default(),
    });
}

fn option_named(spelling: &Text) -> Name {
    Name::parse(spelling.as_bytes()).unwrap_or_else(|| {
        let message = text!["unrecognized option \"", spelling, "\""];
        let names = Name::ALL.map(Name::as_str).join(", ");
        Report::new(SqlState::ERRCODE_INVALID_PARAMETER_VALUE, message)
            .hint(format!("The options of a subscription are: {names}."))
            .raise()
    })
}

/// Edits the options of the subscription that the first argument names.
fn change(call: &Call, edit: impl FnOnce(&mut Options)) -> (Subscription, Settings) {
    privilege::require_writable(c"SECURITY LABEL");
    let subscription = subscriptions::owned(&required(call.text(0), "subscription"));
    pg::label::lock(subscription.oid);
    let subscription = subscriptions::reread(&subscription);
    privilege::require_ownership(subscription.oid, &subscription.name);

    let settings = change::edit_options(&subscription, edit);
    (subscription, settings)
}
