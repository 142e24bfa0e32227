//! Waiting for a condition, with a deadline.

use std::time::{Duration, Instant};
use std::{env, thread};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// How long a wait may take. It is there to end a hang, and says nothing about speed.
pub fn timeout() -> Duration {
    Duration::from_secs(env::var("PARALLEL_APPLY_TIMEOUT").map_or(90, |seconds| {
        seconds.parse().expect("PARALLEL_APPLY_TIMEOUT is a number of seconds")
    }))
}

/// Polls until `condition` holds. `what` completes the phrase "timed out waiting for".
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()).ok_or_else(String::new));
}

/// Polls until `probe` succeeds. Its last error becomes part of the failure message.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Result<T, String>) -> T {
    wait_within(timeout(), what, probe)
}

/// [`wait_for`] with a deadline of the caller's choice.
#[track_caller]
pub fn wait_within<T>(
    limit: Duration,
    what: &str,
    mut probe: impl FnMut() -> Result<T, String>,
) -> T {
    let start = Instant::now();
    let mut pause = FIRST_PAUSE;
    loop {
        match probe() {
            Ok(value) => return value,
            Err(seen) => assert!(
                start.elapsed() < limit,
                "timed out after {limit:?} waiting for {what}\n{seen}"
            ),
        }
        thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    }
}
