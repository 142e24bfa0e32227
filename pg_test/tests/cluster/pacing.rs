//! A leader that is behind pauses between reads. These tests see that by its wait event.

use pg_test::{Config, Pair, Pending, Proxy, Subscription, wait_until};

use crate::support::{block_a_worker, with_items};

const IS_PAUSING: &str = "SELECT wait_event IS NOT DISTINCT FROM 'ParallelApplyLeaderGather'
                          FROM pg_stat_activity WHERE backend_type = 'parallel_apply leader'";

/// A publisher that sends each change of an open transaction as soon as it is written.
fn eager_publisher() -> Config {
    Config::stock()
        .set("debug_logical_replication_streaming", "immediate")
        .set("wal_writer_delay", "1ms")
}

/// A transaction that keeps arriving in small pieces, and so keeps the leader behind.
struct Trickle<'a>(&'a Subscription, Pending);

impl<'a> Trickle<'a> {
    fn start(subscription: &'a Subscription) -> Self {
        let writing = subscription.publisher.session().spawn(
            "DO $$ BEGIN
                 WHILE NOT EXISTS (SELECT FROM other) LOOP
                     INSERT INTO trickle VALUES (repeat('x', 1900));
                     PERFORM pg_sleep(0.001);
                 END LOOP;
             END $$",
        );
        Self(subscription, writing)
    }

    fn finish(self) {
        self.0.publisher.execute("INSERT INTO other VALUES (1)");
        self.1.wait();
        self.0.assert_converges();
    }
}

fn pair(publisher: Config) -> Pair {
    let pair = with_items(Pair::with(publisher, Config::preloaded()));
    pair.execute_on_both("CREATE TABLE trickle (filler text)");
    pair
}

/// The leader answers the publisher before it updates `status`. So a reply with a later time than
/// `last_progress_time` has waited for a pause to end, however fast or slow the machine is.
#[test]
fn a_commit_is_confirmed_in_the_middle_of_a_pause_since_17() {
    let pair = pair(eager_publisher().set("log_min_messages", "debug2"));
    let proxy = Proxy::start(&pair.publisher);
    let subscription =
        pair.subscription().conninfo(&proxy.conninfo()).with("streaming = on").create();
    // Without keepalives, only commits move the applied position.
    proxy.rewrite(|frame| if frame[0] == b'k' { Vec::new() } else { vec![frame] });
    let trickle = Trickle::start(&subscription);

    for _ in 0..5 {
        let blocker = block_a_worker(&subscription);
        let before = subscription.status("applied_lsn");
        pair.subscriber.wait_until(IS_PAUSING);
        drop(blocker);
        subscription.wait_for_status(&format!("applied_lsn > '{before}'"));

        let status = subscription.status("applied_lsn, last_progress_time");
        let (applied, shown_at) = status.split_once('|').unwrap();
        let first_reply = pair.publisher.log().wait_for(&format!(" apply {applied} "));
        let (_, sent_at) = first_reply.split_once("reply_time ").unwrap();
        let is_prompt = format!("SELECT '{sent_at}'::timestamptz <= '{shown_at}'");
        assert_eq!(pair.subscriber.query(&is_prompt), "t", "{is_prompt}");
    }

    proxy.rewrite(|frame| vec![frame]);
    trickle.finish();
}

/// Waits until a megabyte of the stream goes by without the leader being seen in a pause.
fn wait_for_no_pauses(subscription: &Subscription) {
    let mut session = subscription.subscriber.session();
    let received = subscription.select("received_lsn - '0/0'", "parallel_apply.status");
    let mut last_pause_at: u64 = session.value(&received);
    wait_until("the leader to stop pausing", || {
        let position = session.value(&received);
        if (0..20).any(|_| session.query(IS_PAUSING) == "t") {
            last_pause_at = position;
        }
        position - last_pause_at > 1 << 20
    });
}

#[test]
fn pace_reads_takes_effect_without_a_reconnect_since_17() {
    let pair = pair(eager_publisher());
    let subscription = pair.subscription().with("streaming = on").create();
    let leader = subscription.status("leader_pid");
    let trickle = Trickle::start(&subscription);
    pair.subscriber.wait_until(IS_PAUSING);

    pair.subscriber.set("parallel_apply.pace_reads", "off");
    pair.subscriber.reload();
    wait_for_no_pauses(&subscription);

    subscription.set_option("pace_reads", "on");
    pair.subscriber.wait_until(IS_PAUSING);

    trickle.finish();
    assert_eq!(subscription.status("leader_pid"), leader);
}
