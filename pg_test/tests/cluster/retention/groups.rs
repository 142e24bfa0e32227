//! Under retention, transactions are grouped only if that is asked for.

use super::{pair, retaining};
use crate::support::{as_backlog, commit_each};

fn diagnose_recommends_groups(resolution: &str) -> String {
    let pair = pair();
    let subscription =
        retaining(&pair).with("origin = none").option("conflict_resolution", resolution).create();
    let apply_backlog = || {
        as_backlog(&subscription, "item", |publisher| {
            commit_each(publisher, 200, "UPDATE item SET val = val + 1");
        });
        subscription.assert_converges();
        subscription.status("commits < transactions, changes_folded > 0")
    };
    let finding = "SELECT hint FROM parallel_apply.diagnose() WHERE problem ~ 'grouping off'";
    assert_eq!(apply_backlog(), "f|f");

    let hint = pair.subscriber.query(finding);
    let (statement, terms) = hint.split_once(", which ").expect("the hint gives a reason");
    pair.subscriber.execute(statement.strip_prefix("Run ").expect("the hint says what to run"));

    subscription.wait_for_status("grouping_active AND retention_active");
    assert_eq!(apply_backlog(), "t|t");
    assert_eq!(pair.subscriber.query(finding), "");
    assert!(terms.contains("share one commit time and are decoded as one"), "{hint}");
    terms.to_owned()
}

#[test]
fn auto_forms_none_and_diagnose_says_what_on_gives_up() {
    assert!(!diagnose_recommends_groups("stock").contains("conflict"));
}

#[test]
fn under_last_update_wins_diagnose_also_names_the_uncounted_conflicts() {
    let terms = diagnose_recommends_groups("last_update_wins");
    assert!(terms.contains("only the last is counted as a conflict"), "{terms}");
}
