//! Migrations beside writers, with power cuts at each call.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use fewsync::{
    Column, ColumnType as Type, Database, Durability, ErrorKind, Index, Isolation, Migration,
    Result, Scan, Schema, Set, Snapshot, Transaction,
};
use fewsync_disk::{Fault, SimDisk};

use crate::{assert_fails, options, seeds};

const ROWS: i64 = 1500;

/// Each row's `amount`, and the length of its `text`.
type Model = BTreeMap<i64, (i64, usize)>;

/// Its `amount` is an integer that is also a decimal, so writers need not know which the column is.
fn create(disk: &SimDisk, rows: i64) -> (Database, Model) {
    let db = options(disk).background_threads(true).spill_bytes(30_000).open("/db").unwrap();
    let schema = Schema::new().column("id", Type::Integer).column("amount", Type::Integer);
    let schema = schema.column("text", Type::Text).key(["id"]).index(Index::new("old", ["amount"]));
    let mut txn = db.write().unwrap();
    let mut table = txn.create_table("t", schema).unwrap();
    (0..rows).for_each(|id| _ = table.insert((id, id, "x".repeat(40))).unwrap());
    txn.tree("count").unwrap().put("", 0u32.to_le_bytes()).and(txn.commit()).unwrap();
    (db, (0..rows).map(|id| (id, (id, 40))).collect())
}

fn migration(seed: u64) -> Migration {
    let indexes =
        Migration::new().create_index("t", Index::unique("new", ["amount"]).descending("amount"));
    match seed % 3 {
        0 => indexes,
        1 => indexes
            .add_column("t", Column::defaulted("late", Type::Integer, 1))
            .create_index("t", Index::new("late", ["late"])),
        _ => indexes.retype_column("t", "amount", Type::Decimal),
    }
}

/// Makes the commit numbered `count`, in which no two rows get the same amount. Gives its level.
fn write(db: &Database, model: &mut Model, count: u32, rng: &mut Rng) -> Result<Durability> {
    let mut txn = match rng.u8(..4) {
        0 => db.write()?,
        1 => db.begin_at(Isolation::RepeatableRead)?,
        _ => db.begin()?,
    };
    let mut table = txn.table("t")?;
    for step in 0..[1, 5, 60][rng.usize(..3)] {
        let (id, amount) = (rng.i64(0..ROWS + 50), i64::from(count) * 100 + step + ROWS);
        match rng.u8(..8) {
            0 => assert_eq!(table.delete(id)?, model.remove(&id).is_some()),
            1 | 2 => {
                let bytes = [10, 10, 6000][rng.usize(..3)];
                table.upsert((id, amount, "x".repeat(bytes)))?;
                model.insert(id, (amount, bytes));
            }
            _ => {
                // Half of these are of large rows, if there are any.
                let large =
                    model.range(id..).find(|(_, (_, bytes))| *bytes > 1000).filter(|_| rng.bool());
                let id = large.map_or(id, |(id, _)| *id);
                assert_eq!(table.update(id, Set::new("amount", amount))?, model.contains_key(&id));
                model.entry(id).and_modify(|row| row.0 = amount);
            }
        }
    }
    txn.tree("count")?.put("", count.to_le_bytes())?;
    let level = Durability::ALL[rng.usize(..3)];
    txn.set_durability(level);
    if txn.id().is_some() && rng.u8(..8) == 0 {
        txn.prepare("prepared").and_then(|()| db.commit_prepared("prepared"))?;
    } else {
        txn.commit()?;
    }
    Ok(level)
}

/// The number of the writer's last commit.
fn last_commit(snapshot: &Snapshot) -> Result<u32> {
    Ok(u32::from_le_bytes(snapshot.tree("count")?.get("")?.unwrap().try_into().unwrap()))
}

/// Writes while `work` runs, and gives the state after each commit.
fn beside_a_writer(
    (db, disk): (&Database, &SimDisk),
    first: Model,
    seed: u64,
    work: impl FnOnce() + Send,
) -> Vec<Model> {
    let (mut states, mut rng) = (vec![first], Rng::with_seed(seed));
    // An open transaction keeps the work from finding the database idle.
    let open = db.begin().unwrap();
    std::thread::scope(|scope| {
        let worker = scope.spawn(work);
        std::thread::sleep(Duration::from_millis(2));
        drop(open);
        while !worker.is_finished() {
            let mut model = states[states.len() - 1].clone();
            match write(db, &mut model, states.len() as u32, &mut rng) {
                Err(error) if error.is_retryable() => {}
                level => {
                    if level.unwrap() == Durability::Durable {
                        disk.acknowledge("commit", states.len() as u64);
                    }
                    states.push(model);
                }
            }
            std::thread::sleep(Duration::from_micros(300));
        }
    });
    states
}

