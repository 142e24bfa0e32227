//! All that befalls a pair in production, in a random order and under load, leaves its nodes equal.
//!
//! Schema changes and repairs follow the procedures in the docs.

use std::sync::RwLock;

use fastrand::Rng;
use pg_test::{Database, Node, Shutdown, SqlState, Subscription, is_soak, seeds, wait_until};

use super::load::{apply_more, fall_behind, random_write, stride, while_writing};
use super::{assert_converge, link, nodes};

/// The load writes keys below 200 only, so nothing mends the rows from 1000 on.
const SETUP: &str = "ALTER TABLE item ADD note_0 text, ADD email text UNIQUE;
    ALTER TABLE other REPLICA IDENTITY FULL, ADD note_0 text;
    CREATE TABLE ranked (id int PRIMARY KEY DEFERRABLE, val int, note_0 text);
    ALTER TABLE ranked REPLICA IDENTITY FULL;
    INSERT INTO item SELECT generate_series(0, 199) UNION SELECT generate_series(1000, 1009);
    INSERT INTO other SELECT id FROM item;
    INSERT INTO ranked SELECT id FROM item";

const TABLES: [&str; 3] = ["item", "other", "ranked"];

#[derive(Clone, Copy, Debug)]
enum Event {
    AddColumn,
    DropColumn,
    ChangeValueType,
    ChangeKeyType,
    VacuumFull,
    Pause,
    Stop(Shutdown),
    Clash,
    AddTable,
    Repair,
}

const EVENTS: [Event; 11] = [
    Event::AddColumn,
    Event::DropColumn,
    Event::ChangeValueType,
    Event::ChangeKeyType,
    Event::VacuumFull,
    Event::Pause,
    Event::Stop(Shutdown::Immediate),
    Event::Stop(Shutdown::Fast),
    Event::Clash,
    Event::AddTable,
    Event::Repair,
];

/// What the application writes.
struct Schema {
    tables: Vec<String>,
    /// The columns beside `id` and `val`, each with its table.
    notes: Vec<(String, String)>,
}

impl Schema {
    fn write(&self, rng: &mut Rng) -> String {
        let (id, val) = (rng.u32(..198), rng.u32(..1_000_000));
        let table = &self.tables[rng.usize(..self.tables.len())];
        let change = match (rng.u8(..8), rng.choice(&self.notes)) {
            (0 | 1, Some((table, note))) => {
                format!("UPDATE {table} SET {note} = '{val}' WHERE id = {id}")
            }
            // `ON CONFLICT` takes no deferrable key.
            (2 | 3, _) if table == "ranked" => format!("INSERT INTO ranked VALUES ({id}, {val})"),
            (4 | 5, _) if table == "ranked" => {
                format!(
                    "UPDATE ranked SET id = 2 * {id} + 2 - id WHERE id BETWEEN {id} AND {id} + 2"
                )
            }
            _ => return random_write(rng, &[table]),
        };
        format!("{change}; SELECT pg_sleep(0.005)")
    }
}

struct Life<'a> {
    nodes: &'a [Node; 2],
    /// Each has the node of its own position as the publisher.
    subscriptions: &'a [Subscription],
    schema: &'a RwLock<Schema>,
    rng: Rng,
    /// How many events there have been, which makes new names and keys.
    count: usize,
}

/// Runs a statement again if it deadlocks with the load or with apply.
#[track_caller]
fn insist(node: &Database, sql: &str) {
    wait_until(sql, || match node.try_query(sql) {
        Err(error) if error.code() == Some(&SqlState::T_R_DEADLOCK_DETECTED) => false,
        result => result.map(|_| true).expect(sql),
    });
}

impl<'a> Life<'a> {
    /// It may leave the subscriptions disabled, with a backlog that no later write will mend.
    fn undergo(&mut self, event: Event) {
        self.count += 1;
        match event {
            Event::AddColumn => self.add_column(),
            Event::DropColumn => self.drop_column(),
            Event::ChangeValueType => {
                let is_behind = self.rng.bool();
                self.alter_all(is_behind, |node, table| change_type(node, table, "val"));
            }
            Event::ChangeKeyType => {
                self.alter_all(true, |node, table| change_type(node, table, "id"))
            }
            Event::VacuumFull => {
                self.alter_all(true, |node, table| insist(node, &format!("VACUUM FULL {table}")));
            }
            Event::Pause => {
                self.turn()[0].disable();
                self.write_more();
            }
            Event::Stop(mode) => {
                self.nodes[self.rng.usize(..2)].restart(mode);
                self.apply_more();
            }
            Event::Clash => self.clash(),
            Event::AddTable => self.add_table(),
            Event::Repair => self.repair(),
        }
    }

