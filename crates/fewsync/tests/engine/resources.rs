//! Budgets of memory, reads and space.

use fewsync::{ColumnType, Database, Durability, Index, Scan, Schema};
use fewsync_disk::SimDisk;

use crate::{options, put, settle};

const MEMORY: usize = 1 << 20;

fn open(disk: &SimDisk) -> Database {
    options(disk).memory_bytes(MEMORY).durability(Durability::Written).open("/db").unwrap()
}

fn fill(db: &Database, keys: impl Iterator<Item = u32>, fill: u8) {
    let keys: Vec<_> = keys.collect();
    for keys in keys.chunks(50) {
        let mut txn = db.write().unwrap();
        keys.iter()
            .for_each(|key| txn.tree("t").unwrap().put(key.to_be_bytes(), [fill; 100]).unwrap());
        txn.commit().unwrap();
    }
}

fn scattered(count: u32) -> impl Iterator<Item = u32> {
    (0..count).map(move |n| (u64::from(n) * 7919 % u64::from(count)) as u32)
}

fn memory(db: &Database) -> usize {
    (db.stats().memtable_bytes + db.stats().cache_bytes) as usize
}

fn table_of(db: &Database, rows: i64) {
    let schema = Schema::new().column("n", ColumnType::Integer).column("text", ColumnType::Text);
    let mut txn = db.write().unwrap();
    txn.create_table("rows", schema).unwrap();
    for n in 0..rows {
        txn.table("rows").unwrap().insert((n * 7919 % rows, "x".repeat(100))).unwrap();
        if n % 100 == 0 {
            txn.commit().unwrap();
            txn = db.write().unwrap();
        }
    }
    txn.commit().unwrap();
}

#[test]
fn memory_stays_within_the_budget_and_recovery_reads_a_bounded_log() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    for round in 0..100 {
        fill(&db, scattered(200_000).skip(round * 2000).take(2000), 1);
        assert_eq!(db.snapshot().tree("t").unwrap().iter().take(2000).count(), 2000);
        assert!(memory(&db) <= MEMORY, "{}", memory(&db));
    }
    assert!(db.stats().data_file_bytes > 20 * MEMORY as u64);
    let recovered = open(&disk.fork(1)).stats();
    assert!(recovered.data_io.bytes_read + recovered.log_io.bytes_read < 4 * MEMORY as u64);
}

#[test]
fn old_snapshots_spill_and_stay_right() {
    let db = open(&SimDisk::new(1));
    let mut held = Vec::new();
    for round in 0..20 {
        fill(&db, scattered(6000), round);
        let mut cursor = db.snapshot().tree("t").unwrap().iter();
        cursor.next();
        held.push((round, cursor));
        settle(&db);
        assert!(memory(&db) <= MEMORY, "{}", memory(&db));
    }
    assert!(db.stats().spills >= 10);
    for (round, cursor) in held {
        assert_eq!(
            cursor.filter(|entry| entry.as_ref().unwrap().value() == [round; 100]).count(),
            5999
        );
    }
}

#[test]
fn snapshots_of_one_memtable_share_what_they_spill() {
    let db = open(&SimDisk::new(1));
    let snapshot = |round: usize| {
        fill(&db, scattered(4000).skip(round * 40).take(40), 1);
        db.snapshot()
    };
    let held: Vec<_> = (0..100).map(snapshot).collect();
    db.checkpoint().unwrap();
    settle(&db);
    assert!(db.stats().spills > 50);
    // A copy for each would be 20 MB.
    assert!(db.stats().data_io.bytes_written < 5 << 20, "{:?}", db.stats());
    assert!(
        held.iter()
            .zip(1..)
            .all(|(snapshot, n)| snapshot.tree("t").unwrap().iter().count() == 40 * n)
    );
}

#[test]
fn ascending_keys_are_written_once_and_tightly() {
    let db = open(&SimDisk::new(1));
    fill(&db, 0..100_000, 1);
    db.checkpoint().unwrap();
    let (stats, payload) = (db.stats(), 100_000 * 104);
    assert!(stats.data_file_bytes < payload * 12 / 10, "{stats:?}");
    assert!(stats.data_io.bytes_written < payload * 12 / 10, "{stats:?}");
}

#[test]
fn a_range_delete_reads_little_and_frees_the_space() {
    let db = open(&SimDisk::new(1));
    fill(&db, 0..100_000, 1);
    db.checkpoint().unwrap();
    let before = db.stats().data_io;
    let mut txn = db.write().unwrap();
    txn.tree("t").unwrap().delete_range(10u32.to_be_bytes()..99_990u32.to_be_bytes()).unwrap();
    txn.commit().unwrap();
    assert_eq!(db.snapshot().tree("t").unwrap().iter().count(), 20);
    db.checkpoint().unwrap();
    assert!((db.stats().data_io - before).bytes_read < 200_000);
    assert!(db.stats().data_file_bytes - db.stats().free_bytes < 100_000);
}

#[test]
fn an_idle_tree_does_not_pin_the_log() {
    let db = open(&SimDisk::new(1));
    let mut txn = db.write().unwrap();
    txn.tree("idle").unwrap().put("key", "value").unwrap();
    txn.commit().unwrap();
    (0..20_000).for_each(|_| put(&db, "one key", [1; 1000]).unwrap());
    assert!(db.stats().log_file_bytes < 3 * MEMORY as u64);
}

