//! Follows the README and the recipes as a reader would, with their own text.

use pg_test::{Config, Database, Node, Pair, Subscription};

use crate::support::{commit_each, pair_with_items};

pub struct Page(pub &'static str);

impl Page {
    pub fn blocks(&self, language: &str) -> Vec<&'static str> {
        let opening = format!("```{language}\n");
        self.0.split(&opening).skip(1).map(|rest| rest.split_once("```").unwrap().0).collect()
    }

    /// A new server with no settings but the page's.
    pub fn node(&self, name: &str) -> Node {
        let node = Node::create(name, Config::default().initdb(&[]));
        node.append_to("postgresql.conf", self.blocks("ini")[0]);
        node.start_again();
        node
    }
}

/// The databases by the host names that a page gives them.
pub struct Hosts<'a>(pub [(&'static str, &'a Database); 2]);

impl Hosts<'_> {
    pub fn locate(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (name, database)| {
            let address = format!("host=127.0.0.1 port={} user=postgres ", database.port());
            text.replace(&format!("host={name} "), &address)
        })
    }

    /// Runs a block where its first line says, and returns the last line of its output.
    #[track_caller]
    pub fn run(&self, block: &str) -> String {
        let place = block.lines().next().and_then(|line| line.strip_prefix("-- on ")).unwrap();
        let hosts = self.0.iter().filter(|(name, _)| place == *name || place == "both");
        let outputs: Vec<_> = hosts.map(|(_, host)| host.psql(&self.locate(block))).collect();
        let output = outputs.last().expect("the block names a host");
        output.lines().last().unwrap_or_default().to_owned()
    }
}

#[test]
fn the_readme_takes_a_running_subscription_over() {
    let page = Page(include_str!("../../../README.md"));
    let publisher = Node::start("publisher", Config::stock());
    let pair = Pair { subscriber: page.node("subscriber"), publisher };
    pair.execute_on_both("CREATE TABLE item (id int PRIMARY KEY)");
    let subscription =
        Subscription::builder("orders", &pair.publisher, &pair.subscriber).stock().create();

    let output = pair.subscriber.psql(&page.blocks("sql").concat());

    assert!(output.lines().last().unwrap().starts_with("orders|"), "{output}");
    subscription.wait_for_status("state = 'applying' AND workers_running = 8");
    commit_each(&pair.publisher, 100, "INSERT INTO item VALUES (i)");
    subscription.assert_converges();
}

