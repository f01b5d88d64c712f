//! One transaction of many times the memory budget, on fewsync.

use fastrand::Rng;
use fewsync::{ColumnType, Index, Scan, Schema, Transaction};

use super::TxnEngine;
use super::row::check_equal;
use crate::cases;
use crate::cases::check_within;
use crate::insert::Embedded;
use crate::machine::Disk;
use crate::meter::{Instruments, Length, Meter, Worker};
use crate::{Observer, Report, Result, StepResult};

const TABLE: &str = "large";
const INDEX: &str = "by_customer";
const CUSTOMERS: i64 = 1_000_000;

/// Two integers and a text.
const ROW_BYTES: u64 = 256;
const TEXT_BYTES: usize = ROW_BYTES as usize - 16;

/// A row's text begins at one of this many places in a random one.
const TEXT_STARTS: usize = 1 << 16;

/// The size of the transaction.
#[derive(Clone, Copy, Debug)]
pub struct Large {
    /// What its rows take, without their index entries.
    pub bytes: u64,
    /// Decides the rows.
    pub seed: u64,
}

impl Large {
    /// Whether a run of this size is possible.
    pub fn validate(&self) -> Result<()> {
        check_within("bytes in the transaction", self.bytes, 1..=1 << 40)
    }

    fn rows(&self) -> u64 {
        self.bytes.div_ceil(ROW_BYTES)
    }
}

#[derive(Clone, Copy)]
enum Step {
    Write,
    Commit,
    Checkpoint,
    Verify,
}

/// Runs it on an empty database. The report holds the steps that finished, each scored by rows.
pub fn large(engine: &Embedded, size: Large, observer: &mut Observer<'_>) -> (Report, Result<()>) {
    let mut described = engine.settings();
    described.insert("rows".into(), size.rows().into());
    described.insert("bytes".into(), size.bytes.into());
    described.insert("seed".into(), size.seed.into());
    let mut run = Run { engine, size, txn: None };
    let steps = [Step::Write, Step::Commit, Step::Checkpoint, Step::Verify];
    let mut results = Vec::new();
    let outcome = steps
        .into_iter()
        .try_for_each(|step| cases::record(run.measure(step, observer)?, &mut results, observer));
    (cases::report("txn-large", described, &engine.dir, results, &outcome), outcome)
}

struct Run<'a> {
    engine: &'a Embedded,
    size: Large,
    /// It is open between the first two steps.
    txn: Option<Transaction>,
}

impl Run<'_> {
    fn measure(&mut self, step: Step, observer: &mut Observer<'_>) -> Result<StepResult> {
        let (engine, rows) = (self.engine, self.size.rows());
        let (name, length) = match step {
            Step::Write => ("large/write", Length::Ops(rows)),
            Step::Commit => ("large/commit", Length::Unknown),
            Step::Checkpoint => ("large/checkpoint", Length::Unknown),
            Step::Verify => ("large/verify", Length::Unknown),
        };
        let worker: Worker<'_> = Box::new(|meter| {
            match step {
                Step::Write => return self.write(meter),
                Step::Commit => self.txn.take().expect("the write step came first").commit()?,
                Step::Checkpoint => engine.db.checkpoint()?,
                Step::Verify => self.verify(meter)?,
            }
            meter.count(rows, 0);
            Ok(())
        });
        let instruments =
            Instruments { disk: Disk::under(&engine.dir), engine: &|| engine.counts() };
        instruments.measure(name, length, vec![worker], observer)
    }

    fn write(&mut self, meter: &Meter) -> Result<()> {
        self.size.validate()?;
        let Embedded { db, kind, .. } = self.engine;
        let schema = Schema::new()
            .column("id", ColumnType::Integer)
            .column("customer", ColumnType::Integer)
            .column("note", ColumnType::Text)
            .key(["id"])
            .index(Index::new(INDEX, ["customer"]));
        // The table is committed first, so that the large transaction locks rows and not a name.
        kind.transact(db, |txn| Ok(txn.create_table(TABLE, schema.clone()).map(drop)?))?;

        let mut rng = Rng::with_seed(self.size.seed);
        let text: String = (0..TEXT_STARTS + TEXT_BYTES).map(|_| rng.alphanumeric()).collect();
        let mut table = self.txn.insert(kind.start(db)?).table(TABLE)?;
        for number in 0..self.size.rows() {
            meter.check()?;
            let id = scatter(number.wrapping_add(self.size.seed));
            let note = &text[rng.usize(..TEXT_STARTS)..][..TEXT_BYTES];
            table.insert((id, rng.i64(0..CUSTOMERS), note))?;
            meter.count(1, ROW_BYTES);
        }
        Ok(())
    }

    fn verify(&self, meter: &Meter) -> Result<()> {
        let (table, rows) = (self.engine.db.snapshot().table(TABLE)?, self.size.rows() as i64);
        check_equal("the number of rows", table.count()? as i64, rows)?;
        let mut entries = 0;
        for entry in table.scan(Scan::index(INDEX).columns(&["customer"]))? {
            entry?;
            meter.check()?;
            entries += 1;
        }
        check_equal("the number of index entries", entries, rows)
    }
}

/// A key that looks random. Each step can be undone, so no two numbers share a key.
fn scatter(number: u64) -> i64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = number.wrapping_mul(ODD);
    (mixed ^ (mixed >> 32)).wrapping_mul(ODD).cast_signed()
}
