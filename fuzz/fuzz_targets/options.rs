//! Reads the input as a label, and as the value of each option, of a subscription and of a table.

#![no_main]

use libfuzzer_sys::fuzz_target;
use options::{Name, Options, TableOption, TableOptions};

fuzz_target!(|input: &[u8]| {
    check_round_trip(Options::salvage(input).0);
    for name in Name::ALL {
        let mut options = Options::default();
        let is_accepted = options.set(name, Some(input)).is_ok();
        assert_eq!(options.is_empty(), !is_accepted);
        check_round_trip(options);
    }
    check_table_round_trip(TableOptions::salvage(input).0);
    for name in TableOption::ALL {
        let mut options = TableOptions::default();
        let is_accepted = options.set(name, Some(input)).is_ok();
        assert_eq!(options.show(name).is_some(), is_accepted);
        check_table_round_trip(options);
    }
});

/// Whatever was accepted can be stored in a label and read back, in any server encoding.
fn check_round_trip(options: Options) {
    match options.to_label() {
        Some(label) => {
            assert!(label.is_ascii(), "{label}");
            assert_eq!(Options::from_label(label.as_bytes()), Ok(options));
        }
        None => assert!(options.is_empty()),
    }
}

fn check_table_round_trip(options: TableOptions) {
    let label = options.to_label().unwrap_or("{}".to_owned());
    assert!(label.is_ascii(), "{label}");
    if label.len() <= options::MAX_LABEL_BYTES {
        assert_eq!(TableOptions::salvage(label.as_bytes()), (options, None));
    }
}
