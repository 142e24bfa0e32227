//! Spells values that a publisher has sent in binary.

use std::borrow::Cow;

use super::text::Text;
use super::{Oid, context, datum, guc, sys};

/// The first byte of a `jsonb`, which its text follows.
const JSONB_VERSION: u8 = 1;

/// The text that the publisher would have sent for a value of its type `type_oid`. `None` unless the
/// type is one that every server knows, and whose values any server can read.
pub fn spell(type_oid: u32, value: &[u8]) -> Option<Cow<'_, [u8]>> {
    match Oid::from(type_oid) {
        sys::TEXTOID | sys::VARCHAROID | sys::BPCHAROID | sys::NAMEOID | sys::JSONOID => {
            Some(value.into())
        }
        sys::JSONBOID => value.strip_prefix(&[JSONB_VERSION]).map(Cow::from),
        known @ (sys::BOOLOID
        | sys::INT2OID
        | sys::INT4OID
        | sys::INT8OID
        | sys::OIDOID
        | sys::FLOAT4OID
        | sys::FLOAT8OID
        | sys::NUMERICOID
        | sys::UUIDOID
        | sys::DATEOID
        | sys::TIMEOID
        | sys::TIMETZOID
        | sys::TIMESTAMPOID
        | sys::TIMESTAMPTZOID
        | sys::INTERVALOID) => Some(Cow::Owned(convert(known, value).into())),
        _ => None,
    }
}

fn convert(type_oid: Oid, value: &[u8]) -> Text {
    let (mut receive, mut parameter) = Default::default();
    let mut buffer = sys::StringInfoData::default();
    // SAFETY: each function is the type's own, and the first is given a buffer that ends in a NUL.
    let convert = || unsafe {
        guc::set_for_level(c"datestyle", Some(c"ISO"));
        guc::set_for_level(c"intervalstyle", Some(c"postgres"));
        guc::set_for_level(c"extra_float_digits", Some(c"3"));
        sys::getTypeBinaryInputInfo(type_oid, &mut receive, &mut parameter);
        sys::initStringInfo(&mut buffer);
        sys::appendBinaryStringInfo(&mut buffer, value.as_ptr().cast(), value.len() as i32);
        datum::print(type_oid, sys::OidReceiveFunctionCall(receive, &mut buffer, parameter, -1))
    };
    guc::within_level(|| context::with_scratch_memory(convert))
}