#[test]
fn a_plain_index_costs_an_insert_no_read_and_a_covering_scan_leaves_the_table_alone() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    table_of(&db, 100_000);
    db.create_indexes("rows", [Index::new("by_n", ["n"])]).unwrap();
    assert!(memory(&db) <= MEMORY);
    db.close().unwrap();

    let db = open(&disk);
    let table = db.snapshot().table("rows").unwrap();
    let before = db.stats().data_io;
    let numbers = table.scan(Scan::index("by_n").columns(&["n"])).unwrap();
    assert!(numbers.map(|row| row.unwrap().get::<i64>("n").unwrap()).eq(0..100_000));
    assert!((db.stats().data_io - before).bytes_read <= table.index_disk_bytes("by_n").unwrap());

    let mut txn = db.write().unwrap();
    txn.table("rows").unwrap().insert((0, "reads the key counter")).unwrap();
    let before = db.stats().data_io;
    (0..1000).for_each(|n| _ = txn.table("rows").unwrap().insert((n * 97, "")).unwrap());
    txn.commit().unwrap();
    assert_eq!((db.stats().data_io - before).reads, 0);
}

#[test]
fn readers_get_leaves_merged_until_a_short_scan_is_one_read() {
    let db = open(&SimDisk::new(1));
    fill(&db, scattered(50_000), 1);
    db.checkpoint().unwrap();
    for round in 0..3 {
        fill(&db, (round..50_000).step_by(200), 2);
        db.checkpoint().unwrap();
    }
    let reads_per_thousand = || {
        let (before, tree) = (db.stats().data_io, db.snapshot().tree("t").unwrap());
        for key in scattered(50_000).take(1000) {
            assert_eq!(tree.range(key.to_be_bytes()..=key.to_be_bytes()).count(), 1);
        }
        (db.stats().data_io - before).reads
    };
    let at_first = reads_per_thousand();
    for _ in 0..30 {
        reads_per_thousand();
        settle(&db);
    }
    let at_last = reads_per_thousand();
    assert!(at_last < 1100 && at_first > at_last * 5 / 4, "{at_first}, then {at_last}");
}

#[test]
fn checking_a_new_primary_key_seldom_reads_and_still_finds_every_duplicate() {
    let db = open(&SimDisk::new(1));
    let schema = Schema::new()
        .column("id", ColumnType::Integer)
        .column("text", ColumnType::Text)
        .key(["id"]);
    let mut txn = db.write().unwrap();
    txn.create_table("rows", schema).unwrap();
    txn.commit().unwrap();
    let (keys, text) = (scattered(50_000).collect::<Vec<_>>(), "x".repeat(100));
    let mut reads = 0;
    for keys in keys.chunks(100) {
        let mut txn = db.write().unwrap();
        let before = db.stats().data_io;
        keys.iter().for_each(|key| _ = txn.table("rows").unwrap().insert((key, &text)).unwrap());
        reads += (db.stats().data_io - before).reads;
        txn.commit().unwrap();
    }
    assert!(reads < 15_000, "{reads}");
    let mut txn = db.write().unwrap();
    assert!(keys.iter().all(|key| txn.table("rows").unwrap().insert((key, "")).is_err()));
}

#[test]
fn a_million_ascending_commits_are_written_under_three_times_and_stored_tightly() {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let db = fewsync::Options::new().durability(Durability::Buffered).open(dir.path()).unwrap();
    (0..1_000_000u64).for_each(|key| put(&db, key.to_be_bytes(), [1; 100]).unwrap());
    db.clone().close().unwrap();
    let (stats, payload) = (db.stats(), 108_000_000);
    assert!((stats.data_io + stats.log_io).bytes_written < 3 * payload, "{stats:?}");
    assert!(stats.data_file_bytes + stats.log_file_bytes < payload * 12 / 10, "{stats:?}");
}

#[test]
fn a_queue_costs_no_more_after_a_million_pops() {
    let db = open(&SimDisk::new(1));
    let looks = || db.stats().cache_hits + db.stats().cache_misses;
    // Time is too noisy for a test, so it is the blocks that are counted. `bench queue` times it.
    let tenth = |number: u32| {
        let before = looks();
        for next in (number * 100_000..(number + 1) * 100_000).step_by(20) {
            let mut txn = db.write().unwrap();
            let mut queue = txn.tree("t").unwrap();
            (next..next + 20).for_each(|key| queue.put(key.to_be_bytes(), [1; 20]).unwrap());
            for (head, key) in queue
                .view()
                .iter()
                .zip(next.checked_sub(1000).map_or(0..0, |first| first..first + 20))
            {
                assert_eq!(head.unwrap().key(), key.to_be_bytes());
                queue.delete(key.to_be_bytes()).unwrap();
            }
            txn.commit().unwrap();
        }
        looks() - before
    };
    let costs = Vec::from_iter((0..10).map(tenth));
    assert!(costs[9] <= 2 * costs[0] && db.stats().data_file_bytes < 1 << 20, "{costs:?}");
}
