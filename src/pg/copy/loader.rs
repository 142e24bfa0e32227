//! Does for parsed rows what `COPY FROM` does on a table without triggers, but leaves the indexes
//! of an empty leaf for later.

use std::cell::Cell;
use std::rc::Rc;

use hashbrown::HashMap;

use super::batch::{Row, Rows};
use super::leaf::{self, DeferredIndex, HeapLeaf, UnfitPartition, Writer};
use super::table::Table;
use crate::pg::executor::{Routing, State};
use crate::pg::text::{Text, text};
use crate::pg::{error, memory, signals, sys};

/// A leaf's rows are written once there are this many, or this many bytes of them.
const RUN_ROWS: usize = 1000;
const RUN_BYTES: usize = 128 << 10;

/// It is [closed](Self::close), or else left to the abort.
pub struct Loader<'t> {
    table: &'t Table,
    writer: Writer,
    root: *mut sys::ResultRelInfo,
    routing: Option<Routing>,
    defaults: Vec<(usize, *mut sys::ExprState)>,
    /// A row as it came, and with its defaults.
    received: *mut sys::TupleTableSlot,
    completed: *mut sys::TupleTableSlot,
    leaves: HashMap<*mut sys::ResultRelInfo, HeapLeaf>,
    staged_bytes: usize,
    max_staged_bytes: usize,
    rows: u64,
    /// That of the row at hand, for errors.
    line: Rc<Cell<u64>>,
}

impl<'t> Loader<'t> {
    /// `sent` are the columns that the rows have values for.
    pub fn open(table: &'t Table, sent: &[Text], max_staged_bytes: usize) -> Self {
        let sent: Vec<_> = sent.iter().map(|name| table.position(name)).collect();
        // SAFETY: the borrow keeps the relation open, and all else is made in the state's memory.
        unsafe {
            let (state, root, _) = State::begin(table.relation);
            let (descriptor, virtual_slot) =
                ((*table.relation).rd_att, &raw const sys::TTSOpsVirtual);
            if !table.is_partitioned() {
                sys::ExecOpenIndices(root, false);
            }
            let loader = Self {
                table,
                writer: Writer::new(state),
                root,
                routing: table.is_partitioned().then(|| state.begin_routing(root)),
                defaults: state.compile_defaults(table.relation, &sent),
                received: leaf::heap_slot(state, descriptor),
                completed: sys::ExecInitExtraTupleSlot(state.0, descriptor, virtual_slot),
                leaves: HashMap::new(),
                staged_bytes: 0,
                max_staged_bytes,
                rows: 0,
                line: Rc::default(),
            };
            sys::CurrentMemoryContext = sys::CurTransactionContext;
            loader.report_progress();
            loader
        }
    }

    /// Returns the number of rows.
    pub fn store(&mut self, rows: Rows<'_>) -> Result<u64, UnfitPartition> {
        signals::check_for_interrupts();
        memory::check();
        let before = self.rows;
        self.with_line(|loader| {
            rows.of(loader.table.relid()).try_for_each(|row| loader.stage(&row))
        })?;
        self.report_progress();
        Ok(self.rows - before)
    }

    /// Stores what is staged, and says which indexes lack the rows, in the order of their tables.
    pub fn close(mut self) -> Vec<DeferredIndex> {
        self.with_line(Self::write_all);
        let mut indexes: Vec<_> =
            self.leaves.values().flat_map(HeapLeaf::deferred_indexes).collect();
        indexes.sort_by_key(|index| (index.table.to_u32(), index.oid.to_u32()));
        // SAFETY: `self` is consumed, and with it all that points into the state.
        unsafe {
            let memory = sys::CurrentMemoryContext;
            self.writer.end();
            self.writer.state.end(self.routing);
            sys::pgstat_progress_end_command();
            sys::CurrentMemoryContext = memory;
        }
        indexes
    }

    /// The most rows that any leaf with a deferred index has got.
    pub fn most_rows_to_sort(&self) -> u64 {
        let leaves = self.leaves.values().filter(|leaf| leaf.deferred_indexes().next().is_some());
        leaves.map(|leaf| leaf.rows + leaf.staged_rows() as u64).max().unwrap_or_default()
    }

