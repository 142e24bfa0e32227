//! Functions that SQL calls.
//!
//! `#[pg_extern]` would pass names and error messages through UTF-8 strings. These keep the bytes.

use std::ffi::CStr;
use std::time::Duration;

use pgoutput::{Lsn, Timestamp, Xid};

use super::process::Pid;
use super::text::{Text, text};
use super::{Oid, compat, context, datum, encoding, interval, sys};

/// Exports `$body(&mut Call)` as the C function `$symbol`. Its result is [`Returned`].
macro_rules! sql_function {
    ($symbol:ident, $body:path) => {
        #[allow(unsafe_code)]
        const _: () = {
            use pgrx::pg_sys::{Datum, FunctionCallInfo, Pg_finfo_record};

            #[unsafe(export_name = concat!("pg_finfo_", stringify!($symbol)))]
            extern "C" fn calling_convention() -> &'static Pg_finfo_record {
                &Pg_finfo_record { api_version: 1 }
            }

            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn $symbol(info: FunctionCallInfo) -> Datum {
                // SAFETY: the function manager is the caller, and this frame owns nothing.
                unsafe { $crate::pg::function::call(info, $body) }
            }
        };
    };
}
pub(crate) use sql_function;

pub trait Returned {
    fn into_datum(self) -> sys::Datum;
}

impl Returned for () {
    fn into_datum(self) -> sys::Datum {
        sys::Datum::null()
    }
}

impl Returned for bool {
    fn into_datum(self) -> sys::Datum {
        self.into()
    }
}

impl Returned for Lsn {
    fn into_datum(self) -> sys::Datum {
        self.0.into()
    }
}

/// # Safety
/// `info` is a call in progress, and the calling Rust frames own nothing that needs dropping.
pub unsafe fn call<T: Returned>(
    info: sys::FunctionCallInfo,
    body: fn(&mut Call) -> T,
) -> sys::Datum {
    // SAFETY: by the caller's promise.
    unsafe { super::error::boundary(|| body(&mut Call(info)).into_datum()) }
}

/// A call in progress. An argument that is NULL is given as `None`.
pub struct Call(sys::FunctionCallInfo);

impl Call {
    /// An argument of any type, as a cast to `text` spells it.
    pub fn text(&self, position: usize) -> Option<Text> {
        let (value, type_oid) = self.argument(position)?;
        if type_oid == sys::BOOLOID {
            return Some(text![if value.value() != 0 { "true" } else { "false" }]);
        }
        // SAFETY: the value has that type.
        Some(unsafe { datum::print(type_oid, value) })
    }

    pub fn relation(&self, position: usize) -> Option<Oid> {
        self.argument_of(position, sys::REGCLASSOID).map(|value| Oid::from(value.value() as u32))
    }

    /// An array of relations, of any number of dimensions.
    pub fn relations(&self, position: usize) -> Option<Vec<Option<Oid>>> {
        let value = self.argument_of(position, sys::REGCLASSARRAYOID)?;
        let (mut element, mut is_null) = (sys::Datum::null(), false);
        // SAFETY: the value is an array, and the iterator writes only its two results.
        unsafe {
            let array = sys::pg_detoast_datum(value.cast_mut_ptr()).cast();
            let elements = sys::array_create_iterator(array, 0, std::ptr::null_mut());
            let next = || {
                sys::array_iterate(elements, &mut element, &mut is_null)
                    .then(|| (!is_null).then(|| Oid::from(element.value() as u32)))
            };
            Some(std::iter::from_fn(next).collect())
        }
    }

    pub fn boolean(&self, position: usize) -> Option<bool> {
        self.argument_of(position, sys::BOOLOID).map(|value| value.value() != 0)
    }

    pub fn integer(&self, position: usize) -> Option<i32> {
        self.argument_of(position, sys::INT4OID).map(|value| value.value() as i32)
    }

    pub fn bigint(&self, position: usize) -> Option<i64> {
        self.argument_of(position, sys::INT8OID).map(|value| value.value() as i64)
    }

    pub fn lsn(&self, position: usize) -> Option<Lsn> {
        self.argument_of(position, sys::PG_LSNOID).map(|value| Lsn(value.value() as u64))
    }

    /// An interval, with a month as 30 days. One that is negative is given as zero.
    pub fn duration(&self, position: usize) -> Option<Duration> {
        let value = self.argument_of(position, sys::INTERVALOID)?;
        // SAFETY: that is the value's type.
        let micros = unsafe { interval::micros(value) };
        Some(Duration::from_micros(micros.clamp(0, u64::MAX.into()) as u64))
    }

    /// The microseconds of an argument of any type, if it is an interval.
    pub fn interval(&self, position: usize) -> Option<i128> {
        let (value, type_oid) = self.argument(position)?;
        // SAFETY: that is the value's type.
        (type_oid == sys::INTERVALOID).then(|| unsafe { interval::micros(value) })
    }

