//! The cases, each on a new log.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fewsync_disk::AlignedBuf;
use serde_json::Map;

use super::case::Work;
use super::{Case, LogEngine, OpenLog, Settings};
use crate::bare::noise;
use crate::cases::Cases;
use crate::meter::{Length, Meter, Worker};
use crate::{Error, Observer, Report, Result, StepResult, scratch_dir};

const COMMIT_BYTES: usize = 1 << 10;
const BULK_BYTES: usize = 128 << 10;

/// Records begin at one of this many places in the noise, so that neighbours differ.
const VARIETY: usize = 251;

/// A stream reports its progress, and times an append, once in this many bytes.
const REPORT_BYTES: usize = 64 << 10;

/// Runs the cases. The report holds those that finished, even if the run then failed.
pub fn run(
    open: OpenLog<'_>,
    settings: &Settings,
    observer: &mut Observer<'_>,
) -> (Report, Result<()>) {
    let Settings { ref dir, bytes, time, .. } = *settings;
    let cases = Cases { dir, bytes, time, observer, described: Map::new() };
    cases.run("log", &settings.cases, |cases, case| Run { open, cases }.case(case))
}

struct Run<'r, 'a, 'o> {
    open: OpenLog<'r>,
    cases: &'r mut Cases<'a, 'o>,
}

/// Records of one size.
struct Records(AlignedBuf, usize);

impl Records {
    fn new(size: usize) -> Self {
        Self(noise(size + VARIETY), size)
    }

    fn get(&self, number: u64) -> &[u8] {
        &self.0[(number % VARIETY as u64) as usize..][..self.1]
    }

    fn count_in(&self, bytes: u64) -> u64 {
        bytes.div_ceil(self.1 as u64)
    }

    /// Only a stream that is `scored` adds to the meter.
    fn stream(&self, log: &dyn LogEngine, bytes: u64, meter: &Meter, scored: bool) -> Result<()> {
        let (count, every) = (self.count_in(bytes), self.count_in(REPORT_BYTES as u64));
        let (mut watch, mut handed_over) = (meter.stopwatch(), None::<Instant>);
        let numbers = (0..count).take_while(|_| meter.check().is_ok());
        log.stream(&mut numbers.map(|number| {
            handed_over.take().into_iter().for_each(|began| watch.record(began.elapsed()));
            if scored && number % every == 0 {
                let records = every.min(count - number);
                meter.count(records, records * self.1 as u64);
                handed_over = Some(Instant::now());
            }
            self.get(number)
        }))?;
        meter.check()
    }

    fn commit(
        &self,
        log: &dyn LogEngine,
        meter: &Meter,
        mut goes_on: impl FnMut() -> bool,
    ) -> Result<()> {
        let mut watch = meter.stopwatch();
        for number in 0.. {
            watch.time(|| log.commit(self.get(number)))?;
            meter.count(1, self.1 as u64);
            meter.check()?;
            if !goes_on() {
                break;
            }
        }
        Ok(())
    }

    /// With `in_order`, each record must be the next of a stream.
    fn verify(&self, log: &dyn LogEngine, expected: u64, in_order: bool) -> Result<()> {
        let (mut count, mut are_right) = (0, true);
        let was_read = log.read(&mut |record| {
            let mut numbers = if in_order { count..count + 1 } else { 0..VARIETY as u64 };
            are_right &= numbers.any(|number| {
                record.first() == self.get(number).first() && record == self.get(number)
            });
            count += 1;
        })?;
        if was_read && (count, are_right) != (expected, true) {
            return Err(Error::Wrong(format!(
                "the log's {count} records are not the {expected} that were appended"
            )));
        }
        Ok(())
    }
}

impl Run<'_, '_, '_> {
    fn case(&mut self, case: Case) -> Result<StepResult> {
        let bytes = self.cases.bytes;
        match case.0 {
            Work::BareCommit => self.cases.bare_commit(&case.to_string()),
            Work::BareStream => self.cases.bare_stream(&case.to_string()),
            Work::Commit { threads } => {
                self.on_new_log(None, |run, log| run.commits(case, log, threads))
            }
            Work::Stream { size, reused } => self
                .on_new_log(reused.then_some(2 * bytes), |run, log| {
                    run.stream(case, log, size, reused)
                }),
            Work::BehindStream => {
                self.on_new_log(Some(2 * bytes), |run, log| run.behind_stream(case, log))
            }
        }
    }

    fn on_new_log(
        &mut self,
        kept_bytes: Option<u64>,
        work: impl FnOnce(&mut Self, &dyn LogEngine) -> Result<StepResult>,
    ) -> Result<StepResult> {
        let dir = scratch_dir(self.cases.dir)?;
        let log = (self.open)(dir.path(), kept_bytes)?;
        self.cases.described = log.settings();
        work(self, &*log)
    }

    fn commits(&mut self, case: Case, log: &dyn LogEngine, threads: usize) -> Result<StepResult> {
        let (records, time, began) = (&Records::new(COMMIT_BYTES), self.cases.time, Instant::now());
        let worker = |_| -> Worker<'_> {
            Box::new(move |meter| records.commit(log, meter, || began.elapsed() < time))
        };
        let result =
            self.measure(case, log, Length::Time(time), (0..threads).map(worker).collect())?;
        records.verify(log, result.ops, threads == 1).map(|()| result)
    }

    fn stream(
        &mut self,
        case: Case,
        log: &dyn LogEngine,
        size: usize,
        reused: bool,
    ) -> Result<StepResult> {
        let (records, bytes) = (Records::new(size), self.cases.bytes);
        let mut once = || {
            let worker: Worker<'_> = Box::new(|meter| records.stream(log, bytes, meter, true));
            self.measure(case, log, Length::Ops(records.count_in(bytes)), vec![worker])
        };
        if reused {
            once()?;
            log.clear()?;
        }
        let result = once()?;
        records.verify(log, result.ops, true).map(|()| result)
    }

    /// One thread commits, a millisecond apart, while another appends streams as fast as it can.
    fn behind_stream(&mut self, case: Case, log: &dyn LogEngine) -> Result<StepResult> {
        let (small, bulk) = (Records::new(COMMIT_BYTES), Records::new(BULK_BYTES));
        let (bytes, time) = (self.cases.bytes, self.cases.time);
        let (began, streams) = (Instant::now(), AtomicBool::new(true));
        let streamer: Worker<'_> = Box::new(|meter| {
            let mut outcome = Ok(());
            while outcome.is_ok() && began.elapsed() < time {
                outcome = log.clear().and_then(|()| bulk.stream(log, bytes, meter, false));
            }
            streams.store(false, Relaxed);
            outcome
        });
        let committer: Worker<'_> = Box::new(|meter| {
            small.commit(log, meter, || {
                std::thread::sleep(Duration::from_millis(1));
                streams.load(Relaxed)
            })
        });
        self.measure(case, log, Length::Time(time), vec![streamer, committer])
    }

    fn measure(
        &mut self,
        case: Case,
        log: &dyn LogEngine,
        length: Length,
        workers: Vec<Worker<'_>>,
    ) -> Result<StepResult> {
        self.cases.measure(&case.to_string(), &|| log.counts(), length, workers)
    }
}
