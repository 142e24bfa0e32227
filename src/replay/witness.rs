//! Asks the publisher whether a transaction still has the last word on its rows, where the local
//! ones cannot tell.
//!
//! If a row there is as the transaction leaves it, writing that here loses none of the publisher's
//! changes. Values are compared there, as its own types print them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use pgoutput::Value;

use super::change::{COLUMN_COUNT, Change, Dropped, hex};
use super::history;
use super::refusal::Objections;
use super::stored::Stored;
use super::tables::Touched;
use crate::pg::cursor::Cursor;
use crate::pg::error::{Level, Report};
use crate::pg::query::{self, is_true};
use crate::pg::subscription::Readiness;
use crate::pg::text::{Text, text};
use crate::pg::transaction::Open;
use crate::pg::{SqlState, context, fresh, memory, privilege};
use crate::publisher::session::{Failure, Session, invalid_answer};

/// For each answer. Apply may be waiting for the rows meanwhile.
const TIMEOUT: Duration = Duration::from_secs(30);

/// The questions are sent once they are this many, or this long.
const BATCH_ROWS: usize = 5000;
const BATCH_BYTES: usize = 4 << 20;

/// A statement must stay below a gigabyte, even if each byte has to be doubled.
const MOST_IN_A_ROW: usize = 256 << 20;

pub fn ask(
    open: Open<'_>,
    stored: &Stored<'_>,
    tables: &[Touched],
    objections: &mut Objections<'_>,
) {
    let mut session = None;
    for table in tables {
        if was_copied_since(stored, table) {
            objections.add(
                table.subject(),
                text!["has been copied again since the transaction was set aside"],
            );
            continue;
        }
        let reuses_keys = || {
            table.has_new_keys
                && !table.key.is_empty()
                && (table.may_reuse_keys || history::follows_removal(stored, table))
        };
        if !table.is_in_doubt() && !reuses_keys() {
            continue;
        }
        let mut inquiry = Inquiry { stored, table, session: &mut session, objections };
        let Err(failure) = inquiry.run(open) else { continue };
        let reason = &failure.message;
        if table.is_in_doubt() {
            let predicate = "no longer tells when its rows were written, and the publisher could not be asked: ";
            objections.add(table.subject(), text![predicate, reason]);
        } else {
            let message = text![
                "rows of table ",
                table.name,
                " may have been changed on the publisher since"
            ];
            Report::plain(message)
                .detail(text!["It could not be asked: ", reason, "."])
                .log(Level::Warning);
        }
    }
}

fn was_copied_since(stored: &Stored<'_>, table: &Touched) -> bool {
    let subscription = stored.log.subscription().oid;
    !Readiness::of(subscription, table.relid).covers(stored.finish_lsn)
        || !fresh::rows::<1>(text![
            "SELECT 1 FROM pg_subscription_rel WHERE srsubid = ",
            subscription.to_u32(),
            "::oid AND srrelid = ",
            table.relid.to_u32(),
            "::oid AND srsublsn > ",
            stored.lsn()
        ])
        .is_empty()
}

/// A column of the publisher's table.
struct Column {
    type_name: Text,
    /// The function that writes its values in binary.
    send: Text,
    /// Whether it is never NULL, leads to rows by an index, and has its `=` in `pg_catalog`.
    is_comparable: bool,
}

/// Rows that are to be there, or not to be, and that have values for the same columns.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Question {
    is_present: bool,
    /// Each with whether its values are in binary.
    columns: Vec<(Text, bool)>,
}

#[derive(Default)]
struct Batch {
    /// For each question, rows of VALUES. The first value is a position in `keys`.
    questions: BTreeMap<Question, Vec<Text>>,
    keys: Vec<Text>,
    bytes: usize,
}

/// What the transaction has made of a key's row so far: SQL constants, by column.
type Outcome = BTreeMap<Text, (bool, Text)>;