    fn argument_of(&self, position: usize, expected: Oid) -> Option<sys::Datum> {
        let (value, type_oid) = self.argument(position)?;
        assert_eq!(type_oid, expected, "the function is declared with the wrong argument type");
        Some(value)
    }

    fn argument(&self, position: usize) -> Option<(sys::Datum, Oid)> {
        let (mut types, mut count) = (std::ptr::null_mut(), 0);
        // SAFETY: each array is read as a slice of its own length.
        unsafe {
            sys::get_func_signature((*(*self.0).flinfo).fn_oid, &mut types, &mut count);
            let type_oid = std::slice::from_raw_parts(types, count as usize)[position];
            let argument = (*self.0).args.as_slice((*self.0).nargs as usize)[position];
            (!argument.isnull).then_some((argument.value, type_oid))
        }
    }

    /// Makes this a call that returns a set of rows.
    pub fn rows(&mut self) -> Rows<'_> {
        // SAFETY: the function raises an error unless `resultinfo` is such a struct.
        unsafe {
            sys::InitMaterializedSRF(self.0, 0);
            Rows(&*(*self.0).resultinfo.cast())
        }
    }
}

/// The result of a set-returning function.
pub struct Rows<'call>(&'call sys::ReturnSetInfo);

/// Columns are matched by name, and values read by the column's own type, so the library can serve
/// the SQL objects of another release. A column that is not mentioned is NULL.
pub type Columns<'a> = [(&'a str, &'a dyn Value)];

impl Rows<'_> {
    /// What the client could not be sent is [escaped](encoding), or left out.
    pub fn push(&mut self, columns: &Columns<'_>) {
        let descriptor = self.0.setDesc;
        // SAFETY: there is a value for each attribute, made by the input function of its type. The
        // store copies them.
        context::with_scratch_memory(|| unsafe {
            let values = (0..(*descriptor).natts as usize).map(|index| {
                let attribute = compat::attribute(descriptor, index);
                let name = CStr::from_ptr(attribute.attname.data.as_ptr()).to_bytes();
                let (_, value) = columns.iter().find(|(column, _)| column.as_bytes() == name)?;
                let literal = encoding::sendable_literal(&value.literal()?, attribute.atttypid)?;
                Some(datum::read(attribute.atttypid, &literal))
            });
            let (mut values, mut nulls): (Vec<_>, Vec<_>) =
                values.map(|value| (value.unwrap_or(sys::Datum::null()), value.is_none())).unzip();
            let (values, nulls) = (values.as_mut_ptr(), nulls.as_mut_ptr());
            sys::tuplestore_putvalues(self.0.setResult, descriptor, values, nulls);
        });
    }
}

/// Something that can be a column of a row.
pub trait Value {
    /// What the column's type reads it from. `None` is NULL.
    fn literal(&self) -> Option<Text>;
}

impl<T: Value> Value for Option<T> {
    fn literal(&self) -> Option<Text> {
        self.as_ref()?.literal()
    }
}

impl Value for Text {
    fn literal(&self) -> Option<Text> {
        (!self.is_empty()).then(|| self.clone())
    }
}

impl Value for Lsn {
    fn literal(&self) -> Option<Text> {
        self.is_valid().then(|| text![self])
    }
}

impl Value for Timestamp {
    fn literal(&self) -> Option<Text> {
        // The offset is a number, since a zone's abbreviation may be read back as another zone.
        let (mut fields, mut fraction) = (sys::pg_tm::default(), 0);
        let (no_zone, utc) = (std::ptr::null_mut(), std::ptr::null_mut());
        // SAFETY: the function writes the fields and the fraction. Without a zone they are in UTC.
        let status = unsafe {
            sys::timestamp2tm(
                self.0,
                no_zone,
                &mut fields,
                &mut fraction,
                utc,
                std::ptr::null_mut(),
            )
        };
        let sys::pg_tm { tm_year, tm_mon, tm_mday, tm_hour, tm_min, tm_sec, .. } = fields;
        let date = format!("{tm_year:04}-{tm_mon:02}-{tm_mday:02}");
        let time = format!("{tm_hour:02}:{tm_min:02}:{tm_sec:02}.{fraction:06}");
        (status == 0 && tm_year > 0).then(|| text![date, " ", time, "+00"])
    }
}

macro_rules! values {
    ($($type:ty: |$value:ident| $literal:expr;)*) => {$(
        impl Value for $type {
            fn literal(&self) -> Option<Text> {
                let $value = self;
                Some(text![$literal])
            }
        }
    )*};
}
values! {
    &str: |word| word;
    String: |word| word;
    bool: |flag| flag.to_string();
    u32: |number| number;
    i64: |number| number;
    u64: |count| count;
    usize: |count| count;
    Oid: |oid| oid.to_u32();
    Pid: |pid| pid.0;
    Xid: |xid| xid;
    Duration: |span| format!("{} microseconds", span.as_micros());
    Vec<Pid>: |pids| {
        let pids: Vec<String> = pids.iter().map(|pid| pid.0.to_string()).collect();
        format!("{{{}}}", pids.join(","))
    };
}
