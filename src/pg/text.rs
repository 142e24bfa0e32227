//! Text in the database's encoding, which need not be UTF-8.

use std::ffi::{CStr, CString, c_char};

use super::sys;

/// The longest that a name can be.
pub const NAME_BYTES: usize = sys::NAMEDATALEN as usize - 1;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Text(Vec<u8>);

/// Joins [`Piece`]s into a [`Text`]. Unlike `format!`, it passes names through byte for byte.
macro_rules! text {
    ($($piece:expr),* $(,)?) => {{
        let mut text = $crate::pg::text::Text::default();
        $(text.push(&$piece);)*
        text
    }};
}
pub(crate) use text;

impl Text {
    pub fn push(&mut self, piece: &(impl Piece + ?Sized)) {
        piece.append_to(&mut self.0);
    }

    pub fn join(items: impl IntoIterator<Item = Self>, separator: &str) -> Self {
        let items: Vec<_> = items.into_iter().map(|item| item.0).collect();
        Self(items.join(separator.as_bytes()))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }

    pub fn to_c_string(&self) -> CString {
        let bytes = self.0.split(|byte| *byte == 0).next().unwrap_or_default();
        CString::new(bytes).expect("the bytes end before the first NUL")
    }

    /// At most `limit` bytes from the start, ending on a whole character.
    pub fn clipped(&self, limit: usize) -> &[u8] {
        clip(&self.0, limit)
    }

    /// # Safety
    /// `string` is null, which gives empty text, or points to a C string.
    pub(super) unsafe fn from_ptr(string: *const c_char) -> Self {
        // SAFETY: by the caller's promise.
        unsafe { Self::from_ptr_clipped(string, usize::MAX) }
    }

    /// As [`from_ptr`](Self::from_ptr) and then [`clipped`](Self::clipped), without a whole copy.
    ///
    /// # Safety
    /// As for `from_ptr`.
    pub(super) unsafe fn from_ptr_clipped(string: *const c_char, limit: usize) -> Self {
        if string.is_null() {
            return Self::default();
        }
        // SAFETY: by the caller's promise.
        Self(clip(unsafe { CStr::from_ptr(string) }.to_bytes(), limit).to_vec())
    }

    /// A copy in the current memory context, or null if the text is empty.
    pub(super) fn palloc_or_null(&self) -> *mut c_char {
        if self.is_empty() {
            return std::ptr::null_mut();
        }
        // SAFETY: the function reads no more than the length that it is given.
        unsafe { sys::pnstrdup(self.0.as_ptr().cast(), self.0.len()) }
    }
}

impl From<Text> for Vec<u8> {
    fn from(text: Text) -> Self {
        text.0
    }
}

impl From<Vec<u8>> for Text {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

pub fn database_encoding() -> Text {
    // SAFETY: the name of an encoding is a static C string.
    unsafe { Text::from_ptr(sys::GetDatabaseEncodingName()) }
}

/// What comes before and after each `mark` in `bytes`.
pub fn splits<'t>(
    bytes: &'t [u8],
    mark: &str,
) -> impl DoubleEndedIterator<Item = (&'t [u8], &'t [u8])> {
    (0..bytes.len())
        .filter_map(move |at| Some((&bytes[..at], bytes[at..].strip_prefix(mark.as_bytes())?)))
}

pub fn split_first<'t>(bytes: &'t [u8], mark: &str) -> Option<(&'t [u8], &'t [u8])> {
    splits(bytes, mark).next()
}

pub fn split_last<'t>(bytes: &'t [u8], mark: &str) -> Option<(&'t [u8], &'t [u8])> {
    splits(bytes, mark).next_back()
}

/// Which of `candidates` is most like `source`, if any is near enough to suggest.
pub fn closest_match<'t>(
    source: &Text,
    candidates: impl Iterator<Item = &'t Text>,
) -> Option<usize> {
    /// As in PostgreSQL's own suggestions.
    const MOST_EDITS: i32 = 4;
    let (source, candidates) =
        (source.to_c_string(), Vec::from_iter(candidates.map(Text::to_c_string)));
    let mut state = sys::ClosestMatchState::default();
    // SAFETY: the strings outlast the state, and the result is null or one of them.
    let closest = unsafe {
        sys::initClosestMatch(&mut state, source.as_ptr(), MOST_EDITS);
        candidates.iter().for_each(|name| sys::updateClosestMatch(&mut state, name.as_ptr()));
        sys::getClosestMatch(&mut state)
    };
    candidates.iter().position(|name| name.as_ptr() == closest)
}

fn clip(bytes: &[u8], limit: usize) -> &[u8] {
    if bytes.len() <= limit {
        return bytes;
    }
    // SAFETY: the function reads no more than the length that it is given.
    let len = unsafe { sys::pg_mbcliplen(bytes.as_ptr().cast(), limit as i32, limit as i32) };
    &bytes[..len as usize]
}

/// Something that can be part of a [`Text`]. Rust strings must be ASCII.
pub trait Piece {
    fn append_to(&self, bytes: &mut Vec<u8>);
}

impl<T: Piece + ?Sized> Piece for &T {
    fn append_to(&self, bytes: &mut Vec<u8>) {
        (**self).append_to(bytes);
    }
}

impl Piece for [u8] {
    fn append_to(&self, bytes: &mut Vec<u8>) {
        bytes.extend_from_slice(self);
    }
}

impl Piece for Text {
    fn append_to(&self, bytes: &mut Vec<u8>) {
        self.0.append_to(bytes);
    }
}

impl Piece for CStr {
    fn append_to(&self, bytes: &mut Vec<u8>) {
        self.to_bytes().append_to(bytes);
    }
}

macro_rules! displayed_pieces {
    ($($type:ty),*) => {$(
        impl Piece for $type {
            fn append_to(&self, bytes: &mut Vec<u8>) {
                self.to_string().as_bytes().append_to(bytes);
            }
        }
    )*};
}
displayed_pieces!(str, String, i32, u32, i64, u64, usize, pgoutput::Lsn, pgoutput::Xid);

/// Text of bounded length, for shared memory.
#[derive(Clone, Copy, Debug)]
pub struct FixedText<const N: usize> {
    len: usize,
    bytes: [u8; N],
}

impl<const N: usize> Default for FixedText<N> {
    fn default() -> Self {
        Self { len: 0, bytes: [0; N] }
    }
}

impl<const N: usize> FixedText<N> {
    pub fn new(text: &Text) -> Self {
        let clipped = text.clipped(N);
        let mut fixed = Self { len: clipped.len(), ..Self::default() };
        fixed.bytes[..clipped.len()].copy_from_slice(clipped);
        fixed
    }

    pub fn get(&self) -> Text {
        Text(self.bytes[..self.len].to_vec())
    }
}

impl Piece for pgoutput::Timestamp {
    fn append_to(&self, bytes: &mut Vec<u8>) {
        // SAFETY: the result is a C string in a static buffer.
        unsafe { CStr::from_ptr(sys::timestamptz_to_str(self.0)) }.append_to(bytes);
    }
}
