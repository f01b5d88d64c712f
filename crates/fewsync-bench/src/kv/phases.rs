//! Runs the phases one after another, with no rest in between.

use std::time::{Duration, Instant};

use fastrand::Rng;

use super::data::{Data, KEY_BYTES, Slot};
use super::ycsb::Ycsb;
use super::{KvEngine, Phase, Reader, Settings, Writer};
use crate::cases::{self, tell};
use crate::machine::Disk;
use crate::meter::{Instruments, Length, Meter, Worker};
use crate::{Observer, Report, Result, StepResult};

/// Reading the clock takes a few percent of a lookup, so of quick operations one in this many is timed.
const SAMPLED: u64 = 32;

/// With larger values no operation is quick.
const SAMPLED_VALUE_BYTES: usize = 4096;

/// No phase adds more than this share of the load, so that all engines are left with much the same data.
const ADDED_SHARE: u64 = 8;

/// Loads an empty engine and runs the phases. The report holds those that finished with right answers.
pub fn run(
    engine: &dyn KvEngine,
    settings: &Settings,
    observer: &mut Observer<'_>,
) -> (Report, Result<()>) {
    let mut run = Run { engine, settings, observer, results: Vec::new() };
    let outcome = settings.validate().and_then(|()| run.all_phases());
    let mut described = engine.settings();
    described.insert("key_bytes".into(), KEY_BYTES.into());
    described.insert("value_bytes".into(), settings.value_bytes.into());
    described.insert("batch".into(), settings.batch.unwrap_or(settings.rows).into());
    (run.report("kv", described, &outcome), outcome)
}

pub(super) struct Run<'a, 'o> {
    pub(super) engine: &'a dyn KvEngine,
    pub(super) settings: &'a Settings,
    pub(super) observer: &'a mut Observer<'o>,
    pub(super) results: Vec<StepResult>,
}

/// Repeats `step` for at most `time`. It times one in `sampled`.
pub(super) fn repeat(
    meter: &Meter,
    time: Duration,
    sampled: u64,
    mut step: impl FnMut() -> Result<Step>,
) -> Result<()> {
    let (mut watch, began) = (meter.stopwatch(), Instant::now());
    loop {
        let mut done = watch.time(&mut step)?;
        for _ in 1..sampled {
            if done.is_last {
                break;
            }
            let next = step()?;
            done = Step { ops: done.ops + next.ops, ..next };
        }
        meter.count(done.ops, 0);
        meter.check()?;
        if done.is_last || began.elapsed() >= time {
            return Ok(());
        }
    }
}

/// What one repetition did.
pub(super) struct Step {
    pub(super) ops: u64,
    pub(super) is_last: bool,
}

impl Run<'_, '_> {
    pub(super) fn measure(
        &mut self,
        name: &str,
        length: Length,
        workers: Vec<Worker<'_>>,
    ) -> Result<()> {
        let instruments =
            Instruments { disk: Disk::under(&self.settings.dir), engine: &|| self.engine.counts() };
        let result = instruments.measure(name, length, workers, self.observer)?;
        cases::record(result, &mut self.results, self.observer)
    }

    pub(super) fn report(
        self,
        benchmark: &str,
        mut described: serde_json::Map<String, serde_json::Value>,
        outcome: &Result<()>,
    ) -> Report {
        let settings = self.settings;
        described.insert("rows".into(), settings.rows.into());
        described.insert("seed".into(), settings.seed.into());
        described.insert("seconds".into(), settings.time.as_secs_f64().into());
        cases::report(benchmark, described, &settings.dir, self.results, outcome)
    }

    fn sampled(&self) -> u64 {
        if self.settings.value_bytes <= SAMPLED_VALUE_BYTES { SAMPLED } else { 1 }
    }

    fn all_phases(&mut self) -> Result<()> {
        let settings = self.settings;
        let (data, rng) = (&mut Data::new(settings), &mut Rng::with_seed(settings.seed));
        self.in_batches("load", settings.rows, data, Data::add)?;
        for &phase in Phase::ALL.iter().filter(|phase| settings.phases.contains(phase)) {
            self.phase(phase, data, rng)?;
        }
        tell(self.observer, "checking")?;
        self.engine.read(&mut |reader| data.scan(None, usize::MAX, reader).map(drop))
    }

