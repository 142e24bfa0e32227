//! Queries whose rows are too many, or too large, to be held together.

use std::ffi::{CStr, c_int};
use std::ptr::{null, null_mut};

use super::statement::{Member, connected};
use super::sys::JsonbIteratorToken::{WJB_DONE, WJB_KEY, WJB_VALUE};
use super::text::{Piece, Text, text};
use super::transaction::Open;
use super::{Oid, datum, memory, sys};

/// A query with `N` columns. If it is not read to its end or [closed](Self::close), the abort of
/// the subtransaction does that.
///
/// Between two rows its portal is marked as active, so that no trigger can fetch from it or close it.
pub struct Cursor<'x, const N: usize> {
    portal: Option<sys::Portal>,
    _open: Open<'x>,
}

impl<'x, const N: usize> Cursor<'x, N> {
    /// Starts a SELECT as the current user. It sees all that has been done by now.
    pub fn open(open: Open<'x>, sql: impl Piece) -> Self {
        let sql = text![sql].to_c_string();
        let options = sys::CURSOR_OPT_NO_SCROLL as c_int;
        // SAFETY: the text is copied, and there are no parameters. The portal outlasts the connection.
        let portal = connected(|| unsafe {
            assert!(sys::IsSubTransaction(), "only that abort drops an active portal");
            let (name, sql, types, values) = (null(), sql.as_ptr(), null_mut(), null_mut());
            let portal =
                sys::SPI_cursor_open_with_args(name, sql, 0, types, values, null(), false, options);
            sys::MarkPortalActive(portal);
            portal
        });
        Self { portal: Some(portal), _open: open }
    }

    /// What `read` makes of the next row. All that it allocates in PostgreSQL's memory is freed.
    pub fn next<T>(&mut self, read: impl FnOnce([Field<'_>; N]) -> T) -> Option<T> {
        let portal = self.portal?;
        // SAFETY: nothing else can have dropped the portal. The row, and the snapshot that keeps its
        // TOAST values, last until the connection ends.
        let result = connected(|| unsafe {
            (*portal).status = sys::PortalStatus::PORTAL_READY;
            sys::SPI_cursor_fetch(portal, true, 1);
            sys::MarkPortalActive(portal);
            let table = &*sys::SPI_tuptable;
            assert_eq!((*table.tupdesc).natts as usize, N, "the number of columns");
            (table.numvals > 0).then(|| {
                read(std::array::from_fn(|column| {
                    let (number, mut is_null) = (column as c_int + 1, false);
                    let value =
                        sys::SPI_getbinval(*table.vals, table.tupdesc, number, &mut is_null);
                    let type_oid = sys::SPI_gettypeid(table.tupdesc, number);
                    Field { value: (!is_null).then_some(value), type_oid, _row: &() }
                }))
            })
        });
        if result.is_none() {
            self.close();
        }
        result
    }

    pub fn close(&mut self) {
        if let Some(portal) = self.portal.take() {
            // SAFETY: the portal is live and at rest, and is not used again.
            unsafe {
                (*portal).status = sys::PortalStatus::PORTAL_READY;
                sys::SPI_cursor_close(portal);
            }
        }
    }
}

/// One value of the row at which a [`Cursor`] stands.
#[derive(Clone, Copy)]
pub struct Field<'r> {
    value: Option<sys::Datum>,
    type_oid: Oid,
    _row: &'r (),
}

impl<'r> Field<'r> {
    pub fn is_null(self) -> bool {
        self.value.is_none()
    }

    /// As it is printed. NULL is empty.
    pub fn text(self) -> Text {
        // SAFETY: the value has that type.
        self.value.map_or_else(Text::default, |value| unsafe { datum::print(self.type_oid, value) })
    }