    /// The subscriptions in either order.
    fn turn(&mut self) -> [&'a Subscription; 2] {
        let first = self.rng.usize(..2);
        [first, 1 - first].map(|side| &self.subscriptions[side])
    }

    fn any_table(&mut self) -> String {
        self.rng.choice(&self.schema.read().unwrap().tables).unwrap().clone()
    }

    fn apply_more(&self) {
        apply_more(self.subscriptions, stride() / 5);
    }

    /// Waits for writes on both nodes, whether or not they are applied.
    fn write_more(&self) {
        let xid = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::int8";
        for (node, first) in self.nodes.each_ref().map(|node| (node, node.value::<u64>(xid))) {
            node.wait_until(&format!("{xid} >= {}", first + stride() / 5));
        }
    }

    fn resume(&self) {
        self.subscriptions.iter().for_each(Subscription::enable);
    }

    fn catch_up(&self) {
        self.subscriptions.iter().for_each(Subscription::wait_for_catch_up);
    }

    fn add_column(&mut self) {
        let (table, note) = (self.any_table(), format!("note_{}", self.count));
        let default = if self.rng.bool() { "NOT NULL DEFAULT 'none'" } else { "" };
        let [paused, _] = self.turn();
        paused.disable();
        for node in [&paused.publisher, &paused.subscriber] {
            insist(node, &format!("ALTER TABLE {table} ADD {note} text {default}"));
            self.write_more();
        }
        paused.enable();
        self.catch_up();
        self.schema.write().unwrap().notes.push((table, note));
        self.apply_more();
    }

    /// The application writes the column for as long as it can. The option may come late.
    fn drop_column(&mut self) {
        let (table, note) = self.rng.choice(&self.schema.read().unwrap().notes).unwrap().clone();
        let on_both = |sql: &str| self.nodes.iter().for_each(|node| insist(node, sql));
        let list = format!(
            "SELECT parallel_apply.set_table_option('{table}', 'dropped_columns', '{note}')"
        );
        on_both(&format!("ALTER TABLE {table} ALTER {note} DROP NOT NULL"));
        let is_late = self.rng.bool();
        if !is_late {
            on_both(&list);
            fall_behind(self.nodes, self.subscriptions);
        }
        let first = self.rng.usize(..2);
        for side in [first, 1 - first] {
            insist(&self.nodes[side], &format!("ALTER TABLE {table} DROP {note}"));
            self.write_more();
        }
        self.schema.write().unwrap().notes.retain(|(other, name)| (other, name) != (&table, &note));
        if is_late {
            on_both(&list);
        }
        self.resume();
        self.catch_up();
        on_both(&format!("SELECT parallel_apply.reset_table_option('{table}')"));
    }

    /// Alters every table on one node, and then on the other. A backlog may meet a crash too.
    fn alter_all(&mut self, is_behind: bool, alter: impl Fn(&Database, &str)) {
        if is_behind {
            fall_behind(self.nodes, self.subscriptions);
        }
        let tables = self.schema.read().unwrap().tables.clone();
        for subscription in self.turn() {
            tables.iter().for_each(|table| alter(&subscription.subscriber, table));
            self.write_more();
        }
        if is_behind && self.rng.u8(..3) == 0 {
            self.nodes[self.rng.usize(..2)].restart(Shutdown::Immediate);
        }
    }

    fn clash(&mut self) {
        let (ids, email) =
            ([0, 1].map(|side| 2000 + 2 * self.count + side), format!("bob {}", self.count));
        let set = |id, email: &str| format!("UPDATE item SET email = '{email}' WHERE id = {id};");
        self.subscriptions.iter().for_each(Subscription::disable);
        for (node, id) in self.nodes.iter().zip(ids) {
            node.execute(&format!("INSERT INTO item (id, email) VALUES ({id}, '{email}')"));
        }
        self.resume();
        self.subscriptions.iter().for_each(|each| each.wait_for_state("error"));
        self.nodes
            .iter()
            .zip(ids)
            .for_each(|(node, id)| node.execute(&set(id, &format!("clash {id}"))));
        self.catch_up();
        let settle = set(ids[1], &format!("other {email}")) + &set(ids[0], &email);
        self.turn()[0].publisher.execute(&settle);
        let both = format!("SELECT count(*) FROM item WHERE email LIKE '%{email}'");
        self.nodes.iter().for_each(|node| node.wait_for(&both, "2"));
    }

