//! The tables and the transactions of the workloads.
//!
//! Initial data is deterministic, so that both servers can make it at once and need no table sync.

use pg_test::Database;

use crate::lab::Scale;

pub const POSITION: &str = "SELECT pg_current_wal_insert_lsn() - '0/0'";

/// A row here follows all other changes, so its arrival shows that they are applied.
pub const MARKER: &str = "CREATE TABLE marker (id int PRIMARY KEY)";

/// One of the tables of a [`Bank`] that each of its transactions updates once.
#[derive(Clone, Copy)]
pub struct Ledger {
    pub table: &'static str,
    pub key: &'static str,
    pub balance: &'static str,
}

/// A transaction changes its account before its teller.
pub const ACCOUNTS: Ledger = Ledger { table: "pgbench_accounts", key: "aid", balance: "abalance" };
pub const TELLERS: Ledger = Ledger { table: "pgbench_tellers", key: "tid", balance: "tbalance" };
pub const BRANCHES: Ledger = Ledger { table: "pgbench_branches", key: "bid", balance: "bbalance" };

/// Makes each row take 5 ms, like a read from slow storage would, without using a core.
///
/// It shows how apply scales when rows wait, on a machine with too few cores to show how it scales
/// when they compute.
pub fn slow_rows(Ledger { table, balance, .. }: Ledger) -> String {
    format!(
        "CREATE FUNCTION slowly(int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql
             AS 'BEGIN PERFORM pg_sleep(0.005); RETURN true; END';
         ALTER TABLE {table} ADD CHECK (slowly({balance})) NOT VALID"
    )
}

