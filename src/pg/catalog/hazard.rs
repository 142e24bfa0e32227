//! Finds code, other than triggers, that runs when a row is applied, and that may read or write
//! other tables.
//!
//! Index expressions, partition keys and generated columns need no look: they must be IMMUTABLE.

use std::ffi::c_void;

use super::names::{is_built_in, name_of};
use super::rows;
use crate::pg::invalidation::Source;
use crate::pg::text::{Text, text};
use crate::pg::{Oid, sys};

/// A search for hazards, and what it has come across.
#[derive(Default)]
pub(super) struct Search {
    /// What could change its result.
    pub(super) sources: Vec<Source>,
    /// Whether it has seen a function that is not built in, hazardous or not.
    pub(super) has_user_code: bool,
}

impl Search {
    /// Why a check of this leaf table is a hazard, if one is.
    pub(super) fn table(&mut self, class: &sys::FormData_pg_class) -> Option<Text> {
        let (name, function) =
            (class.relchecks > 0).then(|| self.checks(&rows::TABLE_CONSTRAINTS, class.oid))??;
        let table = name_of(&class.relname);
        Some(text!["check constraint \"", name, "\" on \"", table, "\" calls ", function, "()"])
    }

    /// The name of a hazardous function that the checks of this type, or of a type in it, call.
    pub(super) fn of_type(&mut self, oid: Oid) -> Option<Text> {
        if is_built_in(oid) {
            return None;
        }
        self.sources.push(Source::of_type(oid));
        let (kind, base, relid, element) = rows::TYPES.read(oid, |form| {
            (form.typtype as u8, form.typbasetype, form.typrelid, form.typelem)
        })?;
        // SAFETY: these take no pointers, and return an invalid OID for a type that is gone.
        unsafe {
            sys::check_stack_depth();
            match kind {
                // The type cache is no help here: it plans the checks, which can run them.
                sys::TYPTYPE_DOMAIN => match self.checks(&rows::DOMAIN_CONSTRAINTS, oid) {
                    Some((_, function)) => Some(function),
                    None => self.of_type(base),
                },
                sys::TYPTYPE_RANGE => self.of_type(sys::get_range_subtype(oid)),
                sys::TYPTYPE_MULTIRANGE => self.of_type(sys::get_multirange_range(oid)),
                sys::TYPTYPE_COMPOSITE => {
                    self.sources.push(Source::Relation(relid));
                    let mut fields = Vec::new();
                    rows::COLUMNS.scan(relid, |row| fields.push(row.form.atttypid));
                    fields.into_iter().find_map(|field| self.of_type(field))
                }
                _ => self.of_type(element),
            }
        }
    }

    /// The first check of a table or a domain that calls a hazardous function, and that function.
    fn checks(&mut self, constraints: &rows::Index<()>, owner: Oid) -> Option<(Text, Text)> {
        let mut found = None;
        constraints.scan(owner, |row| {
            // SAFETY: the columns hold an expression and a name.
            found = found.take().or_else(|| unsafe {
                let function = self.expression(row.expression(sys::Anum_pg_constraint_conbin)?)?;
                let name = row.get(sys::Anum_pg_constraint_conname)?;
                Some((Text::from_ptr(name.cast_mut_ptr()), function))
            });
        });
        found
    }

    /// The name of a hazardous function that an expression calls.
    ///
    /// # Safety
    /// `expression` is null or an analysed expression tree.
    pub(super) unsafe fn expression(&mut self, expression: *mut sys::Node) -> Option<Text> {
        let mut calls = Calls::default();
        // SAFETY: by the caller's promise. The guard catches an error that `visit` passes on.
        unsafe { sys::ffi::pg_guard_ffi_boundary(|| visit(expression, (&raw mut calls).cast())) };
        let function = calls.functions.into_iter().find_map(|function| self.function(function));
        function.or_else(|| calls.domains.into_iter().find_map(|domain| self.of_type(domain)))
    }

    /// Built-in functions that write, or run arbitrary queries, are marked parallel unsafe. Those
    /// that dump tables as XML only read, and are not.
    fn function(&mut self, oid: Oid) -> Option<Text> {
        self.sources.push(Source::of_function(oid));
        self.has_user_code |= !is_built_in(oid);
        rows::FUNCTIONS.read(oid, |form| {
            let name = name_of(&form.proname);
            let is_harmless = form.provolatile as u8 == sys::PROVOLATILE_IMMUTABLE
                || is_built_in(oid)
                    && form.proparallel as u8 != sys::PROPARALLEL_UNSAFE
                    && !name.as_bytes().windows(7).any(|part| part == b"_to_xml");
            (!is_harmless).then_some(name)
        })?
    }
}

#[derive(Default)]
struct Calls {
    functions: Vec<Oid>,
    domains: Vec<Oid>,
}

/// # Safety
/// `calls` points to a [`Calls`].
unsafe extern "C-unwind" fn note_function(function: Oid, calls: *mut c_void) -> bool {
    // SAFETY: by the caller's promise.
    unsafe { (*calls.cast::<Calls>()).functions.push(function) };
    false
}

/// # Safety
/// `node` is null or an analysed expression tree, and `calls` points to a [`Calls`].
#[pgrx::pg_guard]
unsafe extern "C-unwind" fn visit(node: *mut sys::Node, calls: *mut c_void) -> bool {
    // SAFETY: by the caller's promise. The tag gives the node's type.
    unsafe {
        match node.as_ref().map(|node| node.type_) {
            None => return false,
            Some(sys::NodeTag::T_CoerceToDomain) => {
                let domain = (*node.cast::<sys::CoerceToDomain>()).resulttype;
                (*calls.cast::<Calls>()).domains.push(domain);
            }
            // Core would look these up too, but raise an error if a type has just been dropped.
            Some(sys::NodeTag::T_CoerceViaIO) => {
                let cast = &*node.cast::<sys::CoerceViaIO>();
                let input = rows::TYPES.read(cast.resulttype, |form| form.typinput);
                let output =
                    rows::TYPES.read(sys::exprType(cast.arg.cast()), |form| form.typoutput);
                (*calls.cast::<Calls>()).functions.extend(input.into_iter().chain(output));
            }
            Some(_) => _ = sys::check_functions_in_node(node, Some(note_function), calls),
        }
        sys::expression_tree_walker_impl(node, Some(visit), calls)
    }
}
