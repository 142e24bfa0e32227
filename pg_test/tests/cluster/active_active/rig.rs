//! One direction of a pair, in which a test chooses the transactions that make up a group.

use pg_test::{Config, Pair, Session, Subscription, SubscriptionBuilder};

use super::TABLES;
use crate::retention::tracking;
use crate::support::{as_backlog, commit_each, wait_for_blocked_worker, wait_for_receipt};

/// The table `other` is the rig's own.
const FILLER: &str = "INSERT INTO other SELECT coalesce(max(id), 0) + 1 FROM other";

/// A subscription that retains, groups and has one worker.
pub struct Rig {
    pub subscription: Subscription,
    pub pair: Pair,
}

/// The worker is busy, so that all that is published meanwhile is its next group.
pub struct Held<'a> {
    subscription: &'a Subscription,
    gate: Session,
    before: Counts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counts {
    pub commits: u64,
    pub folded: u64,
    /// With one worker, only a group is ever redone.
    pub retries: u64,
}

/// Both have the rows 1 to 9 in `item`. No group on the subscriber is given up for its age.
pub fn pair() -> Pair {
    pair_with(tracking().set("deadlock_timeout", "1h"))
}

pub fn pair_with(subscriber: Config) -> Pair {
    let pair = Pair::with(Config::stock().set("track_commit_timestamp", "on"), subscriber);
    pair.execute_on_both(TABLES);
    pair.publisher.execute("INSERT INTO item SELECT generate_series(1, 9)");
    pair
}

impl Rig {
    pub fn new(resolution: &str) -> Self {
        Self::on(pair(), resolution, |builder| builder)
    }

    pub fn on(
        pair: Pair,
        resolution: &str,
        adjust: impl FnOnce(SubscriptionBuilder) -> SubscriptionBuilder,
    ) -> Self {
        let builder = pair
            .subscription()
            .with("origin = none, disable_on_error = true")
            .workers(1)
            .option("retain_dead_tuples", "on")
            .option("conflict_resolution", resolution)
            .option("group_transactions", "on");
        Self { subscription: adjust(builder).create(), pair }
    }

    /// Groups are sized by the speed of earlier ones, and a wait for a gate counts as slow.
    pub fn learn_speed(&self) {
        as_backlog(&self.subscription, "other", |publisher| commit_each(publisher, 500, FILLER));
        self.subscription.wait_for_catch_up();
        self.subscription.assert_applied_by_extension();
    }

    pub fn hold(&self) -> Held<'_> {
        self.learn_speed();
        let subscription = &self.subscription;
        let before = Counts::of(subscription);
        let mut gate = self.pair.subscriber.begin("LOCK other IN SHARE MODE");
        self.pair.publisher.execute(FILLER);
        wait_for_blocked_worker(&self.pair.subscriber, &mut gate);
        Held { subscription, gate, before: Counts { commits: before.commits + 1, ..before } }
    }

    /// The subscriber's rows of `item`, such as `1=0 2=7`.
    pub fn rows(&self, condition: &str) -> String {
        pg_test::assert_indexes_are_whole(&self.pair.subscriber);
        self.pair.subscriber.query(&format!(
            "SELECT string_agg(id || '=' || val, ' ' ORDER BY id) FROM item WHERE {condition}"
        ))
    }
}

impl Held<'_> {
    /// Lets the worker go on, and returns what it took to apply all that was published.
    pub fn release(self) -> Counts {
        self.release_and(|| {})
    }

    pub fn release_and(self, meanwhile: impl FnOnce()) -> Counts {
        let Self { subscription, gate, before } = self;
        wait_for_receipt(subscription);
        drop(gate);
        meanwhile();
        subscription.wait_for_catch_up();
        let after = Counts::of(subscription);
        Counts {
            commits: after.commits - before.commits,
            folded: after.folded - before.folded,
            retries: after.retries - before.retries,
        }
    }
}

impl Counts {
    fn of(subscription: &Subscription) -> Self {
        let [commits, folded, retries] =
            ["commits", "changes_folded", "retries"].map(|column| subscription.counter(column));
        Self { commits, folded, retries }
    }
}
