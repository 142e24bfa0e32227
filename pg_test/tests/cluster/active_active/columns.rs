//! The procedures of `docs/pair-columns.md`, and what DDL on a pair's table says.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pg_test::{Database, Node, Subscription, wait_until};

use super::load::{apply_more, while_writing};
use super::{assert_converge, link, nodes};
use crate::manual::{Hosts, Page};

const PAGE: Page = Page(include_str!("../../../../docs/pair-columns.md"));

const CUSTOMERS: &str = "CREATE TABLE customer (id bigint PRIMARY KEY, name text);
    ALTER TABLE customer REPLICA IDENTITY FULL;
    INSERT INTO customer SELECT id, 'old' FROM generate_series(0, 299) id";

/// How many transactions each node applies between two steps.
const STEP: u64 = 30;

/// With the names that the page uses, and all tables.
fn subscribe([east, west]: &[Node; 2]) -> [Subscription; 2] {
    [("from_east", east, west), ("from_west", west, east)].map(|(name, from, to)| {
        Subscription::builder(name, from, to)
            .with("origin = none, copy_data = false")
            .workers(2)
            .option("retain_dead_tuples", "on")
            .option("conflict_resolution", "last_update_wins")
            .option("group_transactions", "on")
            .create()
    })
}

/// Most writes go to rows that both nodes contend for, but so seldom that few are mended by a later
/// one. The rest make new rows. A name that starts with `tier` is the row's tier too.
fn write(rng: &mut fastrand::Rng, knows_tier: bool) -> String {
    let id = if rng.u8(..4) > 0 { rng.u64(..100) } else { rng.u64(1000..1 << 40) };
    let value = rng.u32(..);
    let change = match rng.u8(..8) {
        0 => format!("DELETE FROM customer WHERE id = {id}"),
        1..=4 if knows_tier => format!(
            "INSERT INTO customer (id, name, tier) VALUES ({id}, 'tier {value}', 'tier {value}')
             ON CONFLICT (id) DO UPDATE SET name = excluded.name, tier = excluded.tier"
        ),
        _ => format!(
            "INSERT INTO customer (id, name) VALUES ({id}, 'only {value}')
             ON CONFLICT (id) DO UPDATE SET name = excluded.name"
        ),
    };
    format!("{change}; SELECT pg_sleep(0.005)")
}

#[test]
fn the_procedures_keep_a_pair_equal_under_load() {
    let blocks = PAGE.blocks("sql");
    let [wait, pause, is_paused, add_on_east, add_on_west] = blocks[..5] else { unreachable!() };
    let [set_default, fill, is_filled, require] = blocks[5..9] else { unreachable!() };
    let [list, drop_on_east, drop_on_west, unlist, alter_east, alter_west, rename] = blocks[9..]
    else {
        panic!("the page has other steps");
    };
    let nodes = nodes(CUSTOMERS);
    let [east, west]: [&Database; 2] = [&nodes[0], &nodes[1]];
    let (subscriptions, hosts) = (subscribe(&nodes), Hosts([("east", east), ("west", west)]));
    let knows_tier = AtomicBool::new(false);
    let follow = |seed, steps: &dyn Fn()| {
        let write = |rng: &mut _, _| write(rng, knows_tier.load(Relaxed));
        while_writing([east, west], &["customer"], seed, write, || {
            apply_more(&subscriptions, STEP);
            steps();
        });
        assert_converge(&nodes, &subscriptions);
    };
    let step = |block| {
        hosts.run(block);
        apply_more(&subscriptions, STEP);
    };
    let tiers = "SELECT count(*) > 0 AND bool_and(tier IS NOT DISTINCT FROM name)
                 FROM customer WHERE name LIKE 'tier%'";

    follow(1, &|| {
        hosts.run(pause);
        wait_until("apply to pause", || hosts.run(is_paused) == "t");
        hosts.run(add_on_east);
        apply_more(&subscriptions[1..], STEP);
        hosts.run(add_on_west);
        hosts.run(wait);
        knows_tier.store(true, Relaxed);
        apply_more(&subscriptions, STEP);
    });
    assert_eq!(east.query(tiers), "t");

    follow(2, &|| {
        step(set_default);
        wait_until("the older rows to be filled", || {
            // It may deadlock with the load, as any statement that writes several rows.
            _ = east.try_query(fill);
            hosts.run(wait);
            [east, west].iter().all(|node| node.query(is_filled) == "t")
        });
        hosts.run(wait);
        step(require);
    });
    assert_eq!(east.query(tiers), "t");

    follow(3, &|| {
        [list, drop_on_east].into_iter().for_each(step);
        let findings = "SELECT code FROM parallel_apply.findings WHERE code ~ 'column'";
        assert_eq!([east, west].map(|node| node.query(findings)), ["dropped_column"; 2]);
        step(drop_on_west);
        knows_tier.store(false, Relaxed);
        hosts.run(wait);
        step(unlist);
    });
    follow(4, &|| [alter_east, alter_west].into_iter().for_each(step));

    hosts.run(wait);
    hosts.run(rename);
    east.execute("UPDATE customer SET full_name = 'from east' WHERE id = 100");
    west.execute("UPDATE customer SET full_name = 'from west' WHERE id = 101");
    assert_converge(&nodes, &subscriptions);
    for subscription in &subscriptions {
        subscription.assert_applied_by_extension();
        subscription.assert_no_apply_error();
    }
}

