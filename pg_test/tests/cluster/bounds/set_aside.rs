//! Storing a transaction takes no more memory than applying it.

use super::meter::Meter;
use super::{MEMORY_LIMIT_MB, WORKERS, size, start_pair};

#[test]
fn a_large_transaction_that_fails_at_its_end() {
    let (rows, width) = (size(40_000, 1_000_000), size(1000, 20));
    let pair = start_pair();
    pair.subscriber.execute(&format!("ALTER TABLE wide ADD CHECK (id < {rows})"));
    let subscription = pair
        .subscription()
        .with("disable_on_error = true, streaming = off")
        .workers(WORKERS)
        .log("apply_log")
        .option("on_error", "set_aside")
        .option("memory_limit", format!("{MEMORY_LIMIT_MB}MB"))
        .create();
    let mut meter = Meter::new(&pair.subscriber);

    pair.publisher.execute(&format!(
        "INSERT INTO wide SELECT generate_series(1, {rows}), repeat('x', {width})"
    ));

    meter.watch(&subscription);
    meter.assert_within_limit(0);
    let counts = "SELECT count(*), (SELECT count(*) FROM wide) FROM apply_log";
    assert_eq!(pair.subscriber.query(counts), format!("{rows}|0"));
}