/// About one table.
struct Inquiry<'a, 's> {
    stored: &'a Stored<'a>,
    table: &'a Touched,
    /// It is opened for the first question, and a failure is not tried again.
    session: &'a mut Option<Result<Session, Failure>>,
    objections: &'a mut Objections<'s>,
}

impl Inquiry<'_, '_> {
    fn run(&mut self, open: Open<'_>) -> Result<(), Failure> {
        let sql = history::outcomes(self.stored, self.table);
        let mut steps = self.stored.log.as_owner(|| Cursor::open(open, sql));
        let compared = self.compare_rows(&mut steps);
        steps.close();
        compared?;
        if self.table.has_truncated_in_doubt { self.compare_counts() } else { Ok(()) }
    }

    fn compare_rows(
        &mut self,
        steps: &mut Cursor<'_, { COLUMN_COUNT + 3 }>,
    ) -> Result<(), Failure> {
        let (mut batch, mut outcome, table) = (Batch::default(), Outcome::new(), self.table);
        let mut dropped = Dropped::default();
        while let Some(added) = steps.next(|[is_new, is_put_back, is_last, change @ ..]| {
            let (is_new, change) = (is_true(&is_new.text()), Change::read(change, &mut dropped));
            // An update takes its key away and puts it back, with the values that it has left unchanged.
            if is_new && !is_true(&is_put_back.text()) {
                outcome.clear();
            }
            let is_last = is_true(&is_last.text());
            if is_last && !is_new {
                outcome.clear();
            }
            let values =
                change.values(is_new).filter(|(name, _)| is_new || table.key.contains(name));
            take_in(&mut outcome, values)?;
            if is_last {
                batch.add(is_new, std::mem::take(&mut outcome), change.show(&table.key, is_new));
            }
            Ok::<_, Failure>(())
        }) {
            added?;
            if batch.keys.len() >= BATCH_ROWS || batch.bytes >= BATCH_BYTES {
                context::with_scratch_memory(|| self.send(std::mem::take(&mut batch)))?;
            }
        }
        self.send(batch)
    }

    fn send(&mut self, batch: Batch) -> Result<(), Failure> {
        if batch.keys.is_empty() {
            return Ok(());
        }
        let (source, columns) = self.describe()?;
        let mut script = Text::default();
        for (question, rows) in batch.questions {
            script.push(&question.sql(&source, &columns, &self.table.key, rows)?);
        }
        for [number, reason] in self.rows(script)? {
            let key = query::number(&number).and_then(|number: usize| batch.keys.get(number));
            let reason = match is_true(&reason) {
                true => "has been changed or deleted on the publisher",
                false => "exists again on the publisher",
            };
            self.objections.add(self.table.row(key.ok_or_else(invalid_answer)?), text![reason]);
        }
        Ok(())
    }

    /// A TRUNCATE has taken away rows of any age. The publisher must have none but those left here.
    fn compare_counts(&mut self) -> Result<(), Failure> {
        let (source, _) = self.describe()?;
        let remote = self.rows::<1>(text!["SELECT count(*) FROM ", source])?;
        let local = privilege::as_reader_of(self.table.relid, |name| {
            fresh::rows(text!["SELECT count(*) FROM ", name])
        });
        if remote != local {
            let reason = "is to be truncated, and has other rows on the publisher than the transaction leaves";
            self.objections.add(self.table.subject(), text![reason]);
        }
        Ok(())
    }

