//! Lookups, scans of keys, and estimates.

use std::ops::Bound::{Excluded, Unbounded};

use fewsync::limits::MAX_KEY_BYTES;
use fewsync::{ColumnType, Database, ErrorKind, FlushMethod, Index, Options, Scan, Schema};
use fewsync_disk::{SimDisk, Volume};

use crate::{MIB, commit, fill, open, options, scattered, settle, work_of};

const KEYS: u64 = 60_000;

fn look_up_all(db: &Database) {
    let tree = db.snapshot().tree("t").unwrap();
    for key in (0..KEYS).map(scattered) {
        assert_eq!(tree.get_ref(key.to_be_bytes()).unwrap().as_deref(), Some(&[7; 1000][..]));
    }
}

#[test]
fn lookups_have_a_large_memtable_written_out_and_then_need_no_read_and_no_memory() {
    let db = open(512 * MIB);
    fill(&db, (0..KEYS).map(scattered), &[7; 1000]);
    settle(&db);
    let kept = db.snapshot().tree("t").unwrap();
    assert_eq!(db.stats().checkpoints, 0);
    for _ in 0..100 {
        look_up_all(&db);
        settle(&db);
        if db.stats().checkpoints > 0 {
            break;
        }
    }
    assert_eq!(db.stats().checkpoints, 1);
    // The snapshot from before has let go of the memtable too.
    assert_eq!((db.stats().memtable_bytes, kept.iter().count() as u64), (0, KEYS));
    let work = work_of(&db, || look_up_all(&db));
    assert!(work.reads == 0 && work.blocks < KEYS + 100 && work.allocations < 100, "{work:?}");
}

#[test]
fn a_database_that_fits_in_the_cache_gets_there_in_few_reads_and_stays_through_a_compaction() {
    let disk = SimDisk::new(1);
    let db = options(&disk, 512 * MIB).open("/db").unwrap();
    fill(&db, (0..KEYS).map(scattered), &[7; 1000]);
    db.close().unwrap();
    let db = options(&disk, 512 * MIB).open("/db").unwrap();
    let work = work_of(&db, || look_up_all(&db));
    assert!(work.reads < KEYS / 20 && work.read_bytes <= db.stats().data_file_bytes, "{work:?}");
    fill(&db, (0..KEYS).step_by(50).map(scattered), &[7; 1000]);
    db.compact().unwrap();
    assert_eq!(work_of(&db, || look_up_all(&db)).reads, 0);
}

#[test]
fn only_a_budget_that_is_set_keeps_the_data_out_of_the_page_cache() {
    let is_direct = |options: Options| {
        options.volume(Volume::new(SimDisk::new(1))).open("/db").unwrap().stats().direct_io
    };
    assert!(!is_direct(Options::new()));
    assert!(is_direct(Options::new().memory_bytes(64 * MIB)));
    assert!(is_direct(Options::new().flush(FlushMethod::ODirect)));
}

/// Twenty rows of a mebibyte.
fn documents(indexes: &[&str]) -> Database {
    let db = open(8 * MIB);
    let schema = Schema::new()
        .column("id", ColumnType::Integer)
        .column("rank", ColumnType::Integer)
        .column("body", ColumnType::Text)
        .key(["id"]);
    let schema =
        indexes.iter().fold(schema, |schema, name| schema.index(Index::new(*name, [*name])));
    db.transact(|txn| txn.create_table("docs", schema.clone()).map(drop)).unwrap();
    for id in 0..20 {
        db.transact(|txn| txn.table("docs")?.insert((id, -id, "x".repeat(MIB)))).unwrap();
    }
    db.checkpoint().unwrap();
    db
}

