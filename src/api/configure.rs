//! `set_workers`, `set_option` and `reset_option`.

use options::{Name, Options};
use schedule::resolution::Resolution;

use super::{label, require_preloaded, required, slots, subscriptions};
use crate::pg::error::{Level, Report};
use crate::pg::function::{Call, sql_function};
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};
use crate::pg::{self, SqlState, privilege};
use crate::settings::{self, Settings};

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
        slots::shortages(&subscription, &settings).for_each(|problem| problem.log(Level::Warning));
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

    let old = settings::stored(subscription.oid);
    let mut new = old;
    edit(&mut new);
    label::require_privileges(&old, &new);
    // A problem that was there before must not stand in the way of the steps that mend it.
    let known = problems(&subscription, &old);
    let is_new = |problem: &Report| known.iter().all(|known| known.message != problem.message);
    if let Some(problem) = problems(&subscription, &new).into_iter().find(is_new) {
        problem.raise();
    }
    pg::label::write(subscription.oid, new.to_label().as_deref());

    let settings = Settings::with(&new);
    if settings.workers == 0 && settings.conflict_resolution != Resolution::Stock {
        Report::unfit(text![
            "subscription \"",
            subscription.name,
            "\" will wait until it has workers"
        ])
        .detail("A subscription that resolves conflicts is never left to stock apply.")
        .hint("Call parallel_apply.set_workers(), or reset \"conflict_resolution\".")
        .log(Level::Warning);
    }
    (subscription, settings)
}

fn problems(subscription: &Subscription, options: &Options) -> Vec<Report> {
    let settings = Settings::with(options);
    // Retention that is on for the whole server must not bar the way back to stock apply.
    let inherits_in_vain = options.retain_dead_tuples.is_none()
        && settings.conflict_resolution != Resolution::LastUpdateWins
        && (options.is_empty() || settings.workers == 0);
    let retention = settings.retention_problems().filter(|_| !inherits_in_vain);
    retention.chain(settings.resolution_problems(subscription)).collect()
}
