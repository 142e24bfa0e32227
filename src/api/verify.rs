//! `verify`.

use super::checks::{require_preloaded, require_primary, required};
use super::subscriptions;
use crate::pg::function::{Call, Rows, sql_function};
use crate::pg::text::{Text, text};
use crate::verify::{self, Comparison, Difference, Kind, Outcome, Verdict};

sql_function!(parallel_apply_verify, verify);

fn verify(call: &mut Call) {
    require_preloaded();
    let subscription = subscriptions::owned(&required(call.text(0), "subscription"));
    let tables =
        call.relations(1).map(|tables| required(Option::<Vec<_>>::from_iter(tables), "tables"));
    require_primary("verify");
    let mut rows = call.rows();
    verify::run(&subscription, tables.as_deref(), |outcome| push(&mut rows, outcome));
}

fn push(rows: &mut Rows<'_>, Outcome { relid, is_readable, result }: Outcome) {
    const NOT_COMPARED: &str = "not compared";
    let Comparison { verdict, mut reason, rows: counts, lsn } = match result {
        Ok(comparison) => comparison,
        Err(reason) => {
            return rows.push(&[("relid", &relid), ("result", &NOT_COMPARED), ("reason", &reason)]);
        }
    };
    let (result, differences) = match verdict {
        Verdict::Equal => ("equal", Some(text!["[]"])),
        Verdict::Differs(differences) if is_readable => ("differs", Some(json(&differences))),
        Verdict::Differs(_) => {
            reason = Some(text!["keys are shown only to a user who may read the table"]);
            ("differs", None)
        }
        Verdict::Undecided { .. } => (NOT_COMPARED, None),
    };
    rows.push(&[
        ("relid", &relid),
        ("result", &result),
        ("reason", &reason),
        ("publisher_rows", &counts[0]),
        ("subscriber_rows", &counts[1]),
        ("lsn", &lsn),
        ("differences", &differences),
    ]);
}

fn json(differences: &[Difference]) -> Text {
    let objects = differences.iter().map(|Difference { kind, key }| {
        let kind = match kind {
            Kind::Missing => "missing",
            Kind::Extra => "extra",
            Kind::Changed => "changed",
        };
        text!["{\"key\":", key, ",\"kind\":\"", kind, "\"}"]
    });
    text!["[", Text::join(objects, ","), "]"]
}
