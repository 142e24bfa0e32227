//! The replication connection's own messages, and the numbers in them.

use std::time::Duration;

use pgoutput::{Error, Feedback, Frame, Lsn, Timestamp};

fn frame(tag: u8, fields: &[u64], rest: &[u8]) -> Vec<u8> {
    let fields = fields.iter().flat_map(|field| field.to_be_bytes());
    [tag].into_iter().chain(fields).chain(rest.iter().copied()).collect()
}

#[test]
fn a_data_frame_is_at_the_later_of_its_two_positions() {
    let expected = Frame::Data { position: Lsn(20), sent_at: Timestamp(3), payload: b"payload" };
    for fields in [[10, 20, 3], [20, 0, 3]] {
        assert_eq!(Frame::parse(&frame(b'w', &fields, b"payload")), Ok(expected));
    }
}

#[test]
fn a_keepalive_may_ask_for_a_reply() {
    for wants_reply in [false, true] {
        let expected = Frame::Keepalive { position: Lsn(10), sent_at: Timestamp(3), wants_reply };
        assert_eq!(Frame::parse(&frame(b'k', &[10, 3], &[wants_reply.into()])), Ok(expected));
    }
}

#[test]
fn every_truncated_header_is_an_error() {
    for bytes in [frame(b'w', &[1, 2, 3], b""), frame(b'k', &[1, 2], &[0])] {
        for length in 0..bytes.len() {
            assert_eq!(Frame::parse(&bytes[..length]), Err(Error::Truncated));
        }
    }
}

#[test]
fn every_unknown_frame_is_an_error() {
    for tag in (0..=u8::MAX).filter(|tag| !b"wk".contains(tag)) {
        assert_eq!(Frame::parse(&frame(tag, &[1, 2, 3], b"")), Err(Error::UnknownFrame(tag)));
    }
}

#[test]
fn feedback_reports_as_written_only_what_is_applied() {
    let feedback =
        Feedback { applied: Lsn(20), flushed: Lsn(10), sent_at: Timestamp(3), wants_reply: true };
    assert_eq!(feedback.encode()[..], frame(b'r', &[20, 10, 20, 3], &[1]));
}

#[test]
fn numbers_are_shown_as_postgresql_shows_them() {
    assert_eq!(Lsn(0x1A_0000_0B2C).to_string(), "1A/B2C");
    assert_eq!(Lsn::INVALID.to_string(), "0/0");
    assert_eq!(pgoutput::Xid(u32::MAX).to_string(), "4294967295");
}

#[test]
fn elapsed_time_is_never_negative_and_never_overflows() {
    assert_eq!(Timestamp(5).since(Timestamp(-2)), Duration::from_micros(7));
    assert_eq!(Timestamp(2).since(Timestamp(5)), Duration::ZERO);
    assert_eq!(Timestamp(i64::MIN).since(Timestamp(i64::MAX)), Duration::ZERO);
    let longest = Duration::from_micros(i64::MAX.unsigned_abs());
    assert_eq!(Timestamp(i64::MAX).since(Timestamp(i64::MIN)), longest);
}
