//! Turning the publisher's values into datums.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;

use pgoutput::Value;

use crate::pg::error::Report;
use crate::pg::text::text;
use crate::pg::{Oid, SqlState, compat, sys};

/// Values shorter than this are passed to their input function from the stack.
const SHORT_VALUE_BYTES: usize = 256;

/// The input functions for one of the publisher's tables. That of a domain keeps its checks
/// compiled, and so remembers that the user may run them.
pub(super) struct Inputs {
    memory: sys::MemoryContext,
    columns: Vec<Input>,
}

struct Input {
    type_oid: Oid,
    modifier: i32,
    /// Each is looked up on first use: a type need not have a binary input function.
    text: UnsafeCell<Option<Function>>,
    binary: UnsafeCell<Option<Function>>,
}

struct Function {
    info: sys::FmgrInfo,
    parameter: Oid,
}

impl Inputs {
    /// # Safety
    /// The positions are those of the open relation's columns, and `memory` outlives the result.
    pub(super) unsafe fn new(
        relation: sys::Relation,
        positions: &[usize],
        memory: sys::MemoryContext,
    ) -> Self {
        // SAFETY: by the caller's promise.
        unsafe {
            let types = positions.iter().map(|position| {
                let attribute = compat::attribute((*relation).rd_att, *position);
                (attribute.atttypid, attribute.atttypmod)
            });
            Self::of_types(types, memory)
        }
    }

    /// Each type comes with its modifier.
    ///
    /// # Safety
    /// `memory` outlives the result.
    pub(super) unsafe fn of_types(
        types: impl IntoIterator<Item = (Oid, i32)>,
        memory: sys::MemoryContext,
    ) -> Self {
        let input = |(type_oid, modifier)| Input {
            type_oid,
            modifier,
            text: None.into(),
            binary: None.into(),
        };
        Self { memory, columns: types.into_iter().map(input).collect() }
    }

    /// The datum for a value of the publisher's column `column`, in the current memory context.
    /// `None` for NULL, and for a value that was left out.
    #[inline]
    pub(super) fn read(&self, column: usize, value: Value<'_>) -> Option<sys::Datum> {
        let input = &self.columns[column];
        // SAFETY: each function is the one for the column's type, and gets a copy of the value
        // that ends in a NUL, as it expects.
        unsafe {
            match value {
                Value::Null | Value::Unchanged => None,
                Value::Text(bytes)
                    if input.type_oid == sys::UUIDOID
                        && let Some(uuid) = uuid(bytes) =>
                {
                    let copy = sys::palloc(uuid.len()).cast::<[u8; 16]>();
                    copy.write(uuid);
                    Some(copy.into())
                }
                Value::Text(bytes) => integer(input.type_oid, bytes).or_else(|| {
                    let function = self.function(input, &input.text, sys::getTypeInputInfo);
                    let (info, parameter) = (&raw mut (*function).info, (*function).parameter);
                    with_terminated(bytes, |copy| {
                        Some(sys::InputFunctionCall(info, copy, parameter, input.modifier))
                    })
                }),
                Value::Binary(bytes) => {
                    let function = self.function(input, &input.binary, sys::getTypeBinaryInputInfo);
                    let (info, parameter) = (&raw mut (*function).info, (*function).parameter);
                    let len = bytes.len() as i32;
                    let (datum, consumed) = with_terminated(bytes, |data| {
                        let mut buffer =
                            sys::StringInfoData { data, len, maxlen: len + 1, cursor: 0 };
                        let datum =
                            sys::ReceiveFunctionCall(info, &mut buffer, parameter, input.modifier);
                        (datum, buffer.cursor)
                    });
                    if consumed != len {
                        let message = text![
                            "incorrect binary data format in logical replication column ",
                            column + 1
                        ];
                        Report::new(SqlState::ERRCODE_INVALID_BINARY_REPRESENTATION, message)
                            .raise();
                    }
                    Some(datum)
                }
            }
        }
    }

    #[inline]
    fn function(
        &self,
        input: &Input,
        cell: &UnsafeCell<Option<Function>>,
        find: unsafe fn(Oid, *mut Oid, *mut Oid),
    ) -> *mut Function {
        // SAFETY: an input function cannot call back into this module, so the cell is not in use.
        unsafe {
            (*cell.get()).get_or_insert_with(|| {
                let (mut oid, mut parameter, mut info) = Default::default();
                find(input.type_oid, &mut oid, &mut parameter);
                sys::fmgr_info_cxt(oid, &mut info, self.memory);
                Function { info, parameter }
            })
        }
    }
}

/// Reads plain digits without a call. Any other spelling, and any error, is the input function's.
#[inline]
fn integer(type_oid: Oid, text: &[u8]) -> Option<sys::Datum> {
    let read = || {
        let (sign, digits) = text.strip_prefix(b"-").map_or((1, text), |digits| (-1, digits));
        let add = |sum: i64, digit: &u8| {
            sum.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into())
        };
        digits.iter().try_fold(0, add).filter(|_| !digits.is_empty()).map(|number| sign * number)
    };
    match type_oid {
        sys::INT2OID => i16::try_from(read()?).ok().map(Into::into),
        sys::INT4OID => i32::try_from(read()?).ok().map(Into::into),
        sys::INT8OID => read().map(Into::into),
        _ => None,
    }
}

/// The same for a UUID as PostgreSQL writes it. Its input function calls `strtoul` for each byte,
/// which is a fifteenth of a backfill's time.
#[inline]
fn uuid(text: &[u8]) -> Option<[u8; 16]> {
    let mut number = 0u128;
    for (position, byte) in <&[u8; 36]>::try_from(text).ok()?.iter().enumerate() {
        match position {
            8 | 13 | 18 | 23 if *byte == b'-' => {}
            8 | 13 | 18 | 23 => return None,
            _ => number = number << 4 | u128::from(char::from(*byte).to_digit(16)?),
        }
    }
    Some(number.to_be_bytes())
}

/// Lends `body` a copy that ends in a NUL.
#[inline]
fn with_terminated<T>(bytes: &[u8], body: impl FnOnce(*mut std::ffi::c_char) -> T) -> T {
    let mut short = [MaybeUninit::<u8>::uninit(); SHORT_VALUE_BYTES];
    let is_short = bytes.len() < short.len();
    // SAFETY: either place has room for the bytes and the NUL.
    unsafe {
        let copy: *mut u8 =
            if is_short { short.as_mut_ptr().cast() } else { sys::palloc(bytes.len() + 1).cast() };
        copy.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        copy.add(bytes.len()).write(0);
        let result = body(copy.cast());
        if !is_short {
            sys::pfree(copy.cast());
        }
        result
    }
}
