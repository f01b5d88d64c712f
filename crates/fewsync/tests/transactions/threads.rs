//! Real threads that contend, with the background threads running.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::thread::scope;

use fastrand::Rng;
use fewsync::{ColumnType, Database, Index, Isolation, Lock, Result, Scan, Schema, Transaction};
use fewsync_disk::SimDisk;

use crate::{options, with_keys};

const ACCOUNTS: i64 = 12;

fn transfer(txn: &mut Transaction, accounts: [i64; 2]) -> Result<()> {
    let mut table = txn.table("accounts")?;
    for (id, amount) in accounts.into_iter().zip([7, -7]) {
        let balance: i64 = table.get(id)?.unwrap().get("balance")?;
        table.upsert((id, balance + amount, "x".repeat(500)))?;
    }
    txn.table("transfers")?.insert(accounts).map(drop)
}

/// Checks that the balances are those that the recorded transfers give, and counts these.
fn audit(db: &Database) -> i64 {
    let (snapshot, mut balances) = (db.snapshot(), [0; ACCOUNTS as usize]);
    let transfers = snapshot.table("transfers").unwrap();
    for row in transfers.scan(Scan::all()).unwrap() {
        let (to, from): (usize, usize) = row.unwrap().decode().unwrap();
        balances[to] += 7;
        balances[from] -= 7;
    }
    let rows = snapshot.table("accounts").unwrap().scan(Scan::all()).unwrap();
    assert!(rows.map(|row| row.unwrap().get::<i64>("balance").unwrap()).eq(balances));
    transfers.count().unwrap() as i64
}

fn open_accounts(txn: &mut Transaction) -> Result<()> {
    let integers = |names: [&str; 2]| {
        names.into_iter().fold(Schema::new(), |all, name| all.column(name, ColumnType::Integer))
    };
    txn.create_table("transfers", integers(["to", "from"]))?;
    let schema = integers(["id", "balance"]).column("padding", ColumnType::Text).key(["id"]);
    let index = Index::new("by_balance", ["balance"]);
    let mut table = txn.create_table("accounts", schema.index(index))?;
    (0..ACCOUNTS).try_for_each(|id| table.insert((id, 0, "")).map(drop))
}

fn total(txn: &mut Transaction) -> Result<i64> {
    let rows = txn.table("accounts")?.view().scan(Scan::index("by_balance"))?;
    rows.map(|row| row?.get::<i64>("balance")).sum()
}

#[test]
fn no_transfer_is_lost_among_deadlocks_conflicts_and_power_cuts() {
    let disk = SimDisk::new(1);
    let db = options(&disk).open("/db").unwrap();
    db.transact(open_accounts).unwrap();
    let (db, acknowledged, is_done) = (&db, &AtomicI64::new(0), &AtomicBool::new(false));
    let teller = |seed: u64| {
        let (mut rng, level) = (Rng::with_seed(seed), crate::LEVELS[seed as usize % 2]);
        for _ in 0..500 {
            let accounts = [(); 2].map(|()| rng.i64(0..ACCOUNTS));
            match rng.u8(..50) {
                0 => db.write().and_then(|mut txn| transfer(&mut txn, accounts).and(txn.commit())),
                _ => db.transact_at(level, |txn| transfer(txn, accounts)),
            }
            .unwrap();
            acknowledged.fetch_add(1, SeqCst);
            if rng.u8(..10) == 0 {
                assert_eq!(db.transact_at(level, total).unwrap(), 0);
            }
        }
    };
    scope(|scope| {
        let tellers = Vec::from_iter((0..8).map(|seed| scope.spawn(move || teller(seed))));
        scope.spawn(|| {
            for seed in (0..).take_while(|_| !is_done.load(SeqCst)) {
                audit(db);
                let (promised, cut) = (acknowledged.load(SeqCst), disk.fork(seed));
                cut.cut_power();
                assert!(audit(&options(&cut).open("/db").unwrap()) >= promised);
            }
        });
        let outcomes = Vec::from_iter(tellers.into_iter().map(|teller| teller.join()));
        is_done.store(true, SeqCst);
        assert!(outcomes.iter().all(std::result::Result::is_ok));
    });
    assert_eq!(audit(db), 4000);
    db.check().unwrap();
}

#[test]
fn workers_that_skip_locked_jobs_take_each_once() {
    let jobs = Vec::from_iter((0..1000).map(|n| format!("{n:04}")));
    let db = with_keys(&Vec::from_iter(jobs.iter().map(String::as_str)));
    let take = |txn: &mut Transaction| -> Result<Option<String>> {
        let mut tree = txn.tree("t")?;
        let next = tree.locking(Lock::exclusive().skip_locked()).iter().next().transpose()?;
        let Some(job) = next else { return Ok(None) };
        tree.delete(job.key())?;
        Ok(Some(String::from_utf8(job.key().into()).unwrap()))
    };
    let next = || db.transact_at(Isolation::ReadCommitted, take).unwrap();
    let mut taken = scope(|scope| {
        let workers = [(); 6].map(|()| scope.spawn(|| Vec::from_iter(std::iter::from_fn(next))));
        workers.map(|worker| worker.join().unwrap()).concat()
    });
    taken.sort();
    assert_eq!((taken, db.stats().lock_waits), (jobs, 0));
}

#[test]
fn a_sync_covers_a_commit_whose_future_was_dropped() {
    let disk = SimDisk::new(1);
    let db = options(&disk).background_threads(true).open("/db").unwrap();
    for key in 0..100u8 {
        let mut txn = db.begin().unwrap();
        txn.tree("t").unwrap().put([key], "").unwrap();
        drop(txn.commit_async());
        if key % 2 == 0 { db.sync() } else { pollster::block_on(db.sync_async()) }.unwrap();
        assert!(db.snapshot().tree("t").unwrap().get([key]).unwrap().is_some());
    }
}
