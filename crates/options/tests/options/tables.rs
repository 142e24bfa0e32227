//! The options of a table, and their label.

use options::{Error, Invalid, MAX_LABEL_BYTES, Options, TableOption, TableOptions};
use schedule::Triggers;

const ORDERED: TableOptions =
    TableOptions { triggers: Some(Triggers::Ordered), dropped_columns: None };

fn bad_choice() -> Invalid {
    Invalid::Choice(vec!["serial", "ordered", "independent"])
}

/// Dumps hold labels, so every later release must read these.
#[test]
fn the_format_is_stable() {
    for (label, triggers) in [
        (r#"{"triggers":"serial"}"#, Triggers::Serial),
        (r#"{"triggers":"ordered"}"#, Triggers::Ordered),
        (r#"{"triggers":"independent"}"#, Triggers::Independent),
    ] {
        let options = TableOptions { triggers: Some(triggers), dropped_columns: None };
        assert_eq!(options.to_label().as_deref(), Some(label));
        assert_eq!(TableOptions::salvage(label.as_bytes()), (options, None));
    }
}

#[test]
fn names_and_values_take_any_case() {
    let label = br#"{"Parallel_Apply.TRIGGERS": "Ordered"}"#;
    assert_eq!(TableOptions::salvage(label), (ORDERED, None));
    for spelling in ["", "trigger", " triggers", "workers"] {
        assert_eq!(TableOption::parse(spelling.as_bytes()), None, "{spelling}");
    }
}

#[test]
fn a_refused_value_changes_nothing_and_a_reset_leaves_no_label() {
    let mut options = ORDERED;
    for value in ["", "ord", " serial", "on", "keyed"] {
        assert_eq!(options.set(TableOption::Triggers, Some(value.as_bytes())), Err(bad_choice()));
        assert_eq!(options, ORDERED, "{value}");
    }
    options.set(TableOption::Triggers, None).unwrap();
    assert_eq!((options.show(TableOption::Triggers), options.to_label()), (None, None));
}

#[test]
fn each_fault_is_named_and_valid_options_are_salvaged() {
    let none = TableOptions::default;
    let unknown = Error::UnknownOption("workers".to_owned());
    let cases: [(&[u8], TableOptions, Error); 6] = [
        (b"", none(), Error::NotAnObject),
        (br#""ordered""#, none(), Error::NotAnObject),
        (&[b' '; MAX_LABEL_BYTES + 1], none(), Error::TooLong),
        (br#"{"triggers": null}"#, none(), Error::Value("triggers", bad_choice())),
        (br#"{"workers": 2, "triggers": "ordered"}"#, ORDERED, unknown),
        (br#"{"Triggers": "ordered", "triggers": "serial"}"#, ORDERED, Error::Repeated("triggers")),
    ];
    for (label, options, error) in cases {
        assert_eq!(TableOptions::salvage(label), (options, Some(error)));
    }
}

#[test]
fn a_subscription_has_no_option_of_a_table() {
    let error = Error::UnknownOption("triggers".to_owned());
    assert_eq!(Options::from_label(br#"{"triggers":"ordered"}"#), Err(error));
}

#[test]
fn column_names_are_read_as_sql_reads_them() {
    let cases: [(&str, &[&str], &str); 6] = [
        ("Fax", &["fax"], r#"{"dropped_columns":"fax"}"#),
        (" a ,b,\n\tA ", &["a", "b"], r#"{"dropped_columns":"a, b"}"#),
        (r#""Fax", "fax""#, &["Fax", "fax"], r#"{"dropped_columns":"\"Fax\", fax"}"#),
        (r#""a, ""b""""#, &[r#"a, "b""#], r#"{"dropped_columns":"\"a, \"\"b\"\"\""}"#),
        ("_1$", &["_1$"], r#"{"dropped_columns":"_1$"}"#),
        ("ÄB", &["Äb"], r#"{"dropped_columns":"\u00c4b"}"#),
    ];
    for (value, names, label) in cases {
        let mut options = TableOptions::default();
        options.set(TableOption::DroppedColumns, Some(value.as_bytes())).unwrap();
        assert_eq!(Vec::from_iter(options.dropped_columns.as_ref().unwrap().iter()), names);
        assert_eq!(options.to_label().as_deref(), Some(label));
        assert_eq!(TableOptions::salvage(label.as_bytes()), (options, None));
    }
}

#[test]
fn what_is_no_list_of_names_is_refused() {
    let values = [
        "", " ", "a,", ",a", "a,,b", "a b", "t.a", "{a}", "'a'", "\"\"", "\"a", "\"a\"b", "\"\0\"",
    ];
    for value in values.map(str::as_bytes).into_iter().chain([&b"\xff"[..]]) {
        let outcome = TableOptions::default().set(TableOption::DroppedColumns, Some(value));
        assert_eq!(outcome, Err(Invalid::ColumnNames), "{}", value.escape_ascii());
    }
}
