//! The values of one row of a change, as far as built-in code can read them.

use pgoutput::Value;

use super::open::Opened;
use crate::pg::catalog::is_built_in;
use crate::pg::executor::input::Inputs;
use crate::pg::sys;

pub(super) struct Values<'a> {
    /// The table whose columns they belong to.
    root: &'a Opened,
    /// Each with its column, counted from 0.
    datums: Vec<(usize, sys::Datum)>,
}

impl<'a> Values<'a> {
    /// They are made in the current memory context.
    pub(super) fn new(root: &'a Opened, sent: &[(i16, Value<'_>)]) -> Self {
        let read = |&(number, value): &(i16, Value<'_>)| {
            let column = (number <= root.class().relnatts).then(|| number as usize - 1)?;
            let attribute = Some(root.attribute(column)).filter(|column| !column.attisdropped)?;
            let mut modifier = attribute.atttypmod;
            // SAFETY: the function writes only the modifier, and the memory outlasts the inputs.
            let inputs = unsafe {
                // A domain's own input function would run its checks.
                let base = sys::getBaseTypeAndTypmod(attribute.atttypid, &mut modifier);
                (is_built_in(base) || sys::type_is_enum(base))
                    .then(|| Inputs::of_types([(base, modifier)], sys::CurrentMemoryContext))?
            };
            Some((column, inputs.read(0, value)?))
        };
        Self { root, datums: sent.iter().filter_map(read).collect() }
    }

    /// Each with its column in `table`, which is the root or one of its partitions.
    pub(super) fn all(&self, table: &Opened) -> impl Iterator<Item = (usize, sys::Datum)> {
        self.datums.iter().filter_map(|&(column, datum)| {
            if table.oid() == self.root.oid() {
                return Some((column, datum));
            }
            let above = self.root.attribute(column);
            // SAFETY: a name is a C string.
            let number = unsafe { sys::get_attnum(table.oid(), above.attname.data.as_ptr()) };
            let column = usize::try_from(number - 1).ok()?;
            // It may have been detached and altered since the root's partitions were listed.
            (table.attribute(column).atttypid == above.atttypid).then_some((column, datum))
        })
    }

    pub(super) fn get(&self, table: &Opened, column: usize) -> Option<sys::Datum> {
        self.all(table).find(|(other, _)| *other == column).map(|(_, datum)| datum)
    }
}
