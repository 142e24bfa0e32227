//! An update computes a stored generated column again only if it has sent a column that this one
//! depends on. The publisher does not send a TOASTed value that the update left alone.

use pg_test::Pair;

use super::TOASTED;
use crate::support::{as_backlog, commit_each};
use crate::twins::Twins;

const COLUMNS: &str = "id int PRIMARY KEY, views int DEFAULT 0, body text STORAGE EXTERNAL";
const GENERATED: &str = "of_body text GENERATED ALWAYS AS (stamp(left(body, 1))) STORED,
                         of_views text GENERATED ALWAYS AS (stamp(views::text)) STORED,
                         of_both text GENERATED ALWAYS AS (stamp(left(body, 1) || views)) STORED";

/// Defines `stamp`, whose result shows under which definition it was computed.
fn define_stamp(age: &str) -> String {
    format!(
        "CREATE OR REPLACE FUNCTION stamp(text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS
           $$ BEGIN RETURN '{age} ' || $1; END $$;"
    )
}

fn assert_computed_as_under_stock(table: &str) {
    let twins = Twins::start(
        &format!("CREATE TABLE doc ({COLUMNS})"),
        &format!("{} {table}", define_stamp("old")),
        "copy_data = false",
    );
    twins.publisher.execute("INSERT INTO doc SELECT generate_series(1, 12), 0, repeat('a', 3000)");
    twins.assert_agree();
    twins.execute_on_subscribers(&define_stamp("new"));

    let view = |id| format!("UPDATE doc SET views = views + 1 WHERE id = {id};");
    let edit = |id| format!("UPDATE doc SET body = repeat('b', 3000) WHERE id = {id};");
    let transactions = [
        [view(1), edit(2), view(3)].concat(),
        [edit(4), view(5), edit(6)].concat(),
        [view(7), edit(7)].concat(),
        [edit(8), view(8)].concat(),
        view(9),
        edit(10),
        view(11),
        edit(12),
    ];
    for transaction in transactions {
        twins.publisher.execute(&transaction);
        twins.parallel.wait_for_catch_up();
    }

    let stamps = "SELECT of_body, array_agg(id ORDER BY id) FROM doc GROUP BY 1 ORDER BY 1";
    let expected = ["new b|{2,4,6,7,8,10,12}", "old a|{1,3,5,9,11}"];
    for twin in twins.both() {
        twin.wait_for_catch_up();
        assert_eq!(twin.subscriber.rows(stamps), expected, "under {} apply", twin.name);
    }
    twins.assert_agree();
}

#[test]
fn only_those_of_changed_columns_are_computed() {
    assert_computed_as_under_stock(&format!("CREATE TABLE doc ({COLUMNS}, {GENERATED})"));
}

#[test]
fn only_those_of_changed_columns_are_computed_in_partitions() {
    // One partition numbers its columns in another way than its parent.
    assert_computed_as_under_stock(&format!(
        "CREATE TABLE doc ({COLUMNS}, {GENERATED}) PARTITION BY LIST (id);
         CREATE TABLE alike PARTITION OF doc FOR VALUES IN (1, 2, 3, 7, 9, 10);
         CREATE TABLE unlike ({GENERATED}, {COLUMNS});
         ALTER TABLE doc ATTACH PARTITION unlike DEFAULT;"
    ));
}

/// A group's versions cannot be pruned, so they would fill the page. Each row that left it would
/// have its whole value indexed again.
#[test]
fn updates_beside_a_large_indexed_value_are_not_grouped() {
    let pair = Pair::start();
    pair.execute_on_both(
        "CREATE TABLE doc (id int PRIMARY KEY, views int, body text,
                           words tsvector GENERATED ALWAYS AS (to_tsvector('simple', body)) STORED);
         CREATE INDEX ON doc USING gin (words)",
    );
    pair.publisher.execute(&format!("INSERT INTO doc SELECT generate_series(1, 50), 0, {TOASTED}"));
    let subscription = pair.subscription().create();

    as_backlog(&subscription, "doc", |publisher| {
        commit_each(publisher, 1000, "UPDATE doc SET views = i WHERE id = i % 50 + 1");
    });

    subscription.assert_converges();
    subscription.wait_for_status("transactions = 1000");
    assert_eq!(subscription.status("commits > 900"), "t");
}
