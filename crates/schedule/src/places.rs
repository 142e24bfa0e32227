//! Remembers where rows were last written.
//!
//! An index leads to a row's oldest version that has not been removed, so while none can be, each
//! search is longer than the last. A place that is remembered is only a guess: the row may have
//! been changed since, and its place given to another. Whoever uses one checks what is there.

const BUCKETS: usize = 1 << 14;
const WAYS: usize = 4;

#[derive(Clone, Copy, Debug, Default)]
struct Entry<P> {
    /// Zero if the entry is unused.
    tag: u16,
    place: P,
}

/// By a hash of a row's table and key. Rows that are written only once all share the last entry of
/// their bucket, so no number of them pushes a hot row out.
#[derive(Debug)]
pub struct Places<P>(Box<[[Entry<P>; WAYS]]>);

impl<P: Copy + Default> Default for Places<P> {
    fn default() -> Self {
        Self(vec![Default::default(); BUCKETS].into())
    }
}

impl<P: Copy> Places<P> {
    #[inline]
    pub fn get(&self, hash: u64) -> Option<P> {
        let (bucket, tag) = split(hash);
        self.0[bucket].iter().find(|entry| entry.tag == tag).map(|entry| entry.place)
    }

    #[inline]
    pub fn set(&mut self, hash: u64, place: P) {
        let (bucket, tag) = split(hash);
        let bucket = &mut self.0[bucket];
        match bucket.iter().position(|entry| entry.tag == tag) {
            Some(way) => {
                bucket[..=way].rotate_right(1);
                bucket[0].place = place;
            }
            None => bucket[WAYS - 1] = Entry { tag, place },
        }
    }
}

#[inline]
fn split(hash: u64) -> (usize, u16) {
    (hash as usize % BUCKETS, ((hash >> 48) as u16).max(1))
}
