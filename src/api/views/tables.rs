//! The `tables` view.

use crate::api::subscriptions;
use crate::monitor::tables::subscribed_tables;
use crate::pg::function::{Call, sql_function};

sql_function!(parallel_apply_tables, tables);

fn tables(call: &mut Call) {
    let mut rows = call.rows();
    for subscription in subscriptions::shown_in(c"tables") {
        for table in subscribed_tables(&subscription) {
            rows.push(&[
                ("subname", &subscription.name),
                ("relid", &table.relid),
                ("class", &table.class.name()),
                ("reason", &table.reason),
            ]);
        }
    }
}
