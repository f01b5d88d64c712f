//! A right engine passes the checks of the transaction workloads, and a wrong one fails them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fewsync::{Durability, FlushSettings};
use fewsync_bench::insert::Embedded;
use fewsync_bench::txn::{self, Large, Settings, Txn, TxnEngine, Visit, Work, Workload};
use fewsync_bench::{EngineCounts, Error, Report, Result, TransactionKind, scratch_dir};

const KINDS: [TransactionKind; 2] = [TransactionKind::Begin, TransactionKind::Write];
const BANK: Workload = Workload::Bank { accounts: 2000, hot_rows: None };
const HOT_BANK: Workload = Workload::Bank { accounts: 2000, hot_rows: Some(2) };
const TPCC: Workload = Workload::Tpcc { warehouses: 2, items: 200 };

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    None,
    /// The first transaction's write of this number is lost.
    LosesAWrite(usize),
    /// Every write to the table of TPC-C with this number is lost.
    LosesATable(u64),
    /// The first transaction is acknowledged, and never runs.
    LosesACommit,
    /// Each transaction is rolled back once, as after a conflict. That is no wrong answer.
    Retries,
}

struct Flawed {
    engine: Embedded,
    flaw: Flaw,
    transactions: AtomicU64,
}

impl TxnEngine for Flawed {
    fn settings(&self) -> serde_json::Map<String, serde_json::Value> {
        self.engine.settings()
    }

    fn load(&self, rows: &[(u64, Vec<u8>)]) -> Result<()> {
        self.engine.load(rows)
    }

    fn settle(&self) -> Result<()> {
        self.engine.settle()
    }

    fn transact(&self, work: Work<'_>) -> Result<()> {
        let is_first = self.transactions.fetch_add(1, Relaxed) == 0;
        let flaw = match self.flaw {
            Flaw::LosesACommit if is_first => return Ok(()),
            Flaw::LosesAWrite(_) if !is_first => Flaw::None,
            flaw => flaw,
        };
        if flaw == Flaw::Retries {
            let undone = self.engine.transact(&mut |txn| work(txn).and(Err(Error::Interrupted)));
            assert!(matches!(undone, Err(Error::Interrupted)), "{undone:?}");
        }
        self.engine.transact(&mut |txn| work(&mut FlawedTxn { txn, flaw, writes: 0 }))
    }

    fn overlaps_writes(&self) -> bool {
        self.engine.overlaps_writes()
    }

    fn scan(&self, visit: Visit<'_>) -> Result<()> {
        self.engine.scan(visit)
    }

    fn counts(&self) -> EngineCounts {
        self.engine.counts()
    }
}

struct FlawedTxn<'a> {
    txn: &'a mut dyn Txn,
    flaw: Flaw,
    writes: usize,
}

impl Txn for FlawedTxn<'_> {
    fn get(&mut self, key: u64) -> Result<Option<Vec<u8>>> {
        self.txn.get(key)
    }

    fn get_for_update(&mut self, key: u64) -> Result<Option<Vec<u8>>> {
        self.txn.get_for_update(key)
    }

    fn put(&mut self, key: u64, value: &[u8]) -> Result<()> {
        self.writes += 1;
        if [Flaw::LosesAWrite(self.writes), Flaw::LosesATable(key >> 56)].contains(&self.flaw) {
            return Ok(());
        }
        self.txn.put(key, value)
    }
}

fn with_engine<T>(kind: TransactionKind, work: impl FnOnce(Embedded) -> T) -> T {
    let dir = scratch_dir(env!("CARGO_TARGET_TMPDIR").as_ref()).unwrap();
    let engine =
        Embedded::create(dir.path(), 1 << 20, Durability::Durable, FlushSettings::default());
    work(engine.unwrap().through(kind))
}

fn settings(workload: Workload) -> Settings {
    let (dir, time) = (env!("CARGO_TARGET_TMPDIR").into(), Duration::from_millis(100));
    Settings { dir, workload, threads: 8, time, open_transaction: false, seed: 1 }
}

fn run(kind: TransactionKind, flaw: Flaw, settings: &Settings) -> (Report, Result<()>) {
    with_engine(kind, |engine| {
        txn::run(&Flawed { engine, flaw, transactions: 0.into() }, settings, &mut |_| true)
    })
}

#[track_caller]
fn assert_wrong(flaw: Flaw, workload: Workload, expected: &str) {
    let (report, outcome) = run(TransactionKind::Begin, flaw, &settings(workload));
    let is_expected = matches!(&outcome, Err(Error::Wrong(said)) if said.contains(expected));
    assert!(is_expected, "{flaw:?}: {outcome:?}");
    assert!(report.results.is_empty() && report.error.is_some());
}

#[test]
fn both_kinds_pass_every_workload_without_a_deadlock() {
    for kind in KINDS {
        for workload in [BANK, HOT_BANK, TPCC] {
            let (report, outcome) = run(kind, Flaw::None, &settings(workload));
            outcome.unwrap();
            let (step, commits) = (&report.results[0], report.results[0].commits.unwrap());
            assert!(step.ops >= 8 && step.syncs > Some(0), "{step:?}");
            assert_eq!(commits.retries, 0, "{kind:?} on {workload:?}");
        }
    }
}

#[test]
fn half_a_transfer_fails_the_total() {
    assert_wrong(Flaw::LosesAWrite(1), BANK, "the total of all balances");
    assert_wrong(Flaw::LosesAWrite(2), HOT_BANK, "the total of all balances");
}

#[test]
fn a_lost_commit_fails_the_counts() {
    assert_wrong(Flaw::LosesACommit, BANK, "the number of debits and credits");
    assert_wrong(Flaw::LosesACommit, TPCC, "the number of orders and payments");
}

#[test]
fn lost_writes_fail_the_consistency_conditions() {
    let cases = [
        (0, "warehouse"),
        (1, "district"),
        (5, "year-to-date sum"),
        (6, "next order number"),
        (7, "last new order"),
        (8, "number of order lines"),
    ];
    for (table, expected) in cases {
        assert_wrong(Flaw::LosesATable(table), TPCC, expected);
    }
}

#[test]
fn retries_are_counted_apart_from_commits() {
    let (report, outcome) = run(TransactionKind::Begin, Flaw::Retries, &settings(BANK));
    outcome.unwrap();
    assert_eq!(report.results[0].commits.unwrap().retries, report.results[0].ops);
}

#[test]
fn only_concurrent_transactions_run_beside_an_open_one() {
    for workload in [BANK, TPCC] {
        let settings = Settings { open_transaction: true, ..settings(workload) };
        run(TransactionKind::Begin, Flaw::None, &settings).1.unwrap();
        let (_, outcome) = run(TransactionKind::Write, Flaw::None, &settings);
        assert!(matches!(outcome, Err(Error::Setup(_))), "{outcome:?}");
    }
}

#[test]
fn a_large_transaction_reports_each_step() {
    for kind in KINDS {
        let size = Large { bytes: 2 << 20, seed: 1 };
        let (report, outcome) =
            with_engine(kind, |engine| txn::large(&engine, size, &mut |_| true));
        outcome.unwrap();
        let steps: Vec<_> = report.results.iter().map(|step| (&*step.name, step.ops)).collect();
        let names = ["large/write", "large/commit", "large/checkpoint", "large/verify"];
        assert_eq!(steps, names.map(|name| (name, 8192)));
    }
}
