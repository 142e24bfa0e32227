//! Raising, logging and catching PostgreSQL errors with all their fields.
//!
//! When pgrx turns an ERROR into a panic it keeps only some fields, and those as UTF-8. Users read
//! the LSN to skip from CONTEXT, which is one that it drops. So [`catch`] copies each error while
//! it is being raised, from an error context callback, and uses the panic only to unwind.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::panic::{self, AssertUnwindSafe, Location};

use pgrx::pg_sys::panic::CaughtError;
use schedule::failure::ErrorKind;

use super::SqlState;
use super::text::{FixedText, Piece, Text, text};
use super::{context, sys};

/// An error may quote a value of any size, and copying it into Rust's memory must not fail.
const MAX_FIELD_BYTES: usize = 256 << 10;

// Called without pgrx's guard: one to leave Rust by `longjmp`, the others because they are variadic.
unsafe extern "C-unwind" {
    fn ThrowErrorData(data: *mut sys::ErrorData);
    fn errcontext_msg(format: *const c_char, ...) -> c_int;
    fn errdetail_internal(format: *const c_char, ...) -> c_int;
    fn errhint(format: *const c_char, ...) -> c_int;
    fn errmsg_internal(format: *const c_char, ...) -> c_int;
}

thread_local! {
    /// The ERROR that was last raised inside [`catch`]. A user's code may have handled it since.
    static RAISED: Cell<Option<Box<Report>>> = const { Cell::new(None) };
    static FATAL: Cell<Option<Box<Report>>> = const { Cell::new(None) };
    static MAY_CATCH: Cell<bool> = const { Cell::new(true) };
}

/// A message for the log or the client. Empty fields are left out.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// The SQLSTATE, packed as PostgreSQL packs it.
    pub code: i32,
    pub message: Text,
    pub detail: Text,
    pub hint: Text,
    pub context: Text,
    /// The schema, table, column, data type and constraint at fault.
    pub names: [Text; 5],
    /// The character of the statement that is at fault, counted from 1, or else 0.
    pub position: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Level {
    Debug = sys::DEBUG1,
    Log = sys::LOG,
    Notice = sys::NOTICE,
    Warning = sys::WARNING,
}

impl Report {
    pub fn new(code: SqlState, message: impl Piece) -> Self {
        Self { code: code as i32, message: text![message], ..Self::default() }
    }

    /// The reverse of [`sql_state`](Self::sql_state).
    pub fn with_sql_state(state: &[u8], message: Text) -> Self {
        let digits = state.iter().take(5).map(|digit| i32::from(digit.wrapping_sub(b'0') & 0x3F));
        Self { code: digits.rfold(0, |code, digit| code << 6 | digit), ..Self::plain(message) }
    }

    /// The server or the subscription is not in a state that allows what was asked.
    pub fn unfit(message: impl Piece) -> Self {
        Self::new(SqlState::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, message)
    }

    /// A message that needs no SQLSTATE beyond its level's default.
    pub fn plain(message: impl Piece) -> Self {
        Self { message: text![message], ..Self::default() }
    }

    /// # Safety
    /// Each string of `data` is null or valid.
    pub(super) unsafe fn copy(data: &sys::ErrorData) -> Self {
        let names = [
            data.schema_name,
            data.table_name,
            data.column_name,
            data.datatype_name,
            data.constraint_name,
        ];
        // SAFETY: by the caller's promise.
        let copy = |field: *mut c_char| unsafe { Text::from_ptr_clipped(field, MAX_FIELD_BYTES) };
        Self {
            code: data.sqlerrcode,
            message: copy(data.message),
            detail: copy(data.detail),
            hint: copy(data.hint),
            context: copy(data.context),
            names: names.map(copy),
            position: data.cursorpos,
        }
    }

    pub fn is(&self, code: SqlState) -> bool {
        self.code == code as i32
    }

    pub fn detail(self, detail: impl Piece) -> Self {
        Self { detail: text![detail], ..self }
    }

    pub fn hint(self, hint: impl Piece) -> Self {
        Self { hint: text![hint], ..self }
    }

    /// Another message, with this one as its DETAIL.
    pub fn as_reason_for(&self, message: Text) -> Self {
        Self { message, detail: text!["The reason is that ", self.message, "."], ..self.clone() }
    }

    pub fn kind(&self) -> ErrorKind {
        ErrorKind::of(&self.sql_state())
    }

    /// The five characters of the SQLSTATE.
    pub fn sql_state(&self) -> String {
        (0..5).map(|place| char::from(b'0' + (self.code >> (6 * place) & 0x3F) as u8)).collect()
    }

