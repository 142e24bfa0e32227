//! Feeds one scanner a sequence of messages, each of which follows a byte that gives its length.

#![no_main]

use libfuzzer_sys::fuzz_target;
use pgoutput::{Change, ChangeKind, Frame, Message, Relation, Scanner};

fuzz_target!(|input: &[u8]| {
    let (mut input, mut scanner) = (input, Scanner::default());
    while let Some(&length) = input.split_off_first() {
        let Some(bytes) = input.split_off(..usize::from(length)) else { return };
        let payload = match Frame::parse(bytes) {
            Ok(Frame::Data { payload, .. }) => payload,
            Ok(Frame::Keepalive { .. }) => continue,
            // Bare payloads spare the fuzzer a header before each message.
            Err(_) => bytes,
        };
        let was_between = scanner.is_between_transactions();
        let Ok(message) = scanner.scan(payload) else { return };
        check_kind(payload[0], &message);
        check_place(&message, was_between, scanner.is_between_transactions());
        check_body(&message);
    }
});

/// A change is never taken for anything else, which would drop it.
fn check_kind(tag: u8, message: &Message<'_>) {
    let kind = match message {
        Message::Change { change, .. } => Some(change.row.kind()),
        _ => None,
    };
    assert_eq!(kind, ChangeKind::from_byte(tag));
    assert_eq!(matches!(message, Message::Truncate { .. }), tag == b'T');
}

fn check_place(message: &Message<'_>, was_between: bool, is_between: bool) {
    let expected = match message {
        Message::Begin { .. } | Message::StreamStart { .. } => (true, false),
        Message::Relation(_) | Message::Change { .. } | Message::Truncate { .. } => (false, false),
        Message::Finish(_) | Message::StreamStop => (false, true),
        Message::Decide(_) | Message::StreamFinish(_) | Message::StreamAbort { .. } => (true, true),
        Message::Informational => (was_between, was_between),
    };
    assert_eq!((was_between, is_between), expected, "{message:?}");
}

/// A worker that is sent the body reads what the leader read.
fn check_body(message: &Message<'_>) {
    match message {
        Message::Change { change, .. } => {
            assert_eq!(Change::parse(change.row.kind(), change.body).as_ref(), Ok(change));
            for tuple in change.row.old_tuple().into_iter().chain(change.row.new_tuple()) {
                assert_eq!(tuple.values().count(), tuple.column_count());
            }
        }
        Message::Relation(relation) => {
            assert_eq!(Relation::parse(relation.body).as_ref(), Ok(relation));
        }
        _ => {}
    }
}
