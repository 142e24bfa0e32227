//! Whether one type can take all the values of another.

use super::types::Type;

/// The length of a value's header, which is added to some modifiers.
const HEADER: i32 = 4;

/// The most digits that a time has after the point.
const MICROSECONDS: i32 = 6;

const UNBOUNDED: i32 = i32::MAX;

/// What happens to a value that does not fit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    Refused,
    Rounded,
    /// It is a string, and is refused unless it spells a value of the other type.
    Unreadable,
}

#[derive(Clone, Copy)]
enum Width {
    /// The digits before the point are counted in halves, since an integer has only some values of
    /// its last.
    Exact {
        halves: i32,
        scale: i32,
    },
    Float {
        digits: i32,
    },
    Characters(i32),
    Bits(i32),
    Date,
    Timestamp(i32),
    Time(i32),
    Interval(i32),
}

impl Width {
    fn of(of: &Type) -> Option<Self> {
        let modifier = Some(of.id.modifier).filter(|modifier| *modifier >= 0);
        let precision = modifier.map_or(MICROSECONDS, |bits| MICROSECONDS.min(bits & 0xFFFF));
        Some(match of.built_in_name()? {
            b"int2" => Self::Exact { halves: 9, scale: 0 },
            b"int4" => Self::Exact { halves: 19, scale: 0 },
            b"int8" => Self::Exact { halves: 37, scale: 0 },
            b"numeric" => match modifier.map(|modifier| modifier - HEADER) {
                // The scale is in the low 11 bits, with a sign.
                Some(bits) => {
                    let scale = bits << 21 >> 21;
                    Self::Exact { halves: 2 * ((bits >> 16) - scale), scale }
                }
                None => Self::Exact { halves: UNBOUNDED, scale: UNBOUNDED },
            },
            b"float4" => Self::Float { digits: 6 },
            b"float8" => Self::Float { digits: 15 },
            b"text" | b"varchar" | b"bpchar" => {
                Self::Characters(modifier.map_or(UNBOUNDED, |length| length - HEADER))
            }
            b"bit" | b"varbit" => Self::Bits(modifier.unwrap_or(UNBOUNDED)),
            b"date" => Self::Date,
            b"timestamp" | b"timestamptz" => Self::Timestamp(precision),
            b"time" | b"timetz" => Self::Time(precision),
            b"interval" => Self::Interval(precision),
            _ => return None,
        })
    }
}

/// `None` if all values of `theirs` fit into `ours`, or if that is not known.
pub(super) fn loss(theirs: &Type, ours: &Type) -> Option<Loss> {
    use Width::{Bits, Characters, Date, Exact, Float, Interval, Time, Timestamp};
    // A type's category may change with the version, as that of `"char"` has.
    if theirs.is_string && !ours.is_string && theirs.name.name != ours.name.name {
        return Some(Loss::Unreadable);
    }
    let (is_refused, is_rounded) = match (Width::of(theirs)?, Width::of(ours)?) {
        (Exact { halves, scale }, Exact { halves: room, scale: kept }) => {
            (halves > room, scale > kept)
        }
        (Exact { halves, scale }, Float { digits }) => {
            (false, (halves - halves / 2).saturating_add(scale) > digits)
        }
        (Float { .. }, Exact { halves, .. }) => (false, halves != UNBOUNDED),
        (Characters(length), Characters(room)) | (Bits(length), Bits(room)) => {
            (length > room, false)
        }
        (Float { digits }, Float { digits: kept })
        | (Timestamp(digits), Timestamp(kept))
        | (Time(digits), Time(kept))
        | (Interval(digits), Interval(kept)) => (false, digits > kept),
        (Timestamp(_), Date) => (false, true),
        _ => return None,
    };
    is_rounded.then_some(Loss::Rounded).or(is_refused.then_some(Loss::Refused))
}

/// Whether one built-in type would be sent in a binary form that is not the other's.
pub(super) fn differ_in_binary(theirs: &Type, ours: &Type, in_array: bool) -> bool {
    let form: fn(&[u8], bool) -> &[u8] = |name, in_array| match name {
        // An array says what the type of its elements is.
        name if in_array => name,
        b"varchar" | b"bpchar" | b"name" | b"json" | b"xml" => b"text",
        b"timestamptz" => b"timestamp",
        b"varbit" => b"bit",
        b"cidr" => b"inet",
        name => name,
    };
    let names = theirs.built_in_name().zip(ours.built_in_name());
    names.is_some_and(|(theirs, ours)| form(theirs, in_array) != form(ours, in_array))
}
