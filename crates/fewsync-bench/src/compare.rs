//! Runs side by side.

use crate::{Latency, Report, StepResult};

/// A run, and what to call it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Labelled {
    /// Any text.
    pub label: String,
    /// The run, or the medians of `rounds`.
    pub report: Report,
    /// Each repetition, if there were several.
    pub rounds: Vec<Report>,
}

impl Labelled {
    /// Names a run.
    pub fn new(label: impl Into<String>, report: Report) -> Self {
        Self { label: label.into(), report, rounds: Vec::new() }
    }

    /// Names the repetitions of a run, if there are any. Each step is that of the round with the
    /// median rate, or the slower of the middle two. Each latency is a median of its own, and
    /// the memory and the writers' rate are the worst of any round.
    pub fn median(label: impl Into<String>, rounds: Vec<Report>) -> Option<Self> {
        let mut run = Self::new(label, rounds.first()?.clone());
        run.report.error = rounds.iter().find_map(|round| round.error.clone());
        for step in &mut run.report.results {
            let mut all: Vec<_> = steps_named(&rounds, &step.name).collect();
            all.sort_by(|one, other| one.ops_per_second.total_cmp(&other.ops_per_second));
            let middle = |field: fn(&Latency) -> Option<f64>| {
                let mut times: Vec<_> =
                    all.iter().filter_map(|one| field(&one.latency_us)).collect();
                times.sort_by(f64::total_cmp);
                times.get(times.len() / 2).copied()
            };
            *step = StepResult {
                latency_us: Latency {
                    p50: middle(|times| times.p50),
                    p99: middle(|times| times.p99),
                    p999: middle(|times| times.p999),
                    max: middle(|times| times.max),
                },
                background_writes: all.iter().filter_map(|one| one.background_writes).min_by(
                    |one, other| one.achieved_per_second.total_cmp(&other.achieved_per_second),
                ),
                peak_resident_bytes: all.iter().filter_map(|one| one.peak_resident_bytes).max(),
                ..all[(all.len() - 1) / 2].clone()
            };
        }
        run.rounds = if rounds.len() > 1 { rounds } else { Vec::new() };
        Some(run)
    }

    /// A step's least and greatest rate, if there were several rounds.
    pub fn spread(&self, name: &str) -> Option<(f64, f64)> {
        let rates = || steps_named(&self.rounds, name).map(|step| step.ops_per_second);
        rates().reduce(f64::min).zip(rates().reduce(f64::max))
    }

    /// A step's worst [steadiness](StepResult::steadiness) in any round.
    pub fn steadiness(&self, name: &str) -> Option<f64> {
        let steps = steps_named(&self.rounds, name).chain(self.step(name));
        steps.filter_map(StepResult::steadiness).reduce(f64::min)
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

fn steps_named<'a>(reports: &'a [Report], name: &str) -> impl Iterator<Item = &'a StepResult> {
    reports.iter().flat_map(|report| &report.results).filter(move |step| step.name == name)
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
        for name in [
            "rows",
            "value_bytes",
            "clients",
            "threads",
            "hot_rows",
            "warehouses",
            "memory_bytes",
            "durability",
        ] {
            if let Some((own, firsts)) =
                report.settings.get(name).zip(first.settings.get(name)).filter(|(a, b)| a != b)
            {
                caveats.push(format!("{label} has {name} {own}, and the first run has {firsts}"));
            }
        }
        if report.settings["page_cache"] == true {
            caveats.push(format!("{label} had the page cache besides its own memory"));
        }
        caveats.extend(report.settings["caveat"].as_str().map(|text| format!("{label}: {text}")));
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
