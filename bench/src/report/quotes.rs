//! The rows that the manual quotes, in its order and its words.

use clap::ValueEnum;

use super::results::Results;
use super::row::Row;

pub struct Quote {
    pub workload: &'static str,
    /// Of the row, as the workload names it.
    pub case: &'static str,
    /// Short enough to label a bar.
    pub title: &'static str,
    pub meaning: &'static str,
}

impl Quote {
    pub fn find<'a>(&self, results: &'a Results) -> Option<&'a Row> {
        let mut rows = results.rows.iter();
        let found =
            rows.find(|(workload, row)| *workload == self.workload && row.case == self.case);
        found.map(|(_, row)| row)
    }
}

/// A table of the manual. Each states the conditions of its own run.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Section {
    Apply,
    SetAside,
    Copy,
    Verify,
}

impl Section {
    pub const ALL: &[Self] = &[Self::Apply, Self::SetAside, Self::Copy, Self::Verify];

    pub(super) fn quotes(self) -> &'static [Quote] {
        match self {
            Self::Apply => APPLY,
            Self::SetAside => SET_ASIDE,
            Self::Copy => COPY,
            Self::Verify => VERIFY,
        }
    }

    pub fn needs(self, workload: &str) -> bool {
        self.quotes().iter().any(|quote| quote.workload == workload)
    }
}

