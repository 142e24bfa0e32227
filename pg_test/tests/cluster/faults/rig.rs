//! A subscription under the ledger's load, with a network that can be broken.

use pg_test::{Config, Installation, Pair, Proxy, Subscription, wait_for};

use super::claims;
use super::ledger::{self, AUDIT, Load, Mode};
use crate::support::streaming_publisher;

const PUBLICATION: &str = "FOR TABLE journal, echo, account, sheet";

/// The errors that a fault may cause in any apply worker or table sync worker.
const EXPECTED_ERRORS: [&str; 8] = [
    "injected fault",
    "canceling statement due to user request",
    "terminating logical replication worker due to timeout",
    "could not connect to the publisher",
    "server closed the connection unexpectedly",
    "terminating connection due to administrator command",
    // The old walsender still has the slot.
    "is active for PID",
    // A stock worker asks for its successor before it lets go of the origin.
    "is already active for PID",
];

pub struct Rig {
    load: Load,
    mode: Mode,
    pub subscription: Subscription,
    pub pair: Pair,
    pub proxy: Proxy,
}

impl Rig {
    pub fn start(mode: Mode, seed: u64) -> Self {
        Self::with(mode, seed, Config::preloaded())
    }

    pub fn with(mode: Mode, seed: u64, subscriber: Config) -> Self {
        let pair = Pair::with(
            streaming_publisher().installation(Installation::packaged()),
            subscriber
                .set("wal_retrieve_retry_interval", "50ms")
                .set("parallel_apply.min_parallel_copy_size", 0),
        );
        ledger::create_tables(&pair);
        let proxy = Proxy::start(&pair.publisher);
        let strict = mode == Mode::TwoPhase;
        let mut subscription = pair
            .subscription()
            .publication(PUBLICATION)
            .conninfo(&proxy.conninfo())
            .with(&format!("streaming = parallel, two_phase = {strict}"))
            .with(&format!("disable_on_error = {strict}"));
        if mode == Mode::SetAside {
            claims::create_tables(&pair);
            subscription = subscription
                .publication(&format!("{PUBLICATION}, {}", claims::TABLES))
                .log(claims::LOG)
                .option("on_error", "set_aside")
                .option("max_set_aside", 1_000_000)
                .option("memory_limit", "1MB");
        }
        let subscription = subscription.create();
        let rig = Self {
            load: Load::start(&pair.publisher, mode, seed),
            mode,
            subscription,
            pair,
            proxy,
        };
        rig.assert_recovers(false);
        rig
    }

    /// Waits until the extension applies new transactions of every kind, and audits the ledger all
    /// the while. `may_disable` says whether stock apply would have tripped `disable_on_error`.
    #[track_caller]
    pub fn assert_recovers(&self, may_disable: bool) {
        let next_round = ledger::next_round(&self.pair.publisher);
        let audit = match self.mode {
            Mode::SetAside => format!("{AUDIT} UNION ALL ({})", claims::AUDIT),
            Mode::TwoPhase | Mode::TableSync => AUDIT.to_owned(),
        };
        let probe = format!(
            "SELECT state = 'disabled',
                    state = 'applying' AND workers_running = workers_wanted AND {next_round},
                    array({audit}),
                    concat_ws(', ', state, state_reason, bottleneck, workers_running || ' workers',
                              lag_bytes || ' bytes behind', retries || ' retries',
                              'no progress for ' || now() - last_progress_time, last_error)
             FROM parallel_apply.status"
        );
        wait_for("apply to go on", || {
            let row = self.pair.subscriber.try_query(&probe).map_err(|e| format!("{e:?}"))?;
            let columns: Vec<_> = row.splitn(4, '|').collect();
            let [is_disabled, has_advanced, problems, status] = columns[..] else {
                panic!("the status is {row:?}");
            };
            assert_eq!(problems, "{}", "the subscriber's ledger is wrong");
            if is_disabled == "t" {
                assert!(may_disable, "disable_on_error has tripped");
                self.subscription.enable();
            }
            (has_advanced == "t").then_some(()).ok_or_else(|| status.to_owned())
        });
        // This lets the slot advance, so that the next connection has little to decode again.
        self.pair.publisher.execute("SELECT pg_log_standby_snapshot()");
    }

    /// Waits until `echo` is READY, then empties it and starts to copy it again.
    pub fn copy_again(&self) {
        self.subscription.wait_for_sync();
        assert_eq!(self.pair.subscriber.query(AUDIT), "");
        self.pair.publisher.execute("ALTER PUBLICATION sub DROP TABLE echo");
        self.subscription.alter("REFRESH PUBLICATION");
        self.pair.subscriber.execute("TRUNCATE echo");
        self.pair.publisher.execute("ALTER PUBLICATION sub ADD TABLE echo");
        self.subscription.alter("REFRESH PUBLICATION");
    }

    /// Changes a setting of the subscriber, even while that recovers from a crash.
    pub fn set(&self, name: &str, value: &str) {
        self.pair.subscriber.set(name, value);
        self.pair.subscriber.request_reload();
        self.pair.subscriber.wait_for_new_backend(&format!("SHOW \"{name}\""), value);
    }

    /// Runs `body` with a publisher that streams nothing, for stock apply's sake. After a reconnect
    /// it can get streams that make it deadlock or crash: see `docs/compatibility.md`.
    pub fn without_streams(&self, body: impl FnOnce()) {
        let (publisher, setting) = (&self.pair.publisher, "logical_decoding_work_mem");
        let usual = publisher.query(&format!("SHOW {setting}"));
        publisher.set(setting, "1GB");
        publisher.reload();
        body();
        publisher.set(setting, usual);
        publisher.reload();
    }

    /// Stops the load, and hands over what is left.
    pub fn stop_load(self) -> (Subscription, Pair, Proxy) {
        self.load.finish();
        (self.subscription, self.pair, self.proxy)
    }

    /// Fails unless both ends become equal, with no error that the faults do not explain.
    #[track_caller]
    pub fn finish(self) {
        let has_claims = self.mode == Mode::SetAside;
        if has_claims {
            self.pair.subscriber.wait_until(claims::HAS_EACH_SIZE);
        }
        let (subscription, pair, _proxy) = self.stop_load();
        subscription.wait_for_sync();
        subscription.assert_converges();
        assert_eq!(pair.subscriber.query("SELECT count(*) FROM pg_prepared_xacts"), "0");

        let log = pair.subscriber.log();
        if has_claims {
            claims::assert_none_is_lost(&pair.publisher, &pair.subscriber);
        } else {
            log.assert_lacks("conflict detected");
        }
        log.assert_lacks("PANIC:");
        let mut errors = ["worker: ERROR:", "leader: ERROR:", "launcher: ERROR:"]
            .map(|prefix| log.lines_with(prefix))
            .concat();
        errors.retain(|line| !line.contains("canceling autovacuum task"));
        errors.retain(|line| !EXPECTED_ERRORS.iter().any(|expected| line.contains(expected)));
        assert!(errors.is_empty(), "the log has:\n{}", errors.join("\n"));
    }
}
