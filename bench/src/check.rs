//! Comparing data quickly enough to do it after every run.

use pg_test::{Database, assert_same_tables};

/// The size and a hash of each of some tables on the publisher.
pub struct Expected {
    source: Database,
    tables: Vec<String>,
    digests: Vec<String>,
}

impl Expected {
    pub fn of_schemas(source: &Database, schemas: &[&str]) -> Self {
        let tables = source.rows(&format!(
            "SELECT oid::regclass FROM pg_class
             WHERE relkind = 'r' AND relnamespace = ANY ('{{{}}}'::regnamespace[])",
            schemas.join(",")
        ));
        Self::of_tables(source, tables)
    }

    pub fn of_tables(source: &Database, tables: Vec<String>) -> Self {
        assert!(!tables.is_empty(), "there is no table to compare");
        Self { source: source.clone(), digests: digests(source, &tables), tables }
    }

    pub fn assert_matches(&self, copy: &Database) {
        if digests(copy, &self.tables) != self.digests {
            // This is slower, and shows the rows that differ.
            assert_same_tables(&self.source, copy, &self.tables);
            panic!("the publisher's data changed during the run");
        }
    }
}

fn digests(database: &Database, tables: &[String]) -> Vec<String> {
    let mut session = database.session();
    let digest = |table| format!("SELECT count(*), sum(hash_record_extended(t, 0)) FROM {table} t");
    tables.iter().map(|table| session.query(&digest(table))).collect()
}
