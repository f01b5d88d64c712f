//! A right engine passes, and each kind of wrong answer fails the run.

use std::time::Duration;

use fewsync::{Durability, FlushSettings};
use fewsync_bench::insert::{
    self, Connection, Embedded, Engine, Found, IndexEntry, Purchase, SecondaryIndex, Settings,
};
use fewsync_bench::{Error, Report, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    None,
    LosesARow,
    DeletesTooFew,
    IndexLacksAnEntry,
    RangeSkipsTheFirst,
    LookupMissesARow,
    LookupChangesAValue,
    ColdScanStartsLate,
}

struct Flawed<T>(T, Flaw);

impl Engine for Flawed<Embedded> {
    fn settings(&self) -> serde_json::Map<String, serde_json::Value> {
        self.0.settings()
    }

    fn connect(&self, client: usize) -> Result<Box<dyn Connection + '_>> {
        Ok(Box::new(Flawed(self.0.connect(client)?, self.1)))
    }

    fn settle(&self) -> Result<()> {
        self.0.settle()
    }
}

impl Connection for Flawed<Box<dyn Connection + '_>> {
    fn create_table(&mut self) -> Result<()> {
        self.0.create_table()
    }

    fn create_indexes(&mut self) -> Result<()> {
        self.0.create_indexes()
    }

    fn insert(&mut self, rows: &[Purchase]) -> Result<()> {
        self.0.insert(&rows[usize::from(self.1 == Flaw::LosesARow && rows.len() == 1)..])
    }

    fn delete_oldest(&mut self, from: i64, count: usize) -> Result<usize> {
        self.0
            .delete_oldest(from, count - usize::from(self.1 == Flaw::DeletesTooFew))
            .map(|_| count)
    }

    fn first_key(&mut self) -> Result<Option<i64>> {
        self.0.first_key()
    }

    fn last_key(&mut self) -> Result<Option<i64>> {
        self.0.last_key()
    }

    fn range_query(
        &mut self,
        index: SecondaryIndex,
        constant: i32,
        limit: usize,
        visit: &mut dyn FnMut(IndexEntry),
    ) -> Result<()> {
        let mut skip =
            self.1 == if limit == 10 { Flaw::RangeSkipsTheFirst } else { Flaw::IndexLacksAnEntry };
        self.0.range_query(index, constant, limit + usize::from(skip), &mut |entry| {
            if !std::mem::take(&mut skip) {
                visit(entry);
            }
        })
    }

    fn make_commits_durable(&mut self) -> Result<()> {
        self.0.make_commits_durable()
    }

    fn cold_query(
        &mut self,
        product: i32,
        customer: i32,
        limit: usize,
        visit: &mut dyn FnMut(IndexEntry),
    ) -> Result<()> {
        self.0.cold_query(
            product + i32::from(self.1 == Flaw::ColdScanStartsLate),
            customer,
            limit,
            visit,
        )
    }

    fn point_query(&mut self, keys: &[i64], visit: &mut dyn FnMut(Found<'_>)) -> Result<()> {
        let change = i32::from(self.1 == Flaw::LookupChangesAValue);
        let keys = &keys[usize::from(self.1 == Flaw::LookupMissesARow)..];
        self.0.point_query(keys, &mut |found| {
            visit(Found { productid: found.productid + change, ..found })
        })
    }

    fn read_table(&mut self, visit: &mut dyn FnMut(Found<'_>)) -> Result<()> {
        self.0.read_table(visit)
    }
}

fn run(flaw: Flaw, rows: u64, clients: usize) -> (Report, Result<()>) {
    let dir = fewsync_bench::scratch_dir(env!("CARGO_TARGET_TMPDIR").as_ref()).unwrap();
    let engine =
        Embedded::create(dir.path(), 1 << 20, Durability::Written, FlushSettings::default())
            .unwrap();
    let mut settings = Settings::default();
    (settings.rows, settings.clients) = (rows, clients);
    (settings.write_time, settings.query_time) =
        (Duration::from_millis(200), Duration::from_millis(200));
    settings.settle_time = Duration::ZERO;
    settings.steps = insert::Step::ALL.to_vec();
    insert::run(&Flawed(engine, flaw), &settings, &mut |_| true)
}

#[test]
fn a_right_engine_finishes_every_step_at_any_size() {
    for (rows, clients) in [(1, 1), (30_001, 2)] {
        let (report, outcome) = run(Flaw::None, rows, clients);
        outcome.unwrap();
        let names: Vec<_> = report.results.iter().map(|result| &*result.name).collect();
        assert_eq!(
            names.join(" "),
            "l.i0 l.x l.i1 l.i2 qr100 qp100 qr500 qp500 qr1000 qp1000 qcold bare/sync l.sync"
        );
        assert_eq!(report.results[1].ops, (rows + 100) * clients as u64);
        assert!(report.results.iter().all(|result| result.ops > 0));
        // This engine keeps its counters to itself.
        assert!(
            report
                .results
                .iter()
                .filter(|result| result.name != "bare/sync")
                .all(|result| result.syncs.is_none() && result.device.flushes.is_none())
        );
    }
}

#[test]
fn each_wrong_answer_fails_its_step_and_keeps_those_before() {
    let cases = [
        (Flaw::LosesARow, 0),
        (Flaw::IndexLacksAnEntry, 1),
        (Flaw::DeletesTooFew, 2),
        (Flaw::RangeSkipsTheFirst, 4),
        (Flaw::LookupMissesARow, 5),
        (Flaw::LookupChangesAValue, 5),
        (Flaw::ColdScanStartsLate, 10),
    ];
    for (flaw, finished) in cases {
        let (report, outcome) = run(flaw, 5001, 1);
        assert!(matches!(outcome, Err(Error::Wrong(_))), "{flaw:?}: {outcome:?}");
        assert_eq!((report.results.len(), report.error.is_some()), (finished, true), "{flaw:?}");
    }
}