#[test]
fn counts_and_scans_of_keys_read_no_large_value() {
    let db = documents(&[]);
    fill(&db, 0..20, &vec![1; MIB / 8]);
    db.checkpoint().unwrap();
    let work = work_of(&db, || {
        let table = db.snapshot().table("docs").unwrap();
        assert_eq!(table.count().unwrap(), 20);
        let ids = table.scan(Scan::all().columns(&["id"])).unwrap();
        assert!(ids.map(|row| row.unwrap().get::<i64>("id").unwrap()).eq(0..20));
        let entries = db.snapshot().tree("t").unwrap().iter().keys_only().map(Result::unwrap);
        assert_eq!(entries.filter(|entry| entry.value().is_empty()).count(), 20);
        assert_eq!(db.snapshot().tree("t").unwrap().iter().try_count().unwrap(), 20);
        let mut txn = db.write().unwrap();
        assert_eq!(txn.table("docs").unwrap().delete_rows(Scan::all().from(5)).unwrap(), 15);
    });
    assert!(work.read_bytes < 100_000, "{work:?}");
}

#[test]
fn deleting_rows_by_their_keys_alone_removes_their_index_entries() {
    let db = documents(&["rank"]);
    let scan = Scan::all().from(5).columns(&["id"]);
    assert_eq!(db.transact(|txn| txn.table("docs")?.delete_rows(scan.clone())).unwrap(), 15);
    assert_eq!(db.check().unwrap().rows, 5);
}

#[test]
fn a_scan_by_an_index_holds_few_large_rows_at_once() {
    let db = documents(&["rank"]);
    let work = work_of(&db, || {
        let rows = db.snapshot().table("docs").unwrap().scan(Scan::index("rank")).unwrap();
        assert!(rows.map(|row| row.unwrap().get::<i64>("id").unwrap()).eq((0..20).rev()));
    });
    assert!(work.peak_bytes < 4 * MIB as u64 && work.read_bytes < 21 * MIB as u64, "{work:?}");
}

