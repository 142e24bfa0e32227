//! Values of any type to and from text, by the type's own functions.

use super::text::Text;
use super::{Oid, sys};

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
