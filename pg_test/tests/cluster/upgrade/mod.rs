//! Moving to a subscriber: `resync`, `sync_sequences`, `cutover`, and the recipe that uses them.

mod cutover;
mod recipe;
mod resync;
mod resync_refusals;
mod sequences;

use pg_test::{Database, DbError, SqlState};

/// Fails unless `sql` raises `code`, with `words` in its message or its detail.
#[track_caller]
fn assert_refused(database: &Database, sql: &str, code: SqlState, words: &str) -> DbError {
    let error = database.error(sql);
    let text = format!("{} {}", error.message(), error.detail().unwrap_or_default());
    assert!(error.code() == &code && text.contains(words), "{error:?}");
    error
}

const UNFIT: SqlState = SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE;
