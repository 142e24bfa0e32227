use crate::pg::function::{Call, sql_function};

sql_function!(parallel_apply_resync, resync);

fn resync(_: &mut Call) {
    unimplemented!()
}
