//! The page of guarantees keeps up with the tests that it cites.

use std::env;
use std::process::Command;

#[test]
fn every_test_that_is_cited_exists() {
    let page = include_str!("../../../../docs/guarantees.md");
    let tests = pg_test::run(Command::new(env::current_exe().unwrap()).arg("--list"));

    let is_test_name = |text: &&str| text.contains("::") && !text.contains(' ');
    let cited: Vec<_> = page.split('`').filter(is_test_name).collect();

    let exists = |name: &str| tests.lines().any(|test| test.starts_with(name));
    let missing: Vec<_> = cited.iter().filter(|name| !exists(name)).collect();
    assert!(cited.len() > 20 && missing.is_empty(), "{missing:?} of {}", cited.len());
}
