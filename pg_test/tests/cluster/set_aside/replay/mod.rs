//! `replay()` and `discard()`.

mod calls;
mod doubt;
mod newer;
mod peers;
mod privileges;
mod races;
mod tables;
mod traces;
mod values;

use pg_test::{Pair, SqlState, Subscription, SubscriptionBuilder, assert_same_tables};

use super::{narrow_pair, set_aside, setting_aside, unsettled};

/// A subscription that can be made to set any transaction aside.
struct Rig {
    subscription: Subscription,
    pair: Pair,
}

impl Rig {
    /// `schema` is run on both, beside the tables of [`narrow_pair`].
    fn new(schema: &str) -> Self {
        Self::on(narrow_pair(), schema, |builder| builder)
    }

    fn on(
        pair: Pair,
        schema: &str,
        adjust: impl FnOnce(SubscriptionBuilder) -> SubscriptionBuilder,
    ) -> Self {
        pair.execute_on_both(&format!("CREATE TABLE poison (val int); {schema}"));
        pair.subscriber.execute("ALTER TABLE poison ADD CHECK (val > 0)");
        Self { subscription: setting_aside(adjust(pair.subscription())), pair }
    }

    /// Has `sql` set aside for a last change, which is then corrected in the log.
    #[track_caller]
    fn aside(&self, sql: &str) -> String {
        let lsn = set_aside(&self.subscription, &format!("{sql}; INSERT INTO poison VALUES (0)"));
        self.local(
            r#"UPDATE apply_log SET new_row = '{"val": 1}' WHERE table_name = 'public.poison'"#,
        );
        lsn
    }

    /// Commits `sql` on the publisher, and waits until it is applied.
    #[track_caller]
    fn publish(&self, sql: &str) {
        self.pair.publisher.execute(sql);
        self.subscription.wait_for_catch_up();
    }

    #[track_caller]
    fn local(&self, sql: &str) {
        self.pair.subscriber.execute(sql);
    }

    #[track_caller]
    fn query(&self, sql: &str) -> String {
        self.pair.subscriber.query(sql)
    }

    /// Fails unless the replay succeeds without a word.
    #[track_caller]
    fn replay(&self, lsn: &str) {
        assert_eq!(self.warnings(lsn), [""; 0]);
    }

    /// Replays, and returns the messages that this has raised.
    #[track_caller]
    fn warnings(&self, lsn: &str) -> Vec<String> {
        let notices = self.pair.subscriber.notices(&replay(lsn));
        notices.iter().map(|notice| notice.message().to_owned()).collect()
    }

    /// Fails unless the replay is refused. Returns the DETAIL.
    #[track_caller]
    fn refusal(&self, lsn: &str) -> String {
        let error = self.pair.subscriber.error(&replay(lsn));
        assert_eq!(error.code(), &SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, "{error}");
        assert!(error.hint().is_some_and(|hint| hint.contains("overwrite => true")), "{error}");
        assert!(unsettled(&self.subscription).iter().any(|other| other == lsn));
        error.detail().expect("a refusal has reasons").to_owned()
    }

    /// The SQLSTATE and the message with which `sql` fails on the subscriber.
    #[track_caller]
    fn error(&self, sql: &str) -> String {
        let error = self.pair.subscriber.error(sql);
        format!("{}: {}", error.code().code(), error.message())
    }

    /// The subscriber's rows of `item`, such as `1=0 2=7`.
    #[track_caller]
    fn items(&self, condition: &str) -> String {
        self.query(&format!(
            "SELECT string_agg(id || '=' || val, ' ' ORDER BY id) FROM item WHERE {condition}"
        ))
    }

    #[track_caller]
    fn assert_same(&self, tables: &[&str]) {
        self.subscription.wait_for_catch_up();
        assert_same_tables(&self.pair.publisher, &self.pair.subscriber, tables);
        self.subscription.assert_applied_by_extension();
    }
}

fn replay(lsn: &str) -> String {
    format!("SELECT parallel_apply.replay('sub', '{lsn}')")
}

fn overwrite(lsn: &str) -> String {
    format!("SELECT parallel_apply.replay('sub', '{lsn}', overwrite => true)")
}

fn discard(lsn: &str) -> String {
    format!("SELECT parallel_apply.discard('sub', '{lsn}')")
}
