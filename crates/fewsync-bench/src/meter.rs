//! Runs the threads of one step, and measures it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use parking_lot::Mutex;

use crate::machine::{self, Disk};
use crate::{EngineCounts, Error, Latency, PerOp, Result, StepResult};

const TICK: Duration = Duration::from_millis(200);
const TICKS_PER_SECOND: u32 = 5;

/// How far a run has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// A step is under way.
    #[non_exhaustive]
    Running {
        /// Its name.
        step: &'a str,
        /// Its operations so far.
        ops: u64,
        /// How much of it is done, from 0 to 1, if that is known.
        fraction: Option<f64>,
    },
    /// Work that is not timed, such as checking answers.
    Between(&'a str),
    /// A step has ended, and its answers were right.
    Finished(&'a StepResult),
}

/// Hears of progress a few times a second, and gives `false` to stop the run.
pub type Observer<'a> = dyn FnMut(Progress<'_>) -> bool + 'a;

/// When a step will end.
#[derive(Clone, Copy)]
pub(crate) enum Length {
    Ops(u64),
    Time(Duration),
    Unknown,
}

/// What a step's threads report to.
pub(crate) struct Meter {
    ops: AtomicU64,
    payload_bytes: AtomicU64,
    stopped: AtomicBool,
    nanoseconds: Mutex<Histogram<u64>>,
}

pub(crate) type Worker<'a> = Box<dyn FnOnce(&Meter) -> Result<()> + Send + 'a>;

fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(1 << 46, 3).expect("the bounds are valid")
}

impl Meter {
    /// Fails once another thread has, or the observer has asked to stop.
    pub(crate) fn check(&self) -> Result<()> {
        if self.stopped.load(Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }

    pub(crate) fn count(&self, ops: u64, payload_bytes: u64) {
        self.ops.fetch_add(ops, Relaxed);
        self.payload_bytes.fetch_add(payload_bytes, Relaxed);
    }

    pub(crate) fn stopwatch(&self) -> Stopwatch<'_> {
        Stopwatch { meter: self, nanoseconds: Vec::new() }
    }
}

/// One thread's response times, which join the step's a few hundred at a time.
pub(crate) struct Stopwatch<'a> {
    meter: &'a Meter,
    nanoseconds: Vec<u64>,
}

impl Stopwatch<'_> {
    pub(crate) fn time<T>(&mut self, statement: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let result = statement();
        self.record(began.elapsed());
        result
    }

    pub(crate) fn record(&mut self, time: Duration) {
        self.nanoseconds.push(time.as_nanos() as u64);
        if self.nanoseconds.len() == 256 {
            self.hand_in();
        }
    }

    fn hand_in(&mut self) {
        let mut all = self.meter.nanoseconds.lock();
        self.nanoseconds.drain(..).for_each(|time| all.saturating_record(time));
    }
}

impl Drop for Stopwatch<'_> {
    fn drop(&mut self) {
        self.hand_in();
    }
}

/// Where a step's other figures come from.
pub(crate) struct Instruments<'a> {
    pub(crate) disk: Option<Disk>,
    pub(crate) engine: &'a dyn Fn() -> EngineCounts,
}

impl Instruments<'_> {
    pub(crate) fn measure(
        &self,
        name: &str,
        length: Length,
        workers: Vec<Worker<'_>>,
        observer: &mut Observer<'_>,
    ) -> Result<StepResult> {
        let meter = Meter {
            ops: 0.into(),
            payload_bytes: 0.into(),
            stopped: false.into(),
            nanoseconds: Mutex::new(histogram()),
        };
        let disk_counts = || self.disk.as_ref().and_then(Disk::counts);
        let (engine_before, disk_before, cpu_before) =
            ((self.engine)(), disk_counts(), machine::cpu_seconds());
        let began = Instant::now();
        let rates = supervise(&meter, workers, began, &mut |ops| {
            let fraction = match length {
                Length::Ops(total) => Some(ops as f64 / total as f64),
                Length::Time(total) => Some(began.elapsed().div_duration_f64(total)),
                Length::Unknown => None,
            };
            observer(Progress::Running {
                step: name,
                ops,
                fraction: fraction.map(|done| done.min(1.0)),
            })
        })?;
        let seconds = began.elapsed().as_secs_f64();
        let (engine, ops, payload) =
            ((self.engine)(), meter.ops.into_inner(), meter.payload_bytes.into_inner());
        let since = |field: fn(&EngineCounts) -> Option<u64>| {
            field(&engine)?.checked_sub(field(&engine_before)?)
        };
        let device = machine::traffic(disk_before, disk_counts());
        let cpu_seconds = machine::cpu_seconds().zip(cpu_before).map(|(now, before)| now - before);
        Ok(StepResult {
            name: name.into(),
            ops,
            seconds,
            ops_per_second: ops as f64 / seconds,
            mib_per_second: (payload > 0).then(|| payload as f64 / f64::from(1 << 20) / seconds),
            syncs: since(|counts| counts.syncs),
            bytes_written: since(|counts| counts.bytes_written),
            bytes_read: since(|counts| counts.bytes_read),
            latency_us: Latency::of(&meter.nanoseconds.into_inner()),
            device,
            per_op: PerOp::of(ops, cpu_seconds, &device),
            ops_by_second: rates,
            cpu_seconds,
            peak_resident_bytes: engine.peak_resident_bytes,
            disk_bytes: engine.disk_bytes,
            background_writes: None,
            commits: None,
        })
    }
}

/// Runs the workers to their end, and gives the operations of each whole second.
fn supervise(
    meter: &Meter,
    workers: Vec<Worker<'_>>,
    began: Instant,
    go_on: &mut dyn FnMut(u64) -> bool,
) -> Result<Vec<u64>> {
    struct StopOnPanic<'a>(&'a Meter);
    impl Drop for StopOnPanic<'_> {
        fn drop(&mut self) {
            self.0.stopped.fetch_or(std::thread::panicking(), Relaxed);
        }
    }
    std::thread::scope(|scope| {
        let (sender, outcomes) = mpsc::channel();
        for worker in workers {
            let sender = sender.clone();
            scope.spawn(move || sender.send(worker(StopOnPanic(meter).0)));
        }
        drop(sender);
        let (mut rates, mut counted, mut ticks, mut failure) = (Vec::new(), 0, 1, None);
        loop {
            match outcomes
                .recv_timeout((began + TICK * ticks).saturating_duration_since(Instant::now()))
            {
                Ok(outcome) => failure = failure.or(outcome.err()),
                Err(RecvTimeoutError::Disconnected) => return failure.map_or(Ok(rates), Err),
                Err(RecvTimeoutError::Timeout) => {
                    let ops = meter.ops.load(Relaxed);
                    if ticks % TICKS_PER_SECOND == 0 {
                        rates.push(ops - std::mem::replace(&mut counted, ops));
                    }
                    ticks += 1;
                    failure = failure.or((!go_on(ops)).then_some(Error::Interrupted));
                }
            }
            meter.stopped.fetch_or(failure.is_some(), Relaxed);
        }
    })
}
