//! What a comparison finds. Names are as SQL must spell them, unless they are a [`Name`].

use hashbrown::HashMap;

use super::hazard::Hazard;
use super::side::Name;
use super::width::Loss;
use crate::pg::Oid;
use crate::pg::text::Text;

#[derive(Default)]
pub struct Comparison {
    /// In an order in which they can be mended.
    pub differences: Vec<Difference>,
    pub hazards: Vec<Hazard>,
    /// For each published table that is here, whether the publisher sends whole old rows.
    pub sends_old_rows: HashMap<Oid, bool>,
    /// For the same, what keeps an update from having the TOAST values that it leaves unchanged.
    pub withholds_toast: HashMap<Oid, WithheldToast>,
}

#[derive(Default)]
pub struct WithheldToast {
    /// The publisher's tables that need `REPLICA IDENTITY FULL`.
    pub tables: Vec<Name>,
    /// A column that is not published, so that the publisher would then refuse to update them.
    pub unpublished: Option<Text>,
}

pub enum Difference {
    MissingPublication(Text),
    /// A missing table or column needs it.
    MissingType {
        name: Text,
        create: Option<Text>,
    },
    MissingLabels(MissingLabels),
    MissingTable(MissingTable),
    /// A relation of another kind has the name of a published table.
    NotATable {
        relid: Oid,
        table: Text,
    },
    MissingColumn(MissingColumn),
    Listed(ListedColumns),
    /// The publisher sends a column that is computed here.
    GeneratedColumn {
        relid: Oid,
        table: Text,
        column: Text,
    },
    /// The publisher does not send a column that is `NOT NULL` here, and has no default.
    RequiredColumn {
        relid: Oid,
        table: Text,
        column: Text,
        is_in_key: bool,
    },
    NarrowerType(NarrowerType),
    /// A column is sent in binary, in a form that its type here does not have.
    BinaryMismatch {
        relid: Oid,
        table: Text,
        column: Text,
        ours: Text,
        theirs: Text,
    },
    Key(KeyProblem),
    /// With whether any of them may have rows here.
    Unsubscribed {
        tables: Vec<(Oid, Text)>,
        have_rows: bool,
    },
    /// They are subscribed.
    Unpublished(Vec<(Oid, Text)>),
    UnloggedTable {
        table: Name,
        is_partition: bool,
        has_identity: bool,
    },
    MaterializedView(Name),
    LargeObjects,
}

pub struct MissingLabels {
    /// A table that has a column of the type, if one is here.
    pub relid: Option<Oid>,
    pub name: Name,
    pub labels: Vec<Text>,
    pub add: Text,
    /// The statement to run instead, if one of them may have been renamed on the publisher.
    pub rename: Option<Text>,
}

pub struct MissingTable {
    pub table: Name,
    /// The table here that its rows are sent to, if they are not sent under its own name.
    pub root: Option<(Oid, Name)>,
    pub create: Text,
    /// A type that must be made or mended first.
    pub awaits: Option<Text>,
}

pub struct MissingColumn {
    /// The table to which it can be added.
    pub relid: Oid,
    pub table: Text,
    /// Not quoted.
    pub column: Text,
    pub add: Text,
    pub awaits: Option<Text>,
    pub old_rows: OldRows,
    /// Whether the publisher identifies rows by it, other than by sending them whole.
    pub is_in_key: bool,
}

/// Some of the names in a table's option `dropped_columns`.
pub struct ListedColumns {
    pub relid: Oid,
    /// Not quoted, and never empty.
    pub columns: Vec<Text>,
    pub listing: Listing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Listing {
    /// The table here has them.
    Kept,
    /// Only the publisher has them.
    Sent,
    /// They may be in changes that are yet to be applied.
    Draining,
    LeftOver,
}

/// What the rows that are here already have in a missing column on the publisher.
pub enum OldRows {
    /// NULL, or there are no such rows.
    Nothing,
    /// The default in the statement.
    Default,
    /// Values that will not be sent.
    Unknown,
    /// Perhaps those of another column here, which this statement renames.
    Renamed(Text),
}

pub struct NarrowerType {
    pub relid: Oid,
    pub table: Text,
    /// Not quoted.
    pub column: Text,
    pub ours: Text,
    pub theirs: Text,
    pub loss: Loss,
    pub alter: Text,
    /// Whether PostgreSQL would refuse that, because of what depends on the column.
    pub is_pinned: bool,
}

pub struct KeyProblem {
    pub relid: Option<Oid>,
    pub table: Text,
    /// The table under whose name its changes are sent.
    pub published: Name,
    pub fault: KeyFault,
    pub mend: Option<Mend>,
}

pub enum KeyFault {
    /// The publisher refuses to update or delete, for want of a replica identity.
    NoIdentity,
    /// It refuses, because this column of the identity is not published.
    IdentityNotPublished(Text),
    /// It refuses, because a row filter uses this column, which is not in the identity.
    FilterBeyondIdentity(Text),
    /// There is no key here, and the publisher does not send whole rows.
    NoKey,
    /// The publisher does not send the old value of this column of the key here.
    KeyNotSent(Text),
    /// This partition of the publisher's logs less of an old row than its root promises, and than
    /// apply needs.
    PartitionSendsLess(Text),
    /// There is no key here, and this column cannot be compared.
    NoEquality { column: Text, type_name: Text },
}

pub enum Mend {
    Here(Text),
    OnPublisher(Text),
}
