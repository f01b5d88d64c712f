//! Runs several cases in turn, again and again, so that a machine's drift falls on all alike.

use clap::builder::RangedI64ValueParser;
use fewsync_bench::{Labelled, Report};

use super::results::Files;
use crate::{Result, output};

pub struct Rounds {
    labels: Vec<String>,
    count: u16,
}

impl Rounds {
    pub fn parser() -> RangedI64ValueParser<u16> {
        clap::value_parser!(u16).range(1..=1000)
    }

    pub fn new(labels: impl Iterator<Item = String>, count: u16) -> Self {
        let given: Vec<_> = labels.collect();
        let label = |(number, label): (usize, &String)| match given[..number]
            .iter()
            .filter(|earlier| *earlier == label)
            .count()
        {
            0 => label.clone(),
            earlier => format!("{label} ({})", earlier + 1),
        };
        Self { labels: given.iter().enumerate().map(label).collect(), count }
    }

    /// Reports the medians. `run` gives a case's report and outcome. After a failure, what has
    /// finished is still reported.
    pub fn run(
        &self,
        files: &Files,
        mut run: impl FnMut(usize) -> Result<(Report, Result)>,
    ) -> Result {
        let mut reports = vec![Vec::new(); self.labels.len()];
        let outcome = (1..=self.count).try_for_each(|round| {
            let mut order: Vec<_> = (0..self.labels.len()).collect();
            if round % 2 == 0 {
                order.reverse();
            }
            order.into_iter().try_for_each(|case| {
                output::tell(format_args!(
                    "{}, round {round} of {}:",
                    self.labels[case], self.count
                ));
                let (report, outcome) = run(case)?;
                reports[case].push(report);
                outcome
            })
        });
        let runs = self.labels.iter().zip(reports);
        let runs: Vec<_> =
            runs.filter_map(|(label, rounds)| Labelled::median(label, rounds)).collect();
        let reported = if runs.is_empty() { Ok(()) } else { files.report_many(&runs) };
        outcome.and(reported)
    }
}
