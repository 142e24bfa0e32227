//! Names and values as users write them.

use options::{Invalid, Name, Options, lists_standby};

fn shown(name: Name, value: &str) -> Result<String, Invalid> {
    let mut options = Options::default();
    options.set(name, Some(value.as_bytes()))?;
    Ok(options.show(name).expect("the option was set"))
}

#[track_caller]
fn assert_means(name: Name, spellings: &[&str], expected: &str) {
    for spelling in spellings {
        assert_eq!(shown(name, spelling).as_deref(), Ok(expected), "{spelling:?}");
    }
}

#[track_caller]
fn assert_refused(name: Name, spellings: &[&str], expected: &str) {
    for spelling in spellings {
        let message = shown(name, spelling).map_err(|invalid| invalid.to_string());
        assert_eq!(message, Err(expected.to_owned()), "{spelling:?}");
    }
}

#[test]
fn names_take_any_case_the_prefix_and_the_alias() {
    assert_eq!(Name::parse(b"Parallel_Apply.WORKERS"), Some(Name::Workers));
    assert_eq!(Name::parse(b"max_conflict_retention_duration"), Some(Name::MaxRetentionDuration));
    for other in [&b""[..], b"enabled", b"max_workers", b"worker", b"other.workers", b"\xff"] {
        assert_eq!(Name::parse(other), None);
    }
}

#[test]
fn conflict_resolution_has_no_guc() {
    assert_eq!(Name::PaceReads.guc().as_deref(), Some("parallel_apply.pace_reads"));
    assert_eq!(Name::ConflictResolution.guc(), None);
}

#[test]
fn numbers_are_written_as_in_c() {
    let eight = ["8", " +8 ", "010", "0x8", "0X08", "8.", "7.5", "8.5", "0.8e1", "80E-1", "0x1.p3"];
    assert_means(Name::Workers, &eight, "8");
    assert_means(Name::Workers, &["0x1.8p3", "0x0.c0p4"], "12");
    assert_means(Name::Workers, &["0", "-0", "-0.4", ".5"], "0");
    let bad =
        ["", " ", "eight", "8 8", "08", "0x", "1e", ".", "8MB", "NaN", "inf", "-.1", "1e-999", "é"];
    assert_refused(Name::Workers, &bad, "The value must be a number.");
    let range = "The value must be between 0 and 128.";
    assert_refused(Name::Workers, &["-1", "129", "4294967300", "1e999"], range);
}

#[test]
fn memory_takes_units() {
    let spellings = ["1536MB", "1.5GB", "1.5 GB ", "1572864", "1572864kB", "1610612736B"];
    assert_means(Name::MemoryLimit, &spellings, "1536MB");
    assert_means(Name::MemoryLimit, &["1024GB", "1.0001TB"], "1TB");
    assert_refused(Name::MemoryLimit, &["1gb", "1 KB", "1s"], "Valid units are B, kB, MB, GB, TB.");
    let range = "The value must be between 1MB and 2147483647kB.";
    assert_refused(Name::MemoryLimit, &["0", "1023", "2TB"], range);
}

#[test]
fn durations_take_units() {
    let spellings = ["90min", "1.5h", "5400s", "5400000", "5400000000us", "1.501h"];
    assert_means(Name::MaxRetentionDuration, &spellings, "90min");
    assert_means(Name::MaxRetentionDuration, &["0", "0d", "400us"], "0");
    let units = "Valid units are us, ms, s, min, h, d.";
    assert_refused(Name::MaxRetentionDuration, &["1m", "1 hour"], units);
}

#[test]
fn booleans_take_any_unambiguous_prefix() {
    for name in [Name::RetainDeadTuples, Name::PaceReads, Name::ParallelCopy] {
        assert_means(name, &["on", "TRUE", "t", "Ye", "1"], "on");
        assert_means(name, &["off", "of", "F", "n", "0"], "off");
        let message = "The value must be a Boolean, such as \"on\" or \"off\".";
        assert_refused(name, &["", "o", "10", "truer", " on"], message);
    }
}

#[test]
fn choices_take_whole_words() {
    assert_means(Name::GroupTransactions, &["ON", "true", "yes", "1"], "on");
    assert_means(Name::ConflictResolution, &["Last_Update_Wins"], "last_update_wins");
    assert_refused(Name::GroupTransactions, &["a", "t", ""], "Available values: auto, on, off.");
}

#[test]
fn a_standby_is_found_in_every_form_of_the_list() {
    let listed = ["sub", "a, SUB", "*", "FIRST 1 (a, sub)", "ANY 2(\"sub\",b)", "2 (a, *)"];
    for setting in listed {
        assert!(lists_standby(setting.as_bytes(), b"sub"), "{setting}");
    }
    for setting in ["", "sub2", "\"a,sub\"", "\"s ub\"", "FIRST 1 (a)"] {
        assert!(!lists_standby(setting.as_bytes(), b"sub"), "{setting}");
    }
    assert!(lists_standby(br#"ANY 1 (a, "my ""(sub)")"#, br#"my "(sub)"#));
    assert!(!lists_standby(b"1 (a)", b"1"));
}
