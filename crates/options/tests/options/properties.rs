//! What holds for all input.

use std::env;

use options::{Grouping, MEMORY_LIMIT_KB, Name, OnError, Options, RETENTION_DURATION_MS, WORKERS};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use proptest::{collection, option, sample};
use schedule::resolution::Resolution;

fn config() -> ProptestConfig {
    let is_soak = env::var("PARALLEL_APPLY_SOAK").is_ok_and(|value| value == "1");
    let seed = env::var("PARALLEL_APPLY_SEED")
        .map_or(0, |seed| seed.parse().expect("PARALLEL_APPLY_SEED must be a whole number"));
    ProptestConfig {
        cases: if is_soak { 200_000 } else { 2_000 },
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

prop_compose! {
    fn any_options()(
        workers in option::of(WORKERS),
        group_transactions in option::of(
            sample::select(&[Grouping::Auto, Grouping::On, Grouping::Off][..])
        ),
        memory_limit_kb in option::of(MEMORY_LIMIT_KB),
        retain_dead_tuples in option::of(any::<bool>()),
        max_retention_duration_ms in option::of(RETENTION_DURATION_MS),
        conflict_resolution in option::of(sample::select(
            &[Resolution::Stock, Resolution::ApplyRemote, Resolution::LastUpdateWins][..]
        )),
        pace_reads in option::of(any::<bool>()),
        parallel_copy in option::of(any::<bool>()),
        read_ahead in option::of(any::<bool>()),
        log_table in option::of("[a-z.\"\\\\ é𝄞]{1,20}"),
        on_error in option::of(sample::select(&[OnError::Stop, OnError::SetAside][..])),
        max_set_aside in option::of(0..5000u32),
    ) -> Options {
        Options {
            workers,
            group_transactions,
            memory_limit_kb,
            retain_dead_tuples,
            max_retention_duration_ms,
            conflict_resolution,
            pace_reads,
            parallel_copy,
            read_ahead,
            log_table,
            on_error,
            max_set_aside,
        }
    }
}

/// Bytes that are often close to a valid value.
fn any_value() -> impl Strategy<Value = Vec<u8>> {
    let pieces = "0|1|9|00|0x|f|.|e|p|-|+| |B|MB|s|min|on|auto|stock|é|\0";
    let piece = sample::select(pieces.split('|').collect::<Vec<_>>());
    prop_oneof![
        collection::vec(piece, 0..6).prop_map(|pieces| pieces.concat().into_bytes()),
        collection::vec(any::<u8>(), 0..8),
    ]
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_label_gives_back_its_options(options in any_options()) {
        let label = options.to_label();
        prop_assert_eq!(label.is_none(), options.is_empty());
        prop_assert!(label.as_deref().is_none_or(str::is_ascii));
        prop_assert_eq!(Options::from_label(label.as_deref().unwrap_or("{}").as_bytes()), Ok(options));
    }

    #[test]
    fn a_value_is_refused_or_changes_only_its_option(
        before in any_options(),
        name in sample::select(&Name::ALL[..]),
        value in any_value(),
    ) {
        let mut after = before.clone();
        if after.set(name, Some(&value)).is_ok() {
            prop_assert_eq!(Options::from_label(after.to_label().unwrap().as_bytes()), Ok(after.clone()));
            after.set(name, before.show(name).as_deref().map(str::as_bytes)).unwrap();
        }
        prop_assert_eq!(after, before);
    }

    #[test]
    fn a_damaged_label_gives_valid_options_and_an_ascii_message(
        options in any_options(),
        place in any::<sample::Index>(),
        damage in any_value(),
    ) {
        let mut label = options.to_label().unwrap_or_default().into_bytes();
        let place = place.index(label.len() + 1);
        label.splice(place..place, damage);

        let (salvaged, error) = Options::salvage(&label);
        prop_assert!(error.is_none_or(|error| error.to_string().is_ascii()));
        let rewritten = salvaged.to_label().unwrap_or("{}".to_owned());
        prop_assert_eq!(Options::from_label(rewritten.as_bytes()), Ok(salvaged));
    }
}
