//! One comparison, and whether it meets its target.

use std::fmt;

use serde::{Deserialize, Serialize};

pub const HEADER: &str = "| Case | Baseline | Measured | Ratio | Target | Result |";
pub const RULE: &str = "|---|--:|--:|--:|--:|---|";

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    Seconds,
    /// Transactions a second.
    PerSecond,
    CpuSeconds,
    Megabytes,
}

impl Unit {
    /// A cost is stated as a share of the baseline's, and anything else as a speed-up.
    fn is_cost(self) -> bool {
        matches!(self, Self::CpuSeconds | Self::Megabytes)
    }

    /// The median, and the range if there is one.
    fn summarize(self, samples: &[f64]) -> String {
        let (digits, unit) = match self {
            Self::Seconds | Self::CpuSeconds => (2, "s"),
            Self::PerSecond => (0, "TPS"),
            Self::Megabytes => (0, "MB"),
        };
        let middle = format!("{:.digits$} {unit}", median(samples));
        match samples {
            [least, .., most] => format!("{middle} ({least:.digits$}–{most:.digits$})"),
            _ => middle,
        }
    }
}

/// Where a row appears in the plots.
#[derive(Clone, Serialize, Deserialize)]
pub enum Plotted {
    Headline { series: String },
    Scaling { series: String, workers: u32 },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    case: String,
    unit: Unit,
    against: String,
    /// Sorted, as is `measured`.
    baseline: Vec<f64>,
    measured: Vec<f64>,
    target: Option<f64>,
    /// What misses the target whatever the ratio is.
    spoiled_by: Option<String>,
    pub(super) plotted: Option<Plotted>,
}

impl Row {
    pub fn new<T>(
        case: &str,
        unit: Unit,
        baseline: &[T],
        measured: &[T],
        figure: impl Fn(&T) -> Option<f64>,
    ) -> Self {
        let [baseline, measured] = [baseline, measured].map(|runs| {
            let mut samples: Vec<_> = runs.iter().filter_map(&figure).collect();
            samples.sort_by(f64::total_cmp);
            samples
        });
        let (case, against) = (case.to_owned(), "stock".to_owned());
        Self {
            case,
            unit,
            against,
            baseline,
            measured,
            target: None,
            spoiled_by: None,
            plotted: None,
        }
    }

    /// Names the baseline, where that is not stock apply.
    pub fn against(self, baseline: &str) -> Self {
        Self { against: baseline.to_owned(), ..self }
    }

    pub fn target(self, ratio: f64) -> Self {
        Self { target: Some(ratio), ..self }
    }

    pub fn spoiled(self, by: &str) -> Self {
        Self { spoiled_by: Some(by.to_owned()), ..self }
    }

    pub fn simulated(self) -> Self {
        Self { case: format!("{}, slow rows (simulation)", self.case), ..self }
    }

    pub fn headline(self, series: &str) -> Self {
        Self { plotted: Some(Plotted::Headline { series: series.replace('`', "") }), ..self }
    }

    pub fn scaling(self, series: &str, workers: u32) -> Self {
        Self { plotted: Some(Plotted::Scaling { series: series.to_owned(), workers }), ..self }
    }

    pub(super) fn is_measured(&self) -> bool {
        !self.measured.is_empty() && self.baseline.first().is_some_and(|least| *least > 0.0)
    }

    pub(super) fn ratio(&self) -> f64 {
        let (baseline, measured) = (median(&self.baseline), median(&self.measured));
        if self.unit == Unit::Seconds { baseline / measured } else { measured / baseline }
    }

    fn verdict(&self) -> String {
        let is_met = |target| {
            if self.unit.is_cost() { self.ratio() <= target } else { self.ratio() >= target }
        };
        match (self.target, &self.spoiled_by) {
            (None, reason) => reason.clone().unwrap_or_default(),
            (Some(_), Some(reason)) => format!("**missed**: {reason}"),
            (Some(target), None) if is_met(target) => "met".to_owned(),
            (Some(_), None) => "**missed**".to_owned(),
        }
    }
}

/// The cells under [`HEADER`].
impl fmt::Display for Row {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (bound, ratio): (_, fn(f64) -> String) = if self.unit.is_cost() {
            ("≤", |ratio| format!("{:.0}%", ratio * 100.0))
        } else {
            ("≥", |ratio| format!("{ratio:.2}x"))
        };
        write!(
            out,
            "| {} | {}: {} | {} | {} | {} | {} |",
            self.case,
            self.against,
            self.unit.summarize(&self.baseline),
            self.unit.summarize(&self.measured),
            ratio(self.ratio()),
            self.target.map(|target| format!("{bound} {}", ratio(target))).unwrap_or_default(),
            self.verdict()
        )
    }
}

fn median(sorted: &[f64]) -> f64 {
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(unit: Unit, target: f64) -> Row {
        Row::new("case", unit, &[9.0, 4.0, 3.0], &[1.0, 3.0], |sample| Some(*sample)).target(target)
    }

    #[test]
    fn a_row_quotes_medians_and_ranges() {
        assert_eq!(
            row(Unit::Seconds, 2.0).to_string(),
            "| case | stock: 4.00 s (3.00–9.00) | 2.00 s (1.00–3.00) | 2.00x | ≥ 2.00x | met |"
        );
    }

    #[test]
    fn a_target_is_judged_in_the_direction_of_its_unit() {
        assert_eq!(row(Unit::Seconds, 2.1).verdict(), "**missed**");
        assert_eq!(row(Unit::PerSecond, 0.9).verdict(), "**missed**");
        assert_eq!(row(Unit::CpuSeconds, 0.75).verdict(), "met");
        assert_eq!(row(Unit::CpuSeconds, 0.4).verdict(), "**missed**");
        assert_eq!(row(Unit::Seconds, 1.0).spoiled("why").verdict(), "**missed**: why");
    }
}