    /// Both nodes have the seed rows, and one of their own. It is in use from the start.
    fn add_table(&mut self) {
        let table = format!("added_{}", self.count);
        for (side, Subscription { name, publisher, .. }) in self.subscriptions.iter().enumerate() {
            publisher.execute(&format!(
                "CREATE TABLE {table} (id int PRIMARY KEY, val int);
                 INSERT INTO {table} SELECT generate_series(0, 199) UNION SELECT generate_series(1000, 1009);
                 INSERT INTO {table} VALUES (2000 + {side});
                 ALTER PUBLICATION {name} ADD TABLE {table}"
            ));
        }
        self.schema.write().unwrap().tables.push(table.clone());
        self.write_more();
        let first = self.rng.usize(..2);
        let (held, limit) = (&self.nodes[1 - first], "max_sync_workers_per_subscription");
        held.set(limit, 0);
        held.reload();
        [first, 1 - first]
            .into_iter()
            .for_each(|side| self.subscriptions[side].alter("REFRESH PUBLICATION"));
        held.set(limit, 2);
        held.reload();
        self.subscriptions.iter().for_each(Subscription::wait_for_sync);
        self.apply_more();
        let kept = format!("SELECT count(*) FROM {table} WHERE id >= 1000");
        self.nodes.iter().for_each(|node| assert_eq!(node.query(&kept), "12"));
    }

    fn repair(&mut self) {
        let (table, [subscription, _]) = (self.any_table(), self.turn());
        let Subscription { name, subscriber, .. } = subscription;
        // What has an origin is not sent to the other node.
        let origin = format!("damage_{}", self.count);
        subscriber.session().execute(&format!(
            "SELECT pg_replication_origin_create('{origin}'), pg_replication_origin_session_setup('{origin}');
             DELETE FROM {table} WHERE id = 1000;
             UPDATE {table} SET val = -1 WHERE id = 1001;
             INSERT INTO {table} (id) VALUES (999)"
        ));
        insist(subscriber, &format!("SELECT parallel_apply.resync('{name}', '{table}')"));
        subscription.wait_for_sync();
        self.apply_more();
        let kept = format!(
            "SELECT min(id), count(*) FILTER (WHERE val = -1) FROM {table} WHERE id >= 999"
        );
        self.nodes.iter().for_each(|node| assert_eq!(node.query(&kept), "1000|0"));
    }
}

/// From `integer` to `bigint`, or back.
fn change_type(node: &Database, table: &str, column: &str) {
    let other = node.query(&format!(
        "SELECT CASE atttypid WHEN 'int'::regtype THEN 'bigint' ELSE 'int' END FROM pg_attribute
         WHERE attrelid = '{table}'::regclass AND attname = '{column}'"
    ));
    insist(node, &format!("ALTER TABLE {table} ALTER {column} TYPE {other}"));
}

#[test]
fn schema_changes_outages_and_repairs_leave_the_nodes_equal() {
    for seed in seeds(1, 3) {
        live(seed);
    }
}

fn live(seed: u64) {
    let (nodes, mut rng) = (nodes(SETUP), Rng::with_seed(seed));
    let subscriptions =
        link(&nodes, &[&TABLES.join(", ")], if rng.u8(..4) > 0 { "on" } else { "auto" });
    let notes = TABLES.map(|table| (table.to_owned(), "note_0".to_owned())).into();
    let schema = RwLock::new(Schema { tables: TABLES.map(str::to_owned).into(), notes });
    let mut life = Life {
        nodes: &nodes,
        subscriptions: &subscriptions,
        schema: &schema,
        rng: rng.fork(),
        count: 0,
    };

    let mut events = EVENTS.repeat(if is_soak() { 3 } else { 1 });
    rng.shuffle(&mut events);
    // Later writes would mend a row that has come apart, so the nodes are compared after each burst.
    for event in events {
        eprintln!("{event:?}");
        let write = |rng: &mut Rng, _| schema.read().unwrap().write(rng);
        while_writing([&nodes[0], &nodes[1]], &TABLES, rng.u64(..), write, || {
            life.apply_more();
            life.undergo(event);
            if rng.bool() {
                life.resume();
                life.apply_more();
            }
        });
        life.resume();
        assert_converge(&nodes, &subscriptions);
    }

    let tables = schema.read().unwrap().tables.len();
    for subscription @ Subscription { name, subscriber, .. } in &subscriptions {
        subscription.assert_applied_by_extension();
        let results =
            subscriber.rows(&format!("SELECT result FROM parallel_apply.verify('{name}')"));
        assert_eq!(results, vec!["equal"; tables]);
    }
}