#[test]
fn a_key_or_a_name_far_past_the_limit_is_not_copied() {
    let (db, huge) = (documents(&[]), "k".repeat(50 * MIB));
    commit(&db, |tree| tree.put(&huge[..MAX_KEY_BYTES], "").and(tree.put("l", "")));
    let mut txn = db.write().unwrap();
    let schema = Schema::new().column("name", ColumnType::Text).key(["name"]);
    txn.create_table("names", schema).unwrap();
    let work = work_of(&db, || {
        let refusal = txn.table("names").unwrap().insert((&huge,)).unwrap_err();
        assert_eq!((refusal.kind(), refusal.column()), (ErrorKind::Limit, Some("name")));
        let names = txn.table("names").unwrap().view();
        assert!(names.scan(Scan::index(&huge)).is_err());
        assert!(names.scan(Scan::all().columns(&[&huge])).is_err());
        assert_eq!(txn.table(&huge).unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(db.snapshot().tree(&huge).unwrap_err().kind(), ErrorKind::NotFound);
        let mut tree = txn.tree("t").unwrap();
        assert_eq!(tree.delete_range(&huge[..]..).unwrap_err().kind(), ErrorKind::Limit);
        let (tree, huge) = (tree.view(), huge.as_bytes());
        assert_eq!(tree.range::<&[u8]>((Excluded(huge), Unbounded)).count(), 1);
        assert_eq!((tree.range(..=huge).count(), tree.prefix(huge).count()), (1, 0));
    });
    assert!(work.peak_bytes < MIB as u64, "{work:?}");
}

#[test]
fn an_estimate_is_near_and_reads_nothing() {
    let (disk, rng) = (SimDisk::new(1), &mut fastrand::Rng::with_seed(1));
    let mut assert_near = |db: &Database| {
        let tree = db.snapshot().tree("t").unwrap();
        for _ in 0..20 {
            let start = rng.u64(..);
            let range =
                start.to_be_bytes()..start.saturating_add(u64::MAX >> rng.u8(..6)).to_be_bytes();
            let mut estimate = 0;
            let work = work_of(db, || estimate = tree.estimate_count(range.clone()).unwrap());
            let count = tree.range(range).count() as u64;
            assert!(
                work.reads == 0 && estimate.abs_diff(count) < 50 + count / 10,
                "{estimate}, {count}"
            );
        }
    };
    let db = options(&disk, MIB).open("/db").unwrap();
    fill(&db, (0..KEYS).map(scattered), &[1; 50]);
    assert_near(&db);
    commit(&db, |tree| (0..5000).try_for_each(|n| tree.delete(scattered(n).to_be_bytes())));
    assert_near(&db);
    commit(&db, |tree| tree.delete_range([0x40]..[0x70]));
    assert_near(&db);
    db.close().unwrap();
    assert_near(&options(&disk, MIB).open("/db").unwrap());
}

#[test]
fn a_count_fails_where_its_walk_does() {
    let db = open(MIB);
    fill(&db, 0..200, b"");
    let mut txn = db.begin().unwrap();
    let view = txn.tree("t").unwrap().view();
    let mut begun = view.iter();
    begun.nth(49).unwrap().unwrap();
    assert_eq!(begun.try_count().unwrap(), 150);
    txn.commit().unwrap();
    assert!(view.iter().try_count().is_err());
}

#[test]
fn an_estimate_of_numbers_as_text_is_near_before_any_read() {
    let keys: [fn(u64) -> String; 2] =
        [|n| format!("mail/{n:08}"), |n| format!("{:016x}", n * (u64::MAX / KEYS))];
    for key in keys {
        let disk = SimDisk::new(1);
        let db = options(&disk, 8 * MIB).open("/db").unwrap();
        commit(&db, |tree| (0..KEYS).try_for_each(|n| tree.put(key(n), [1; 20])));
        db.compact().unwrap();
        db.close().unwrap();
        let db = options(&disk, 8 * MIB).open("/db").unwrap();
        let tree = db.snapshot().tree("t").unwrap();
        for start in (0..KEYS - 1000).step_by(777) {
            let estimate = tree.estimate_count(key(start)..key(start + 1000)).unwrap();
            assert!((850..1150).contains(&estimate), "{estimate} from {}", key(start));
        }
    }
}

#[test]
fn a_tables_estimate_follows_its_index_and_a_transactions_own_rows() {
    let db = documents(&["rank"]);
    let mut txn = db.begin().unwrap();
    let mut table = txn.table("docs").unwrap();
    (100..200).for_each(|id| _ = table.insert((id, 1000 + id % 2, "")).unwrap());
    let mut estimate = |scan| table.view().estimate_count(scan);
    assert_eq!(estimate(Scan::all()).unwrap(), 120);
    assert_eq!(estimate(Scan::index("rank").prefix(1001)).unwrap(), 50);
    assert_eq!(estimate(Scan::all().limit(7)).unwrap(), 7);
    assert_eq!(estimate(Scan::index("other")).unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(db.snapshot().table("docs").unwrap().estimate_count(Scan::all()).unwrap(), 20);
}

#[test]
fn a_long_list_of_lookups_holds_the_values_and_not_their_blocks() {
    let db = open(MIB);
    fill(&db, 0..500_000, &[1; 8]);
    db.checkpoint().unwrap();
    let keys = Vec::from_iter((0..5000).map(|n| (scattered(n) % 500_000).to_be_bytes()));
    let work = work_of(&db, || {
        let values = db.snapshot().tree("t").unwrap().get_many(&keys).unwrap();
        assert!(values.iter().all(|value| value.as_deref() == Some(&[1; 8])));
    });
    assert!(work.peak_bytes < 3 * MIB as u64, "{work:?}");
}

#[test]
fn a_short_range_takes_one_read_and_no_block_beyond_its_end() {
    let db = open(8 * MIB);
    fill(&db, 0..200_000, &[1; 190]);
    db.compact().unwrap();
    let tree = db.snapshot().tree("t").unwrap();
    let read_ranges = |offset: u64| {
        for start in (offset..200_000).step_by(1000) {
            assert_eq!(tree.range(start.to_be_bytes()..(start + 100).to_be_bytes()).count(), 100);
        }
    };
    // This brings the runs' indexes.
    read_ranges(0);
    let work = work_of(&db, || read_ranges(500));
    assert!(work.reads < 220 && work.read_bytes < 200 * (32 << 10), "{work:?}");
}
