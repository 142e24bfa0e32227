//! Hashes a key column's value so that values that the subscriber takes as equal hash alike.

use pgoutput::{Column, Value};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::pg::{Oid, compat, context, sys};

const INTEGERS: [Oid; 3] = [sys::INT2OID, sys::INT4OID, sys::INT8OID];
const STRINGS: [Oid; 3] = [sys::TEXTOID, sys::VARCHAROID, sys::BPCHAROID];

/// Types with one way to write each value, in either format.
const CANONICAL: [Oid; 5] = [sys::UUIDOID, sys::DATEOID, sys::BOOLOID, sys::OIDOID, sys::NAMEOID];

/// Types with one binary form for each value, though the text depends on settings.
const CANONICAL_IN_BINARY: [Oid; 4] =
    [sys::TIMESTAMPOID, sys::TIMESTAMPTZOID, sys::TIMEOID, sys::BYTEAOID];

/// Other types whose input and hash functions need no catalog and report errors softly.
const PARSEABLE: [Oid; 11] = [
    sys::NUMERICOID,
    sys::FLOAT4OID,
    sys::FLOAT8OID,
    sys::INTERVALOID,
    sys::TIMETZOID,
    sys::JSONBOID,
    sys::INETOID,
    sys::CIDROID,
    sys::MACADDROID,
    sys::CHAROID,
    sys::PG_LSNOID,
];

/// Further types that read whatever they have written, on any server and with any settings. That is
/// not so for `money`, `xml`, `jsonpath`, `aclitem`, or those that name an object, as `regclass` does.
const PORTABLE: [Oid; 9] = [
    sys::JSONOID,
    sys::BITOID,
    sys::VARBITOID,
    sys::MACADDR8OID,
    sys::POINTOID,
    sys::TSVECTOROID,
    sys::INT4RANGEOID,
    sys::INT8RANGEOID,
    sys::TSTZRANGEOID,
];

/// A local column's type, with any domains taken off.
#[derive(Clone, Copy, Debug)]
pub struct ColumnType {
    pub oid: Oid,
    pub modifier: i32,
    /// Whether it takes all the values that the same type has on any publisher.
    is_portable: bool,
    is_enum: bool,
    parser: Option<Parser>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Parser {
    input: Oid,
    hash: Oid,
    modifier: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Method {
    LeftOut,
    Bytes,
    /// `char(n)` ignores trailing spaces, and `varchar(n)` drops those that do not fit.
    TrimmedBytes,
    /// A binary `numeric` is canonical but for its display scale.
    NumericDigits,
    Parsed(Parser),
}

/// How to hash one column, in each of the formats in which it may arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Spelling {
    text: Method,
    binary: Method,
}

impl ColumnType {
    pub(super) fn of(declared: Oid, mut modifier: i32) -> Self {
        // SAFETY: the functions write only their out parameters, and type cache entries last.
        unsafe {
            let oid = sys::getBaseTypeAndTypmod(declared, &mut modifier);
            let lists: [&[Oid]; 4] = [&INTEGERS, &CANONICAL, &CANONICAL_IN_BINARY, &PARSEABLE];
            let parser = lists.iter().any(|list| list.contains(&oid)).then(|| {
                let (mut input, mut parameter) = (Oid::INVALID, Oid::INVALID);
                sys::getTypeInputInfo(oid, &mut input, &mut parameter);
                let hash =
                    (*sys::lookup_type_cache(oid, sys::TYPECACHE_HASH_PROC as i32)).hash_proc;
                Parser { input, hash, modifier }
            });
            Self {
                oid,
                modifier,
                is_portable: oid == declared && is_portable(oid, modifier),
                is_enum: sys::type_is_enum(oid),
                parser,
            }
        }
    }

    /// Whether any value that the publisher's column can hold is valid in this one.
    pub fn accepts_all_of(&self, remote: &Column<'_>) -> bool {
        self.is_portable
            && self.oid.to_u32() == remote.type_oid
            && (self.modifier < 0 || self.modifier == remote.type_modifier)
    }

