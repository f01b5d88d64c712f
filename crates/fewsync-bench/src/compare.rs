//! Runs side by side.

use crate::{Report, StepResult};

/// A run, and what to call it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Labelled {
    /// Any text.
    pub label: String,
    /// The run.
    pub report: Report,
}

impl Labelled {
    /// Names a run.
    pub fn new(label: impl Into<String>, report: Report) -> Self {
        Self { label: label.into(), report }
    }

    /// The step with this name, if the run has it.
    pub fn step(&self, name: &str) -> Option<&StepResult> {
        self.report.results.iter().find(|result| result.name == name)
    }

    /// A step's rate as a multiple of `first`'s. A step that missed its write rate has none.
    pub fn ratio_to(&self, first: &Self, name: &str) -> Option<f64> {
        let rate =
            |run: &Self| Some(run.step(name).filter(|step| step.is_comparable())?.ops_per_second);
        Some(rate(self)? / rate(first)?).filter(|ratio| ratio.is_finite())
    }
}

/// The steps of any run, in the order in which they first appear.
pub fn step_names(runs: &[Labelled]) -> Vec<&str> {
    let mut seen = std::collections::HashSet::new();
    let names = runs.iter().flat_map(|run| &run.report.results).map(|result| &*result.name);
    names.filter(|name| seen.insert(*name)).collect()
}

/// What makes the runs' ratios doubtful.
pub fn caveats(runs: &[Labelled]) -> Vec<String> {
    let mut caveats = Vec::new();
    for run in runs {
        let (label, report, first) = (&run.label, &run.report, &runs[0].report);
        if report.benchmark != first.benchmark {
            caveats.push(format!("{label} is a different benchmark from the first run"));
        }
        for name in ["rows", "clients"] {
            if let Some((own, firsts)) =
                report.settings.get(name).zip(first.settings.get(name)).filter(|(a, b)| a != b)
            {
                caveats.push(format!("{label} has {own} {name}, and the first run has {firsts}"));
            }
        }
        let missed = report.results.iter().filter(|result| !result.is_comparable());
        caveats.extend(missed.map(|result| {
            format!(
                "{label} missed the write rate of {}, so that score is not compared",
                result.name
            )
        }));
        caveats.extend(report.error.iter().map(|error| format!("{label} stopped early: {error}")));
    }
    caveats
}
