//! PostgreSQL's C interface: pgrx's bindings, and those that `build.rs` adds.

pub use generated::*;
pub use pgrx::pg_sys::*;

#[allow(clippy::all, clippy::undocumented_unsafe_blocks, unsafe_op_in_unsafe_fn)]
#[allow(dead_code, non_camel_case_types, non_snake_case, non_upper_case_globals, unused_imports)]
mod generated {
    use pgrx::pg_sys::*;

    include!(concat!(env!("OUT_DIR"), "/sys.rs"));
}
