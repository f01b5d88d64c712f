//! Loads a workload's rows, times its transactions, and checks what they left.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::Instant;

use fastrand::Rng;

use super::bank::Bank;
use super::row::check_equal;
use super::tpcc::Tpcc;
use super::{Settings, Txn, TxnEngine, Visit, Workload};
use crate::cases::{self, tell};
use crate::machine::Disk;
use crate::meter::{Instruments, Length, Meter, Worker};
use crate::{Commits, Error, Observer, Report, Result, StepResult};

const BATCH_BYTES: usize = 128 << 10;

/// What the transaction that stays open writes. It is above every workload's keys.
const UNRELATED_KEY: u64 = i64::MAX as u64;

pub(super) type AddRow<'a> = &'a mut dyn FnMut(u64, Vec<u8>) -> Result<()>;
pub(super) type ScanRows<'a> = &'a mut dyn FnMut(Visit<'_>) -> Result<()>;

/// A workload's rows, transactions and checks.
pub(super) trait Mix: Sync {
    /// Makes the first rows, in key order.
    fn load(&self, rng: &mut Rng, add: AddRow<'_>) -> Result<()>;

    /// Does the reads and writes of a transaction, which `thread` and `rng` decide.
    fn transaction(&self, thread: usize, rng: &mut Rng, txn: &mut dyn Txn) -> Result<()>;

    /// Fails unless the rows are what `commits` serial transactions could have left.
    fn verify(&self, scan: ScanRows<'_>, commits: u64) -> Result<()>;
}

/// Runs a workload on an empty engine. The report has one step, unless the run failed.
pub fn run(
    engine: &dyn TxnEngine,
    settings: &Settings,
    observer: &mut Observer<'_>,
) -> (Report, Result<()>) {
    let mut described = engine.settings();
    described.insert("threads".into(), settings.threads.into());
    described.insert("open_transaction".into(), settings.open_transaction.into());
    described.insert("seed".into(), settings.seed.into());
    described.insert("seconds".into(), settings.time.as_secs_f64().into());
    let (name, mix): (_, Box<dyn Mix>) = match settings.workload {
        Workload::Bank { accounts, hot_rows } => {
            described.insert("rows".into(), accounts.into());
            described.insert("hot_rows".into(), hot_rows.into());
            ("bank", Box::new(Bank { accounts, active: hot_rows.unwrap_or(accounts) }))
        }
        Workload::Tpcc { warehouses, items } => {
            described.insert("warehouses".into(), warehouses.into());
            described.insert("items".into(), items.into());
            ("tpcc", Box::new(Tpcc { warehouses, items }))
        }
    };
    let run = Run { engine, settings, name, mix: &*mix };
    let mut results = Vec::new();
    let outcome = run.step(observer).and_then(|step| cases::record(step, &mut results, observer));
    (cases::report("txn", described, &settings.dir, results, &outcome), outcome)
}

struct Run<'a> {
    engine: &'a dyn TxnEngine,
    settings: &'a Settings,
    name: &'a str,
    mix: &'a dyn Mix,
}

impl Run<'_> {
    fn step(&self, observer: &mut Observer<'_>) -> Result<StepResult> {
        self.settings.validate()?;
        if self.settings.open_transaction && !self.engine.overlaps_writes() {
            return Err(Error::Setup(
                "this engine has one writer at a time, so nothing can commit beside an open transaction"
                    .into(),
            ));
        }
        let mut rng = Rng::with_seed(self.settings.seed);
        self.load(&mut rng, observer)?;
        let result = if self.settings.open_transaction {
            beside_open_transaction(self.engine, || self.measure(&mut rng, observer))?
        } else {
            self.measure(&mut rng, observer)?
        };
        tell(observer, "checking")?;
        self.verify(result.ops)?;
        Ok(result)
    }

    fn load(&self, rng: &mut Rng, observer: &mut Observer<'_>) -> Result<()> {
        let (mut batch, mut batch_bytes) = (Vec::new(), 0);
        self.mix.load(rng, &mut |key, value| {
            if batch_bytes >= BATCH_BYTES {
                tell(observer, "loading")?;
                self.engine.load(&batch)?;
                batch.clear();
                batch_bytes = 0;
            }
            batch_bytes += size_of_val(&key) + value.len();
            batch.push((key, value));
            Ok(())
        })?;
        self.engine.load(&batch)?;
        tell(observer, "settling")?;
        self.engine.settle()
    }

    fn measure(&self, rng: &mut Rng, observer: &mut Observer<'_>) -> Result<StepResult> {
        let retries = &AtomicU64::new(0);
        let worker = |thread| -> Worker<'_> {
            let rng = rng.fork();
            Box::new(move |meter| self.work(thread, rng, meter, retries))
        };
        let workers = (0..self.settings.threads).map(worker).collect();
        let length = Length::Time(self.settings.time);
        let instruments =
            Instruments { disk: Disk::under(&self.settings.dir), engine: &|| self.engine.counts() };
        let mut result = instruments.measure(self.name, length, workers, observer)?;
        result.commits = Some(Commits::of(&result, retries.load(Relaxed)));
        Ok(result)
    }

    fn work(&self, thread: usize, mut rng: Rng, meter: &Meter, retries: &AtomicU64) -> Result<()> {
        let (mut watch, began) = (meter.stopwatch(), Instant::now());
        loop {
            // Each try starts from the same seed, so that a retry meets the same rows.
            let (seed, mut tries) = (rng.u64(..), 0);
            watch.time(|| {
                self.engine.transact(&mut |txn| {
                    tries += 1;
                    self.mix.transaction(thread, &mut Rng::with_seed(seed), txn)
                })
            })?;
            if tries > 1 {
                retries.fetch_add(tries - 1, Relaxed);
            }
            meter.count(1, 0);
            meter.check()?;
            if began.elapsed() >= self.settings.time {
                return Ok(());
            }
        }
    }

    fn verify(&self, commits: u64) -> Result<()> {
        let mut unrelated = 0;
        let scan: ScanRows<'_> = &mut |visit| {
            self.engine.scan(&mut |key, value| {
                if key == UNRELATED_KEY {
                    unrelated += 1;
                    return Ok(());
                }
                visit(key, value)
            })
        };
        self.mix.verify(scan, commits)?;
        let expected = self.settings.open_transaction.into();
        check_equal("the number of rows from the open transaction", unrelated, expected)
    }
}

/// Runs `work` between another transaction's write and its commit.
fn beside_open_transaction<T>(
    engine: &dyn TxnEngine,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    // Nothing is ever sent: each side waits for the other to drop its sender, as a panic does too.
    let (writing, has_written) = mpsc::channel::<()>();
    let (working, has_worked) = mpsc::channel::<()>();
    std::thread::scope(move |scope| {
        let holder = scope.spawn(move || {
            let mut writing = Some(writing);
            engine.transact(&mut |txn| {
                txn.put(UNRELATED_KEY, b"open")?;
                drop(writing.take());
                while has_worked.recv().is_ok() {}
                Ok(())
            })
        });
        while has_written.recv().is_ok() {}
        let outcome = work();
        drop(working);
        holder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        outcome
    })
}
