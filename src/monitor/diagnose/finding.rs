//! A finding, and the subscription that it is about.

use schedule::resolution::Resolution;

use super::code::Code;
use crate::pg::error::Report;
use crate::pg::subscription::Subscription;
use crate::pg::text::{Piece, Text, text};
use crate::pg::{Oid, query};
use crate::settings::Settings;

/// How many tables a finding names, where one step mends any number.
const TABLES_NAMED: usize = 5;

/// The subscription that is being looked at.
pub struct Subject {
    pub subscription: Subscription,
    pub settings: Settings,
}

impl Subject {
    pub fn new(subscription: Subscription) -> Self {
        Self { settings: Settings::load(subscription.oid), subscription }
    }

    pub fn is_active_active(&self) -> bool {
        self.settings.conflict_resolution == Resolution::LastUpdateWins
    }

    /// The start of a statement that alters the subscription.
    pub fn alter(&self) -> Text {
        text!["ALTER SUBSCRIPTION ", query::identifier(&self.subscription.name)]
    }

    /// A statement that has values sent as text.
    pub fn ask_for_text(&self) -> Text {
        text![self.alter(), " SET (binary = false)"]
    }

    /// A statement that sets one of its options.
    pub fn set_option(&self, option: &str, value: &str) -> Text {
        let name = query::literal(&self.subscription.name);
        text!["SELECT parallel_apply.set_option(", name, ", '", option, "', '", value, "')"]
    }

    /// The statements that its settings need for it to be taken from stock apply.
    pub fn leave_stock(&self) -> Vec<Text> {
        let name = query::literal(&self.subscription.name);
        let workers = text!["SELECT parallel_apply.set_workers(", name, ", 4)"];
        let mut steps = Vec::from_iter((self.settings.workers == 0).then_some(workers));
        if !self.settings.enabled {
            steps.push(text!["ALTER SYSTEM SET parallel_apply.enabled = on"]);
            steps.push(text!["SELECT pg_reload_conf()"]);
        }
        steps
    }

    /// A statement that copies one of its tables again.
    pub fn resync(&self, table: &Text) -> Text {
        let name = query::literal(&self.subscription.name);
        text!["SELECT parallel_apply.resync(", name, ", ", query::literal(table), ")"]
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Something that was asked for does not work.
    Error,
    /// It works, but slowly or at a risk.
    Warning,
    /// It may well be meant so.
    Info,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Info => "info",
        }
    }
}

#[derive(Clone, Copy)]
pub enum RunOn {
    Subscriber,
    Publisher,
}

impl RunOn {
    pub fn name(self) -> &'static str {
        match self {
            Self::Subscriber => "subscriber",
            Self::Publisher => "publisher",
        }
    }
}

pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub problem: Text,
    pub hint: Text,
    pub relid: Option<Oid>,
    /// It runs as one string, and may be run unseen. So it must lose no row, and take no judgement.
    pub statement: Option<(RunOn, Text)>,
    /// A name that is in any error of apply that this causes.
    pub(super) sign: Text,
}

impl Finding {
    pub fn new(code: Code, severity: Severity, problem: impl Piece, hint: impl Piece) -> Self {
        let (problem, hint) = (text![problem], text![hint]);
        Self { code, severity, problem, hint, relid: None, statement: None, sign: Text::default() }
    }

    /// A hint of the form "Run ALTER SYSTEM ..., and ..." gives it its statement.
    pub fn from_report(code: Code, severity: Severity, report: Report) -> Self {
        let hint = str::from_utf8(report.hint.as_bytes()).unwrap_or_default();
        let step = hint.strip_prefix("Run ").and_then(|steps| steps.split(", and ").next());
        let statement = step.filter(|step| step.starts_with("ALTER SYSTEM "));
        let statement = statement.map(|sql| (RunOn::Subscriber, text![sql]));
        Self { statement, ..Self::new(code, severity, report.message, report.hint) }
    }

    pub(super) fn about(self, relid: impl Into<Option<Oid>>) -> Self {
        Self { relid: relid.into(), ..self }
    }

    pub(super) fn here(self, statement: impl Piece) -> Self {
        Self { statement: Some((RunOn::Subscriber, text![statement])), ..self }
    }

    pub(super) fn on_publisher(self, statement: impl Piece) -> Self {
        Self { statement: Some((RunOn::Publisher, text![statement])), ..self }
    }

    pub(super) fn shown_by(self, sign: Text) -> Self {
        Self { sign, ..self }
    }
}

pub(super) fn contains(text: &Text, part: &[u8]) -> bool {
    part.is_empty() || text.as_bytes().windows(part.len()).any(|window| window == part)
}

/// The table if there is only one, and the names of the first few.
pub(super) fn some_of(tables: &[(Oid, Text)]) -> (Option<Oid>, Text) {
    let mut names =
        Text::join(tables.iter().take(TABLES_NAMED).map(|(_, name)| name.clone()), ", ");
    if tables.len() > TABLES_NAMED {
        names.push(&text![" and ", tables.len() - TABLES_NAMED, " more"]);
    }
    (if let [(relid, _)] = tables { Some(*relid) } else { None }, names)
}

/// Whether the extension has yet to be updated from 0.1.0.
pub(super) fn is_extension_old() -> bool {
    let sql = "SELECT FROM pg_extension WHERE extname = 'parallel_apply' AND extversion = '0.1.0'";
    !query::rows::<0>(sql).is_empty()
}

pub(super) fn counted(count: usize, noun: &str) -> Text {
    text![count, " ", noun, if count == 1 { "" } else { "s" }]
}