/// The severity and the message of all that `sql` says. It is rolled back.
#[track_caller]
fn said(node: &Database, sql: &str) -> Vec<String> {
    let notices = node.notices(&format!("BEGIN; {sql}; ROLLBACK"));
    let ours = notices.iter().filter(|notice| !notice.message().starts_with("drop cascades"));
    ours.map(|notice| format!("{}: {}", notice.severity(), notice.message())).collect()
}

#[test]
fn ddl_says_what_it_calls_for_and_its_hint_rescues_a_pair() {
    let nodes = nodes(
        r#"CREATE DOMAIN stamp AS timestamptz DEFAULT now();
           CREATE DOMAIN code AS text;
           CREATE TABLE event (id int PRIMARY KEY, val int, "Old, One" code, fax text,
                               twice int GENERATED ALWAYS AS (2 * id) STORED) PARTITION BY HASH (id);
           CREATE TABLE even PARTITION OF event FOR VALUES WITH (MODULUS 2, REMAINDER 0);
           CREATE TABLE odd PARTITION OF event FOR VALUES WITH (MODULUS 2, REMAINDER 1);
           INSERT INTO event SELECT generate_series(1, 8)"#,
    );
    let subscriptions = link(&nodes, &["item, event"], "on");
    let [east, west] = &nodes;
    let added = r#"NOTICE: column "new" of table public.event must not be written until both nodes have it"#;
    let differs = r#"WARNING: column "new" of table public.event will have different values on the two nodes"#;
    let listed =
        r#"WARNING: column "new" of table public.event is listed in the option "dropped_columns""#;
    let dropped = r#"WARNING: dropping column "Old, One" of table public.event can stop apply"#;
    let renamed =
        r#"WARNING: renaming column "fax" of table public.event can stop apply on both nodes"#;
    let list = "SELECT parallel_apply.set_table_option('event', 'dropped_columns', 'FAX, new')";
    let cases: [(&str, &[&str]); 15] = [
        ("ALTER TABLE event ADD new text", &[added]),
        ("ALTER TABLE event ADD new text NOT NULL DEFAULT upper('a')", &[added]),
        ("ALTER TABLE event ADD new timestamptz DEFAULT now()", &[added, differs]),
        ("ALTER TABLE event ADD new stamp", &[added, differs]),
        ("ALTER TABLE event ADD new serial", &[added, differs]),
        (&format!("{list}; ALTER TABLE event ADD new text"), &[added, listed]),
        (r#"ALTER TABLE event DROP "Old, One""#, &[dropped]),
        ("DROP DOMAIN code CASCADE", &[dropped]),
        ("DO 'BEGIN ALTER TABLE event RENAME fax TO telefax; END'", &[renamed]),
        (&format!("{list}; ALTER TABLE event DROP fax"), &[]),
        ("ALTER TABLE event DROP twice, ADD thrice int GENERATED ALWAYS AS (3 * id) STORED", &[]),
        ("ALTER TABLE event ALTER fax SET STATISTICS 5", &[]),
        ("ALTER TABLE other ADD new serial, DROP val", &[]),
        ("DROP TABLE event", &[]),
        (
            "DO 'BEGIN ALTER TABLE event DROP fax, ADD CHECK (id < 0);
                 EXCEPTION WHEN check_violation THEN ALTER TABLE event ALTER fax SET STATISTICS 5; END'",
            &[],
        ),
    ];
    for (sql, expected) in cases {
        assert_eq!(said(east, sql), expected, "{sql}");
    }
    let identity = said(east, "ALTER TABLE item ADD new int GENERATED ALWAYS AS IDENTITY");
    assert_eq!(identity, [added, differs].map(|it| it.replace("event", "item")));

    subscriptions.iter().for_each(Subscription::disable);
    let hints = [(east, 1), (west, 2)].map(|(node, id)| {
        node.execute(&format!("UPDATE event SET val = {id}, fax = 'a' WHERE id IN ({id}, 3)"));
        let notices = node.notices(r#"ALTER TABLE event DROP fax, DROP "Old, One""#);
        let [warning] = &notices[..] else { panic!("{notices:#?}") };
        warning.hint().unwrap().to_owned()
    });
    for subscription in &subscriptions {
        subscription.enable();
        subscription.wait_for_status("last_error ~ 'missing replicated columns'");
    }
    let statement = |hint: &str| {
        hint.strip_prefix("On both nodes, run ").unwrap().trim_end_matches('.').to_owned()
    };
    nodes.iter().zip(&hints).for_each(|(node, hint)| node.execute(&statement(hint)));
    assert_converge(&nodes, &subscriptions);
    assert_eq!(east.query("SELECT array_agg(val ORDER BY id) FROM event WHERE id <= 3"), "{1,2,2}");
    subscriptions.iter().for_each(Subscription::assert_applied_by_extension);

    // The statement keeps what is listed, and needs no function of the extension.
    east.execute("DROP EXTENSION parallel_apply");
    east.execute(&statement(east.notices("ALTER TABLE event DROP val")[0].hint().unwrap()));
    let label = east.query("SELECT label FROM pg_seclabel");
    assert_eq!(label, r#"{"dropped_columns":"fax, \"Old, One\", val"}"#);
}

#[test]
fn changes_on_their_way_fare_as_the_page_says() {
    let nodes = nodes(
        "ALTER TABLE item ADD cast_price real, ADD read_price real, ADD flag bool, ADD code char(3);
         INSERT INTO item VALUES (1), (2)",
    );
    let subscriptions = link(&nodes, &["item"], "on");
    let [east, west] = &nodes;
    let on_both = |sql: &str| nodes.iter().for_each(|node| node.execute(sql));
    let while_paused = |steps: &dyn Fn()| {
        subscriptions.iter().for_each(Subscription::disable);
        steps();
        subscriptions.iter().for_each(Subscription::enable);
    };

    while_paused(&|| {
        subscriptions.iter().for_each(|each| each.alter("SET (binary = true)"));
        east.execute("UPDATE item SET val = 1 WHERE id = 1");
        on_both("ALTER TABLE item ALTER val TYPE bigint");
    });
    subscriptions[0].wait_for_state("error");
    subscriptions.iter().for_each(|each| each.alter("SET (binary = false)"));
    assert_converge(&nodes, &subscriptions);

    while_paused(&|| {
        east.execute("UPDATE item SET val = 2 WHERE id = 1");
        on_both("ALTER TABLE item RENAME val TO amount");
        east.execute("UPDATE item SET amount = 3 WHERE id = 2");
    });
    for (missing, other) in [("val", "amount"), ("amount", "val")] {
        subscriptions[0].wait_for_status(&format!("last_error ~ 'column: .{missing}'"));
        west.execute(&format!("ALTER TABLE item RENAME {other} TO {missing}"));
    }
    assert_converge(&nodes, &subscriptions);

    while_paused(&|| {
        east.execute("UPDATE item SET cast_price = 0.1, read_price = 0.1, flag = true, code = 'a' WHERE id = 1");
        on_both(
            "ALTER TABLE item ALTER cast_price TYPE double precision, ALTER flag TYPE text, ALTER code TYPE text,
             ALTER read_price TYPE double precision USING read_price::text::double precision",
        );
    });
    subscriptions[0].wait_for_catch_up();
    let row = "SELECT cast_price, flag, code, read_price FROM item WHERE id = 1";
    assert_eq!(
        [east, west].map(|node| node.query(row)),
        ["0.10000000149011612|true|a|0.1", "0.1|t|a  |0.1"]
    );
    subscriptions[0].assert_applied_by_extension();
}
