//! A node that takes writes of its own, and sends them to its publisher.

use pg_test::{Config, Pair, Subscription};

use super::{Rig, discard, overwrite};
use crate::retention::tracking;
use crate::set_aside::with_notes;

#[test]
fn replayed_rows_are_the_publishers() {
    let pair = with_notes(Pair::with(Config::stock(), tracking()));
    let rig = Rig::on(pair, "", |builder| {
        builder
            .with("origin = none")
            .option("retain_dead_tuples", "on")
            .option("conflict_resolution", "last_update_wins")
    });
    let back = Subscription::builder("back", &rig.pair.subscriber, &rig.pair.publisher)
        .publication("FOR TABLE item, poison")
        .with("origin = none, copy_data = false")
        .stock()
        .create();

    // The publisher's next change committed before the replay did, and still wins.
    let lsn = rig.aside("INSERT INTO item VALUES (1, 1)");
    rig.subscription.disable();
    rig.pair.publisher.execute("UPDATE item SET val = 2 WHERE id = 1");
    // What the caller's transaction writes itself is sent.
    rig.local(&format!(
        "INSERT INTO item VALUES (2); {}; INSERT INTO item VALUES (3)",
        super::replay(&lsn)
    ));
    rig.subscription.enable();
    back.wait_for_catch_up();
    back.assert_no_apply_error();
    assert_eq!(rig.pair.publisher.query("TABLE poison"), "0");
    rig.assert_same(&["item"]);
    assert_eq!(rig.items("true"), "0=0 1=2 2=0 3=0");

    // So it does while the replay's commit, which has its time by then, waits for a standby.
    let subscriber = &rig.pair.subscriber;
    let lsn = rig.aside("INSERT INTO item VALUES (4, 1)");
    rig.subscription.disable();
    rig.pair.publisher.execute("UPDATE item SET val = 2 WHERE id = 4");
    subscriber.set("synchronous_commit", "local");
    subscriber.set("synchronous_standby_names", "absent");
    subscriber.reload();
    let replaying = format!("SET synchronous_commit = on; {}", super::replay(&lsn));
    let replaying = subscriber.session().spawn(&replaying);
    let waiting = |event| format!("SELECT pid FROM pg_stat_activity WHERE wait_event = '{event}'");
    let (committing, blocked) = (waiting("SyncRep"), waiting("transactionid"));
    subscriber.wait_until(&format!("SELECT EXISTS ({committing})"));
    rig.subscription.enable();
    let lost = "SELECT FROM apply_log WHERE resolution = 'skipped'";
    subscriber.wait_until(&format!("SELECT EXISTS ({blocked}) OR EXISTS ({lost})"));
    rig.local(&format!("SELECT pg_cancel_backend(({committing}))"));
    replaying.wait();
    rig.assert_same(&["item"]);

    // A local write that came after the commit, but before apply did.
    back.disable();
    rig.subscription.disable();
    rig.pair
        .publisher
        .execute("UPDATE item SET val = 1 WHERE id = 0; INSERT INTO poison VALUES (0)");
    rig.local("UPDATE item SET val = 9 WHERE id = 0");
    rig.subscription.enable();
    let lsn = crate::set_aside::wait_for_unsettled(&rig.subscription, 1).remove(0);
    rig.local(r#"UPDATE apply_log SET new_row = '{"val": 1}' WHERE table_name = 'public.poison'"#);
    assert!(rig.refusal(&lsn).ends_with("after the transaction committed."));
    rig.local(&overwrite(&lsn));
    assert_eq!(rig.items("id = 0"), "0=1");
    assert!(rig.error(&discard(&lsn)).ends_with("replayed"));
}
