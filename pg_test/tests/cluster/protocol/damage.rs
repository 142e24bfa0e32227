//! A message that is truncated, unknown or out of order stops apply just before its transaction.

use pg_test::Proxy;

use crate::support::{insert_items, pair_with_items};

#[derive(Clone, Copy, Debug)]
enum Damage {
    LastByteLost,
    ByteAdded,
    HeaderCutShort,
    UnknownFrame,
    UnknownType,
    Lost,
    Doubled,
    /// An INSERT that is well formed, but does not fit the table as it was described.
    NoColumns,
}

impl Damage {
    fn inflict(self, mut frame: Vec<u8>) -> Vec<Vec<u8>> {
        match self {
            Self::LastByteLost => frame.truncate(frame.len() - 1),
            Self::ByteAdded => frame.push(0),
            Self::HeaderCutShort => frame.truncate(Proxy::HEADER / 2),
            Self::UnknownFrame => frame[0] = b'?',
            Self::UnknownType => frame[Proxy::HEADER] = b'?',
            Self::Lost => return Vec::new(),
            Self::Doubled => return vec![frame.clone(), frame],
            Self::NoColumns => {
                frame.truncate(Proxy::HEADER + "I".len() + size_of::<u32>() + "N".len());
                frame.extend(0_u16.to_be_bytes());
            }
        }
        vec![frame]
    }
}

/// Damages one message: the first of type `target` after a COMMIT.
fn arm(proxy: &Proxy, target: char, damage: Damage) {
    let (mut has_seen_commit, mut is_done) = (false, false);
    proxy.rewrite(move |frame| {
        let kind = (frame[0] == b'w').then(|| char::from(frame[Proxy::HEADER]));
        if has_seen_commit && !is_done && kind == Some(target) {
            is_done = true;
            return damage.inflict(frame);
        }
        has_seen_commit |= kind == Some('C');
        vec![frame]
    });
}

/// For each case, sends a transaction of `rows` rows between two sound ones.
fn assert_refused(streaming: &str, rows: u32, cases: &[(char, Damage, &str)]) {
    let pair = pair_with_items();
    let proxy = Proxy::start(&pair.publisher);
    let subscription = pair
        .subscription()
        .conninfo(&proxy.conninfo())
        .with(&format!("streaming = {streaming}, disable_on_error = true"))
        .create();
    for (round, &(target, damage, message)) in (0..).zip(cases) {
        eprintln!("{target} {damage:?}");
        subscription.disable();
        pair.publisher.execute(&format!("INSERT INTO other VALUES ({})", 2 * round));
        pair.publisher.execute(&insert_items(round * rows + 1, (round + 1) * rows));
        pair.publisher.execute(&format!("INSERT INTO other VALUES ({})", 2 * round + 1));
        arm(&proxy, target, damage);

        let log = pair.subscriber.log().from_now();
        subscription.enable();
        log.wait_for("has been disabled because of an error");

        let error = subscription.status("last_error_sqlstate, last_error");
        assert!(error.starts_with("08P01|") && error.contains(message), "{error}");
        let applied = "SELECT (SELECT max(id) FROM other), (SELECT max(id) FROM item)";
        assert_eq!(pair.subscriber.query(applied), format!("{}|{}", 2 * round, round * rows));

        subscription.enable();
        subscription.assert_converges();
    }
}

#[test]
fn a_malformed_message_is_a_protocol_error_and_nothing_is_skipped() {
    let cases = [
        ('I', Damage::LastByteLost, "insufficient data left in message"),
        ('R', Damage::LastByteLost, "insufficient data left in message"),
        ('C', Damage::LastByteLost, "insufficient data left in message"),
        ('I', Damage::HeaderCutShort, "insufficient data left in message"),
        ('I', Damage::ByteAdded, "invalid message format"),
        ('I', Damage::UnknownFrame, "invalid replication message type"),
        ('I', Damage::UnknownType, "invalid logical replication message type"),
        ('I', Damage::NoColumns, "column"),
    ];
    assert_refused("off", 3, &cases);
}

#[test]
fn a_message_out_of_order_is_a_protocol_error_and_nothing_is_skipped() {
    let cases = [
        ('B', Damage::Lost, "RELATION message sent out of order"),
        ('B', Damage::Doubled, "BEGIN message sent out of order"),
        ('C', Damage::Lost, "BEGIN message sent out of order"),
        ('R', Damage::Lost, "no relation map entry"),
    ];
    assert_refused("off", 3, &cases);
}

#[test]
fn a_damaged_stream_is_a_protocol_error_and_nothing_is_skipped() {
    let cases = [
        ('S', Damage::Lost, "RELATION message sent out of order"),
        ('E', Damage::Lost, "STREAM START message sent out of order"),
        ('E', Damage::Doubled, "STREAM STOP message sent out of order"),
        ('I', Damage::LastByteLost, "insufficient data left in message"),
        ('c', Damage::LastByteLost, "insufficient data left in message"),
    ];
    assert_refused("parallel", 2000, &cases);
}
