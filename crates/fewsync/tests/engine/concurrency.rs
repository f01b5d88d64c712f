//! Real threads, with the background threads running.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use fewsync::{ColumnType, Database, Durability, ErrorKind, Index, Scan, Schema};
use fewsync_disk::SimDisk;

use crate::{HELD, options, put};

const ACCOUNTS: i64 = 2000;

fn threaded(disk: &SimDisk) -> Database {
    options(disk).background_threads(true).open("/db").unwrap()
}

fn transfer(db: &Database, rng: &mut fastrand::Rng) {
    let mut txn = db.write().unwrap();
    let mut table = txn.table("accounts").unwrap();
    for amount in [7, -7] {
        let id = rng.i64(0..ACCOUNTS);
        let balance: i64 = table.get(id).unwrap().unwrap().get("balance").unwrap();
        table.upsert((id, balance + amount, "x".repeat(100))).unwrap();
    }
    txn.set_durability(Durability::ALL[rng.usize(..3)]);
    if rng.u8(..10) > 0 {
        txn.commit().unwrap();
    }
}

fn audit(db: &Database, scan: Scan<'_>) {
    let rows = db.snapshot().table("accounts").unwrap().scan(scan.columns(&["balance"])).unwrap();
    let balances: Vec<i64> = rows.map(|row| row.unwrap().get("balance").unwrap()).collect();
    assert_eq!((balances.len() as i64, balances.iter().sum()), (ACCOUNTS, 0));
}

#[test]
fn transfers_keep_the_total_in_every_snapshot_and_after_a_power_cut_at_any_moment() {
    let disk = SimDisk::new(1);
    let db = threaded(&disk);
    let schema = Schema::new()
        .column("id", ColumnType::Integer)
        .column("balance", ColumnType::Integer)
        .column("padding", ColumnType::Text)
        .key(["id"])
        .index(Index::new("by_balance", ["balance"]));
    let mut txn = db.write().unwrap();
    let mut table = txn.create_table("accounts", schema).unwrap();
    (0..ACCOUNTS).for_each(|id| _ = table.insert((id, 0, "")).unwrap());
    txn.commit().unwrap();

    let (db, disk, done) = (&db, &disk, &AtomicBool::new(false));
    std::thread::scope(|scope| {
        let writer = |seed| {
            let mut rng = fastrand::Rng::with_seed(seed);
            scope.spawn(move || (0..4000).for_each(|_| transfer(db, &mut rng)))
        };
        let writers = [1, 2, 3].map(writer);
        scope.spawn(|| {
            for seed in (0..).take_while(|_| !done.load(SeqCst)) {
                audit(db, Scan::all());
                audit(db, Scan::index("by_balance").reverse());
                let cut = disk.fork(seed);
                cut.cut_power();
                audit(&crate::open(&cut), Scan::index("by_balance"));
            }
        });
        let outcomes = writers.map(|writer| writer.join());
        done.store(true, SeqCst);
        assert!(outcomes.iter().all(Result::is_ok));
    });
    assert!(db.stats().checkpoints > 5);
    assert_eq!(db.check().unwrap().rows, ACCOUNTS as u64);
}

#[test]
fn writers_go_on_while_a_caller_waits_for_a_checkpoint_behind_another() {
    let disk = SimDisk::new(1);
    let options = options(&disk).background_threads(true).memory_bytes(64 << 20);
    let db = options.durability(Durability::Buffered).open("/db").unwrap();
    put(&db, "first", "").unwrap();
    disk.set_sync_delay(HELD);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| db.checkpoint().unwrap());
            std::thread::sleep(Duration::from_millis(20));
            put(&db, "later", "").unwrap();
        }
        assert_eq!(db.stats().checkpoints, 0);
        disk.set_sync_delay(Duration::ZERO);
    });
}

#[test]
fn writers_share_syncs() {
    let disk = SimDisk::new(1);
    let db = threaded(&disk);
    put(&db, "first", "").unwrap();
    disk.take_syncs();
    disk.set_sync_delay(Duration::from_millis(20));
    let start = Barrier::new(16);
    std::thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| {
                start.wait();
                (0..10).for_each(|n| put(&db, [n], "").unwrap());
            });
        }
    });
    assert!(disk.take_syncs().len() <= 40);
}

#[test]
fn what_a_snapshot_or_a_constraint_error_shows_is_already_durable() {
    let disk = SimDisk::new(1);
    let db = threaded(&disk);
    let mut txn = db.write().unwrap();
    txn.create_table("t", Schema::new().column("id", ColumnType::Integer).key(["id"])).unwrap();
    txn.commit().unwrap();
    disk.set_sync_delay(Duration::from_millis(1));
    let assert_durable = |id: i64| {
        let cut = disk.fork(id as u64);
        cut.set_sync_delay(Duration::ZERO);
        cut.cut_power();
        assert!(crate::open(&cut).snapshot().table("t").unwrap().get(id).unwrap().is_some());
    };
    let race = || {
        for id in 0..150 {
            let mut txn = db.write().unwrap();
            match txn.table("t").unwrap().insert(id) {
                Ok(_) => txn.commit().unwrap(),
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::Duplicate);
                    assert_durable(id);
                    drop(txn);
                }
            }
            let last =
                db.snapshot().table("t").unwrap().scan(Scan::all().reverse()).unwrap().next();
            assert_durable(last.unwrap().unwrap().get("id").unwrap());
        }
    };
    std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(race)));
}
