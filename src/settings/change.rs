//! Changes a subscription's options, unless the result could not work.

use options::{MAX_LABEL_BYTES, Options};
use schedule::resolution::Resolution;

use super::in_force::{Settings, stored};
use super::label;
use crate::pg::error::{Level, Report};
use crate::pg::label::Labelled;
use crate::pg::subscription::Subscription;
use crate::pg::text::{Text, text};
use crate::pg::{self, SqlState};

/// Returns the settings that result. The caller must own the subscription, and have locked its label.
pub fn edit_options(subscription: &Subscription, edit: impl FnOnce(&mut Options)) -> Settings {
    let old = stored(subscription.oid);
    let mut new = old.clone();
    edit(&mut new);
    label::require_privileges(&old, &new);
    // A problem that was there before must not stand in the way of the steps that mend it.
    let known = problems(subscription, &old);
    let is_new = |problem: &Report| known.iter().all(|known| known.message != problem.message);
    if let Some(problem) = problems(subscription, &new).into_iter().find(is_new) {
        with_all_others(problem, subscription, &new).raise();
    }
    let label = new.to_label();
    if label.as_ref().is_some_and(|label| label.len() > MAX_LABEL_BYTES) {
        let message = text!["options of subscription \"", subscription.name, "\" are too long"];
        Report::new(SqlState::ERRCODE_PROGRAM_LIMIT_EXCEEDED, message)
            .detail(options::Error::TooLong.to_string())
            .hint("Give the log table or its schema a shorter name, or one in ASCII.")
            .raise();
    }
    pg::label::write(Labelled::Subscription(subscription.oid), label.as_deref());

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
    settings
}

/// Adds whatever else would be refused next, with the remedies in the order in which to use them.
fn with_all_others(problem: Report, subscription: &Subscription, options: &Options) -> Report {
    let mut completed = options.clone();
    if options.conflict_resolution == Some(Resolution::LastUpdateWins) {
        completed.retain_dead_tuples = Some(true);
    }
    let settings = Settings::with(options);
    let all = Vec::from_iter(
        retention_problems(&completed).chain(settings.resolution_problems(subscription)),
    );
    let others = all.iter().filter(|other| other.message != problem.message);
    let others = Text::join(others.map(|other| other.message.clone()), "; ");
    if others.is_empty() {
        return problem;
    }
    problem
        .detail(text!["Other requirements are not met either: ", others, "."])
        .hint(Text::join(all.into_iter().map(|each| each.hint), "\n"))
}

fn problems(subscription: &Subscription, options: &Options) -> Vec<Report> {
    let settings = Settings::with(options);
    let own = retention_problems(options).chain(settings.resolution_problems(subscription));
    own.chain(settings.set_aside_problems(subscription)).collect()
}

fn retention_problems(options: &Options) -> impl Iterator<Item = Report> {
    let settings = Settings::with(options);
    // Retention that is on for the whole server must not bar the way back to stock apply.
    let inherits_in_vain = options.retain_dead_tuples.is_none()
        && settings.conflict_resolution != Resolution::LastUpdateWins
        && (options.is_empty() || settings.workers == 0);
    settings.retention_problems().filter(move |_| !inherits_in_vain)
}