    /// Runs `body` in the state's memory, and with the CONTEXT that `COPY` gives to errors.
    fn with_line<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let (name, line) = (self.table.name(), Rc::clone(&self.line));
        // SAFETY: reads a global, and puts it back.
        unsafe {
            let memory = sys::CurrentMemoryContext;
            self.writer.state.enter();
            let describe = || Some(text!["COPY ", name, ", line ", line.get()]);
            let result = error::with_context(describe, || body(self));
            sys::CurrentMemoryContext = memory;
            result
        }
    }

    /// For `pg_stat_progress_copy`, of which a parser in this process starts and ends a row too.
    fn report_progress(&self) {
        let parameters = [
            (sys::PROGRESS_COPY_COMMAND, sys::PROGRESS_COPY_COMMAND_FROM.into()),
            (sys::PROGRESS_COPY_TYPE, sys::PROGRESS_COPY_TYPE_CALLBACK.into()),
            (sys::PROGRESS_COPY_TUPLES_PROCESSED, self.rows.cast_signed()),
        ];
        let (indexes, values) =
            (parameters.map(|(index, _)| index as i32), parameters.map(|(_, value)| value));
        let command = sys::ProgressCommandType::PROGRESS_COMMAND_COPY;
        // SAFETY: the arrays have as many elements as the count says.
        unsafe {
            if (*sys::MyBEEntry).st_progress_command != command {
                sys::pgstat_progress_start_command(command, self.table.relid());
            }
            sys::pgstat_progress_update_multi_param(3, indexes.as_ptr(), values.as_ptr());
        }
    }

    #[inline]
    fn stage(&mut self, row: &Row<'_>) -> Result<(), UnfitPartition> {
        self.line.set(row.line);
        let state = self.writer.state;
        // SAFETY: a batch of this table holds tuples in its format. Each step is given a slot in the
        // format that it expects, and what is staged is a copy.
        let (leaf, tuple) = unsafe {
            let received = copy_tuple(row.tuple);
            let mut slot = sys::ExecStoreHeapTuple(received, self.received, false);
            if !self.defaults.is_empty() {
                slot = self.complete(slot);
            }
            let info = match self.routing {
                Some((modify, routing)) => {
                    sys::ExecFindPartition(modify, self.root, routing, slot, state.0)
                }
                None => self.root,
            };
            let leaf = match self.leaves.entry(info) {
                hashbrown::hash_map::Entry::Occupied(known) => known.into_mut(),
                hashbrown::hash_map::Entry::Vacant(place) => {
                    place.insert(HeapLeaf::open(state, info)?)
                }
            };
            if !leaf.map.is_null() {
                slot = sys::execute_attr_map_slot(leaf.map, slot, (*info).ri_PartitionTupleSlot);
            }
            (*slot).tts_tableOid = (*leaf.relation).rd_id;
            let constraints = (*(*leaf.relation).rd_att).constr;
            let is_generated = constraints.as_ref().is_some_and(|all| all.has_generated_stored);
            if is_generated {
                sys::ExecComputeStoredGenerated(info, state.0, slot, sys::CmdType::CMD_INSERT);
            }
            if !constraints.is_null() {
                // It leaks a list of the virtual columns.
                state.per_change(|_| sys::ExecConstraints(info, slot, state.0));
            }
            if self.routing.is_none() && (*(*leaf.relation).rd_rel).relispartition {
                sys::ExecPartitionCheck(info, slot, state.0, true);
            }
            let mut tuple = received;
            if is_generated || slot != self.received {
                sys::slot_getallattrs(slot);
                tuple = sys::heap_form_tuple(
                    (*slot).tts_tupleDescriptor,
                    (*slot).tts_values,
                    (*slot).tts_isnull,
                );
                sys::heap_freetuple(received);
            }
            state.end_change();
            (leaf, tuple)
        };
        self.rows += 1;

        // A row that is not to be compressed is written by itself.
        let incompressible = leaf.columns_for(row.incompressible());
        self.staged_bytes -= leaf.staged_bytes;
        if !incompressible.is_empty() {
            leaf.write(&mut self.writer, &[], &self.line);
        }
        // SAFETY: the tuple was made above, for this leaf.
        unsafe { leaf.stage(tuple, row.line) };
        if !incompressible.is_empty()
            || leaf.staged_rows() >= RUN_ROWS
            || leaf.staged_bytes >= RUN_BYTES
        {
            leaf.write(&mut self.writer, &incompressible, &self.line);
        }
        self.staged_bytes += leaf.staged_bytes;
        if self.staged_bytes > self.max_staged_bytes {
            self.write_all();
        }
        Ok(())
    }

    /// A row with the defaults of the columns that were not sent. It lasts until the change ends.
    ///
    /// # Safety
    /// `row` is in the table's format.
    unsafe fn complete(&self, row: *mut sys::TupleTableSlot) -> *mut sys::TupleTableSlot {
        // SAFETY: both slots have a value for each column, and a default is one column's.
        self.writer.state.per_change(|context| unsafe {
            let (values, nulls) = ((*self.completed).tts_values, (*self.completed).tts_isnull);
            sys::slot_getallattrs(row);
            sys::ExecClearTuple(self.completed);
            values.copy_from_nonoverlapping((*row).tts_values, self.table.width());
            nulls.copy_from_nonoverlapping((*row).tts_isnull, self.table.width());
            for (column, default) in &self.defaults {
                values.add(*column).write(sys::ExecEvalExpr(*default, context, nulls.add(*column)));
            }
            sys::ExecStoreVirtualTuple(self.completed)
        })
    }

    fn write_all(&mut self) {
        self.leaves.values_mut().for_each(|leaf| leaf.write(&mut self.writer, &[], &self.line));
        self.staged_bytes = 0;
    }
}

/// # Safety
/// `bytes` are the header and the data of a heap tuple.
#[inline]
unsafe fn copy_tuple(bytes: &[u8]) -> sys::HeapTuple {
    // SAFETY: the data follows the struct in one allocation, as in any tuple that is not on a page.
    unsafe {
        let tuple =
            sys::palloc(sys::HeapTupleHeaderOffset + bytes.len()).cast::<sys::HeapTupleData>();
        let data = tuple.cast::<u8>().add(sys::HeapTupleHeaderOffset);
        data.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        tuple.write(sys::HeapTupleData {
            t_len: bytes.len() as u32,
            t_data: data.cast(),
            ..Default::default()
        });
        tuple
    }
}
