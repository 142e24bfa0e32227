//! `create_log()`, and the options that go with a log.

use super::narrow_pair;

#[test]
fn a_log_is_created() {
    let pair = narrow_pair();
    let subscription = super::setting_aside(pair.subscription());
    assert_eq!(subscription.status("transactions_set_aside"), "0");
}
