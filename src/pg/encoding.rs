//! Makes text fit to be sent to the client.
//!
//! An SQL_ASCII database holds any bytes, and PostgreSQL fails a whole statement rather than send
//! one that is invalid in the client's encoding. In other databases too, what a publisher says as
//! it refuses a connection is in an encoding of its own.

use std::ffi::c_int;

use super::text::{NAME_BYTES, Text, text};
use super::{Oid, subtransaction, sys, xact};

const SQL_ASCII: c_int = sys::pg_enc::PG_SQL_ASCII as c_int;
const UTF8: c_int = sys::pg_enc::PG_UTF8 as c_int;

/// `text`, with `\xNN` for each byte that cannot be sent.
pub fn sendable(text: &Text) -> Text {
    escape(text, "\\x")
}

/// Whether `bytes` can be text in this database.
pub fn is_valid(bytes: &[u8]) -> bool {
    // SAFETY: the function reads no more than the length that it is given.
    unsafe { sys::pg_verifymbstr(bytes.as_ptr().cast(), bytes.len() as c_int, true) }
}

/// Raises an error for a character that the database's encoding lacks.
pub fn from_utf8(string: &str) -> Text {
    let string = text![string].to_c_string();
    let len = string.count_bytes() as c_int;
    // SAFETY: the result is a C string, which may be `string` itself.
    unsafe { Text::from_ptr(sys::pg_any_to_server(string.as_ptr(), len, UTF8)) }
}

/// As [`from_utf8`], but with escapes if the database's encoding lacks a character.
pub fn shown(string: &str) -> Text {
    if string.is_ascii() {
        return text![string];
    }
    subtransaction::undone(|| from_utf8(string))
        .unwrap_or_else(|_| text![string.escape_default().to_string()])
}

/// Raises an error for bytes that stand for no character, as an SQL_ASCII database may have.
pub fn to_utf8(text: &Text) -> String {
    let text = text.to_c_string();
    let len = text.count_bytes() as c_int;
    // SAFETY: the result is a C string, which may be `text` itself.
    let converted = unsafe { Text::from_ptr(sys::pg_server_to_any(text.as_ptr(), len, UTF8)) };
    String::from_utf8_lossy(converted.as_bytes()).into_owned()
}

/// As [`to_utf8`], but with `None` for the error.
pub fn try_to_utf8(text: &Text) -> Option<String> {
    // SAFETY: takes no pointers.
    String::from_utf8(convert(text.as_bytes(), unsafe { sys::GetDatabaseEncoding() }, UTF8)?).ok()
}

/// As [`from_utf8`], but with `None` for the error. It needs no subtransaction.
pub fn try_from_utf8(string: &str) -> Option<Text> {
    // SAFETY: takes no pointers.
    convert(string.as_bytes(), UTF8, unsafe { sys::GetDatabaseEncoding() }).map(Text::from)
}

fn convert(bytes: &[u8], from: c_int, to: c_int) -> Option<Vec<u8>> {
    if bytes.is_ascii() || from == to || [from, to].contains(&SQL_ASCII) {
        return Some(bytes.to_vec());
    }
    xact::assert_open();
    let mut converted = vec![0; bytes.len() * sys::MAX_CONVERSION_GROWTH as usize + 1];
    let (len, room) = (bytes.len().try_into().ok()?, converted.len().try_into().ok()?);
    // SAFETY: the function only reads `bytes`, and writes a C string that fits in `room`.
    let consumed = unsafe {
        let function =
            Some(sys::FindDefaultConversionProc(from, to)).filter(|it| *it != Oid::INVALID)?;
        let (source, target) = (bytes.as_ptr().cast_mut(), converted.as_mut_ptr());
        sys::pg_do_encoding_conversion_buf(function, from, to, source, len, target, room, true)
    };
    converted.truncate(converted.iter().position(|byte| *byte == 0)?);
    (consumed == len).then_some(converted)
}

/// What to give the input function of a type in place of `literal`. `None` is NULL.
pub(super) fn sendable_literal(literal: &Text, type_oid: Oid) -> Option<Text> {
    match type_oid {
        // Such a byte can only be inside a string.
        sys::JSONBOID => Some(escape(literal, "\\\\x")),
        sys::NAMEOID => {
            let name = sendable(literal);
            let name = name.clipped(NAME_BYTES);
            Some(text![name[..valid_len(name)]])
        }
        sys::REGCLASSOID => has_sendable_name(literal).then(|| literal.clone()),
        _ => Some(sendable(literal)),
    }
}

/// A `regclass` is printed long after it is returned, so there is no escaping its name.
fn has_sendable_name(relid: &Text) -> bool {
    // SAFETY: takes no pointers.
    if unsafe { sys::GetDatabaseEncoding() } == required() {
        return true;
    }
    let relid = super::query::oid(relid);
    // SAFETY: the value is of the function's type, and the result a C string.
    let name = unsafe {
        Text::from_ptr(sys::OidOutputFunctionCall(sys::F_REGCLASSOUT.into(), relid.into()))
    };
    valid_len(name.as_bytes()) == name.as_bytes().len()
}

fn escape(text: &Text, prefix: &str) -> Text {
    let (mut escaped, mut rest) = (Text::default(), text.as_bytes());
    loop {
        let (valid, invalid) = rest.split_at(valid_len(rest));
        escaped.push(valid);
        let Some((byte, more)) = invalid.split_first() else { return escaped };
        escaped.push(&format!("{prefix}{byte:02x}"));
        rest = more;
    }
}

/// The encoding in which text must be valid.
fn required() -> c_int {
    // SAFETY: these take no pointers.
    unsafe {
        match sys::GetDatabaseEncoding() {
            SQL_ASCII => sys::pg_get_client_encoding(),
            own => own,
        }
    }
}

/// How many bytes at the start are whole, valid characters.
fn valid_len(bytes: &[u8]) -> usize {
    let (start, len) = (bytes.as_ptr().cast(), bytes.len() as c_int);
    // SAFETY: the function reads no more than the length that it is given.
    unsafe { sys::pg_encoding_verifymbstr(required(), start, len) as usize }
}
