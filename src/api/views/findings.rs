//! The `findings` view.

use crate::api::diagnose::diagnose;
use crate::pg::function::{Call, sql_function};
use crate::pg::privilege;

sql_function!(parallel_apply_findings, findings);

fn findings(call: &mut Call) {
    privilege::require_view(c"findings");
    diagnose(call);
}
