//! Random tables. All have the same published columns, and differ in everything else.

use std::iter::repeat_with;

use fastrand::Rng;

use super::chance::{one_in, pick};

const PARTITIONS: usize = 3;

/// How the subscriber finds a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Identity {
    PrimaryKey,
    CompositeKey,
    UniqueIndex,
    /// The whole old row is sent, and there is a primary key.
    FullWithKey,
    /// The whole old row is sent, and rows may be identical.
    FullWithoutKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum KeyType {
    Int,
    Text,
    Uuid,
    /// Equal keys differ in their number of decimals.
    Numeric,
}

/// Something that only the subscriber's table has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Extra {
    DroppedColumn,
    DefaultColumn,
    GeneratedColumn,
    SecondaryIndex,
    Partitions,
    AuditTrigger(Triggers),
}

/// The most that is true of a table's trigger, and what is declared at first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Triggers {
    Serial,
    Ordered,
    Independent,
}

/// The log that all `ordered` triggers share.
pub const SHARED_AUDIT: &str = "shared_audit";

#[derive(Debug)]
pub struct Table {
    pub name: String,
    identity: Identity,
    key_type: KeyType,
    unique_tag: bool,
    extras: Vec<Extra>,
    subscriber_order: [usize; 5],
}

impl Table {
    pub fn random(rng: &mut Rng, number: u32, two_phase: bool) -> Self {
        use Identity::*;
        let mut identity = pick(
            rng,
            &[PrimaryKey, PrimaryKey, CompositeKey, UniqueIndex, FullWithKey, FullWithoutKey],
        );
        // Any apply would wait for ever on picking the copy of a row that a prepared one has locked.
        if two_phase && identity == FullWithoutKey {
            identity = FullWithKey;
        }
        let keyless = identity == FullWithoutKey;
        // Without a key, which of two equal rows with different spellings changes is left open.
        let key_types = [KeyType::Int, KeyType::Text, KeyType::Uuid, KeyType::Numeric];
        let key_type = pick(rng, &key_types[..if keyless { 3 } else { 4 }]);
        let unique_tag = !keyless && one_in(rng, 3);

        let triggers = pick(rng, &[Triggers::Serial, Triggers::Ordered, Triggers::Independent]);
        let extras = [
            (Extra::DroppedColumn, 3, true),
            // The whole row would never match, for lack of this column's value.
            (Extra::DefaultColumn, 3, !keyless),
            (Extra::GeneratedColumn, 3, !keyless),
            (Extra::SecondaryIndex, 2, true),
            // Every unique index of a partitioned table must hold the partition key.
            (Extra::Partitions, 3, !unique_tag && identity != UniqueIndex),
            (Extra::AuditTrigger(triggers), 8, true),
        ];
        let extras = extras
            .into_iter()
            .filter(|&(_, rarity, possible)| possible && one_in(rng, rarity))
            .map(|(extra, ..)| extra)
            .collect();
        let mut subscriber_order = [0, 1, 2, 3, 4];
        rng.shuffle(&mut subscriber_order);
        Self {
            name: format!("t{number}"),
            identity,
            key_type,
            unique_tag,
            extras,
            subscriber_order,
        }
    }

    /// A random table that [is plain](Self::is_plain).
    pub fn plain(rng: &mut Rng, number: u32) -> Self {
        repeat_with(|| Self::random(rng, number, false)).find(Self::is_plain).unwrap()
    }

    /// A random table that has partitions on the subscriber.
    pub fn partitioned(rng: &mut Rng, number: u32, two_phase: bool) -> Self {
        repeat_with(|| Self::random(rng, number, two_phase)).find(Self::is_partitioned).unwrap()
    }

    /// A random table that has a trigger of this kind.
    pub fn audited(rng: &mut Rng, number: u32, two_phase: bool, triggers: Triggers) -> Self {
        let is_wanted = |table: &Self| table.triggers() == Some(triggers);
        repeat_with(|| Self::random(rng, number, two_phase)).find(is_wanted).unwrap()
    }

    /// Whether it has a key, no partitions, and nothing that runs code for a row. Workers keep the
    /// most state for such a table.
    pub fn is_plain(&self) -> bool {
        use Extra::*;
        let is_elaborate =
            |extra| matches!(extra, &(GeneratedColumn | Partitions | AuditTrigger(_)));
        self.has_key() && !self.extras.iter().any(is_elaborate)
    }

    pub fn is_partitioned(&self) -> bool {
        self.extras.contains(&Extra::Partitions)
    }

    pub fn has_trigger(&self) -> bool {
        self.triggers().is_some()
    }

    pub fn triggers(&self) -> Option<Triggers> {
        self.extras.iter().find_map(|extra| match extra {
            Extra::AuditTrigger(triggers) => Some(*triggers),
            _ => None,
        })
    }

