use crate::pg::function::{Call, sql_function};

sql_function!(parallel_apply_findings, findings);

fn findings(_: &mut Call) {
    unimplemented!()
}