    /// The publisher's table as a FROM item, and its columns.
    fn describe(&mut self) -> Result<(Text, HashMap<Text, Column>), Failure> {
        let name = &self.table.name;
        let rows = self.rows::<5>(text![
            "SELECT c.relkind = 'p', attname, format_type(atttypid, atttypmod), typsend,
                    attnotnull AND (typnamespace = 'pg_catalog'::regnamespace OR typtype = 'e')
                    AND EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisunique
                                AND attnum = ANY ((indkey::int2[])[:indnkeyatts - 1]))
             FROM pg_class c JOIN pg_attribute ON attrelid = c.oid JOIN pg_type t ON t.oid = atttypid
             WHERE attnum > 0 AND c.oid = ", query::regclass(name)
        ])?;
        let is_partitioned = rows.iter().any(|[is_partitioned, ..]| is_true(is_partitioned));
        let columns = rows.into_iter().map(|[_, name, type_name, send, is_comparable]| {
            (name, Column { type_name, send, is_comparable: is_true(&is_comparable) })
        });
        Ok((text![if is_partitioned { "" } else { "ONLY " }, name], columns.collect()))
    }

    fn rows<const N: usize>(&mut self, sql: Text) -> Result<Vec<[Text; N]>, Failure> {
        let deadline = Some(Instant::now() + TIMEOUT);
        let connect =
            || Session::open(self.stored.log.subscription(), c"parallel_apply replay", deadline);
        let session = self.session.get_or_insert_with(connect).as_mut().map_err(|it| it.clone())?;
        session.deadline = deadline;
        let rows = session.rows(sql);
        if session.is_busy() {
            *self.session = rows.clone().err().map(Err);
        }
        rows
    }
}

fn take_in<'c>(
    outcome: &mut Outcome,
    values: impl Iterator<Item = (&'c Text, Value<'c>)>,
) -> Result<(), Failure> {
    let mut bytes = 0;
    for (name, value) in values {
        memory::check();
        if let Value::Text(value) | Value::Binary(value) = value {
            bytes += value.len();
        }
        if bytes > MOST_IN_A_ROW {
            return Err(Report::new(
                SqlState::ERRCODE_PROGRAM_LIMIT_EXCEEDED,
                "a row is too large",
            )
            .into());
        }
        let constant = match value {
            Value::Unchanged => continue,
            Value::Null => (false, text!["NULL"]),
            Value::Text(value) => (false, query::literal(&text![value])),
            Value::Binary(value) => (true, text!["'", hex(value), "'"]),
        };
        outcome.insert(name.clone(), constant);
    }
    Ok(())
}

impl Batch {
    fn add(&mut self, is_present: bool, outcome: Outcome, key: Text) {
        let mut row = text!["(", self.keys.len()];
        let columns = outcome.into_iter().map(|(name, (is_binary, constant))| {
            row.push(", ");
            row.push(&constant);
            (name, is_binary)
        });
        let question = Question { is_present, columns: columns.collect() };
        row.push(")");
        self.bytes += row.as_bytes().len();
        self.questions.entry(question).or_default().push(row);
        self.keys.push(key);
    }
}

impl Question {
    /// A statement that gives the number of each row which is not as it should be, and `is_present`.
    fn sql(
        &self,
        source: &Text,
        columns: &HashMap<Text, Column>,
        key: &[Text],
        rows: Vec<Text>,
    ) -> Result<Text, Failure> {
        let mut conditions = vec![text!["true"]];
        for (index, (name, is_binary)) in self.columns.iter().enumerate() {
            let Column { type_name, send, is_comparable } = columns
                .get(name)
                .ok_or_else(|| Report::unfit(text!["it has no column \"", name, "\""]))?;
            let (theirs, ours) =
                (text!["t.", query::identifier(name)], text!["v.column", index + 2]);
            let typed = text!["CAST(", ours, " AS ", type_name, ")"];
            conditions.push(match is_binary {
                true => text![send, "(", theirs, ") = CAST(", ours, " AS bytea)"],
                false if *is_comparable && key.contains(name) => text![theirs, " = ", typed],
                false => {
                    text!["format('%L', ", theirs, ") COLLATE \"C\" = format('%L', ", typed, ")"]
                }
            });
        }
        let (is_present, test) =
            if self.is_present { ("true", "NOT EXISTS") } else { ("false", "EXISTS") };
        Ok(text![
            "SELECT column1, ",
            is_present,
            " FROM (VALUES ",
            Text::join(rows, ", "),
            ") v WHERE ",
            test,
            " (SELECT FROM ",
            source,
            " t WHERE ",
            Text::join(conditions, " AND "),
            ") ORDER BY 1;"
        ])
    }
}
