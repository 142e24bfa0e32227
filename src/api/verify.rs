use crate::pg::function::{Call, sql_function};

sql_function!(parallel_apply_verify, verify);

fn verify(_: &mut Call) {
    unimplemented!()
}
