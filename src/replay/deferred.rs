//! Fires the deferred triggers of a replay before it returns, under its user and its settings.

use crate::pg::query::is_true;
use crate::pg::text::{Text, text};
use crate::pg::{fresh, statement};

/// Only those that fire on a replica are named, so that the caller's own foreign keys stay deferred.
/// A name stands for all the constraints in its schema that have it.
pub fn fire() {
    let names = fresh::rows(
        "SELECT format('%s.%I', c.connamespace::regnamespace, c.conname), bool_and(c.condeferred)
         FROM pg_constraint c
         WHERE (c.connamespace, c.conname) IN (
                   SELECT connamespace, conname
                   FROM pg_trigger JOIN pg_constraint own ON own.oid = tgconstraint
                   WHERE tginitdeferred AND tgenabled IN ('A', 'R'))
           AND c.conrelid <> 0 AND has_schema_privilege(c.connamespace, 'USAGE')
           AND NOT pg_is_other_temp_schema(c.connamespace)
         GROUP BY 1",
    );
    set(names.iter(), "IMMEDIATE");
    set(names.iter().filter(|[_, is_deferred]| is_true(is_deferred)), "DEFERRED");
}

fn set<'n>(names: impl Iterator<Item = &'n [Text; 2]>, mode: &str) {
    let names = Text::join(names.map(|[name, _]| name.clone()), ", ");
    if !names.is_empty() {
        statement::execute(text!["SET CONSTRAINTS ", names, " ", mode]);
    }
}
