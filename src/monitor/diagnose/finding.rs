//! A finding, and the subscription that it is about.

use schedule::resolution::Resolution;

use crate::pg::error::Report;
use crate::pg::query;
use crate::pg::subscription::Subscription;
use crate::pg::text::{Piece, Text, text};
use crate::settings::Settings;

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

    /// A statement that sets one of its options.
    pub fn set_option(&self, option: &str, value: &str) -> Text {
        let name = query::literal(&self.subscription.name);
        text!["SELECT parallel_apply.set_option(", name, ", '", option, "', '", value, "')"]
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

pub struct Finding {
    pub severity: Severity,
    pub problem: Text,
    pub hint: Text,
}

impl Finding {
    pub fn new(severity: Severity, problem: impl Piece, hint: impl Piece) -> Self {
        Self { severity, problem: text![problem], hint: text![hint] }
    }

    pub fn from_report(severity: Severity, report: Report) -> Self {
        Self::new(severity, report.message, report.hint)
    }
}
