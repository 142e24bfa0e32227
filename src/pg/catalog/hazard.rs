//! Finds code that runs when a row is applied, and that may read or write other tables.
//!
//! Index expressions, partition keys and generated columns need no look: they must be IMMUTABLE.

use std::ffi::c_void;

use super::{LOCK, relation_name};
use crate::pg::text::{Text, text};
use crate::pg::{Oid, compat, sys};

/// Why a row applied to this leaf table is a hazard, if it is.
///
/// # Safety
/// `relation` is open.
pub(super) unsafe fn in_table(relation: sys::Relation) -> Option<Text> {
    // SAFETY: the counts are those of the arrays beside them.
    unsafe {
        let table = relation_name(relation);
        if let Some(trigger) = crate::pg::executor::replica_trigger(relation) {
            return Some(text!["trigger \"", trigger, "\" on \"", table, "\" fires on a replica"]);
        }
        let constraints = (*(*relation).rd_att).constr.as_ref()?;
        (0..constraints.num_check as usize).find_map(|index| {
            let check = &*constraints.check.add(index);
            let name = Text::from_ptr(check.ccname);
            let function = in_expression(sys::stringToNode(check.ccbin).cast())?;
            Some(text!["check constraint \"", name, "\" on \"", table, "\" calls ", function, "()"])
        })
    }
}

/// The name of a hazardous function that the checks of this type, or of a type in it, call.
pub(super) fn in_type(type_oid: Oid) -> Option<Text> {
    if type_oid.to_u32() < sys::FirstUnpinnedObjectId {
        return None;
    }
    // SAFETY: each lookup is made only for the kind of type that it suits.
    unsafe {
        sys::check_stack_depth();
        match sys::get_typtype(type_oid) as u8 {
            sys::TYPTYPE_DOMAIN => {
                in_domain_checks(type_oid).or_else(|| in_type(base_of(type_oid)))
            }
            sys::TYPTYPE_RANGE => in_type(sys::get_range_subtype(type_oid)),
            sys::TYPTYPE_MULTIRANGE => in_type(sys::get_multirange_range(type_oid)),
            sys::TYPTYPE_COMPOSITE => {
                super::with_relation(sys::get_typ_typrelid(type_oid), |row| {
                    let mut fields = 0..(*(*row).rd_att).natts as usize;
                    Some(fields.find_map(|index| {
                        in_type(compat::attribute((*row).rd_att, index).atttypid)
                    }))
                })
                .unwrap_or_else(|| Some(text!["record_in"]))
            }
            _ => in_type(sys::get_element_type(type_oid)),
        }
    }
}

/// The type directly under a domain, which may be a domain too.
fn base_of(domain: Oid) -> Oid {
    // SAFETY: the tuple is a row of `pg_type`, read before it is released.
    unsafe {
        let tuple = sys::SearchSysCache1(sys::SysCacheIdentifier::TYPEOID as i32, domain.into());
        if tuple.is_null() {
            return Oid::INVALID;
        }
        let base = (*sys::heap_tuple_get_struct::<sys::FormData_pg_type>(tuple)).typbasetype;
        sys::ReleaseSysCache(tuple);
        base
    }
}

/// Reads `pg_constraint` itself, because the type cache plans the checks, which can run them.
fn in_domain_checks(domain: Oid) -> Option<Text> {
    // SAFETY: a plain catalog scan; `conbin` is text that holds a node tree.
    unsafe {
        let catalog = sys::table_open(sys::ConstraintRelationId.into(), LOCK);
        let mut key = sys::ScanKeyData::default();
        let (column, equal) =
            (sys::Anum_pg_constraint_contypid as i16, sys::BTEqualStrategyNumber as u16);
        sys::ScanKeyInit(&mut key, column, equal, sys::F_OIDEQ.into(), domain.into());
        let index = sys::ConstraintTypidIndexId.into();
        let scan = sys::systable_beginscan(catalog, index, true, std::ptr::null_mut(), 1, &mut key);
        let mut tuples = std::iter::from_fn(|| {
            Some(sys::systable_getnext(scan)).filter(|tuple| !tuple.is_null())
        });
        let found = tuples.find_map(|tuple| {
            let (column, mut is_null) = (sys::Anum_pg_constraint_conbin as i32, false);
            let tree = sys::heap_getattr(tuple, column, (*catalog).rd_att, &mut is_null);
            let tree = (!is_null).then(|| sys::text_to_cstring(tree.cast_mut_ptr()))?;
            in_expression(sys::stringToNode(tree).cast())
        });
        sys::systable_endscan(scan);
        sys::table_close(catalog, LOCK);
        found
    }
}

#[derive(Default)]
struct Calls {
    functions: Vec<Oid>,
    domains: Vec<Oid>,
}

/// The name of a hazardous function that an expression calls.
///
/// # Safety
/// `expression` is null or an analysed expression tree.
pub(super) unsafe fn in_expression(expression: *mut sys::Node) -> Option<Text> {
    unsafe extern "C-unwind" fn note_function(function: Oid, calls: *mut c_void) -> bool {
        // SAFETY: the context is the `Calls` below.
        unsafe { (*calls.cast::<Calls>()).functions.push(function) };
        false
    }
    #[pgrx::pg_guard]
    unsafe extern "C-unwind" fn visit(node: *mut sys::Node, calls: *mut c_void) -> bool {
        // SAFETY: the tag gives the node's type, and the context is the `Calls` below.
        unsafe {
            match node.as_ref().map(|node| node.type_) {
                None => return false,
                Some(sys::NodeTag::T_NextValueExpr) => note_function(sys::F_NEXTVAL.into(), calls),
                Some(sys::NodeTag::T_CoerceToDomain) => {
                    let domain = (*node.cast::<sys::CoerceToDomain>()).resulttype;
                    (*calls.cast::<Calls>()).domains.push(domain);
                    false
                }
                Some(_) => sys::check_functions_in_node(node, Some(note_function), calls),
            };
            sys::expression_tree_walker_impl(node, Some(visit), calls)
        }
    }
    let mut calls = Calls::default();
    // SAFETY: by the caller's promise. The guard catches an error that `visit` passes on.
    unsafe { sys::ffi::pg_guard_ffi_boundary(|| visit(expression, (&raw mut calls).cast())) };
    let function = calls.functions.into_iter().find_map(hazardous_function);
    function.or_else(|| calls.domains.into_iter().find_map(in_type))
}

/// Built-in functions that write, or run arbitrary queries, are marked parallel unsafe. Those
/// that dump tables as XML only read, and are not.
fn hazardous_function(function: Oid) -> Option<Text> {
    // SAFETY: these take no pointers, and the name is a C string.
    unsafe {
        if sys::func_volatile(function) as u8 == sys::PROVOLATILE_IMMUTABLE {
            return None;
        }
        let name = Text::from_ptr(sys::get_func_name(function));
        let is_harmless = function.to_u32() < sys::FirstUnpinnedObjectId
            && sys::func_parallel(function) as u8 != sys::PROPARALLEL_UNSAFE
            && !name.as_bytes().windows(7).any(|part| part == b"_to_xml");
        (!is_harmless).then_some(name)
    }
}