    /// The values of the option `triggers` that are true of it. The last allows the most.
    pub fn true_declarations(&self) -> &'static [&'static str] {
        match self.triggers() {
            Some(Triggers::Serial) => &["serial"],
            Some(Triggers::Ordered) => &["serial", "ordered"],
            Some(Triggers::Independent) | None => &["serial", "ordered", "independent"],
        }
    }

    pub fn has_key(&self) -> bool {
        self.identity != Identity::FullWithoutKey
    }

    /// The tables that hold its rows on the subscriber: its partitions in order, or else itself.
    pub fn leaves(&self) -> Vec<String> {
        if self.is_partitioned() {
            (0..PARTITIONS).map(|position| format!("{}_{position}", self.name)).collect()
        } else {
            vec![self.name.clone()]
        }
    }

    pub fn partition_bound(position: usize) -> String {
        format!("FOR VALUES WITH (MODULUS {PARTITIONS}, REMAINDER {position})")
    }

    /// The value of `id` that stands for the integer expression `number`.
    pub fn key(&self, rng: &mut Rng, number: &str) -> String {
        match self.key_type {
            KeyType::Int => number.to_owned(),
            KeyType::Text => format!("'key ' || {number}"),
            KeyType::Uuid => format!("md5({number}::text)::uuid"),
            KeyType::Numeric => format!("round({number}::numeric, {})", rng.u8(..3)),
        }
    }

    fn columns(&self) -> [String; 5] {
        [
            format!("id {:?} NOT NULL", self.key_type),
            "part int NOT NULL".to_owned(),
            format!("tag int {}", if self.unique_tag { "UNIQUE" } else { "" }),
            "val int NOT NULL".to_owned(),
            "body text STORAGE EXTERNAL".to_owned(),
        ]
    }

    fn identity_ddl(&self) -> String {
        let actions = match self.identity {
            Identity::PrimaryKey => "ADD PRIMARY KEY (id)".to_owned(),
            Identity::CompositeKey => "ADD PRIMARY KEY (part, id)".to_owned(),
            Identity::UniqueIndex => format!(
                "ADD CONSTRAINT {0}_identity UNIQUE (id), REPLICA IDENTITY USING INDEX {0}_identity",
                self.name
            ),
            Identity::FullWithKey => "ADD PRIMARY KEY (id), REPLICA IDENTITY FULL".to_owned(),
            Identity::FullWithoutKey => "REPLICA IDENTITY FULL".to_owned(),
        };
        format!("ALTER TABLE {} {actions};", self.name)
    }

    pub fn publisher_ddl(&self) -> String {
        format!(
            "CREATE TABLE {} ({}); {}",
            self.name,
            self.columns().join(", "),
            self.identity_ddl()
        )
    }

    pub fn subscriber_ddl(&self) -> String {
        let name = &self.name;
        let columns = self.columns();
        let mut columns = self.subscriber_order.map(|column| columns[column].as_str()).to_vec();
        let mut partitioning = "";
        let mut more = self.identity_ddl();
        for extra in &self.extras {
            match extra {
                Extra::DroppedColumn => {
                    columns.insert(1, "gone int");
                    more += &format!("ALTER TABLE {name} DROP gone;");
                }
                Extra::DefaultColumn => columns.insert(0, "mark text NOT NULL DEFAULT 'local'"),
                Extra::GeneratedColumn => {
                    columns.push("digest text GENERATED ALWAYS AS (md5(body || val::text)) STORED")
                }
                Extra::SecondaryIndex => more += &format!("CREATE INDEX ON {name} (val, id);"),
                Extra::Partitions => {
                    partitioning = "PARTITION BY HASH (id)";
                    for (position, leaf) in self.leaves().iter().enumerate() {
                        let bound = Self::partition_bound(position);
                        more += &format!("CREATE TABLE {leaf} PARTITION OF {name} {bound};");
                    }
                }
                Extra::AuditTrigger(triggers) => more += &audit_ddl(name, *triggers),
            }
        }
        format!("CREATE TABLE {name} ({}) {partitioning}; {more}", columns.join(", "))
    }
}

/// Numbers every change, so that a reordered, folded or repeated one shows. The numbers count the
/// changes of the table, of all `ordered` tables, or of one key.
fn audit_ddl(table: &str, triggers: Triggers) -> String {
    let (audit, series) = match triggers {
        Triggers::Serial => (format!("{table}_audit"), "''"),
        Triggers::Ordered => (SHARED_AUDIT.to_owned(), "''"),
        Triggers::Independent => (
            format!("{table}_audit"),
            "coalesce(NEW.part || ' ' || NEW.id, OLD.part || ' ' || OLD.id)",
        ),
    };
    format!(
        "CREATE TABLE IF NOT EXISTS {audit}
           (series text, position int, source text, operation text, old_val int, new_val int);
         CREATE INDEX IF NOT EXISTS {audit}_order ON {audit} (series, position);
         CREATE FUNCTION {table}_note() RETURNS trigger LANGUAGE plpgsql AS $$
         BEGIN
           INSERT INTO public.{audit}
           SELECT {series}, coalesce(max(position), 0) + 1, '{table}', TG_OP, OLD.val, NEW.val
           FROM public.{audit} WHERE series = {series};
           RETURN NULL;
         END $$ SET enable_seqscan = off;
         CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON {table}
           FOR EACH ROW EXECUTE FUNCTION {table}_note();
         ALTER TABLE {table} ENABLE REPLICA TRIGGER note;"
    )
}
