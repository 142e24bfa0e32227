//! One user of the subscriber, and the statements with which it does its chores.

use std::thread;

use fastrand::Rng;
use pg_test::{Database, Session, SqlState};
use postgres::Error;

use super::chore::Chore;
use super::indexes;
use crate::differential::chance::{one_in, pick};
use crate::differential::schema::Table;

/// Marks the indexes that are no part of the schema.
const IS_EXTRA: &str = "index.relname ~ '^extra_'";
const MAX_EXTRA_INDEXES: usize = 3;

pub struct User<'a> {
    rng: Rng,
    tables: &'a [Table],
    session: Session,
    /// Further sessions, which get in the way of a concurrent build.
    bystanders: [Session; 3],
}

impl<'a> User<'a> {
    pub fn new(rng: Rng, subscriber: &Database, tables: &'a [Table]) -> Self {
        let connect = || {
            let mut session = subscriber.session();
            // A prepared transaction or an open stream keeps its locks until apply gets further,
            // and apply may be queued behind this session.
            session.execute("SET lock_timeout = '400ms'");
            session
        };
        Self { rng, tables, session: connect(), bystanders: [(); 3].map(|()| connect()) }
    }

    /// Whether the chore got done. Fails on any error but one that concurrency explains.
    pub fn attempt(&mut self, chore: Chore) -> bool {
        let table = self.table_for(chore);
        self.run(chore, table).unwrap_or_else(|error| {
            assert!(is_contention(&error), "{chore:?} on {}: {error:?}", table.name);
            false
        })
    }