#[test]
fn the_update_steps_find_and_mend_indexes_that_lack_rows() {
    let page = Page(include_str!("../../../docs/updating.md"));
    let [check, rebuild, list_others, compare, copy, set_sequence] = page.blocks("sql")[1..] else {
        panic!("the page has other steps");
    };
    let pair = Pair::start();
    let (publisher, subscriber) = (&*pair.publisher, &*pair.subscriber);
    let hosts = Hosts([("publisher", publisher), ("subscriber", subscriber)]);
    subscriber.execute("CREATE EXTENSION parallel_apply VERSION '0.1.0'");
    hosts.run(page.blocks("sql")[0]);
    assert_eq!(subscriber.query("SELECT count(sync_state) FROM parallel_apply.tables"), "0");
    pair.execute_on_both(
        r#"CREATE TABLE sale (id serial PRIMARY KEY, amount int);
           CREATE INDEX sound ON sale (amount);
           CREATE TABLE event (id int PRIMARY KEY) PARTITION BY RANGE (id);
           CREATE TABLE "Event" PARTITION OF event DEFAULT;
           CREATE INDEX hashed ON "Event" USING hash (id)"#,
    );
    publisher.execute("INSERT INTO sale VALUES (1, 0), (2, 0); INSERT INTO event VALUES (1)");
    // An index that is not ready is given no rows.
    let set_ready = |is_ready: bool| {
        subscriber.execute(&format!(
            r#"UPDATE pg_index SET indisready = {is_ready}, indisvalid = {is_ready}
               WHERE indexrelid IN ('sale_pkey'::regclass, '"Event_pkey"'::regclass)"#
        ));
    };
    set_ready(false);
    let subscription = Subscription::builder("orders", publisher, subscriber)
        .publication("FOR TABLE sale, event WITH (publish_via_partition_root)")
        .create();
    subscription.disable();
    set_ready(true);
    subscription.enable();
    publisher.execute("UPDATE sale SET amount = 1");
    subscription.wait_for_catch_up();
    let bad_indexes = || -> Vec<String> {
        let notices = subscriber.notices(check);
        let warnings = notices.iter().filter(|notice| notice.severity() == "WARNING");
        warnings.map(|warning| warning.message().to_owned()).collect()
    };

    let [partition, key] = &bad_indexes()[..] else { panic!("{:#?}", bad_indexes()) };
    assert!(partition.starts_with(r#"index "Event_pkey": "#), "{partition}");
    assert!(key.starts_with("index sale_pkey: ") && key.contains("lacks matching"), "{key}");
    hosts.run(rebuild);
    hosts.run(&rebuild.replace("sale_pkey", r#""Event_pkey""#));
    assert_eq!(bad_indexes(), [""; 0]);
    assert_eq!(subscriber.psql(list_others), "hashed");

    assert!(subscriber.log().contains("conflict=update_missing"));
    assert_ne!(publisher.psql(compare), subscriber.psql(compare));
    hosts.run(copy);
    subscription.wait_for_sync();
    assert_eq!(publisher.psql(compare), subscriber.psql(compare));
    publisher.execute("UPDATE sale SET amount = 2");
    subscription.assert_converges();

    for next in ["3", "4"] {
        subscriber.psql(set_sequence);
        assert_eq!(subscriber.query("SELECT nextval('sale_id_seq')"), next);
    }
}

#[test]
fn the_synchronous_recipe_makes_commits_wait() {
    let page = Page(include_str!("../../../docs/synchronous.md"));
    let pair = pair_with_items();
    let (publisher, subscriber) = (&*pair.publisher, &*pair.subscriber);
    let subscription = Subscription::builder("orders", publisher, subscriber).workers(0).create();
    let hosts = Hosts([("publisher", publisher), ("subscriber", subscriber)]);
    let [prepare, require, check] = page.blocks("sql")[..] else {
        panic!("the recipe has other steps");
    };

    hosts.run(prepare);
    subscription.wait_for_state("applying");
    hosts.run(require);
    pg_test::wait_until("the subscriber to be synchronous", || {
        hosts.run(check).starts_with("orders|sync|")
    });
    publisher.wait_for("SHOW synchronous_commit", "remote_apply");

    for id in 1..=20 {
        publisher.execute(&format!("INSERT INTO item VALUES ({id})"));
        assert_eq!(subscriber.value::<u32>("SELECT max(id) FROM item"), id);
    }
    subscription.assert_converges();
}

#[test]
fn the_active_active_guide_leads_to_a_working_pair() {
    let page = Page(include_str!("../../../docs/active-active.md"));
    let nodes = ["east", "west"].map(|name| page.node(name));
    let [east, west] = nodes.each_ref().map(|node| node.create_database("shop", ""));
    let hosts = Hosts([("east", &east), ("west", &west)]);

    for block in page.blocks("sql") {
        hosts.run(block);
        if block.contains("parallel_apply.findings") {
            for node in [&east, &west] {
                let codes = "SELECT code FROM parallel_apply.findings
                             WHERE severity <> 'info' AND code <> 'retention_stalled'";
                node.wait_for(&format!("SELECT array({codes})"), "{}");
            }
        }
    }

    Subscription::named("from_east", &east, &west).assert_converges();
    Subscription::named("from_west", &west, &east).assert_converges();
    assert_eq!(east.query("SELECT name FROM customer"), "set on west");
    let conflicts = "SELECT conflict_type, resolution, lost_write FROM parallel_apply.conflicts";
    assert_eq!(east.query(conflicts), "insert_exists|applied|f");
    assert_eq!(west.query(conflicts), "insert_exists|skipped|t");
    let insert = "INSERT INTO customer (name) VALUES ('new') RETURNING id % 2";
    assert_eq!([&east, &west].map(|node| node.query(insert)), ["1", "0"]);
}
