//! Messages of the right length with a field that makes no sense.

use pgoutput::Error;

use crate::publisher::{Content, Datum, RECORD, Record, Sent, scan_after};

const IN_TRANSACTION: &[Sent] = &[Sent::Begin(RECORD)];
const IN_CHUNK: &[Sent] = &[Sent::StreamStart { xid: RECORD.xid, first: true }];

fn change(subxid: Option<u32>, tag: u8, markers: &[u8]) -> Vec<u8> {
    let tuples = markers.iter().map(|marker| (*marker, vec![Datum::Null])).collect();
    Sent::Content { subxid, content: Content::Change { tag, relation: 1, tuples } }.encode()
}

#[test]
fn every_unknown_message_type_is_refused() {
    for tag in (0..=u8::MAX).filter(|tag| !b"BCOIUDTRYMbPKrSEcAp".contains(tag)) {
        for earlier in [&[], IN_TRANSACTION, IN_CHUNK] {
            assert_eq!(scan_after(earlier, &[tag]), Err(Error::UnknownMessage(tag)));
        }
    }
}

#[test]
fn each_change_takes_only_its_own_tuples() {
    let forms: [(u8, &[u8], &[u8]); 4] =
        [(b'I', b"", b"N"), (b'U', b"", b"KON"), (b'U', b"K", b"N"), (b'D', b"", b"KO")];
    for (tag, before, allowed) in forms {
        for marker in (0..=u8::MAX).filter(|marker| !allowed.contains(marker)) {
            let bytes = change(None, tag, &[before, &[marker]].concat());
            assert_eq!(scan_after(IN_TRANSACTION, &bytes), Err(Error::UnknownTuple(marker)));
        }
    }
}

#[test]
fn every_unknown_kind_of_value_is_refused() {
    let mut bytes = change(None, b'I', b"N");
    for kind in (0..=u8::MAX).filter(|kind| !b"nutb".contains(kind)) {
        *bytes.last_mut().unwrap() = kind;
        assert_eq!(scan_after(IN_TRANSACTION, &bytes), Err(Error::UnknownValue(kind)));
    }
}

#[test]
fn a_huge_length_or_count_is_only_a_truncation() {
    let messages: [&[u8]; 4] = [
        b"I\0\0\0\x01N\0\x01t\xff\xff\xff\xffvalue",
        b"I\0\0\0\x01N\xff\xffnnn",
        b"T\xff\xff\xff\xff\0\0\0\0\x01",
        b"R\0\0\0\x01public\0t\0d\xff\xff",
    ];
    for bytes in messages {
        assert_eq!(scan_after(IN_TRANSACTION, bytes), Err(Error::Truncated));
    }
}

#[test]
fn an_end_with_a_flag_set_is_refused() {
    let streamed = &[IN_CHUNK[0].clone(), Sent::StreamStop][..];
    let ends = [
        (IN_TRANSACTION, Sent::Commit(RECORD), 1),
        (&[Sent::BeginPrepare(RECORD)], Sent::Prepare(RECORD), 1),
        (&[], Sent::CommitPrepared(RECORD), 1),
        (&[], Sent::RollbackPrepared { prepare: RECORD, rollback: RECORD }, 1),
        (streamed, Sent::StreamCommit(RECORD), 5),
        (streamed, Sent::StreamPrepare(RECORD), 1),
    ];
    for (earlier, sent, flags_at) in ends {
        let mut bytes = sent.encode();
        bytes[flags_at] = 4;
        assert_eq!(scan_after(earlier, &bytes), Err(Error::UnknownFlags(4)), "{sent:?}");
    }
}

#[test]
fn an_xid_of_zero_is_refused() {
    let record = Record { xid: 0, ..RECORD };
    let messages = [
        Sent::Begin(record),
        Sent::BeginPrepare(record),
        Sent::CommitPrepared(record),
        Sent::RollbackPrepared { prepare: record, rollback: record },
        Sent::StreamStart { xid: 0, first: true },
        Sent::StreamCommit(record),
        Sent::StreamAbort { xid: 1, subxid: 0, record: None },
    ];
    for sent in messages {
        assert_eq!(scan_after(&[], &sent.encode()), Err(Error::InvalidXid), "{sent:?}");
    }
    assert_eq!(scan_after(IN_CHUNK, &change(Some(0), b'I', b"N")), Err(Error::InvalidXid));
}

#[test]
fn a_position_of_zero_is_refused() {
    let (no_start, no_end) = (Record { lsn: 0, ..RECORD }, Record { end_lsn: 0, ..RECORD });
    let messages = [
        (&[][..], Sent::Begin(no_start)),
        (IN_TRANSACTION, Sent::Commit(no_end)),
        (&[], Sent::BeginPrepare(no_end)),
        (&[], Sent::CommitPrepared(no_start)),
        (&[], Sent::RollbackPrepared { prepare: no_end, rollback: RECORD }),
        (&[], Sent::RollbackPrepared { prepare: RECORD, rollback: no_end }),
    ];
    for (earlier, sent) in messages {
        assert_eq!(scan_after(earlier, &sent.encode()), Err(Error::InvalidLsn), "{sent:?}");
    }
}

#[test]
fn no_table_has_the_id_zero() {
    let (namespace, name) = (c"public".into(), c"t".into());
    let content = Content::Relation { id: 0, namespace, name, identity: b'd', columns: vec![] };
    let message = Sent::Content { subxid: None, content }.encode();
    assert_eq!(scan_after(IN_TRANSACTION, &message), Err(Error::InvalidRelation));
}
