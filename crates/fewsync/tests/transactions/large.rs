//! Transactions that spill, of both kinds.

use std::collections::BTreeMap;

use fewsync::{
    Change, ColumnType, Database, ErrorKind, Index, Options, Result, Scan, Schema, Transaction,
};
use fewsync_disk::{Fault, SimDisk, seeds};

use crate::{assert_fails, impatient, put};

type Begin = fn(&Database) -> Result<Transaction>;

const KINDS: [Begin; 2] = [Database::begin, Database::write];

fn options(disk: &SimDisk) -> Options {
    crate::options(disk).background_threads(false).spill_bytes(32 << 10)
}

fn open(disk: &SimDisk) -> Database {
    options(disk).open("/db").unwrap()
}

/// Creates a table with `count` rows, whose keys do not come in order.
fn load(txn: &mut Transaction, count: i64) -> Result<()> {
    let schema = Schema::new()
        .column("id", ColumnType::Integer)
        .column("text", ColumnType::Text)
        .key(["id"])
        .index(Index::new("by_text", ["text"]));
    let mut table = txn.create_table("rows", schema)?;
    (0..count).try_for_each(|n| table.insert((n * 7919 % count, format!("{n:0100}"))).map(drop))
}

/// Zero if the table is not there.
fn rows_in(db: &Database) -> u64 {
    db.check().unwrap().rows
}

#[test]
fn whichever_call_fails_or_is_the_last_before_a_cut_it_is_all_there_or_not_at_all() {
    for begin in KINDS {
        for calls in 0.. {
            let disk = SimDisk::new(calls);
            let db = open(&disk);
            disk.fail_after(calls, Fault::Io);
            let committed =
                begin(&db).and_then(|mut txn| load(&mut txn, 1500).and_then(|()| txn.commit()));
            let is_whole =
                committed.is_ok() && db.checkpoint().is_ok() && db.stats().background_errors == 0;
            let cut = disk.fork(calls);
            cut.cut_power();
            let allowed: &[u64] = match committed.map_err(|error| error.kind()) {
                Ok(()) => &[1500],
                Err(ErrorKind::OutcomeUnknown) => &[0, 1500],
                Err(_) => &[0],
            };
            assert!(allowed.contains(&rows_in(&open(&cut))), "call {calls}");
            if is_whole && calls > 60 {
                break;
            }
        }
    }
}

#[test]
fn a_spill_that_fails_changes_nothing_and_the_transaction_goes_on() {
    for begin in KINDS {
        let disk = SimDisk::new(1);
        disk.set_capacity(2 << 20);
        let db = open(&disk);
        let mut txn = begin(&db).unwrap();
        let mut tree = txn.tree("t").unwrap();
        let mut put = |n: u32| tree.put(n.to_be_bytes(), [1; 500]);
        let (stored, error) = (0..).find_map(|n| Some((n, put(n).err()?))).unwrap();
        assert_eq!(error.kind(), ErrorKind::Full);
        disk.set_capacity(usize::MAX);
        put(u32::MAX).and(txn.commit()).unwrap();
        for db in [open(&disk.fork(1)), db] {
            assert_eq!(db.snapshot().tree("t").unwrap().iter().count(), stored as usize + 1);
        }
    }
}

/// Layers of several runs, with range deletes among them, are walked both ways from anywhere.
#[test]
fn reads_and_rollbacks_agree_with_a_map() {
    for seed in seeds(6) {
        let (disk, mut rng) = (SimDisk::new(seed), fastrand::Rng::with_seed(seed));
        let db = open(&disk);
        let (mut txn, mut map, mut savepoints) =
            (KINDS[seed as usize % 2](&db).unwrap(), BTreeMap::new(), Vec::new());
        let mut tree = txn.open_tree("t").unwrap();
        let agrees = |tree: &fewsync::Tree, map: &BTreeMap<[u8; 2], u32>, from: u16, to: u16| {
            let range = from.to_be_bytes()..to.to_be_bytes();
            let expected = Vec::from_iter(map.range(range.clone()).map(|(_, n)| *n));
            let number = |entry: Result<fewsync::Entry>| {
                u32::from_be_bytes(*entry.unwrap().value().first_chunk().unwrap())
            };
            tree.range(range.clone()).map(number).eq(expected.iter().copied())
                && tree.range(range).rev().map(number).eq(expected.into_iter().rev())
        };
        let mut early = None;
        for n in 0..12_000u32 {
            let key = if seed % 3 == 0 { n as u16 } else { rng.u16(..12_000) };
            match rng.u16(..2000) {
                0..4 if seed % 3 > 0 => {
                    let range = key.to_be_bytes()..(key + 300).to_be_bytes();
                    map.retain(|key, _| !range.contains(key));
                    tree.delete_range(range).unwrap();
                }
                4..12 => assert!(
                    agrees(&tree.view(), &map, key.saturating_sub(1500), key),
                    "seed {seed}"
                ),
                12..16 if n > 1000 => savepoints.push((txn.savepoint(), map.clone())),
                16 if !savepoints.is_empty() => {
                    savepoints.truncate(savepoints.len().saturating_sub(rng.usize(..3)).max(1));
                    let (savepoint, old) = savepoints.last().unwrap();
                    txn.rollback_to(savepoint).unwrap();
                    map = old.clone();
                }
                17..300 => {
                    _ = (map.remove(&key.to_be_bytes()), tree.delete(key.to_be_bytes()).unwrap())
                }
                _ => {
                    tree.put(key.to_be_bytes(), n.to_be_bytes().repeat(40)).unwrap();
                    map.insert(key.to_be_bytes(), n);
                }
            }
            if n == 900 {
                early = Some((tree.view(), map.clone()));
            }
        }
        assert!(early.is_some_and(|(view, map)| agrees(&view, &map, 0, u16::MAX)));
        txn.commit().unwrap();
        let read_only = options(&disk.fork(1)).read_only(true).open("/db").unwrap();
        let salvaged = options(&disk.fork(1)).salvage("/db", "/new").unwrap();
        assert!(salvaged.losses.is_empty());
        for db in [read_only, salvaged.database, open(&disk.fork(1)), db] {
            assert!(agrees(&db.snapshot().tree("t").unwrap(), &map, 0, u16::MAX), "seed {seed}");
        }
    }
}

