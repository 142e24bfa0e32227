//! One comparison, and whether it meets its target.

use std::fmt;

use serde::Serialize;

pub const HEADER: &str = "| Case | Baseline | Measured | Ratio | Target | Result |";
pub const RULE: &str = "|---|--:|--:|--:|--:|---|";

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Unit {
    Seconds,
    /// Transactions a second.
    PerSecond,
    ReadsPerSecond,
    CpuSeconds,
    Megabytes,
    Kilobytes,
}

impl Unit {
    /// A cost is stated as a share of the baseline's, and anything else as a speed-up.
    fn is_cost(self) -> bool {
        matches!(self, Self::CpuSeconds | Self::Megabytes | Self::Kilobytes)
    }

    fn ratio(self, ratio: f64) -> String {
        if self.is_cost() { format!("{:.0}%", ratio * 100.0) } else { format!("{ratio:.2}x") }
    }

    /// The median, and the range if there is one.
    fn summarize(self, samples: &[f64]) -> String {
        let (digits, unit) = match self {
            Self::Seconds | Self::CpuSeconds => (2, "s"),
            Self::PerSecond => (0, "TPS"),
            Self::ReadsPerSecond => (0, "reads/s"),
            Self::Megabytes => (0, "MB"),
            Self::Kilobytes => (0, "kB"),
        };
        let middle = format!("{:.digits$} {unit}", median(samples));
        match samples {
            [least, .., most] => format!("{middle} ({least:.digits$}–{most:.digits$})"),
            _ => middle,
        }
    }
}

/// Where a row appears in the plot of speed by number of workers.
#[derive(Clone)]
pub struct Point {
    pub series: &'static str,
    pub workers: u32,
}

#[derive(Clone, Serialize)]
pub struct Row {
    pub(super) case: String,
    pub(super) unit: Unit,
    /// The baseline, where that is not stock apply.
    pub(super) against: Option<&'static str>,
    /// Sorted, as is `measured`.
    baseline: Vec<f64>,
    measured: Vec<f64>,
    target: Option<f64>,
    /// What misses the target whatever the ratio is.
    spoiled_by: Option<String>,
    #[serde(skip)]
    pub(super) point: Option<Point>,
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
        Self {
            case: case.to_owned(),
            unit,
            against: None,
            baseline,
            measured,
            target: None,
            spoiled_by: None,
            point: None,
        }
    }

    pub fn against(self, baseline: &'static str) -> Self {
        Self { against: Some(baseline), ..self }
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

    pub fn scaling(self, series: &'static str, workers: u32) -> Self {
        Self { point: Some(Point { series, workers }), ..self }
    }

    pub fn measured_ratio(&self) -> Option<f64> {
        self.is_measured().then(|| self.ratio())
    }

    pub(super) fn is_measured(&self) -> bool {
        !self.measured.is_empty() && self.baseline.first().is_some_and(|least| *least > 0.0)
    }

    /// Of the baseline, and of what is compared with it.
    pub(super) fn medians(&self) -> (f64, f64) {
        (median(&self.baseline), median(&self.measured))
    }

    pub(super) fn ratio(&self) -> f64 {
        let (baseline, measured) = self.medians();
        if self.unit == Unit::Seconds { baseline / measured } else { measured / baseline }
    }

    /// Three cells: the baseline, what is compared with it, and the ratio.
    pub(super) fn without_target(&self) -> String {
        format!(
            "{}{} | {} | {}",
            self.against.map(|against| format!("{against}: ")).unwrap_or_default(),
            self.unit.summarize(&self.baseline),
            self.unit.summarize(&self.measured),
            self.unit.ratio(self.ratio())
        )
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
        let bound = if self.unit.is_cost() { "≤" } else { "≥" };
        let target = self.target.map(|target| format!("{bound} {}", self.unit.ratio(target)));
        let (figures, target) = (self.without_target(), target.unwrap_or_default());
        write!(out, "| {} | {figures} | {target} | {} |", self.case, self.verdict())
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
            "| case | 4.00 s (3.00–9.00) | 2.00 s (1.00–3.00) | 2.00x | ≥ 2.00x | met |"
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