/// The database must hold some commit's state, under the whole of one schema, and neither may be
/// older than what was acknowledged. Gives the schema's version.
fn verify(db: &Database, disk: &SimDisk, states: &[Model]) -> Result<u64> {
    let snapshot = db.snapshot();
    let (table, version) = (snapshot.table("t")?, snapshot.schema_version()?);
    assert_eq!(table.schema().indexes.len() > 1, version == 1);
    let count = last_commit(&snapshot)?;
    assert!(u64::from(count) >= disk.acknowledged("commit"), "only {count} commits are left");
    assert!(version >= disk.acknowledged("version"), "the migration is lost");
    let mut found = Model::new();
    for row in table.scan(Scan::index(["old", "new"][version as usize]))? {
        let row = row?;
        let amount = row.get::<serde_json::Value>("amount")?.to_string();
        let amount = amount.trim_matches('"').parse().unwrap();
        found.insert(row.get("id")?, (amount, row.get::<&str>("text")?.len()));
    }
    assert!(found == states[count as usize], "the state after commit {count}");
    db.check().map(|_| version)
}

#[test]
fn a_cut_at_each_call_leaves_one_whole_schema_and_every_durable_commit() {
    let mut cuts = 0;
    for seed in seeds(3) {
        let disk = SimDisk::new(seed);
        let (db, first) = create(&disk, ROWS);
        disk.keep_moments();
        let states = beside_a_writer((&db, &disk), first, seed, || {
            assert!(db.migrate(1, &migration(seed)).unwrap());
            disk.acknowledge("version", 1);
        });
        assert_eq!(verify(&db, &disk, &states).unwrap(), 1);
        disk.fail_after(0, Fault::Halt);
        drop(db);
        let recover = |disk: &SimDisk| {
            let db = options(disk).open("/db")?;
            db.prepared()?.iter().try_for_each(|id| db.commit_prepared(id).map(drop))?;
            let version = verify(&db, disk, &states)?;
            // Some go on from what the crash left.
            if disk.calls().is_multiple_of(16) && db.stats().committed_bytes > 0 {
                let db = options(&disk.fork(1)).open("/db")?;
                db.prepared()?.iter().try_for_each(|id| db.commit_prepared(id).map(drop))?;
                assert_eq!(db.migrate(1, &migration(seed))?, version == 0);
                verify(&db, disk, &states)?;
            }
            disk.fail_after(0, Fault::Halt);
            Ok::<_, fewsync::Error>(version)
        };
        let each =
            disk.cut_at_each_moment(|disk| recover(disk).map(drop).map_err(|e| e.to_string()));
        cuts += each.unwrap_or_else(|wrong| panic!("seed {seed}: {wrong}"));
        disk.cut_power();
        assert_eq!(recover(&disk).unwrap(), 1);
    }
    println!("migrations: {cuts} cuts");
    assert!(cuts > 20);
}

#[test]
fn whichever_call_fails_a_migration_is_whole_or_absent() {
    let mut runs = 0;
    for (seed, fault) in seeds(1).flat_map(|seed| [(seed + 2, Fault::Io), (seed, Fault::Full)]) {
        let first = SimDisk::new(seed);
        let (db, model) = create(&first, 300);
        db.close().unwrap();
        for calls in 0.. {
            let disk = first.fork(calls);
            let db = options(&disk).open("/db").unwrap();
            let fails_at = disk.calls() + calls;
            disk.fail_after(calls, fault);
            let outcome = db.migrate(1, &migration(seed));
            if disk.calls() <= fails_at {
                break;
            }
            disk.cut_power();
            let reopened = options(&disk).open("/db").unwrap();
            let version = verify(&reopened, &disk, std::slice::from_ref(&model)).unwrap();
            if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutcomeUnknown) {
                assert_eq!(version == 1, outcome.is_ok(), "{outcome:?}");
            }
            runs += 1;
        }
    }
    println!("migrations: {runs} failed calls");
    assert!(runs > 20);
}

