//! Seeded properties. `PARALLEL_APPLY_SEED` picks other cases, and `PARALLEL_APPLY_SOAK=1` more.

use std::env;

use pgoutput::{
    Change, Column, Ending, Error, Finish, Lsn, Message, Relation, RelationId, Scanner, Timestamp,
    Truncate, Tuple, Value, Xid,
};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::conversation::conversation;
use crate::publisher::{Content, Datum, Record, Sent, scan_after};

fn config() -> ProptestConfig {
    let is_soak = env::var("PARALLEL_APPLY_SOAK").is_ok_and(|value| value == "1");
    let seed = env::var("PARALLEL_APPLY_SEED")
        .map_or(0, |seed| seed.parse().expect("PARALLEL_APPLY_SEED must be a whole number"));
    ProptestConfig {
        cases: if is_soak { 50_000 } else { 500 },
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn finish(ending: Ending, record: Record) -> Finish {
    let Record { xid, lsn, end_lsn, time } = record;
    Finish {
        ending,
        xid: Xid(xid),
        final_lsn: Lsn(lsn),
        end_lsn: Lsn(end_lsn),
        time: Timestamp(time),
    }
}

fn assert_read_as_sent(sent: &Sent, message: Message<'_>) {
    let expected = match *sent {
        Sent::Begin(end) | Sent::BeginPrepare(end) => {
            Message::Begin { xid: Xid(end.xid), final_lsn: Lsn(end.lsn), time: Timestamp(end.time) }
        }
        Sent::Commit(end) => Message::Finish(finish(Ending::Commit, end)),
        Sent::Prepare(end) => Message::Finish(finish(Ending::Prepare, end)),
        Sent::CommitPrepared(end) => Message::Decide(finish(Ending::CommitPrepared, end)),
        Sent::RollbackPrepared { prepare, rollback } => {
            let ending = Ending::RollbackPrepared {
                prepare_end_lsn: Lsn(prepare.end_lsn),
                prepare_time: Timestamp(prepare.time),
            };
            Message::Decide(finish(ending, Record { lsn: rollback.end_lsn, ..rollback }))
        }
        Sent::StreamStart { xid, first } => Message::StreamStart { xid: Xid(xid), first },
        Sent::StreamStop => Message::StreamStop,
        Sent::StreamCommit(end) => Message::StreamFinish(finish(Ending::Commit, end)),
        Sent::StreamPrepare(end) => Message::StreamFinish(finish(Ending::Prepare, end)),
        Sent::StreamAbort { xid, subxid, .. } => {
            Message::StreamAbort { xid: Xid(xid), subxid: Xid(subxid) }
        }
        Sent::Origin => Message::Informational,
        Sent::Content { subxid, ref content } => {
            return assert_content(subxid.map(Xid), content, message);
        }
    };
    assert_eq!(message, expected);
}

fn assert_content(sent_in: Option<Xid>, content: &Content, message: Message<'_>) {
    match (content, message) {
        (Content::Change { tag, relation, tuples }, Message::Change { subxid, change }) => {
            assert_eq!((subxid, change.relation), (sent_in, RelationId(*relation)));
            assert_eq!(change.row.kind() as u8, *tag);
            let sent = |markers: &[u8]| {
                let tuple = tuples.iter().find(|(marker, _)| markers.contains(marker));
                tuple.map(|(_, values)| values.clone())
            };
            assert_eq!(change.row.old_tuple().map(values), sent(b"KO"));
            assert_eq!(change.row.new_tuple().map(values), sent(b"N"));
            assert_eq!(Change::parse(change.row.kind(), change.body), Ok(change));
        }
        (Content::Relation { id, namespace, name, identity, columns }, Message::Relation(read)) => {
            let columns = columns.iter().map(|column| Column {
                name: &column.name,
                in_identity: column.flags == 1,
                type_oid: column.type_oid,
                type_modifier: column.type_modifier,
            });
            let expected = Relation {
                id: RelationId(*id),
                namespace: if namespace.is_empty() { c"pg_catalog" } else { namespace },
                name,
                full_identity: *identity == b'f',
                columns: columns.collect(),
                body: read.body,
            };
            assert_eq!(read, expected);
            assert_eq!(Relation::parse(read.body), Ok(expected));
        }
        (Content::Truncate { flags, relations }, Message::Truncate { subxid, truncate }) => {
            let relations = relations.iter().copied().map(RelationId).collect();
            let expected = Truncate { restart_identity: *flags >= 2, relations };
            assert_eq!((subxid, truncate), (sent_in, expected));
        }
        (Content::Type | Content::Logical(_), Message::Informational) => {}
        (content, message) => panic!("{content:?} was read as {message:?}"),
    }
}

/// Also checks that the three ways to read a tuple agree.
fn values(tuple: Tuple<'_>) -> Vec<Datum> {
    let by_position = (0..tuple.column_count()).map(|column| tuple.get(column).unwrap());
    assert!(by_position.eq(tuple.values()));
    assert_eq!(tuple.get(tuple.column_count()), None);
    let own = |value| match value {
        Value::Null => Datum::Null,
        Value::Unchanged => Datum::Unchanged,
        Value::Text(bytes) => Datum::Text(bytes.to_vec()),
        Value::Binary(bytes) => Datum::Binary(bytes.to_vec()),
    };
    tuple.values().map(own).collect()
}

/// Whether the scanner takes all the messages and is left with nothing open.
fn is_accepted(conversation: &[Sent]) -> bool {
    let mut scanner = Scanner::default();
    conversation.iter().all(|sent| scanner.scan(&sent.encode()).is_ok())
        && scanner.is_between_transactions()
}

fn is_bracket(sent: &Sent) -> bool {
    use Sent::*;
    matches!(
        sent,
        Begin(_) | Commit(_) | BeginPrepare(_) | Prepare(_) | StreamStart { .. } | StreamStop
    )
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn every_message_is_read_as_it_was_sent(conversation in conversation()) {
        let mut scanner = Scanner::default();
        for sent in &conversation {
            assert_read_as_sent(sent, scanner.scan(&sent.encode())?);
        }
        prop_assert!(scanner.is_between_transactions());
    }

    #[test]
    fn every_truncation_is_an_error(conversation in conversation(), at: Index) {
        let (earlier, rest) = conversation.split_at(at.index(conversation.len()));
        let bytes = rest[0].encode();
        // Without its record a STREAM ABORT is whole, in the form that `streaming = on` gets.
        let is_whole = |length| bytes[0] == b'A' && length == 9;
        for length in (0..bytes.len()).filter(|length| !is_whole(*length)) {
            prop_assert_eq!(scan_after(earlier, &bytes[..length]), Err(Error::Truncated));
        }
    }

    #[test]
    fn a_trailing_byte_is_an_error(conversation in conversation(), at: Index, extra: u8) {
        let (earlier, rest) = conversation.split_at(at.index(conversation.len()));
        let bytes = [rest[0].encode(), vec![extra]].concat();
        let expected = match rest[0] {
            Sent::StreamAbort { record: None, .. } => Error::Truncated,
            _ => Error::TrailingBytes,
        };
        prop_assert_eq!(scan_after(earlier, &bytes), Err(expected));
    }

    #[test]
    fn a_lost_or_doubled_start_or_end_is_noticed(conversation in conversation()) {
        for (at, sent) in conversation.iter().enumerate().filter(|(_, sent)| is_bracket(sent)) {
            let (before, after) = (&conversation[..at], &conversation[at + 1..]);
            prop_assert!(!is_accepted(&[before, after].concat()), "lost {:?}", sent);
            let doubled = [&conversation[..=at], &conversation[at..]].concat();
            prop_assert!(!is_accepted(&doubled), "doubled {:?}", sent);
        }
    }

    #[test]
    fn a_damaged_change_is_refused_or_delivered_but_never_dropped(
        conversation in conversation(),
        damage: (Index, u8),
    ) {
        for (at, sent) in conversation.iter().enumerate() {
            let mut bytes = sent.encode();
            let place = damage.0.index(bytes.len());
            bytes[place] = damage.1;
            let Ok(message) = scan_after(&conversation[..at], &bytes) else { continue };
            prop_assert_eq!(matches!(message, Message::Change { .. }), b"IUD".contains(&bytes[0]));
            prop_assert_eq!(matches!(message, Message::Truncate { .. }), bytes[0] == b'T');
            if let Message::Change { change, .. } = message {
                for tuple in change.row.old_tuple().into_iter().chain(change.row.new_tuple()) {
                    prop_assert_eq!(values(tuple).len(), tuple.column_count());
                }
            }
        }
    }
}
