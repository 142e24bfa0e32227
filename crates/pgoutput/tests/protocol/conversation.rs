//! Strategies for sequences of messages that a publisher could send.

use std::ffi::CString;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::publisher::{Attribute, Content, Datum, Record, Sent};

/// Any bytes, since names need not be UTF-8.
fn name() -> impl Strategy<Value = CString> {
    vec(1..=u8::MAX, 0..5).prop_map(|bytes| CString::new(bytes).unwrap())
}

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..6)
}

fn record() -> impl Strategy<Value = Record> {
    (1..=u32::MAX, 1..=u64::MAX, 1..=u64::MAX, any::<i64>())
        .prop_map(|(xid, lsn, end_lsn, time)| Record { xid, lsn, end_lsn, time })
}

fn tuple() -> impl Strategy<Value = Vec<Datum>> {
    let datum = prop_oneof![
        Just(Datum::Null),
        Just(Datum::Unchanged),
        bytes().prop_map(Datum::Text),
        bytes().prop_map(Datum::Binary),
    ];
    vec(datum, 0..4)
}

fn change() -> impl Strategy<Value = Content> {
    const FORMS: &[&[u8]] = &[b"IN", b"UN", b"UKN", b"UON", b"DK", b"DO"];
    (select(FORMS), any::<u32>(), tuple(), tuple()).prop_map(|(form, relation, first, second)| {
        let tuples = form[1..].iter().copied().zip([first, second]).collect();
        Content::Change { tag: form[0], relation, tuples }
    })
}

fn relation() -> impl Strategy<Value = Content> {
    let column = (0..2_u8, name(), any::<u32>(), any::<i32>()).prop_map(
        |(flags, name, type_oid, type_modifier)| Attribute { flags, name, type_oid, type_modifier },
    );
    (1..=u32::MAX, name(), name(), select(b"dnfi"), vec(column, 0..3)).prop_map(
        |(id, namespace, name, identity, columns)| Content::Relation {
            id,
            namespace,
            name,
            identity,
            columns,
        },
    )
}

fn content() -> impl Strategy<Value = Content> {
    prop_oneof![
        6 => change(),
        2 => relation(),
        1 => Just(Content::Type),
        1 => bytes().prop_map(Content::Logical),
        1 => (0..4_u8, vec(any::<u32>(), 0..3))
            .prop_map(|(flags, relations)| Content::Truncate { flags, relations }),
    ]
}

/// Something that starts and ends between transactions.
#[derive(Clone, Debug)]
enum Episode {
    Transaction { prepared: bool, has_origin: bool, contents: Vec<Content> },
    CommitPrepared,
    RollbackPrepared(Record),
    Chunk { subxid: u32, contents: Vec<Content> },
    StreamCommit,
    StreamPrepare,
    StreamAbort { whole: bool, with_record: bool },
}

fn episode() -> impl Strategy<Value = Episode> {
    prop_oneof![
        3 => (any::<bool>(), any::<bool>(), vec(content(), 0..4)).prop_map(
            |(prepared, has_origin, contents)| Episode::Transaction { prepared, has_origin, contents }
        ),
        1 => Just(Episode::CommitPrepared),
        1 => record().prop_map(Episode::RollbackPrepared),
        4 => (1..=u32::MAX, vec(content(), 0..3))
            .prop_map(|(subxid, contents)| Episode::Chunk { subxid, contents }),
        1 => Just(Episode::StreamCommit),
        1 => Just(Episode::StreamPrepare),
        2 => any::<(bool, bool)>()
            .prop_map(|(whole, with_record)| Episode::StreamAbort { whole, with_record }),
    ]
}

/// Whole transactions, with up to two streamed ones open among them.
pub fn conversation() -> impl Strategy<Value = Vec<Sent>> {
    vec((episode(), record(), 0..2_usize), 1..9).prop_map(|episodes| {
        let (mut sent, mut is_open) = (Vec::new(), [false; 2]);
        for (episode, record, stream) in episodes {
            tell(episode, record, stream as u32 + 1, &mut is_open[stream], &mut sent);
        }
        sent
    })
}

fn tell(episode: Episode, record: Record, xid: u32, is_open: &mut bool, sent: &mut Vec<Sent>) {
    let within = |subxid| move |content| Sent::Content { subxid, content };
    match episode {
        Episode::Transaction { prepared, has_origin, contents } => {
            sent.push(if prepared { Sent::BeginPrepare(record) } else { Sent::Begin(record) });
            sent.extend(has_origin.then_some(Sent::Origin));
            sent.extend(contents.into_iter().map(within(None)));
            sent.push(if prepared { Sent::Prepare(record) } else { Sent::Commit(record) });
        }
        Episode::CommitPrepared => sent.push(Sent::CommitPrepared(record)),
        Episode::RollbackPrepared(prepare) => {
            sent.push(Sent::RollbackPrepared { prepare, rollback: record });
        }
        Episode::Chunk { subxid, contents } => {
            sent.push(Sent::StreamStart { xid, first: !*is_open });
            sent.extend(contents.into_iter().map(within(Some(subxid))));
            sent.push(Sent::StreamStop);
            *is_open = true;
        }
        _ if !*is_open => {
            tell(Episode::Chunk { subxid: xid, contents: Vec::new() }, record, xid, is_open, sent);
            tell(episode, record, xid, is_open, sent);
        }
        Episode::StreamCommit => {
            sent.push(Sent::StreamCommit(Record { xid, ..record }));
            *is_open = false;
        }
        Episode::StreamPrepare => {
            sent.push(Sent::StreamPrepare(Record { xid, ..record }));
            *is_open = false;
        }
        Episode::StreamAbort { whole, with_record } => {
            let subxid = if whole { xid } else { xid + 10 };
            sent.push(Sent::StreamAbort { xid, subxid, record: with_record.then_some(record) });
            *is_open = !whole;
        }
    }
}
