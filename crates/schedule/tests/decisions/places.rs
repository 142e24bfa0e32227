//! Which places are remembered, and which are forgotten.

use schedule::Places;

/// Hashes that differ only in their top bits share a bucket.
fn in_one_bucket(tag: u64) -> u64 {
    tag << 48 | 7
}

fn write_twice(places: &mut Places<u64>, tag: u64) {
    (0..2).for_each(|_| places.set(in_one_bucket(tag), tag));
}

#[test]
fn a_row_is_where_it_was_last_written() {
    let mut places = Places::default();
    assert_eq!(places.get(in_one_bucket(1)), None);
    for place in 1..10 {
        places.set(in_one_bucket(1), place);
        places.set(in_one_bucket(2), 100 + place);
        places.set(in_one_bucket(2), 200 + place);
        assert_eq!(places.get(in_one_bucket(2)), Some(200 + place));
    }
    assert_eq!(places.get(in_one_bucket(1)), Some(9));
}

#[test]
fn an_unused_entry_matches_no_hash() {
    let mut places = Places::default();
    assert_eq!(places.get(0), None);
    places.set(0, 5);
    assert_eq!(places.get(0), Some(5));
}

#[test]
fn hot_rows_survive_a_flood_of_rows_that_are_written_once() {
    let mut places = Places::default();
    (1..=3).for_each(|tag| write_twice(&mut places, tag));
    (4..=1_000).for_each(|tag| places.set(in_one_bucket(tag), tag));
    let found = [1, 2, 3, 999, 1_000].map(|tag| places.get(in_one_bucket(tag)));
    assert_eq!(found, [Some(1), Some(2), Some(3), None, Some(1_000)]);
}

#[test]
fn the_hot_row_that_was_written_longest_ago_makes_way() {
    let mut places = Places::default();
    [1, 2, 3, 4, 1, 5].into_iter().for_each(|tag| write_twice(&mut places, tag));
    let found = [1, 2, 3, 4, 5].map(|tag| places.get(in_one_bucket(tag)));
    assert_eq!(found, [Some(1), None, Some(3), Some(4), Some(5)]);
}

#[test]
fn rows_in_other_buckets_push_nothing_out() {
    let mut places = Places::default();
    (0..1_000).for_each(|hash| places.set(hash, hash));
    assert!((0..1_000).all(|hash| places.get(hash) == Some(hash)));
}

#[test]
fn hashes_that_collide_share_one_place() {
    let (one, other) = (in_one_bucket(1), in_one_bucket(1) | 1 << 32);
    let mut places = Places::default();
    places.set(one, 1);
    assert_eq!(places.get(other), Some(1));
    places.set(other, 2);
    assert_eq!(places.get(one), Some(2));
}
