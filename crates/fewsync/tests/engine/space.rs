//! Space comes back.

use std::time::{Duration, Instant};

use fewsync::{Database, Durability, Options};
use fewsync_disk::{Fault, SimDisk, Volume};

use crate::{open, options, put, settle};

fn file_bytes(disk: &SimDisk) -> usize {
    disk.files().values().map(Vec::len).sum()
}

/// Gives the largest size that the data file had after any commit.
fn fill(db: &Database, tree: &str, count: u32, stride: u64, value: &[u8]) -> u64 {
    let keys =
        Vec::from_iter((0..count).map(|n| (u64::from(n) * stride % u64::from(count)) as u32));
    let commit = |keys: &[u32]| {
        let mut txn = db.write().unwrap();
        keys.iter().for_each(|key| txn.tree(tree).unwrap().put(key.to_be_bytes(), value).unwrap());
        txn.commit().unwrap();
        db.stats().data_file_bytes
    };
    keys.chunks(1 + 10_000 / value.len()).map(commit).max().unwrap()
}

#[test]
fn an_empty_database_is_small_when_new_and_when_emptied() {
    let disk = SimDisk::new(1);
    let db = Options::new().volume(Volume::new(disk.clone())).open("/db").unwrap();
    put(&db, "key", "value").unwrap();
    assert!(file_bytes(&disk) < 100_000);
    fill(&db, "t", 20_000, 1, &[1; 500]);
    db.checkpoint().unwrap();
    let mut txn = db.write().unwrap();
    txn.drop_tree("t").unwrap();
    txn.commit().unwrap();
    db.compact().unwrap();
    assert!(file_bytes(&disk) < 100_000, "{:?}", db.stats());
    put(&db, "key", "again").unwrap();
    disk.cut_power();
    assert_eq!(crate::get(&open(&disk), "key").unwrap(), b"again");
}

#[test]
fn overwriting_50_mb_twenty_times_stays_under_three_times_that_with_an_old_snapshot() {
    const BYTES: u32 = 50_000_000;
    for (memory, stride, value_bytes) in [(64 << 20, 7919, 1000), (256 << 20, 1, 100_000)] {
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let options = Options::new().memory_bytes(memory).durability(Durability::Buffered);
        let (db, count) = (options.open(dir.path()).unwrap(), BYTES / (value_bytes + 4));
        let round =
            |fill_with| fill(&db, "t", count, stride, &vec![fill_with; value_bytes as usize]);
        round(0);
        db.checkpoint().unwrap();
        let old = db.snapshot().tree("t").unwrap();
        let largest = (1..=20).map(round).max().unwrap();
        assert!(largest < 3 * u64::from(BYTES), "{largest} with values of {value_bytes}");
        assert!(db.stats().log_file_bytes < 3 * memory as u64);
        assert_eq!(
            old.iter().filter(|e| e.as_ref().unwrap().value()[0] == 0).count(),
            count as usize
        );
    }
}

#[test]
fn a_cut_at_any_call_of_a_checkpoint_that_switches_roots_on_the_way_loses_nothing() {
    let disk = SimDisk::new(1);
    let open = |disk| options(disk).memory_bytes(512 << 10).open("/db").unwrap();
    let db = open(&disk);
    fill(&db, "t", 4000, 1, &[1; 200]);
    db.compact().unwrap();
    let mut txn = db.write().unwrap();
    (0..4000u32)
        .step_by(2)
        .for_each(|key| txn.tree("t").unwrap().delete(key.to_be_bytes()).unwrap());
    txn.rename_tree("t", "halved").unwrap();
    txn.commit().unwrap();

    let forks = Vec::from_iter((0..400).map(|seed| disk.fork(seed)));
    let roots = forks.iter().zip(0..).find_map(|(disk, calls)| {
        let db = open(disk);
        disk.take_syncs();
        disk.fail_after(calls, Fault::Halt);
        let done = db.checkpoint().map(|()| disk.take_syncs());
        disk.cut_power();
        let db = open(disk);
        let keys = db.snapshot().tree("halved").unwrap().iter().map(|e| e.unwrap().key().to_vec());
        assert!(keys.eq((1..4000u32).step_by(2).map(u32::to_be_bytes)), "{calls}");
        db.check().unwrap();
        Some(done.ok()?.iter().filter(|site| **site == "checkpoint.root").count())
    });
    assert!(roots.unwrap() > 1);
}

#[test]
fn deleted_space_goes_back_to_the_file_system_while_the_database_runs() {
    let disk = SimDisk::new(1);
    let db = options(&disk).memory_bytes(1 << 20).background_threads(true).open("/db").unwrap();
    fill(&db, "first", 200, 1, &[1; 50_000]);
    fill(&db, "last", 1000, 1, &[2; 1000]);
    db.checkpoint().unwrap();
    let mut txn = db.write().unwrap();
    (0..200u32).for_each(|key| txn.tree("first").unwrap().delete(key.to_be_bytes()).unwrap());
    txn.commit().unwrap();
    let deadline = Instant::now() + Duration::from_secs(60);
    while db.stats().data_file_bytes > 2 << 20 {
        assert!(Instant::now() < deadline, "{:?}", db.stats());
        std::thread::sleep(Duration::from_millis(20));
    }
    assert_eq!(db.snapshot().tree("last").unwrap().iter().count(), 1000);
    db.check().unwrap();
}

#[test]
fn an_old_snapshot_keeps_its_space_until_it_goes() {
    let db = open(&SimDisk::new(1));
    fill(&db, "dropped", 3000, 1, &[1; 1000]);
    fill(&db, "kept", 100, 1, &[2; 1000]);
    db.checkpoint().unwrap();
    let (old, mut txn) = (db.snapshot(), db.write().unwrap());
    txn.drop_tree("dropped").unwrap();
    txn.commit().unwrap();
    db.compact().unwrap();
    assert!((3_000_000..4_000_000).contains(&db.stats().pinned_disk_bytes), "{:?}", db.stats());
    assert_eq!(old.tree("dropped").unwrap().iter().count(), 3000);
    drop(old);
    settle(&db);
    assert!(db.stats().data_file_bytes < 300_000, "{:?}", db.stats());
}

#[test]
fn compacting_leaves_hardly_any_slack_and_doing_it_again_writes_little() {
    for (memory, count) in [(256 << 10, 20_000), (64 << 20, 20_000), (64 << 20, 300)] {
        let db = options(&SimDisk::new(1)).memory_bytes(memory).open("/db").unwrap();
        for count in [count * 2 / 3, count, count / 10] {
            fill(&db, "t", count, 7919, &[1; 200]);
            db.checkpoint().unwrap();
        }
        db.compact().unwrap();
        let stats = db.stats();
        assert!(stats.data_file_bytes < u64::from(count) * 204 * 3 / 2 + 100_000, "{stats:?}");
        assert!(stats.free_bytes < stats.data_file_bytes / 16 + 70_000, "{stats:?}");
        assert_eq!(stats.log_file_bytes, 0);
        db.compact().unwrap();
        assert!((db.stats().data_io - stats.data_io).bytes_written < stats.data_file_bytes / 20);
    }
}