    #[track_caller]
    pub fn log(&self, level: Level) {
        self.emit(level as u32);
    }

    /// Raises this as an ERROR, which unwinds to the nearest [`catch`] or to pgrx's guard.
    #[track_caller]
    pub fn raise(&self) -> ! {
        self.emit(sys::PGERROR);
        unreachable!("an ERROR does not return");
    }

    #[track_caller]
    fn emit(&self, level: u32) {
        let mut data = self.to_error_data(level, Location::caller());
        // SAFETY: every field of `data` is null or a C string, which the function copies before
        // this frees it.
        unsafe {
            sys::ThrowErrorData(&mut data);
            let names = [data.schema_name, data.table_name, data.column_name, data.datatype_name];
            let rest = [data.constraint_name, data.message, data.detail, data.hint, data.context];
            for string in names.into_iter().chain(rest).filter(|string| !string.is_null()) {
                sys::pfree(string.cast());
            }
        }
    }

    fn to_error_data(&self, level: u32, location: &'static Location<'static>) -> sys::ErrorData {
        let [schema_name, table_name, column_name, datatype_name, constraint_name] =
            self.names.each_ref().map(Text::palloc_or_null);
        sys::ErrorData {
            elevel: level as c_int,
            sqlerrcode: self.code,
            message: self.message.palloc_or_null(),
            detail: self.detail.palloc_or_null(),
            hint: self.hint.palloc_or_null(),
            context: self.context.palloc_or_null(),
            schema_name,
            table_name,
            column_name,
            datatype_name,
            constraint_name,
            cursorpos: self.position,
            filename: location.file_as_c_str().as_ptr(),
            lineno: location.line() as c_int,
            ..sys::ErrorData::default()
        }
    }
}

/// A [`Report`] for shared memory, with long fields cut short.
#[derive(Clone, Copy, Debug, Default)]
pub struct FixedReport {
    code: i32,
    message: FixedText<2048>,
    detail: FixedText<8192>,
    hint: FixedText<1024>,
    context: FixedText<4096>,
    names: [FixedText<64>; 5],
}

impl FixedReport {
    pub fn new(report: &Report) -> Self {
        // The last line of CONTEXT names the transaction, so it is the inner lines that give way.
        let mut context = report.context.clone();
        if context.as_bytes().len() > 4096 {
            let last = report.context.as_bytes().rsplit(|byte| *byte == b'\n').next();
            context = text![report.context.clipped(3072), "...\n", last.unwrap_or_default()];
        }
        Self {
            code: report.code,
            message: FixedText::new(&report.message),
            detail: FixedText::new(&report.detail),
            hint: FixedText::new(&report.hint),
            context: FixedText::new(&context),
            names: report.names.each_ref().map(FixedText::new),
        }
    }

    pub fn get(&self) -> Report {
        Report {
            code: self.code,
            message: self.message.get(),
            detail: self.detail.get(),
            hint: self.hint.get(),
            context: self.context.get(),
            names: self.names.each_ref().map(FixedText::get),
            position: 0,
        }
    }
}

/// Runs `body`, and returns the ERROR that ends it, if any. The caller must then abort the
/// transaction, or exit. A Rust panic comes back as an internal error.
pub fn catch<T>(body: impl FnOnce() -> T) -> Result<T, Box<Report>> {
    assert!(MAY_CATCH.get(), "errors are caught by the transaction");
    intercept(body)
}

/// Runs `body`, in which neither [`catch`] nor this may be called.
pub(super) fn without_catching<T>(body: impl FnOnce() -> T) -> T {
    struct Allow;
    impl Drop for Allow {
        fn drop(&mut self) {
            MAY_CATCH.set(true);
        }
    }
    assert!(MAY_CATCH.replace(false), "errors are caught by the transaction");
    let _allow = Allow;
    body()
}

