//! What each kind of error leads to.

use schedule::failure::Response::{
    Discard, Raise, Redo, RedoAfterPause, RedoAndBlame, Restart, TryLater,
};
use schedule::failure::Stage::{
    Connecting, Final, InOrder, ReadingAhead, Recalled, Tentative, Upkeep,
};
use schedule::failure::{ErrorKind, respond};

#[test]
fn each_sql_state_has_its_response_at_each_stage() {
    let table = [
        ("57014", [Redo, Restart, Restart, Restart, Restart]),
        ("57P01", [Redo, Restart, Restart, Restart, Restart]),
        ("40P01", [RedoAfterPause, RedoAfterPause, Raise, Raise, TryLater]),
        ("23P01", [RedoAndBlame, Raise, Raise, Raise, TryLater]),
        ("08006", [Redo, Raise, RedoAfterPause, Raise, TryLater]),
        ("23505", [Redo, Raise, Raise, Raise, TryLater]),
    ];
    for (sql_state, expected) in table {
        let at = |stage| respond(ErrorKind::of(sql_state), stage);
        assert_eq!(
            [Tentative, InOrder, Connecting, Final, Upkeep].map(at),
            expected,
            "{sql_state}"
        );
        assert_eq!([Recalled, ReadingAhead].map(at), [Discard; 2]);
    }
}
