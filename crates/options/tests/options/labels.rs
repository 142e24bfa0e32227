//! The stored form.

use options::{Error, Invalid, MAX_LABEL_BYTES, Options};

/// Dumps hold labels, so every later release must read this one.
const FIRST_RELEASE: &str = concat!(
    r#"{"conflict_resolution":"last_update_wins","group_transactions":"off","#,
    r#""max_retention_duration":"1h","memory_limit":"1GB","retain_dead_tuples":true,"workers":8}"#
);

#[test]
fn the_format_is_stable() {
    let options = Options::from_label(FIRST_RELEASE.as_bytes()).unwrap();
    assert_eq!((options.workers, options.memory_limit_kb), (Some(8), Some(1 << 20)));
    assert_eq!(options.max_retention_duration_ms, Some(3_600_000));
    assert_eq!(options.to_label().as_deref(), Some(FIRST_RELEASE));
}

#[test]
fn pace_reads_is_stored_as_a_boolean_and_follows_its_guc_in_an_older_label() {
    let options = Options::from_label(br#"{"Parallel_Apply.Pace_Reads": "no"}"#).unwrap();
    assert_eq!(options, Options { pace_reads: Some(false), ..Options::default() });
    assert_eq!(options.to_label().unwrap(), r#"{"pace_reads":false}"#);
    assert_eq!(Options::from_label(FIRST_RELEASE.as_bytes()).unwrap().pace_reads, None);
}

#[test]
fn no_options_make_no_label() {
    assert_eq!(Options::from_label(b" {} ").unwrap().to_label(), None);
}

#[test]
fn a_label_written_by_hand_takes_any_spelling() {
    let label = br#"{"Workers": "0x10", "group_transactions": true, "memory_limit": 2048}"#;
    let expected = r#"{"group_transactions":"on","memory_limit":"2MB","workers":16}"#;
    assert_eq!(Options::from_label(label).unwrap().to_label().unwrap(), expected);
}

#[test]
fn a_label_may_be_as_long_as_the_limit() {
    let label = format!("{:MAX_LABEL_BYTES$}", r#"{"workers": 2}"#);
    assert_eq!(Options::from_label(label.as_bytes()).unwrap().workers, Some(2));
}

#[test]
fn each_fault_is_named() {
    let alias = br#"{"max_retention_duration": 1, "max_conflict_retention_duration": 2}"#;
    let cases: [(&[u8], Error); 7] = [
        (b"", Error::NotAnObject),
        (b"[8]", Error::NotAnObject),
        (b"{\"\xe9\": 1}", Error::NotAnObject),
        (&[b' '; MAX_LABEL_BYTES + 1], Error::TooLong),
        (br#"{"enabled": true}"#, Error::UnknownOption("enabled".to_owned())),
        (br#"{"workers": null}"#, Error::Value("workers", Invalid::Number)),
        (alias, Error::Repeated("max_retention_duration")),
    ];
    for (label, error) in cases {
        assert_eq!(Options::from_label(label), Err(error));
    }
}

#[test]
fn valid_options_are_salvaged() {
    let (options, error) = Options::salvage(br#"{"colour": 1, "memory_limit": [], "workers": 2}"#);
    assert_eq!(options, Options { workers: Some(2), ..Options::default() });
    assert_eq!(error, Some(Error::UnknownOption("colour".to_owned())));
}
