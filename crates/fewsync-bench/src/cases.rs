//! What the benchmarks that are lists of cases have in common.

use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use serde_json::{Map, Value};

use crate::bare::{ReservedFile, WrittenFile};
use crate::machine::{self, Disk};
use crate::meter::{Instruments, Length, Worker};
use crate::{EngineCounts, Error, Observer, Progress, Report, Result, StepResult};

/// The sizes of the appends of a stream.
pub(crate) const SIZES: [usize; 4] = [1 << 10, 8 << 10, 128 << 10, 1 << 20];
pub(crate) const MAX_SIZE: usize = 64 << 20;

/// Fails unless a stream can have `bytes`, and a timed case last `time`.
pub(crate) fn validate(bytes: u64, time: Duration) -> Result<()> {
    if !(1..=1 << 40).contains(&bytes) {
        return Err(Error::Setup("a stream must be from 1 byte to 1 TiB".into()));
    }
    validate_time(time)
}

pub(crate) fn validate_time(time: Duration) -> Result<()> {
    if time.is_zero() || time > Duration::from_secs(86_400) {
        let problem = "a case must last more than zero seconds, and at most a day";
        return Err(Error::Setup(problem.into()));
    }
    Ok(())
}

pub(crate) fn check_within(what: &str, number: u64, range: RangeInclusive<u64>) -> Result<()> {
    if range.contains(&number) {
        return Ok(());
    }
    let (least, most) = range.into_inner();
    Err(Error::Setup(format!("the number of {what} must be from {least} to {most}, not {number}")))
}

/// Tells the observer of work that is not timed.
pub(crate) fn tell(observer: &mut Observer<'_>, what: &str) -> Result<()> {
    if observer(Progress::Between(what)) { Ok(()) } else { Err(Error::Interrupted) }
}

/// Adds a step to `results`, and tells the observer, which may stop the run.
pub(crate) fn record(
    result: StepResult,
    results: &mut Vec<StepResult>,
    observer: &mut Observer<'_>,
) -> Result<()> {
    let goes_on = observer(Progress::Finished(&result));
    results.push(result);
    if goes_on { Ok(()) } else { Err(Error::Interrupted) }
}

/// The report of a run on the disk under `dir`.
pub(crate) fn report(
    benchmark: &str,
    settings: Map<String, Value>,
    dir: &Path,
    results: Vec<StepResult>,
    outcome: &Result<()>,
) -> Report {
    Report {
        format_version: Report::FORMAT_VERSION,
        benchmark: benchmark.into(),
        settings: settings.into(),
        machine: machine::describe(Some(dir)),
        results,
        error: outcome.as_ref().err().map(Error::to_string),
    }
}

/// A run under way.
pub(crate) struct Cases<'a, 'o> {
    pub(crate) dir: &'a Path,
    pub(crate) bytes: u64,
    pub(crate) time: Duration,
    pub(crate) observer: &'a mut Observer<'o>,
    /// The settings of what is measured.
    pub(crate) described: Map<String, Value>,
}

impl Cases<'_, '_> {
    /// The report holds the cases that finished, even if the run then failed.
    pub(crate) fn run<C: Copy>(
        mut self,
        benchmark: &str,
        cases: &[C],
        mut run_one: impl FnMut(&mut Self, C) -> Result<StepResult>,
    ) -> (Report, Result<()>) {
        let mut results = Vec::new();
        let outcome = validate(self.bytes, self.time).and_then(|()| {
            cases.iter().try_for_each(|case| {
                let result = run_one(&mut self, *case)?;
                record(result, &mut results, self.observer)
            })
        });
        self.described.insert("bytes".into(), self.bytes.into());
        self.described.insert("seconds".into(), self.time.as_secs_f64().into());
        (report(benchmark, self.described, self.dir, results, &outcome), outcome)
    }

    pub(crate) fn measure(
        &mut self,
        name: &str,
        engine: &dyn Fn() -> EngineCounts,
        length: Length,
        workers: Vec<Worker<'_>>,
    ) -> Result<StepResult> {
        Instruments { disk: Disk::under(self.dir), engine }.measure(
            name,
            length,
            workers,
            self.observer,
        )
    }

    pub(crate) fn bare_commit(&mut self, name: &str) -> Result<StepResult> {
        let (file, time) = (WrittenFile::create(self.dir)?, self.time);
        self.measure(
            name,
            &EngineCounts::default,
            Length::Time(time),
            vec![Box::new(|meter| file.commit_pages(time, meter))],
        )
    }

    pub(crate) fn bare_stream(&mut self, name: &str) -> Result<StepResult> {
        let file = ReservedFile::create(self.dir, self.bytes)?;
        self.measure(
            name,
            &EngineCounts::default,
            Length::Ops(self.bytes >> 20),
            vec![Box::new(|meter| file.stream(meter))],
        )
    }
}
