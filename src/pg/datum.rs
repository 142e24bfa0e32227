//! Values of any type: to and from text, by the type's own functions, and as a digest.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::text::Text;
use super::{Oid, compat, sys};

/// The result is in the current memory context.
pub(super) fn read(type_oid: Oid, literal: &Text) -> sys::Datum {
    let (mut input, mut parameter) = (Oid::INVALID, Oid::INVALID);
    // SAFETY: the function is the type's own, and gets a copy of the C string.
    unsafe {
        sys::getTypeInputInfo(type_oid, &mut input, &mut parameter);
        let literal = sys::pstrdup(literal.to_c_string().as_ptr());
        sys::OidInputFunctionCall(input, literal, parameter, -1)
    }
}

/// # Safety
/// `value` is of that type.
pub(super) unsafe fn print(type_oid: Oid, value: sys::Datum) -> Text {
    let mut output = Oid::INVALID;
    // SAFETY: by the caller's promise. An output function returns a C string.
    unsafe {
        sys::getTypeOutputInfo(type_oid, &mut output, &mut false);
        Text::from_ptr(sys::OidOutputFunctionCall(output, value))
    }
}

/// Covers the bytes of a row's values in some columns, however they are stored. A number has the same
/// digest in an integer of any width. It is kept on disk, and must not change.
///
/// # Safety
/// The descriptor has these columns, and `value` returns values of their types.
pub(super) unsafe fn digest(
    descriptor: sys::TupleDesc,
    columns: &[usize],
    value: impl Fn(usize) -> Option<sys::Datum>,
) -> u64 {
    // SAFETY: by the caller's promise. A value's length is its column's, or in its header.
    columns.iter().fold(0, |seed, &column| unsafe {
        let Some(value) = value(column) else { return !seed };
        let attribute = compat::attribute(descriptor, column);
        let length = usize::try_from(attribute.attlen);
        match length {
            Ok(length) if attribute.attbyval => {
                let unused = 64 - 8 * length;
                let number = (value.value() as i64) << unused >> unused;
                xxh3_64_with_seed(&number.to_le_bytes(), seed)
            }
            Ok(length) => {
                xxh3_64_with_seed(std::slice::from_raw_parts(value.cast_mut_ptr(), length), seed)
            }
            Err(_) => {
                let plain = sys::pg_detoast_datum_packed(value.cast_mut_ptr());
                let digest = xxh3_64_with_seed(pgrx::varlena_to_byte_slice(plain), seed);
                if plain != value.cast_mut_ptr() {
                    sys::pfree(plain.cast());
                }
                digest
            }
        }
    })
}