pub const APPLY: &[Quote] = &[
    Quote {
        workload: "pgbench-10",
        case: "4 workers",
        title: "pgbench, end to end",
        meaning: "Catching up on 150,000 transactions at scale 10, while the publisher decodes \
                  and sends them on the same cores.",
    },
    Quote {
        workload: "apply-alone",
        case: "4 workers",
        title: "pgbench, apply alone",
        meaning: "The same backlog, stored first, with the publisher idle: the gain where the \
                  subscriber is the only limit.",
    },
    Quote {
        workload: "long-query",
        case: "4 workers",
        title: "pgbench, behind a long query",
        meaning: "Apply alone, while a snapshot is open on the subscriber. Each update must pass \
                  all dead versions of its row, and groups leave far fewer.",
    },
    Quote {
        workload: "pgbench-10",
        case: "4 workers, `batch_sends`",
        title: "pgbench, batched sends",
        meaning: "End to end, with [`batch_sends`](#batch_sends) on the publisher.",
    },
    Quote {
        workload: "pgbench-10",
        case: "4 workers, groups off",
        title: "pgbench, groups off",
        meaning: "End to end, with a local commit for each transaction.",
    },
    Quote {
        workload: "pgbench-10",
        case: "4 workers, apply CPU",
        title: "pgbench, CPU time",
        meaning: "What apply uses, end to end.",
    },
    Quote {
        workload: "hot-pgbench",
        case: "groups off",
        title: "pgbench alone, groups off",
        meaning: "Apply alone, with a local commit for each transaction.",
    },
    Quote {
        workload: "hot-pgbench",
        case: "retention",
        title: "pgbench alone, retention",
        meaning: "The same under `retain_dead_tuples`, with a local delete that holds the horizon. \
                  Stock apply retains nothing.",
    },
    Quote {
        workload: "hot-pgbench",
        case: "retention, groups on",
        title: "pgbench, retention and groups",
        meaning: "The same with `group_transactions = on`, against groups without retention.",
    },
    Quote {
        workload: "hot-pgbench",
        case: "`last_update_wins`, groups on",
        title: "pgbench, as in a pair",
        meaning: "The same under `last_update_wins`.",
    },
    Quote {
        workload: "hot-orders",
        case: "groups",
        title: "Order entry",
        meaning: "Apply alone: 60,000 orders and payments, which update a few counters.",
    },
    Quote {
        workload: "hot-orders",
        case: "groups off",
        title: "Order entry, groups off",
        meaning: "As for pgbench.",
    },
    Quote {
        workload: "hot-orders",
        case: "retention",
        title: "Order entry, retention",
        meaning: "As for pgbench.",
    },
    Quote {
        workload: "hot-orders",
        case: "retention, groups on",
        title: "Order entry, retention and groups",
        meaning: "As for pgbench.",
    },
    Quote {
        workload: "hot-orders",
        case: "`last_update_wins`, groups on",
        title: "Order entry, as in a pair",
        meaning: "As for pgbench.",
    },
    Quote {
        workload: "indexed",
        case: "4 workers",
        title: "Secondary indexes",
        meaning: "50,000 transactions of five changes, on a table with three. Keeping them up \
                  costs the same as under stock.",
    },
    Quote {
        workload: "bulk-insert",
        case: "4 workers",
        title: "One large INSERT",
        meaning: "A million rows. One transaction has one worker, so the gain is from cheaper \
                  rows.",
    },
    Quote {
        workload: "bulk-update",
        case: "4 workers",
        title: "One large UPDATE",
        meaning: "The same number.",
    },
    Quote {
        workload: "bulk-delete",
        case: "4 workers",
        title: "One large DELETE",
        meaning: "The same number.",
    },
    Quote {
        workload: "backfill",
        case: "4 workers",
        title: "A backfill",
        meaning: "Apply alone: one INSERT of 500,000 rows into an empty table, with a random \
                  primary key and two more indexes.",
    },
    Quote {
        workload: "cold",
        case: "16 workers",
        title: "Cold cache, 16 workers",
        meaning: "Apply alone: 15,000 pgbench transactions, with direct I/O and 32MB of buffers.",
    },
    Quote {
        workload: "cold",
        case: "the disk, 16 readers",
        title: "Its disk",
        meaning: "What the gain depends on: random direct reads of 8 kB by 16 threads, with no \
                  server in between.",
    },
    Quote {
        workload: "cold",
        case: "16 workers, single commits",
        title: "Cold cache, single commits",
        meaning: "The same backlog, with groups off.",
    },
    Quote {
        workload: "cold",
        case: "the disk, 16 readers",
        title: "Its disk",
        meaning: "The same measurement.",
    },
    Quote {
        workload: "cold-update",
        case: "16 workers",
        title: "Cold cache, scattered updates",
        meaning: "The same settings, and one transaction that updates 30,000 of a million rows in \
                  random order.",
    },
    Quote {
        workload: "cold-update",
        case: "the disk, 16 readers",
        title: "Its disk",
        meaning: "Measured again, after those runs.",
    },
    Quote {
        workload: "read-ahead-cached",
        case: "scattered updates",
        title: "Read-ahead, all cached",
        meaning: "What `read_ahead` costs where it cannot help: 300,000 such updates, with 4 \
                  workers and no page that comes from the disk.",
    },
    Quote {
        workload: "trigger",
        case: "4 workers",
        title: "A replica trigger",
        meaning: "End to end, 40,000 pgbench transactions that fire it. Nothing is declared about \
                  it, so they run one at a time.",
    },
    Quote {
        workload: "slow-catch-up",
        case: "8 workers, slow rows (simulation)",
        title: "Slow rows, 8 workers",
        meaning: "A simulation: each pgbench transaction waits 5 ms on the subscriber.",
    },
    Quote {
        workload: "slow-catch-up",
        case: "40 workers, slow rows (simulation)",
        title: "Slow rows, 40 workers",
        meaning: "The same simulation.",
    },
    Quote {
        workload: "trigger-slow",
        case: "trigger last, `ordered`, slow rows (simulation)",
        title: "Slow rows, ordered trigger",
        meaning: "The same simulation with 8 workers, apply alone. After its slow row, each \
                  transaction fires an audit trigger on a table with `triggers = ordered`.",
    },
    Quote {
        workload: "trigger-slow",
        case: "trigger last, `independent`, slow rows (simulation)",
        title: "Slow rows, independent trigger",
        meaning: "The same simulation, with `triggers = independent`.",
    },
    Quote {
        workload: "slow-remote-apply",
        case: "40 workers, slow rows (simulation)",
        title: "Synchronous, slow rows, 40 workers",
        meaning: "The same simulation with no trigger, and 40 clients that wait under \
                  `remote_apply`.",
    },
    Quote {
        workload: "remote-apply",
        case: "4 workers, against stock",
        title: "Synchronous, 40 clients",
        meaning: "pgbench under `remote_apply`. The clients take most of the cores.",
    },
    Quote {
        workload: "one-client",
        case: "4 workers",
        title: "Synchronous, one client",
        meaning: "Nothing can overlap, so this shows the cost of handing over.",
    },
    Quote {
        workload: "bidirectional",
        case: "the same tables, `last_update_wins`, TPS of both",
        title: "Active-active",
        meaning: "pgbench on both nodes with `last_update_wins`, retention and groups, against \
                  the same pair with none of them.",
    },
    Quote {
        workload: "outage",
        case: "time to catch up",
        title: "Active-active, after an outage",
        meaning: "Until both nodes have caught up on a minute apart, while pgbench at scale 10 goes \
                  on at both.",
    },
    Quote {
        workload: "outage",
        case: "the first node's TPS",
        title: "Meanwhile, TPS of a node",
        meaning: "Its own clients, which share the cores with all else.",
    },
    Quote {
        workload: "outage",
        case: "the first node's hot tables",
        title: "Then, its hot tables",
        meaning: "Branches and tellers. No version was pruned since the outage began.",
    },
    Quote {
        workload: "cliff-temp-partitions",
        case: "4 workers, without the temporary tables, apply CPU",
        title: "A trickle, CPU time",
        meaning: "500 single inserts a second, into 1,000 partitions. Each wakes the leader \
                  twice and a worker once, where stock wakes once.",
    },
];