    fn table_for(&mut self, chore: Chore) -> &'a Table {
        let favors_plain = !one_in(&mut self.rng, 3);
        let has_triggers = self.tables.iter().any(Table::has_trigger);
        let suits = |table: &&Table| match chore {
            Chore::Reattach => table.is_partitioned(),
            Chore::DeclareTriggers => table.has_trigger() || !has_triggers,
            Chore::RebuildKey if !table.has_key() => false,
            _ if favors_plain => table.is_plain(),
            _ => true,
        };
        let candidates: Vec<_> = self.tables.iter().filter(suits).collect();
        pick(&mut self.rng, &candidates)
    }

    /// Several statements in one string are one transaction, so apply sees no step in between.
    fn run(&mut self, chore: Chore, table: &Table) -> Result<bool, Error> {
        let rng = &mut self.rng;
        let name = &table.name;
        let leaves = table.leaves();
        let position = rng.usize(..leaves.len());
        let leaf = &leaves[position];
        let either = pick(rng, &[name, leaf]);
        let pause = rng.u32(5..60);

        let sql = match chore {
            Chore::BuildIndex => return self.build_index(table, leaf),
            Chore::RebuildIndex => return self.rebuild_index(table, leaf, "true"),
            Chore::RebuildKey => {
                return self.rebuild_index(table, leaf, "(indisprimary OR indisreplident)");
            }
            Chore::DropIndex => return self.drop_index_beyond(table, 0),
            Chore::Rewrite => {
                self.prepare_to_discard(table)?;
                format!("ALTER TABLE {name} ALTER part TYPE int USING part + 0")
            }
            Chore::VacuumFull => {
                self.prepare_to_discard(table)?;
                format!("VACUUM FULL {either}")
            }
            Chore::Vacuum => format!("VACUUM (FREEZE {}) {either}", rng.bool()),
            Chore::Analyze => format!("ANALYZE {either}"),
            Chore::AlterColumns => {
                let add = pick(rng, &["", ", ADD spare int", ", ADD spare text"]);
                format!("ALTER TABLE {name} DROP IF EXISTS spare {add}")
            }
            Chore::AlterCheck => {
                let add =
                    if one_in(rng, 4) { ", ADD CONSTRAINT sane CHECK (val >= 0)" } else { "" };
                format!("ALTER TABLE {name} DROP CONSTRAINT IF EXISTS sane {add}")
            }
            Chore::AlterStorage => {
                let action = match rng.u32(..3) {
                    0 => format!("SET (fillfactor = {})", rng.u32(10..=100)),
                    1 => format!("ALTER val SET STATISTICS {}", rng.u32(..100)),
                    _ => format!(
                        "ALTER body SET STORAGE {}",
                        pick(rng, &["MAIN", "EXTERNAL", "EXTERNAL"])
                    ),
                };
                format!("ALTER TABLE {leaf} {action}")
            }
            Chore::Rename if rng.bool() => format!(
                "ALTER TABLE {name} RENAME val TO away; ALTER TABLE {name} RENAME away TO val"
            ),
            Chore::Rename => format!(
                "ALTER TABLE {either} RENAME TO {either}_away;
                 ALTER TABLE {either}_away RENAME TO {either}"
            ),
            Chore::Reattach => format!(
                "ALTER TABLE {name} DETACH PARTITION {leaf};
                 ALTER TABLE {name} ATTACH PARTITION {leaf} {}",
                Table::partition_bound(position)
            ),
            Chore::Grant => {
                let (verb, preposition) = pick(rng, &[("GRANT", "TO"), ("REVOKE", "FROM")]);
                let privilege = pick(rng, &["SELECT", "UPDATE (val)", "ALL"]);
                // GRANT locks nothing, so under any apply it could make a TRUNCATE fail.
                format!(
                    "LOCK ONLY {either} IN SHARE UPDATE EXCLUSIVE MODE;
                     {verb} {privilege} ON {either} {preposition} visitor"
                )
            }
            Chore::DeclareTriggers if one_in(rng, 4) => {
                format!("SELECT parallel_apply.reset_table_option('{either}')")
            }
            Chore::DeclareTriggers => format!(
                "SELECT parallel_apply.set_table_option('{either}', 'triggers', '{}')",
                pick(rng, table.true_declarations())
            ),
            Chore::TemporaryTable => format!(
                "CREATE TEMP TABLE scratch (id int PRIMARY KEY, body text) ON COMMIT DROP;
                 INSERT INTO scratch VALUES (1, ''); {}",
                sleep(pause)
            ),
            Chore::HoldSnapshot => format!(
                "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM {name}; {}",
                sleep(4 * pause)
            ),
            Chore::HoldRows => format!("{}; {}", lock_rows(either), sleep(pause)),
        };
        self.session.try_rows(&sql)?;
        // Without a break, apply would seldom get to use what it has cached.
        self.session.execute(&sleep(2 * pause));
        Ok(true)
    }

    /// Checks the indexes while they can still show that apply has missed one.
    fn prepare_to_discard(&mut self, table: &Table) -> Result<(), Error> {
        indexes::check(&mut self.session, table)?;
        indexes::drop_invalid(&mut self.session, table)
    }

    fn build_index(&mut self, table: &Table, leaf: &str) -> Result<bool, Error> {
        self.drop_index_beyond(table, MAX_EXTRA_INDEXES - 1)?;
        let (kind, definition) = match self.rng.u32(..16) {
            0 => ("", "USING hash (val)"),
            1 => ("", "((val % 7))"),
            2 => ("", "(id) WHERE val > 0"),
            3..6 if table.has_key() => ("UNIQUE", "(id, part, val)"),
            _ => {
                ("", pick(&mut self.rng, &["(val)", "(id)", "(tag, val)", "(part) INCLUDE (val)"]))
            }
        };
        let index = format!("extra_{}", self.rng.u64(..));
        let sql = format!("CREATE {kind} INDEX CONCURRENTLY {index} ON {leaf} {definition}");
        self.build(table, leaf, &sql)
    }

    /// Rebuilds an index that meets `condition`, if there is one.
    ///
    /// It is never that of a TOAST table: PostgreSQL's own code for writing a value can find
    /// neither the old nor the new one valid while they are swapped, and raises an error.
    fn rebuild_index(&mut self, table: &Table, leaf: &str, condition: &str) -> Result<bool, Error> {
        let condition = format!("indrelid = '{leaf}'::regclass AND indisvalid AND {condition}");
        let candidates = indexes::list(&mut self.session, table, &condition)?;
        let Some(index) = self.rng.choice(candidates) else { return Ok(false) };
        self.build(table, leaf, &format!("REINDEX INDEX CONCURRENTLY {index}"))
    }

    /// Drops an extra index, if there are more than `kept`.
    fn drop_index_beyond(&mut self, table: &Table, kept: usize) -> Result<bool, Error> {
        self.prepare_to_discard(table)?;
        let extras = indexes::list(&mut self.session, table, IS_EXTRA)?;
        if extras.len() <= kept {
            return Ok(false);
        }
        let index = &extras[self.rng.usize(..extras.len())];
        self.session.try_rows(&format!("DROP INDEX CONCURRENTLY {index}"))?;
        Ok(true)
    }

    /// Runs a concurrent build, most often with bystanders that draw out its phases.
    ///
    /// A writer delays the build until apply is waiting for a locked row, so that the index becomes
    /// ready for inserts in the middle of a change. An old snapshot then keeps it from becoming
    /// valid, so that many changes follow which only apply can put in it.
    fn build(&mut self, table: &Table, leaf: &str, sql: &str) -> Result<bool, Error> {
        self.prepare_to_discard(table)?;
        let beat = self.rng.u32(10..25);
        let scripts = [
            format!("LOCK {leaf} IN ROW EXCLUSIVE MODE; {}", sleep(2 * beat)),
            format!("{}; {}; {}", sleep(beat), lock_rows(leaf), sleep(3 * beat)),
            sleep(8 * beat),
        ];
        let is_crowded = !one_in(&mut self.rng, 5);
        thread::scope(|scope| {
            let bystanders = self.bystanders.iter_mut().zip(&scripts).filter(|_| is_crowded);
            for (bystander, script) in bystanders {
                scope.spawn(move || {
                    if let Err(error) = bystander.try_rows(script) {
                        assert!(is_contention(&error), "{script}: {error:?}");
                    }
                });
            }
            self.session.execute(&sleep(beat / 4));
            self.session.try_rows(sql)
        })?;
        // Later updates and deletes would soon remove the rows that it lacks.
        indexes::check(&mut self.session, table)?;
        Ok(true)
    }
}

/// Locks the rows that the load changes most. Those of its bulk statements have no `body`.
fn lock_rows(table: &str) -> String {
    format!("SELECT FROM {table} WHERE body IS NOT NULL FOR UPDATE SKIP LOCKED")
}

fn sleep(milliseconds: u32) -> String {
    format!("SELECT pg_sleep({milliseconds} / 1000.0)")
}

fn is_contention(error: &Error) -> bool {
    let expected = [
        SqlState::LOCK_NOT_AVAILABLE,
        SqlState::T_R_DEADLOCK_DETECTED,
        // A row that was to be locked has moved to another partition.
        SqlState::T_R_SERIALIZATION_FAILURE,
    ];
    error.code().is_some_and(|code| expected.contains(code))
}