#[test]
fn writers_go_on_and_nothing_of_theirs_is_missed() {
    let commits_during_a_migration = |seed| {
        let disk = SimDisk::new(seed);
        let (db, first) = create(&disk, ROWS);
        let ballast = |txn: &mut Transaction| {
            (1..20_000).try_for_each(|id| txn.table("t")?.insert((-id, -id, "")).map(drop))
        };
        db.transact(ballast).unwrap();
        let first = first.into_iter().chain((1..20_000).map(|id| (-id, (-id, 0)))).collect();
        let mut commits = 0;
        let states = beside_a_writer((&db, &disk), first, seed, || {
            let before = last_commit(&db.snapshot()).unwrap();
            db.migrate(1, &migration(seed)).unwrap();
            commits = last_commit(&db.snapshot()).unwrap() - before;
        });
        assert_eq!(verify(&db, &disk, &states).unwrap(), 1);
        commits
    };
    for seed in seeds(3) {
        // A busy machine may keep the writer from running for most of a migration.
        let went_on = (0..30).any(|_| commits_during_a_migration(seed) > 3);
        assert!(went_on, "seed {seed}: the writer was kept out of every migration");
    }
}

#[test]
fn a_duplicate_fails_either_its_writer_or_the_build() {
    for seed in seeds(12) {
        let (db, _) = create(&SimDisk::new(seed), 8000);
        let (rng, has_begun) = (&mut Rng::with_seed(seed), &AtomicBool::new(false));
        let open = db.begin().unwrap();
        let (built, written) = std::thread::scope(|scope| {
            let build = scope.spawn(|| {
                has_begun.store(true, Relaxed);
                db.create_indexes("t", [Index::unique("new", ["amount"])])
            });
            while !has_begun.load(Relaxed) {}
            std::thread::sleep(Duration::from_micros(rng.u64(..8000)));
            let mut txn = db.begin().unwrap();
            let written = txn.table("t").unwrap().insert((9000, rng.i64(0..8000), ""));
            std::thread::sleep(Duration::from_micros(rng.u64(..30_000)));
            txn.commit().unwrap();
            (build.join().unwrap(), written.map(drop))
        });
        drop(open);
        assert_ne!(built.is_ok(), written.is_ok());
        assert_fails(built.and(written), ErrorKind::Duplicate, "\"new\"");
        db.check().unwrap();
    }
}

#[test]
fn a_long_transaction_holds_up_the_migration_and_not_the_other_writers() {
    let (db, _) = create(&SimDisk::new(1), 100);
    let mut long = db.begin().unwrap();
    long.table("t").unwrap().update(0, Set::new("amount", -1)).unwrap();
    std::thread::scope(|scope| {
        let build = scope.spawn(|| db.migrate(1, &migration(2)));
        while db.stats().lock_waits < 3 {
            db.transact(|txn| txn.table("t")?.update(1, Set::new("text", ""))).unwrap();
        }
        assert!(!build.is_finished());
        long.commit().unwrap();
    });
    assert_eq!(
        db.snapshot().table("t").unwrap().get(0).unwrap().unwrap().get::<String>("amount").unwrap(),
        "-1"
    );
}

#[test]
fn another_schema_change_makes_the_migration_begin_again() {
    let (db, _) = create(&SimDisk::new(1), 20_000);
    std::thread::scope(|scope| {
        scope.spawn(|| db.migrate(1, &migration(2)).unwrap());
        for number in 0..5 {
            std::thread::sleep(Duration::from_millis(3));
            db.transact(|txn| {
                txn.add_column("t", Column::nullable(format!("c{number}"), Type::Text))
            })
            .unwrap();
        }
    });
    let schema = db.snapshot().table("t").unwrap().schema().clone();
    assert_eq!((schema.columns.len(), schema.columns[1].column_type), (8, Type::Decimal));
    assert_eq!(db.compact().and(db.check()).unwrap().rows, 20_000);
}

#[test]
fn it_does_not_queue_behind_a_writer_that_waits_for_the_callers_own_transaction() {
    let (db, _) = create(&SimDisk::new(1), 100);
    let mut own = db.begin().unwrap();
    own.tree("unrelated").unwrap();
    let mut waiting = std::pin::pin!(db.write_async());
    let context = &mut std::task::Context::from_waker(std::task::Waker::noop());
    assert!(waiting.as_mut().poll(context).is_pending());
    assert!(db.migrate(1, &migration(2)).unwrap());
}

#[test]
fn a_close_ends_a_migration_that_waits_for_a_prepared_transaction() {
    let (db, _) = create(&SimDisk::new(1), 10);
    let mut txn = db.begin().unwrap();
    txn.table("t").unwrap().delete(1).unwrap();
    txn.prepare("waiting").unwrap();
    let other = db.clone();
    let migrating = std::thread::spawn(move || other.migrate(1, &migration(0)));
    while db.stats().lock_waits == 0 {
        std::thread::sleep(Duration::from_millis(1));
    }
    db.close().unwrap();
    assert!(migrating.join().unwrap().is_err());
}