    fn phase(&mut self, phase: Phase, data: &mut Data, rng: &mut Rng) -> Result<()> {
        let (engine, time, name) = (self.engine, self.settings.time, &phase.name());
        let short_scan = |data: &Data, slot, reader: &mut dyn Reader| {
            data.scan(Some(slot), 10, reader).map(drop)
        };
        let worker: Worker<'_> = match phase {
            Phase::Commit => return self.commits(name, data, 1000, 1, true),
            Phase::Batch => return self.commits(name, data, 100, 1000, true),
            Phase::Unsynced => return self.commits(name, data, 50_000, 1, false),
            Phase::Get => return self.reads(name, data, vec![rng.fork()], Data::get),
            Phase::GetOnTwo => {
                return self.reads(name, data, vec![rng.fork(), rng.fork()], Data::get);
            }
            Phase::ShortScan => return self.reads(name, data, vec![rng.fork()], short_scan),
            Phase::Remove => {
                return self.in_batches(name, self.settings.rows / 2, data, Data::remove);
            }
            Phase::WholeScan => Box::new(|meter| {
                engine.read(&mut |reader| {
                    let scan =
                        || Ok(Step { ops: data.scan(None, usize::MAX, reader)?, is_last: false });
                    repeat(meter, time, 1, scan)
                })
            }),
            Phase::Ycsb(letter) => {
                let ycsb = Ycsb::new(letter, data);
                let last = data.live.end + self.settings.rows / ADDED_SHARE;
                let sampled = self.sampled();
                Box::new(move |meter| {
                    repeat(meter, time, sampled, || {
                        ycsb.step(engine, data, rng)?;
                        Ok(Step { ops: 1, is_last: data.live.end == last })
                    })
                })
            }
        };
        self.measure(name, Length::Time(time), vec![worker])
    }

    fn in_batches(
        &mut self,
        name: &str,
        count: u64,
        data: &mut Data,
        change: fn(&mut Data, &mut dyn Writer) -> Result<()>,
    ) -> Result<()> {
        let (engine, batch) = (self.engine, self.settings.batch.unwrap_or(count));
        let pieces =
            |all: u64, most: u64| (0..all.div_ceil(most)).map(move |n| most.min(all - n * most));
        let worker = |meter: &Meter| {
            pieces(count, batch).try_for_each(|entries| {
                engine.write(true, &mut |writer| {
                    for changes in pieces(entries, 1024) {
                        (0..changes).try_for_each(|_| change(data, writer))?;
                        meter.count(changes, 0);
                        meter.check()?;
                    }
                    Ok(())
                })
            })
        };
        self.measure(name, Length::Ops(count), vec![Box::new(worker)])
    }

    /// Up to `most` commits that each add `entries`.
    fn commits(
        &mut self,
        name: &str,
        data: &mut Data,
        most: u64,
        entries: u64,
        is_durable: bool,
    ) -> Result<()> {
        let (engine, Settings { rows, time, .. }) = (self.engine, self.settings);
        let total = (most * entries).min(rows / ADDED_SHARE);
        let last = data.live.end + total;
        let commit = || {
            let ops = entries.min(last - data.live.end);
            engine.write(is_durable, &mut |writer| (0..ops).try_for_each(|_| data.add(writer)))?;
            Ok(Step { ops, is_last: data.live.end == last })
        };
        self.measure(
            name,
            Length::Ops(total),
            vec![Box::new(|meter| repeat(meter, *time, 1, commit))],
        )
    }

    /// Reads from random keys, on a thread for each generator. Each thread keeps one view.
    fn reads(
        &mut self,
        name: &str,
        data: &Data,
        generators: Vec<Rng>,
        read: fn(&Data, Slot, &mut dyn Reader) -> Result<()>,
    ) -> Result<()> {
        let (engine, time, sampled) = (self.engine, self.settings.time, self.sampled());
        let worker = |mut rng: Rng| -> Worker<'_> {
            Box::new(move |meter| {
                engine.read(&mut |reader| {
                    repeat(meter, time, sampled, || {
                        read(data, data.random_slot(&mut rng), reader)?;
                        Ok(Step { ops: 1, is_last: false })
                    })
                })
            })
        };
        self.measure(name, Length::Time(time), generators.into_iter().map(worker).collect())
    }
}
