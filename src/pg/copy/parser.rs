//! Reads rows from the publisher with core's `COPY FROM` parser, and forms heap tuples of them.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use pgrx::varlena;

use super::batch::{Batch, Rows};
use super::source::{self, Source};
use super::table::Table;
use crate::pg::context::Memory;
use crate::pg::text::Text;
use crate::pg::{compat, error, memory, signals, sys};

// Declared here because a callback cannot go through pgrx's guard.
unsafe extern "C-unwind" {
    fn CopyFromErrorCallback(state: *mut c_void);
}

/// How rows arrive, and what is done to them before they are stored.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The columns that the publisher sends.
    pub columns: Vec<Text>,
    pub is_binary: bool,
    /// The columns in which storing a row would compress each large value. The parser does that
    /// instead, since several can run at once.
    pub compressed: Vec<Text>,
}

/// One `COPY TO` on the publisher. Columns that it does not send are left NULL.
pub struct Parser<'t> {
    table: &'t Table,
    state: sys::CopyFromState,
    compressed: Vec<usize>,
    values: Vec<sys::Datum>,
    nulls: Vec<bool>,
    lines: u64,
    is_at_end: bool,
    /// For the state, and for the values of one batch.
    memory: [Memory; 2],
}

impl<'t> Parser<'t> {
    /// An error is the publisher's message.
    pub fn start(
        table: &'t Table,
        source: &Source,
        statement: &Text,
        layout: &Layout,
    ) -> Result<Self, Text> {
        source.start_transfer(statement)?;
        let memory = [c"parallel_apply parser", c"parallel_apply values"].map(Memory::new);
        // SAFETY: the lists hold what the function expects, in memory that lasts as long as its state.
        // It would evaluate as many defaults as the count says.
        let state = unsafe {
            let previous = sys::MemoryContextSwitchTo(memory[0].as_ptr());
            let columns = layout.columns.iter().fold(null_mut(), |list, name| {
                sys::lappend(list, sys::makeString(name.palloc_or_null()).cast())
            });
            let format = if layout.is_binary { c"binary" } else { c"text" };
            let format = sys::makeString(format.as_ptr().cast_mut());
            let option = sys::makeDefElem(c"format".as_ptr().cast_mut(), format.cast(), -1);
            let options = sys::lappend(null_mut(), option.cast());
            let (relation, read) = (table.relation, Some(source::read as _));
            let state = sys::BeginCopyFrom(
                null_mut(),
                relation,
                null_mut(),
                null(),
                false,
                read,
                columns,
                options,
            );
            state.byte_add(sys::CopyDefaultCountOffset).cast::<sys::AttrNumber>().write(0);
            sys::MemoryContextSwitchTo(previous);
            state
        };
        Ok(Self {
            table,
            state,
            compressed: layout.compressed.iter().map(|name| table.position(name)).collect(),
            values: vec![sys::Datum::null(); table.width()],
            nulls: vec![true; table.width()],
            lines: 0,
            is_at_end: false,
            memory,
        })
    }

    /// Fills the batch anew, unless all rows have been read.
    pub fn next<'b>(&mut self, batch: &'b mut Batch) -> Option<Rows<'b>> {
        signals::check_for_interrupts();
        memory::check();
        batch.begin(self.table.relid(), self.lines + 1);
        // SAFETY: the state is live until the end, and a batch holds copies of its values.
        unsafe {
            if !self.is_at_end {
                let previous = sys::MemoryContextSwitchTo(self.memory[1].as_ptr());
                error::with_callback(CopyFromErrorCallback, self.state.cast(), || self.fill(batch));
                sys::MemoryContextSwitchTo(previous);
                sys::MemoryContextReset(self.memory[1].as_ptr());
                if self.is_at_end {
                    assert!(!source::is_transferring(), "the parser ends where the data does");
                    sys::EndCopyFrom(self.state);
                }
            }
        }
        batch.rows()
    }

    /// # Safety
    /// The state is live.
    unsafe fn fill(&mut self, batch: &mut Batch) {
        let mut incompressible = Vec::new();
        while !batch.is_full() {
            let (values, nulls) = (self.values.as_mut_ptr(), self.nulls.as_mut_ptr());
            // SAFETY: the arrays have an element for each column, and the lock keeps those as they are.
            // Without defaults, no expression context is needed. An input function gives a plain value.
            unsafe {
                if !sys::NextCopyFrom(self.state, null_mut(), values, nulls) {
                    self.is_at_end = true;
                    return;
                }
                let descriptor = (*self.table.relation).rd_att;
                for &column in self.compressed.iter().filter(|column| !*nulls.add(**column)) {
                    if !compress(&mut *values.add(column), descriptor, column) {
                        incompressible.push(column as u16);
                    }
                }
                let tuple = &*sys::heap_form_tuple(descriptor, values, nulls);
                let bytes = std::slice::from_raw_parts(tuple.t_data.cast(), tuple.t_len as usize);
                batch.push(bytes, &incompressible);
            }
            incompressible.clear();
            self.lines += 1;
        }
    }
}

/// Compresses a value that is too large for a row by itself. Says no if it has tried in vain.
///
/// # Safety
/// `value` is of that column.
#[inline]
unsafe fn compress(value: &mut sys::Datum, descriptor: sys::TupleDesc, column: usize) -> bool {
    // SAFETY: a value of variable length is passed by reference.
    unsafe {
        let (attribute, data) = (compat::attribute(descriptor, column), value.cast_mut_ptr());
        if attribute.attlen != -1
            || !varlena::varatt_is_4b_u(data)
            || varlena::varsize_4b(data) <= sys::ToastTupleThreshold
        {
            return true;
        }
        let compressed = sys::toast_compress_datum(*value, attribute.attcompression);
        if !compressed.is_null() {
            *value = compressed;
        }
        !compressed.is_null()
    }
}