/// The scan remembers the span as dead, which must not hide layers that were written before that.
#[test]
fn its_rows_show_where_a_scan_has_since_found_only_tombstones() {
    let db = open(&SimDisk::new(1));
    db.transact(|txn| (0..100u8).try_for_each(|n| txn.tree("t")?.delete([n]))).unwrap();
    let mut txn = db.begin().unwrap();
    (0..100u8).try_for_each(|n| txn.tree("t")?.put([n], [0; 2000])).unwrap();
    let count = || db.snapshot().tree("t").unwrap().iter().count();
    assert_eq!(count(), 0);
    txn.commit().unwrap();
    assert_eq!(count(), 100);
}

#[test]
fn others_commit_beside_it_and_its_locks_stay_few() {
    let db = open(&SimDisk::new(1));
    db.transact(|txn| put(txn, "first")).unwrap();
    let (mut large, mut between) = (db.begin().unwrap(), impatient(&db));
    put(&mut between, "key 5000x").unwrap();
    for n in 0..10_000 {
        put(&mut large, &format!("key {:04}", n * 7919 % 10_000)).unwrap();
        if n % 1000 == 0 {
            db.transact(|txn| put(txn, &format!("other {n}"))).unwrap();
            let stats = db.stats();
            assert!(stats.lock_bytes < 20_000, "{stats:?}");
        }
    }
    assert_fails(put(&mut between, "key 0001"), ErrorKind::LockTimeout);
    between.commit().and(large.commit()).unwrap();
    assert_eq!(db.snapshot().tree("t").unwrap().iter().count(), 10_012);
}

#[test]
fn the_feed_gives_it_whole_or_in_parts() {
    for begin in KINDS {
        let db = options(&SimDisk::new(1)).feed_bytes(8 << 20).open("/db").unwrap();
        let before = db.snapshot();
        load(&mut begin(&db).unwrap(), 1000).unwrap();
        let mut txn = begin(&db).unwrap();
        load(&mut txn, 3000).and_then(|()| txn.rename_table("rows", "renamed")).unwrap();
        txn.commit().and(db.compact()).unwrap();

        let mut feed = db.changes_after(&before).unwrap();
        let (start, whole) = (feed.position(), feed.try_next().unwrap().unwrap());
        assert!(
            matches!(&whole.changes[..], [Change::Create { .. }, rows @ .., Change::Rename { .. }] if rows.len() == 3000)
        );
        assert!(!whole.continues && feed.try_next().unwrap().is_none());

        let mut feed = db.changes_from(start).unwrap().in_parts();
        let mut parts = Vec::from_iter(std::iter::from_fn(|| feed.try_next().unwrap()));
        assert_eq!(parts.iter().map(|part| part.changes.len()).sum::<usize>(), 3002);
        assert!(parts.pop().is_some_and(|last| !last.continues && last.position == whole.position));
        assert!(parts.iter().all(|part| part.continues
            && part.position == parts[0].position
            && part.changes.len() < 300));
    }
}

