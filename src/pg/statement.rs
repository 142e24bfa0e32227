//! SQL that may write, and whose parameters may be of any size.

use std::ffi::{c_char, c_int};
use std::ptr::null_mut;

use super::sys::JsonbIteratorToken::{WJB_BEGIN_OBJECT, WJB_END_OBJECT, WJB_KEY, WJB_VALUE};
use super::text::{Piece, Text, text};
use super::{Oid, context, datum, sys, xact};

pub enum Argument<'a> {
    Null,
    /// What the input function of the parameter's type reads.
    Literal(Text),
    /// A `jsonb` object.
    Object(Vec<(&'a [u8], Member<'a>)>),
    /// A `text[]` or a `bytea[]`.
    Array(Vec<&'a [u8]>),
}

pub enum Member<'a> {
    Null,
    String(&'a [u8]),
    /// An object with one number in it.
    Tagged(&'static str, usize),
}

/// It outlasts transactions, and is planned anew when what it names has changed.
pub struct Statement {
    plan: sys::SPIPlanPtr,
    types: Vec<Oid>,
}

impl Statement {
    pub fn prepare(sql: impl Piece, mut types: Vec<Oid>) -> Self {
        let sql = text![sql].to_c_string();
        // SAFETY: the text and the types are copied.
        let plan = with_snapshot(|| unsafe {
            let plan = sys::SPI_prepare(sql.as_ptr(), types.len() as c_int, types.as_mut_ptr());
            assert_eq!(sys::SPI_keepplan(plan), 0, "the statement is prepared");
            plan
        });
        Self { plan, types }
    }

    /// Runs it as the current user, and returns how many rows it has written or found. It sees all
    /// that has committed, at the isolation level of apply.
    pub fn run(&self, arguments: &[Argument<'_>]) -> u64 {
        assert_eq!(arguments.len(), self.types.len(), "the number of arguments");
        // SAFETY: each datum is of its parameter's type, and lasts until the connection ends.
        with_snapshot(|| unsafe {
            let datums = arguments.iter().zip(&self.types).map(|(each, oid)| each.datum(*oid));
            let flag = |is_null: bool| (if is_null { b'n' } else { b' ' }) as c_char;
            let (mut values, nulls): (Vec<_>, Vec<_>) = datums
                .map(|datum| (datum.unwrap_or(sys::Datum::null()), flag(datum.is_none())))
                .unzip();
            let status =
                sys::SPI_execute_plan(self.plan, values.as_mut_ptr(), nulls.as_ptr(), false, 0);
            assert!(status > 0, "the statement has run");
            sys::SPI_processed
        })
    }
}

impl Drop for Statement {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: `self` owns the plan.
            unsafe { sys::SPI_freeplan(self.plan) };
        }
    }
}

/// Runs one statement that has no parameters, as [`Statement::run`] does.
pub fn execute(sql: impl Piece) -> u64 {
    Statement::prepare(sql, Vec::new()).run(&[])
}

/// Runs `body` connected to SPI. After an error it is the abort that ends the connection.
pub(super) fn connected<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: neither takes a pointer.
    context::with_scratch_memory(|| unsafe {
        sys::SPI_connect();
        let result = body();
        sys::SPI_finish();
        result
    })
}

/// The same, with a snapshot, which the abort pops too.
fn with_snapshot<T>(body: impl FnOnce() -> T) -> T {
    xact::assert_open();
    // SAFETY: a transaction is open, and the snapshot is copied.
    unsafe {
        sys::PushActiveSnapshot(sys::GetTransactionSnapshot());
        let result = connected(body);
        sys::PopActiveSnapshot();
        result
    }
}

impl Argument<'_> {
    /// In the current memory context.
    fn datum(&self, type_oid: Oid) -> Option<sys::Datum> {
        // SAFETY: each function copies what it is given, of which it is told the length.
        unsafe {
            match self {
                Self::Null => None,
                Self::Literal(literal) => Some(datum::read(type_oid, literal)),
                Self::Object(members) => {
                    assert_eq!(type_oid, sys::JSONBOID);
                    Some(sys::JsonbValueToJsonb(object(members)).into())
                }
                Self::Array(elements) => {
                    let element_type = sys::get_element_type(type_oid);
                    assert!([sys::TEXTOID, sys::BYTEAOID].contains(&element_type));
                    let mut datums = Vec::from_iter(elements.iter().map(|bytes| {
                        let len = bytes.len() as c_int;
                        sys::Datum::from(sys::cstring_to_text_with_len(bytes.as_ptr().cast(), len))
                    }));
                    let (start, count) = (datums.as_mut_ptr(), datums.len() as c_int);
                    let alignment = sys::TYPALIGN_INT as c_char;
                    let array =
                        sys::construct_array(start, count, element_type, -1, false, alignment);
                    datums.iter().for_each(|datum| sys::pfree(datum.cast_mut_ptr()));
                    Some(array.into())
                }
            }
        }
    }
}

/// The result points to the strings of `members`, which are neither escaped nor copied.
fn object(members: &[(&[u8], Member<'_>)]) -> *mut sys::JsonbValue {
    let mut state = null_mut();
    let mut push = |token, value: Option<sys::JsonbValue>| {
        let mut value = value;
        // SAFETY: the tokens come in the order of an object's, each with a value if it needs one.
        unsafe { sys::pushJsonbValue(&mut state, token, value.as_mut().map_or(null_mut(), |v| v)) }
    };
    let of_type = |type_| sys::JsonbValue { type_, ..sys::JsonbValue::default() };
    let string = |bytes: &[u8]| {
        let mut value = of_type(sys::jbvType::jbvString);
        value.val.string.len = bytes.len() as c_int;
        value.val.string.val = bytes.as_ptr().cast_mut().cast();
        Some(value)
    };
    push(WJB_BEGIN_OBJECT, None);
    for (name, member) in members {
        push(WJB_KEY, string(name));
        match member {
            Member::Null => push(WJB_VALUE, Some(of_type(sys::jbvType::jbvNull))),
            Member::String(bytes) => push(WJB_VALUE, string(bytes)),
            Member::Tagged(tag, number) => {
                let mut value = of_type(sys::jbvType::jbvNumeric);
                // SAFETY: takes no pointers.
                value.val.numeric = unsafe { sys::int64_to_numeric(*number as i64) };
                push(WJB_BEGIN_OBJECT, None);
                push(WJB_KEY, string(tag.as_bytes()));
                push(WJB_VALUE, Some(value));
                push(WJB_END_OBJECT, None)
            }
        };
    }
    push(WJB_END_OBJECT, None)
}