/// Lets a subscriber catch up quickly once the measuring is over.
pub const END_SLOW_ROWS: &str = "
    CREATE OR REPLACE FUNCTION slowly(int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql
        AS 'BEGIN RETURN true; END'";

/// A replica trigger that records each update in `audit.change`, which no subscription writes.
pub fn audit(Ledger { table, key, balance }: Ledger) -> String {
    format!(
        "CREATE SCHEMA audit;
         CREATE TABLE audit.change (key int, delta int);
         CREATE FUNCTION audit.record() RETURNS trigger LANGUAGE plpgsql AS '
             BEGIN
                 INSERT INTO audit.change VALUES (NEW.{key}, NEW.{balance} - OLD.{balance});
                 RETURN NULL;
             END';
         CREATE TRIGGER audit AFTER UPDATE ON {table} FOR EACH ROW EXECUTE FUNCTION audit.record();
         ALTER TABLE {table} ENABLE REPLICA TRIGGER audit"
    )
}

/// Makes the [`audit`] show the order in which its trigger fired.
pub const NUMBER_AUDIT: &str = "ALTER TABLE audit.change ADD id bigserial PRIMARY KEY";

/// The size of some tables together, without their indexes. `None` if there are none.
pub fn kilobytes(database: &Database, tables: &[&str]) -> Option<f64> {
    let size = |table| database.value::<f64>(&format!("SELECT pg_table_size('{table}') / 1024"));
    tables.iter().map(size).reduce(|sum, one| sum + one)
}

/// pgbench's tables and its default transaction, with a choice of how many accounts there are.
#[derive(Clone, Copy)]
pub struct Bank {
    /// What pgbench calls the scale.
    pub branches: u64,
    pub accounts_per_branch: u64,
}

impl Bank {
    /// With as many accounts as pgbench makes.
    pub fn pgbench(scale: Scale, branches: u64) -> Self {
        Self { branches, accounts_per_branch: scale.at_most(100_000) }
    }

    /// The branches and tellers of scale 60, which set the contention, with few enough accounts to
    /// copy and to compare for each of many short runs.
    pub fn wide(scale: Scale) -> Self {
        Self { branches: 60, accounts_per_branch: scale.at_most(2000) }
    }

    fn sizes(self) -> [u64; 3] {
        [self.branches, self.branches * 10, self.branches * self.accounts_per_branch]
    }

    pub fn tables(self) -> String {
        let ([branches, tellers, accounts], per_branch) = (self.sizes(), self.accounts_per_branch);
        format!(
            "CREATE TABLE pgbench_branches AS
                 SELECT n AS bid, 0 AS bbalance, NULL::char(88) AS filler
                 FROM generate_series(1, {branches}) n;
             CREATE TABLE pgbench_tellers AS
                 SELECT n AS tid, (n + 9) / 10 AS bid, 0 AS tbalance, NULL::char(84) AS filler
                 FROM generate_series(1, {tellers}) n;
             CREATE TABLE pgbench_accounts AS
                 SELECT n AS aid, (n - 1) / {per_branch} + 1 AS bid, 0 AS abalance,
                        ''::char(84) AS filler
                 FROM generate_series(1, {accounts}) n;
             CREATE TABLE pgbench_history
                 (tid int, bid int, aid int, delta int, mtime timestamp, filler char(22));
             ALTER TABLE pgbench_branches ADD PRIMARY KEY (bid);
             ALTER TABLE pgbench_tellers ADD PRIMARY KEY (tid);
             ALTER TABLE pgbench_accounts ADD PRIMARY KEY (aid)"
        )
    }

    /// As a PL/pgSQL block. A loop in the server writes the same WAL as clients would, far sooner.
    pub fn transaction(self) -> String {
        self.transaction_with("")
    }

    /// `more` continues the list of values in the history's row.
    pub fn transaction_with(self, more: &str) -> String {
        let [branch, teller, account] =
            self.sizes().map(|count| format!("1 + floor(random() * {count})"));
        format!(
            "DECLARE
                 b int := {branch}; t int := {teller}; a int := {account};
                 d int := floor(random() * 10001) - 5000;
             BEGIN
                 UPDATE pgbench_accounts SET abalance = abalance + d WHERE aid = a;
                 UPDATE pgbench_tellers SET tbalance = tbalance + d WHERE tid = t;
                 UPDATE pgbench_branches SET bbalance = bbalance + d WHERE bid = b;
                 INSERT INTO pgbench_history VALUES (t, b, a, d, now(){more});
             END"
        )
    }

    /// A PL/pgSQL block that updates distinct accounts in random order.
    ///
    /// It takes them one by one, since a join could visit them in the order of the heap or the key.
    pub fn scattered_updates(self, rows: u64) -> String {
        let [.., accounts] = self.sizes();
        format!(
            "DECLARE a int;
             BEGIN
                 FOR a IN SELECT n FROM generate_series(1, {accounts}) n
                          ORDER BY random() LIMIT {rows}
                 LOOP
                     UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = a;
                 END LOOP;
             END"
        )
    }

    /// The default transaction, as a script for pgbench.
    pub fn script(self) -> String {
        let [branches, tellers, accounts] = self.sizes();
        format!(
            "\\set b random(1, {branches})
             \\set t random(1, {tellers})
             \\set a random(1, {accounts})
             \\set d random(-5000, 5000)
             BEGIN;
             UPDATE pgbench_accounts SET abalance = abalance + :d WHERE aid = :a;
             SELECT abalance FROM pgbench_accounts WHERE aid = :a;
             UPDATE pgbench_tellers SET tbalance = tbalance + :d WHERE tid = :t;
             UPDATE pgbench_branches SET bbalance = bbalance + :d WHERE bid = :b;
             INSERT INTO pgbench_history VALUES (:t, :b, :a, :d, now());
             END;\n"
        )
    }
}

/// A table with three secondary indexes.
pub fn orders(rows: u64) -> String {
    format!(
        "CREATE TABLE orders AS
             SELECT n::int8 AS id, abs(hashint4(n) % 50000) AS customer, n % 5 AS status,
                    timestamp '2020-01-01' + n * interval '1 min' AS changed_at,
                    (n % 9973 / 100.0)::numeric(10, 2) AS amount, md5(n::text) AS note
             FROM generate_series(1, {rows}) n;
         ALTER TABLE orders ADD PRIMARY KEY (id);
         CREATE INDEX ON orders (customer);
         CREATE INDEX ON orders (status, changed_at);
         CREATE INDEX ON orders (note)"
    )
}

/// Inserts two orders, updates an indexed column and a plain one, and deletes the oldest order.
pub fn orders_transaction(rows: u64) -> String {
    format!(
        "DECLARE
             moved int8 := i + 1 + floor(random() * {rows});
             repriced int8 := i + 1 + floor(random() * {rows});
         BEGIN
             INSERT INTO orders
                 SELECT {rows} + 2 * i - n, floor(random() * 50000), 0, now(), random() * 100,
                        md5(random()::text)
                 FROM generate_series(0, 1) n;
             UPDATE orders SET status = status + 1, changed_at = now() WHERE id = moved;
             UPDATE orders SET amount = amount + 1 WHERE id = repriced;
             DELETE FROM orders WHERE id = i;
         END"
    )
}

/// An order-entry application, whose every transaction updates one of a few counters.
#[derive(Clone, Copy)]
pub struct Shop {
    pub products: u64,
}

impl Shop {
    const STORES: u64 = 2;
    const TILLS: u64 = 20;
    const CUSTOMERS: u64 = 30_000;

    pub fn tables(self) -> String {
        let (stores, tills, customers) = (Self::STORES, Self::TILLS, Self::CUSTOMERS);
        let products = self.products;
        format!(
            "CREATE TABLE store (id int PRIMARY KEY, name text, takings numeric(14, 2));
             CREATE TABLE till (id int PRIMARY KEY, name text, takings numeric(14, 2), orders int);
             CREATE TABLE customer (id int PRIMARY KEY, name text, balance numeric(12, 2));
             CREATE TABLE stock (id int PRIMARY KEY, name text, quantity int, sold int);
             CREATE TABLE sale (till int, id int, customer int, made_at timestamp,
                                PRIMARY KEY (till, id));
             CREATE TABLE sale_line (till int, sale int, line int, product int, quantity int,
                                     amount numeric(8, 2), PRIMARY KEY (till, sale, line));
             CREATE TABLE payment (customer int, till int, amount numeric(8, 2), made_at timestamp);
             CREATE INDEX ON sale (customer);
             INSERT INTO store SELECT n, 'store ' || n, 0 FROM generate_series(1, {stores}) n;
             INSERT INTO till SELECT n, 'till ' || n, 0, 0 FROM generate_series(1, {tills}) n;
             INSERT INTO customer SELECT n, md5(n::text), 0 FROM generate_series(1, {customers}) n;
             INSERT INTO stock SELECT n, md5(n::text), 1000, 0 FROM generate_series(1, {products}) n"
        )
    }

    /// In turn, an order of three to seven lines, and a payment.
    pub fn transaction(self) -> String {
        let [till, customer, product] = [Self::TILLS, Self::CUSTOMERS, self.products]
            .map(|count| format!("1 + floor(random() * {count})::int"));
        let stores = Self::STORES;
        format!(
            "DECLARE
                 t int := {till}; c int := {customer}; paid numeric := (random() * 500)::numeric;
                 lines int := 3 + floor(random() * 5); number int; p int;
             BEGIN
                 IF i % 2 = 0 THEN
                     UPDATE till SET orders = orders + 1 WHERE id = t RETURNING orders INTO number;
                     INSERT INTO sale VALUES (t, number, c, now());
                     FOR n IN 1..lines LOOP
                         p := {product};
                         UPDATE stock SET quantity = quantity - n, sold = sold + n WHERE id = p;
                         INSERT INTO sale_line VALUES (t, number, n, p, n, n * 9.95);
                     END LOOP;
                 ELSE
                     UPDATE store SET takings = takings + paid WHERE id = 1 + t % {stores};
                     UPDATE till SET takings = takings + paid WHERE id = t;
                     UPDATE customer SET balance = balance - paid WHERE id = c;
                     INSERT INTO payment VALUES (c, t, paid, now());
                 END IF;
             END"
        )
    }
}

pub const ITEMS: &str = "CREATE TABLE item (id int PRIMARY KEY, amount int, note text)";
pub const UPDATE_ITEMS: &str = "UPDATE item SET amount = amount + 1";
pub const DELETE_ITEMS: &str = "DELETE FROM item";

pub fn insert_items(first: u64, last: u64) -> String {
    format!("INSERT INTO item SELECT n, 0, 'item ' || n FROM generate_series({first}, {last}) n")
}

pub const EVENTS: &str = "CREATE TABLE event (id serial PRIMARY KEY, amount int)";

/// Replaces [`EVENTS`] with partitions from `event_1` on, of a million ids each.
pub fn partition_events(partitions: u64) -> String {
    let partition = |n: u64| {
        let (from, to) = ((n - 1) * 1_000_000, n * 1_000_000);
        format!("; CREATE TABLE event_{n} PARTITION OF event FOR VALUES FROM ({from}) TO ({to})")
    };
    let partitions: String = (1..=partitions).map(partition).collect();
    format!(
        "SET synchronous_commit = off; DROP TABLE event; {EVENTS} PARTITION BY RANGE (id){partitions}"
    )
}

pub fn wide_events(columns: u64) -> String {
    let others: Vec<_> = (2..=columns).map(|n| format!("c{n} int")).collect();
    format!("CREATE TABLE event (id serial PRIMARY KEY, {})", others.join(", "))
}

/// Tables from `tenant_1` on.
pub fn tenants(count: u64) -> String {
    let table = |n| format!("CREATE TABLE tenant_{n} (id int PRIMARY KEY, amount int)");
    let tables: Vec<_> = (1..=count).map(table).collect();
    format!("SET synchronous_commit = off; {}", tables.join("; "))
}

/// A hundred rows in each of the [`tenants`].
pub fn fill_tenants(count: u64) -> String {
    let fill = |n| format!("INSERT INTO tenant_{n} SELECT n, 0 FROM generate_series(1, 100) n");
    (1..=count).map(fill).collect::<Vec<_>>().join("; ")
}

/// Changes one of those rows, at random.
pub fn update_a_tenant(count: u64) -> String {
    format!(
        "DO $$ BEGIN
             EXECUTE format('UPDATE tenant_%s SET amount = amount + 1 WHERE id = %s',
                            1 + floor(random() * {count}), 1 + floor(random() * 100));
         END $$"
    )
}

pub const PURCHASES: &str = "
    CREATE TABLE purchase
        (id uuid, customer int, status int, made_at timestamp, amount numeric(10, 2), note text)";
pub const PURCHASE_KEY: &str = "ALTER TABLE purchase ADD PRIMARY KEY (id)";
pub const PURCHASE_INDEXES: &str =
    "CREATE INDEX ON purchase (customer); CREATE INDEX ON purchase (made_at)";

/// The keys and the customers are in no order, and the times ascend.
pub fn insert_purchases(first: u64, last: u64) -> String {
    format!(
        "INSERT INTO purchase
             SELECT md5(n::text)::uuid, abs(hashint4(n) % 100000), n % 5,
                    timestamp '2020-01-01' + n * interval '1 s', n % 9973 / 100.0, md5('note' || n)
             FROM generate_series({first}, {last}) n"
    )
}

/// [`PURCHASES`] with so many rows, its key and its indexes.
pub fn indexed_purchases(rows: u64) -> String {
    format!("{PURCHASES}; {}; {PURCHASE_KEY}; {PURCHASE_INDEXES}", insert_purchases(1, rows))
}

/// Replaces [`PURCHASES`] with partitions of equal size.
pub fn partition_purchases(count: u64) -> String {
    let partition = |n| {
        format!(
            "; CREATE TABLE purchase_{n} PARTITION OF purchase
                   FOR VALUES WITH (MODULUS {count}, REMAINDER {n})"
        )
    };
    let partitions: String = (0..count).map(partition).collect();
    format!(
        "SET synchronous_commit = off; DROP TABLE purchase;
         {PURCHASES} PARTITION BY HASH (id){partitions}"
    )
}

pub const DOCUMENTS: &str = "CREATE TABLE document (id int PRIMARY KEY, body text)";

/// Values of 64 kB. Every other one compresses to about a third, and the rest do not compress.
pub fn insert_documents(rows: u64) -> String {
    format!(
        "INSERT INTO document
             SELECT n, (SELECT string_agg(CASE WHEN n % 2 = 0 THEN hash
                                          ELSE left(hash, 8) || ' is a word, and then is ' END, '')
                        FROM generate_series(1, 2048) part, md5(n || ' ' || part) hash)
             FROM generate_series(1, {rows}) n"
    )
}