const SET_ASIDE: &[Quote] = &[
    Quote {
        workload: "set-aside",
        case: "a value that is too long",
        title: "A value that is too long",
        meaning: "End to end: 150,000 pgbench transactions, of which 150 are set aside.",
    },
    Quote {
        workload: "set-aside",
        case: "a duplicate key",
        title: "A duplicate key",
        meaning: "The same, where the error shows only once a batch of inserts is written.",
    },
    Quote {
        workload: "set-aside-alone",
        case: "a value that is too long",
        title: "Too long, apply alone",
        meaning: "The same backlog, with the publisher idle.",
    },
    Quote {
        workload: "set-aside-alone",
        case: "a duplicate key",
        title: "Duplicate, apply alone",
        meaning: "The same.",
    },
    Quote {
        workload: "set-aside-alone",
        case: "no bad row, `set_aside`",
        title: "No bad row, apply alone",
        meaning: "What the log and `on_error = set_aside` cost while nothing fails.",
    },
];

const COPY: &[Quote] = &[
    Quote {
        workload: "copy-indexed",
        case: "4 workers",
        title: "Three indexes",
        meaning: "3 million rows, with a random primary key and two more indexes.",
    },
    Quote {
        workload: "copy-indexed",
        case: "4 workers, WAL",
        title: "Three indexes, WAL",
        meaning: "What the subscriber writes meanwhile.",
    },
    Quote {
        workload: "copy-plain",
        case: "4 workers",
        title: "No index",
        meaning: "The same rows.",
    },
    Quote {
        workload: "copy-toast",
        case: "4 workers",
        title: "Large values",
        meaning: "5,000 values of 64 kB, of which half compress.",
    },
    Quote {
        workload: "copy-partitions",
        case: "4 workers",
        title: "200 partitions",
        meaning: "2 million rows with a primary key, published through their root.",
    },
    Quote {
        workload: "copy-long-link",
        case: "8 workers, long link (simulation)",
        title: "A long link, 8 workers",
        meaning: "A simulation: 500,000 rows with a primary key, at 2 MB/s for each connection.",
    },
    Quote {
        workload: "copy-small-tables",
        case: "4 workers",
        title: "2,000 small tables",
        meaning: "100 rows each, under 200 updates a second. They keep stock's copy.",
    },
    Quote {
        workload: "copy-memory",
        case: "peak memory",
        title: "Memory",
        meaning: "The peak of all processes that copy a million rows, with no index.",
    },
    Quote {
        workload: "copy-memory",
        case: "peak memory at ten times the rows",
        title: "Memory, ten times the rows",
        meaning: "The same for 10 million.",
    },
];

const VERIFY: &[Quote] = &[
    Quote {
        workload: "verify-accounts",
        case: "equal",
        title: "Accounts",
        meaning: "3 million rows like pgbench's, all equal.",
    },
    Quote {
        workload: "verify-accounts",
        case: "ten rows are missing",
        title: "Accounts that differ",
        meaning: "Ten are missing, so a second scan finds their keys.",
    },
    Quote {
        workload: "verify-purchases",
        case: "equal",
        title: "Several types",
        meaning: "The 3 million rows of the initial copy, all equal.",
    },
    Quote {
        workload: "verify-purchases",
        case: "ten rows are missing",
        title: "Several types that differ",
        meaning: "Ten are missing.",
    },
    Quote {
        workload: "verify-hold",
        case: "longest pause",
        title: "The longest pause",
        meaning: "Of apply, in five seconds in which eight clients update a small table, and it is verified over and over.",
    },
];
