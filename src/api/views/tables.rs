//! The `tables` view.

use crate::api::subscriptions;
use crate::monitor::tables::subscribed_tables;
use crate::pg::function::{Call, sql_function};

sql_function!(parallel_apply_tables, tables);

fn tables(call: &mut Call) {
    let mut rows = call.rows();
    for subscription in subscriptions::shown_in(c"tables") {
        for table in subscribed_tables(&subscription) {
            let sync = &table.sync;
            rows.push(&[
                ("subname", &subscription.name),
                ("relid", &table.relid),
                ("class", &table.class.name()),
                ("reason", &table.reason),
                ("sync_state", &sync.state.name()),
                ("rows_copied", &sync.record.map(|record| record.rows_copied)),
                ("rows_estimated", &sync.record.and_then(|record| record.rows_estimated)),
                ("copy_workers", &sync.copy_workers()),
                ("sync_error", &sync.error(&subscription)),
            ]);
        }
    }
}