    /// How to hash values that the publisher sends from `remote`.
    pub fn spelling(&self, remote: &Column<'_>) -> Spelling {
        let remote_oid = Oid::from(remote.type_oid);
        let is_integer = INTEGERS.contains(&self.oid);
        let is_canonical = CANONICAL.contains(&self.oid);
        let is_unrounded =
            self.modifier < 0 || (remote_oid == self.oid && remote.type_modifier == self.modifier);
        if STRINGS.contains(&self.oid) || self.is_enum {
            return Spelling { text: Method::TrimmedBytes, binary: Method::TrimmedBytes };
        }
        let text = if (is_integer && INTEGERS.contains(&remote_oid))
            || (is_canonical && remote_oid == self.oid)
        {
            Method::Bytes
        } else {
            self.parser.map_or(Method::LeftOut, Method::Parsed)
        };
        let binary = if is_integer
            || is_canonical
            || (CANONICAL_IN_BINARY.contains(&self.oid) && is_unrounded)
        {
            Method::Bytes
        } else if self.oid == sys::NUMERICOID && is_unrounded {
            Method::NumericDigits
        } else {
            Method::LeftOut
        };
        Spelling { text, binary }
    }
}

fn is_portable(oid: Oid, modifier: i32) -> bool {
    // SAFETY: neither takes a pointer.
    let (element, encoding) = unsafe { (sys::get_element_type(oid), sys::GetDatabaseEncoding()) };
    let lists: [&[Oid]; 5] = [&INTEGERS, &CANONICAL, &CANONICAL_IN_BINARY, &PARSEABLE, &PORTABLE];
    match if element == Oid::INVALID { oid } else { element } {
        // These have elements too, but cannot read an empty value in binary.
        _ if [sys::OIDVECTOROID, sys::INT2VECTOROID].contains(&oid) => false,
        sys::INTERVALOID => compat::HAS_INFINITE_INTERVALS,
        // Without an encoding, a length is counted in bytes.
        oid if STRINGS.contains(&oid) => {
            modifier < 0 || encoding != sys::pg_enc::PG_SQL_ASCII as i32
        }
        oid => lists.iter().any(|list| list.contains(&oid)),
    }
}

impl Spelling {
    /// Whether values in that format tell keys apart at all.
    pub fn is_useful(&self, binary: bool) -> bool {
        (if binary { self.binary } else { self.text }) != Method::LeftOut
    }

    /// Mixes `value` into `hash`. `None` if the value is not on the wire, or is not valid.
    #[inline]
    pub fn mix(&self, hash: u64, value: Value<'_>) -> Option<u64> {
        let (method, bytes) = match value {
            Value::Null => return Some(hash),
            Value::Unchanged => return None,
            Value::Text(bytes) => (self.text, bytes),
            Value::Binary(bytes) => (self.binary, bytes),
        };
        Some(match method {
            Method::LeftOut => hash,
            Method::Bytes => xxh3_64_with_seed(bytes, hash),
            Method::TrimmedBytes => xxh3_64_with_seed(bytes.trim_ascii_end(), hash),
            Method::NumericDigits => {
                xxh3_64_with_seed(bytes.get(8..)?, xxh3_64_with_seed(bytes.get(..6)?, hash))
            }
            Method::Parsed(parser) => xxh3_64_with_seed(&parser.hash(bytes)?.to_ne_bytes(), hash),
        })
    }
}

impl Parser {
    fn hash(&self, text: &[u8]) -> Option<u32> {
        // SAFETY: both functions are built in, belong to one type, and allocate only in the
        // scratch context.
        context::with_scratch_memory(|| unsafe {
            let mut input = sys::FmgrInfo::default();
            sys::fmgr_info(self.input, &mut input);
            let text = sys::pnstrdup(text.as_ptr().cast(), text.len());
            let mut errors = sys::ErrorSaveContext {
                type_: sys::NodeTag::T_ErrorSaveContext,
                ..Default::default()
            };
            let (errors, mut value) = ((&raw mut errors).cast(), sys::Datum::null());
            sys::InputFunctionCallSafe(
                &mut input,
                text,
                Oid::INVALID,
                self.modifier,
                errors,
                &mut value,
            )
            .then(|| {
                sys::OidFunctionCall1Coll(self.hash, sys::C_COLLATION_OID, value).value() as u32
            })
        })
    }
}