    /// The elements of a `text[]` or a `bytea[]`, in any number of dimensions. NULL has none.
    pub fn strings(self) -> Vec<Option<&'r [u8]>> {
        assert!([sys::TEXTARRAYOID, sys::BYTEAARRAYOID].contains(&self.type_oid));
        let Some(value) = self.value else { return Vec::new() };
        let (mut element, mut is_null) = (sys::Datum::null(), false);
        // SAFETY: the value is an array of strings, which are stored plain in it. It lies in memory
        // that lasts as long as the row.
        unsafe {
            let array = sys::pg_detoast_datum(value.cast_mut_ptr()).cast();
            let elements = sys::array_create_iterator(array, 0, null_mut());
            let next = || {
                sys::array_iterate(elements, &mut element, &mut is_null).then(|| {
                    (!is_null).then(|| pgrx::varlena_to_byte_slice(element.cast_mut_ptr()))
                })
            };
            std::iter::from_fn(next).collect()
        }
    }

    /// The members of a `jsonb`. `None` unless it is an object. What is neither null nor
    /// [tagged](Member::Tagged) with one of `tags` comes as its text, as from the operator `->>`.
    pub fn members(self, tags: &[&'static str]) -> Option<Vec<(&'r [u8], Member<'r>)>> {
        assert_eq!(self.type_oid, sys::JSONBOID);
        // SAFETY: the value is a `jsonb`, in memory that lasts as long as the row.
        unsafe {
            let json = sys::pg_detoast_datum(self.value?.cast_mut_ptr()).cast::<sys::Jsonb>();
            let pairs = pairs(&raw mut (*json).root)?.into_iter();
            Some(pairs.map(|(name, value)| (name, member(&value, tags))).collect())
        }
    }
}

/// # Safety
/// `container` lasts for `'r`.
unsafe fn pairs<'r>(
    container: *mut sys::JsonbContainer,
) -> Option<Vec<(&'r [u8], sys::JsonbValue)>> {
    // SAFETY: by the caller's promise. A key is a string.
    unsafe {
        if (*container).header & sys::JB_FOBJECT == 0 {
            return None;
        }
        let (mut tokens, mut value) = (sys::JsonbIteratorInit(container), Default::default());
        let (mut pairs, mut name) = (Vec::new(), &[][..]);
        loop {
            match sys::JsonbIteratorNext(&mut tokens, &mut value, true) {
                WJB_DONE => return Some(pairs),
                WJB_KEY => name = string(&value),
                WJB_VALUE => memory::push(&mut pairs, (name, value)),
                _ => {}
            }
        }
    }
}

/// # Safety
/// What `value` points to lasts for `'r`, as does the current memory context.
unsafe fn member<'r>(value: &sys::JsonbValue, tags: &[&'static str]) -> Member<'r> {
    // SAFETY: by the caller's promise. Each field of the union is read under its own type.
    unsafe {
        let number = |value: &sys::JsonbValue| {
            let digits =
                sys::OidOutputFunctionCall(sys::F_NUMERIC_OUT.into(), value.val.numeric.into());
            CStr::from_ptr(digits)
        };
        let tagged = |container| {
            let [(name, value)] = pairs(container)?.try_into().ok()?;
            let tag = tags.iter().find(|tag| tag.as_bytes() == name)?;
            let digits = (value.type_ == sys::jbvType::jbvNumeric).then(|| number(&value));
            Some(Member::Tagged(
                tag,
                digits.and_then(|it| it.to_str().ok()?.parse().ok()).unwrap_or(0),
            ))
        };
        match value.type_ {
            sys::jbvType::jbvNull => Member::Null,
            sys::jbvType::jbvString => Member::String(string(value)),
            sys::jbvType::jbvBool => {
                Member::String(if value.val.boolean { b"true" } else { b"false" })
            }
            sys::jbvType::jbvNumeric => Member::String(number(value).to_bytes()),
            _ => tagged(value.val.binary.data).unwrap_or_else(|| {
                let (data, len) = (value.val.binary.data, value.val.binary.len);
                Member::String(
                    CStr::from_ptr(sys::JsonbToCString(null_mut(), data, len)).to_bytes(),
                )
            }),
        }
    }
}

/// # Safety
/// `value` is a string that lasts for `'r`.
unsafe fn string<'r>(value: &sys::JsonbValue) -> &'r [u8] {
    // SAFETY: by the caller's promise.
    unsafe {
        std::slice::from_raw_parts(value.val.string.val.cast(), value.val.string.len as usize)
    }
}
