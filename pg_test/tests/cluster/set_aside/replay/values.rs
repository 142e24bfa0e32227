//! Values come back from the log as they went in, whatever the caller's settings.

use pg_test::{Subscription, assert_same_rows, is_soak};

use super::{Rig, replay};
use crate::set_aside::{narrow_pair, set_aside, setting_aside};

const SCHEMA: &str = "
    CREATE TYPE mood AS ENUM ('café');
    CREATE TABLE sample (key bytea PRIMARY KEY, words text, list text[], day date, at timestamptz,
        span interval, doc jsonb, ratio float8, flag boolean, mood mood)";

const ROWS: &str = r#"
    INSERT INTO sample VALUES
        ('\x00ff27', E'it''s "\\ é\n$1', '{NULL,"NULL",é}', '2001-02-03', '2001-02-03 04:05+06',
         '-1 day +02:00', '{"raw_text": 1}', 0.1 + 1e-17, true, 'café'),
        ('', '', '{}', 'infinity', NULL, '-1 year -2 days', 'null', 'NaN', NULL, NULL),
        ('gone', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
    UPDATE sample SET flag = false WHERE key = ''; DELETE FROM sample WHERE key = 'gone'"#;

const SETTINGS: &str = "
    SET client_encoding = 'LATIN1'; SET DateStyle = 'German, DMY'; SET array_nulls = off;
    SET IntervalStyle = sql_standard; SET TimeZone = 'Asia/Tokyo'; SET bytea_output = escape;
    SET quote_all_identifiers = on; SET standard_conforming_strings = off";

#[test]
fn values_survive_in_text_and_in_binary() {
    let rig = Rig::new(SCHEMA);
    for binary in [false, true] {
        rig.subscription.disable();
        rig.subscription.alter(&format!("SET (binary = {binary})"));
        rig.subscription.enable();
        rig.publish("TRUNCATE sample");
        let lsn = rig.aside(ROWS);
        let mut session = rig.pair.subscriber.session();
        session.execute(SETTINGS);
        // In doubt, the same values are sent to the publisher.
        session.execute(&format!(
            "BEGIN; UPDATE apply_log SET local_files = NULL WHERE position = 1; {}; ROLLBACK",
            replay(&lsn)
        ));
        session.execute(&replay(&lsn));
        assert_eq!(session.query("SHOW DateStyle"), "German, DMY");
        rig.assert_same(&["sample"]);

        let lsn = rig.aside(r"INSERT INTO sample VALUES ('\x01'), ('\x02')");
        rig.publish(r"DELETE FROM sample WHERE key = '\x02'");
        let detail = rig.refusal(&lsn);
        assert!(
            detail.starts_with(r"Row (key)=(\x02) of") && detail.lines().count() == 1,
            "{detail}"
        );
    }

    // Whoever corrects a value need not make a string of it.
    let lsn = rig.aside("INSERT INTO sample VALUES ('a')");
    rig.local(&format!(
        r#"UPDATE apply_log SET new_row = new_row || '{{"flag": true, "ratio": 1.5, "doc": {{"a": [1]}}}}'
           WHERE finish_lsn = '{lsn}' AND position = 1"#
    ));
    // Text that is too large for JSON is kept like this.
    rig.local(&format!(
        r#"UPDATE apply_log SET new_row = new_row || '{{"words": {{"raw_text": 2}}}}', raw_values[2] = 'yes'
           WHERE finish_lsn = '{lsn}' AND position = 1"#
    ));
    rig.replay(&lsn);
    let row = rig.query("SELECT flag, ratio, doc, words FROM sample WHERE key = 'a'");
    assert_eq!(row, r#"t|1.5|{"a": [1]}|yes"#);
}

#[test]
fn any_bytes_of_any_size_survive() {
    let pair = narrow_pair();
    let options = "ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0";
    let [publisher, subscriber] =
        [&pair.publisher, &pair.subscriber].map(|node| node.create_database("bytes", options));
    publisher.execute("CREATE TABLE note (id int PRIMARY KEY, body text)");
    subscriber.execute("CREATE TABLE note (id int PRIMARY KEY, body varchar(10))");
    let subscription = setting_aside(Subscription::builder("sub", &publisher, &subscriber));
    let megabytes = if is_soak() { 100 } else { 3 };
    let lsn = set_aside(
        &subscription,
        &format!(
            r"INSERT INTO note VALUES (1, E'\xff\xc3''\\'), (2, repeat(E'\xfe''', {megabytes} << 19))"
        ),
    );
    let large = set_aside(&subscription, "INSERT INTO note VALUES (3, repeat('large', 20 << 20))");
    subscriber.execute("ALTER TABLE note ALTER body TYPE text");
    subscriber.execute(&replay(&large));
    subscriber.execute(&format!(
        "BEGIN; UPDATE apply_log SET local_files = NULL WHERE position = 1; {}; ROLLBACK",
        replay(&lsn)
    ));
    subscriber.execute(&replay(&lsn));
    assert_same_rows(&publisher, &subscriber, "SELECT id, md5(body) FROM note");
    subscription.assert_applied_by_extension();
}