/// As [`catch`], for a caller that sees to it that nothing which the error cut short is used again.
#[expect(clippy::disallowed_methods)]
pub(super) fn intercept<T>(body: impl FnOnce() -> T) -> Result<T, Box<Report>> {
    // SAFETY: reads a global.
    let context_stack = unsafe { sys::error_context_stack };
    let guarded = AssertUnwindSafe(|| with_callback(remember, std::ptr::null_mut(), body));
    panic::catch_unwind(guarded).map_err(|payload| {
        // SAFETY: the entries above this one were in frames that have unwound.
        unsafe { sys::error_context_stack = context_stack };
        let raised = RAISED.take();
        let from_pgrx = |error: &sys::panic::ErrorReportWithLevel| {
            Report::new(error.sql_error_code(), error.message())
                .detail(error.detail().unwrap_or_default())
                .hint(error.hint().unwrap_or_default())
        };
        Box::new(match (payload.downcast_ref::<CaughtError>(), raised) {
            (Some(CaughtError::PostgresError(_)), Some(report)) => return report,
            (Some(CaughtError::PostgresError(error) | CaughtError::ErrorReport(error)), _) => {
                from_pgrx(error)
            }
            _ => match payload.downcast_ref() {
                Some(error) => from_pgrx(error),
                None => {
                    let message = payload.downcast_ref::<String>().map(String::as_str);
                    let message = message.or(payload.downcast_ref::<&str>().copied());
                    Report::new(SqlState::ERRCODE_INTERNAL_ERROR, message.unwrap_or("panic"))
                }
            },
        })
    })
}

/// The FATAL error with which the process is exiting, if it was raised inside [`catch`].
pub fn take_fatal() -> Option<Box<Report>> {
    FATAL.take()
}

/// Runs `body` on behalf of C code, and passes any error on to that code whole.
///
/// # Safety
/// An error leaves by `longjmp`, so the calling Rust frames must own nothing that needs dropping.
#[track_caller]
pub unsafe fn boundary<T>(body: impl FnOnce() -> T) -> T {
    let mut data = match intercept(body) {
        Ok(result) => return result,
        Err(report) => report.to_error_data(sys::PGERROR, Location::caller()),
    };
    // SAFETY: the report has been dropped, and `data` points only into a memory context.
    unsafe { ThrowErrorData(&mut data) };
    unreachable!("an ERROR does not return");
}

/// Adds a line of CONTEXT to whatever is reported while `body` runs. `describe` must not raise.
pub fn with_context<T, F: Fn() -> Option<Text>>(describe: F, body: impl FnOnce() -> T) -> T {
    unsafe extern "C-unwind" fn add_line<F: Fn() -> Option<Text>>(describe: *mut c_void) {
        // SAFETY: the argument is the closure below, which outlives the stack entry. The format
        // takes the one C string that it is given.
        unsafe {
            if let Some(line) = (*describe.cast::<F>())() {
                sys::set_errcontext_domain(std::ptr::null());
                errcontext_msg(c"%s".as_ptr(), line.to_c_string().as_ptr());
            }
        }
    }
    with_callback(add_line::<F>, (&raw const describe).cast_mut().cast(), body)
}

pub(super) fn with_callback<T>(
    callback: unsafe extern "C-unwind" fn(*mut c_void),
    arg: *mut c_void,
    body: impl FnOnce() -> T,
) -> T {
    struct Entry(sys::ErrorContextCallback);
    impl Drop for Entry {
        fn drop(&mut self) {
            // SAFETY: restores the entry that was on top before this one.
            unsafe { sys::error_context_stack = self.0.previous };
        }
    }
    // SAFETY: the entry stays in place until its destructor takes it off the stack.
    unsafe {
        let previous = sys::error_context_stack;
        let mut entry =
            Entry(sys::ErrorContextCallback { previous, callback: Some(callback), arg });
        sys::error_context_stack = &raw mut entry.0;
        body()
    }
}

/// As the outermost callback, this sees the error with all its context.
#[pgrx::pg_guard]
unsafe extern "C-unwind" fn remember(_unused: *mut c_void) {
    // SAFETY: reads a global.
    if unsafe { sys::CritSectionCount } > 0 {
        return;
    }
    // The copy may not be made in the error context itself, and `FreeErrorData` frees only part of it.
    // SAFETY: callbacks run while an error is being reported.
    context::with_scratch_memory(|| unsafe {
        let data = &*sys::CopyErrorData();
        if data.elevel >= sys::PGERROR as c_int {
            let report = Box::new(Report::copy(data));
            let copy = |field| Text::from_ptr_clipped(field, MAX_FIELD_BYTES);
            // pgrx is about to copy these too.
            let fields: [(_, unsafe extern "C-unwind" fn(*const c_char, ...) -> c_int); 3] = [
                (data.message, errmsg_internal),
                (data.detail, errdetail_internal),
                (data.hint, errhint),
            ];
            for (field, replace) in fields.into_iter().filter(|(field, _)| !field.is_null()) {
                if CStr::from_ptr(field).count_bytes() > MAX_FIELD_BYTES {
                    replace(c"%s".as_ptr(), copy(field).to_c_string().as_ptr());
                }
            }
            let last = if data.elevel == sys::PGERROR as c_int { &RAISED } else { &FATAL };
            last.set(Some(report));
        }
    });
}
