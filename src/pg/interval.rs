//! Intervals, as a number of microseconds. A month is 30 days.

use super::text::Text;
use super::{Oid, guc, sys};

/// # Safety
/// `value` is an interval.
pub(super) unsafe fn micros(value: sys::Datum) -> i128 {
    // SAFETY: by the caller's promise. An interval is passed by reference.
    let sys::Interval { time, day, month } = unsafe { *value.cast_mut_ptr() };
    i128::from(time) + (i128::from(month) * 30 + i128::from(day)) * 86_400_000_000
}

/// Reads an interval as under the default `IntervalStyle`, on which the meaning of a sign depends.
pub fn parse(text: &Text) -> Option<i128> {
    let text = text.to_c_string();
    let mut errors = sys::ErrorSaveContext {
        type_: sys::NodeTag::T_ErrorSaveContext,
        ..sys::ErrorSaveContext::default()
    };
    let (mut input, mut value) = (sys::FmgrInfo::default(), sys::Datum::null());
    // SAFETY: the input function only reads the text, and returns an interval unless it says no.
    // After an error it is the abort that ends the level of settings.
    unsafe {
        let level = sys::NewGUCNestLevel();
        guc::set_for_level(c"IntervalStyle", Some(c"postgres"));
        sys::fmgr_info(sys::F_INTERVAL_IN.into(), &mut input);
        let (text, errors) = (text.as_ptr().cast_mut(), (&raw mut errors).cast());
        let is_valid =
            sys::InputFunctionCallSafe(&mut input, text, Oid::INVALID, -1, errors, &mut value);
        sys::AtEOXact_GUC(true, level);
        is_valid.then(|| micros(value))
    }
}