#[test]
fn its_space_comes_back_however_it_ends() {
    let used = |db: &Database| {
        db.compact().unwrap();
        let stats = db.stats();
        // The feed keeps the log back to a position that was once its durable end.
        stats.data_file_bytes + if stats.feed_bytes == 0 { stats.log_file_bytes } else { 0 }
    };
    for (begin, feed_bytes) in KINDS.into_iter().flat_map(|begin| [(begin, 0), (begin, 1)]) {
        let disk = SimDisk::new(1);
        let db = options(&disk).feed_bytes(feed_bytes).open("/db").unwrap();
        let mut txn = begin(&db).unwrap();
        load(&mut txn, 20_000).unwrap();
        let crashed = open(&disk.fork(1));
        txn.rollback();
        assert!(
            used(&crashed) < 1 << 20 && used(&db) < 1 << 20,
            "{:?}",
            [used(&crashed), used(&db)]
        );

        let mut txn = begin(&db).unwrap();
        load(&mut txn, 20_000).and(txn.commit()).unwrap();
        // The feed lets go of a commit once later ones have filled a segment.
        for _ in 0..300 {
            db.transact(|txn| txn.tree("t")?.put("key", [0; 1000])).unwrap();
        }
        db.transact(|txn| txn.drop_table("rows")).and(db.checkpoint()).unwrap();
        assert!(used(&db) < 1 << 20, "{}", used(&db));
    }
}

#[test]
fn it_deletes_the_rows_that_it_walks() {
    for begin in KINDS {
        let db = open(&SimDisk::new(1));
        db.transact(|txn| load(txn, 5000)).unwrap();
        let mut txn = begin(&db).unwrap();
        assert_eq!(txn.table("rows").unwrap().delete_rows(Scan::all().from(10)).unwrap(), 4990);
        txn.commit().unwrap();
        assert_eq!(rows_in(&db), 10);
    }
}

#[test]
fn one_that_only_deletes_works_on_a_full_disk() {
    for begin in KINDS {
        let disk = SimDisk::new(1);
        disk.set_capacity(3 << 20);
        let db = open(&disk);
        let fill = |n: u32| db.transact(|txn| txn.tree("t")?.put(n.to_be_bytes(), [1; 500]));
        let stored = (0..).find(|n| fill(*n).is_err()).unwrap();
        let mut txn = begin(&db).unwrap();
        (0..stored).try_for_each(|n| txn.tree("t")?.delete(n.to_be_bytes())).unwrap();
        assert!(txn.memory_bytes() > 64 << 10);
        txn.commit().unwrap();
        (0..100).try_for_each(fill).unwrap();
    }
}

#[test]
fn a_prepared_one_keeps_room_for_its_checkpoint() {
    let disk = SimDisk::new(1);
    disk.set_capacity(8 << 20);
    let db = open(&disk);
    let mut txn = db.begin().unwrap();
    load(&mut txn, 4000).and(txn.prepare("id")).unwrap();
    let fill = |n: u32| db.transact(|txn| txn.tree("t")?.put(n.to_be_bytes(), [1; 1000]));
    assert_fails((0..).try_for_each(fill), ErrorKind::Full);
    db.commit_prepared("id").map(drop).and(db.checkpoint()).unwrap();
    assert_eq!(rows_in(&db), 4000);
}

#[test]
fn statements_that_are_undone_at_the_limit_spill_only_once() {
    for begin in KINDS {
        let db = open(&SimDisk::new(1));
        let mut txn = begin(&db).unwrap();
        txn.tree("t").unwrap().put("first", [0; 12_000]).unwrap();
        for _ in 0..100 {
            let statement = txn.savepoint();
            (0..3).try_for_each(|n| txn.tree("t")?.put([n], [0; 3000])).unwrap();
            txn.rollback_to(&statement).unwrap();
        }
        txn.commit().unwrap();
        assert!(
            (20_000..50_000).contains(&db.stats().committed_bytes),
            "{}",
            db.stats().committed_bytes
        );
    }
}

#[test]
fn its_size_counts_what_has_spilled_and_a_read_only_opening_leaves_it_out() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    let mut txn = db.write().unwrap();
    load(&mut txn, 20_000).unwrap();
    assert!(txn.memory_bytes() > 4 << 20);
    drop(txn);
    db.sync().unwrap();
    let stats = options(&disk.fork(1)).read_only(true).open("/db").unwrap().stats();
    assert!(stats.replay_bytes > 2 << 20 && stats.memtable_bytes < 100_000, "{stats:?}");
}

#[test]
fn a_feed_keeps_its_place_past_a_rollback_and_never_passes_over_a_commit() {
    let db = options(&SimDisk::new(1)).feed_bytes(1 << 20).open("/db").unwrap();
    let (mut feed, mut txn) = (db.changes_after(&db.snapshot()).unwrap(), db.begin().unwrap());
    for n in 0..300u32 {
        txn.tree("t").unwrap().put(n.to_be_bytes(), [0; 10_000]).and(db.sync()).unwrap();
        assert!(feed.try_next().unwrap().is_none());
    }
    txn.rollback();
    let mut feed = db.changes_from(feed.position()).unwrap();
    db.transact(|txn| load(txn, 1000)).and(db.close()).unwrap();
    assert_fails(feed.try_next(), ErrorKind::FellBehind);
}

#[test]
fn a_cap_counts_what_has_spilled() {
    for begin in KINDS {
        let db = options(&SimDisk::new(1)).transaction_bytes(200_000).open("/db").unwrap();
        assert_fails(load(&mut begin(&db).unwrap(), 3000), ErrorKind::Limit);
    }
}
