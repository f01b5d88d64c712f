//! Space comes back, and a compaction ends.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fewsync::TreeMut;
use fewsync_disk::SimDisk;

use crate::{MIB, commit, fill, open, options, scattered, settle};

/// `shrink` makes little of all but the first five of a hundred keys.
fn assert_gives_space_back(shrink: impl Fn(&mut TreeMut<'_>, u64) -> fewsync::Result<()>) {
    let db = open(8 * MIB);
    fill(&db, 0..2000, &[1; 20_000]);
    db.checkpoint().unwrap();
    (0..2000).step_by(100).for_each(|first| commit(&db, |tree| shrink(tree, first)));
    settle(&db);
    // It was 40 MB, of which two are alive.
    assert!(db.stats().data_file_bytes < 8 << 20, "{:?}", db.stats());
}

#[test]
fn after_large_values_are_overwritten_with_small_ones() {
    assert_gives_space_back(|tree, first| {
        (first + 5..first + 100).try_for_each(|key| tree.put(key.to_be_bytes(), "gone"))
    });
}

#[test]
fn after_range_deletes_that_cover_no_whole_run() {
    assert_gives_space_back(|tree, first| {
        tree.delete_range((first + 5).to_be_bytes()..(first + 100).to_be_bytes())
    });
}

#[test]
fn a_compaction_beside_a_busy_writer_takes_far_fewer_checkpoints_than_there_are_leaves() {
    const KEYS: u64 = 100_000;
    let db = options(&SimDisk::new(1), MIB).background_threads(true).open("/db").unwrap();
    let random_keys = |batch: u64| (100 * batch..100 * (batch + 1)).map(|n| scattered(n) % KEYS);
    fill(&db, 0..KEYS, &[1; 200]);
    (0..200).for_each(|batch| fill(&db, random_keys(batch), &[2; 200]));
    let (is_done, before) = (AtomicBool::new(false), db.stats().checkpoints);
    let checkpoints = || db.stats().checkpoints - before;
    std::thread::scope(|scope| {
        // There are about 160 leaves.
        let batches = (200..).take_while(|_| !is_done.load(Relaxed) && checkpoints() < 120);
        scope.spawn(|| batches.for_each(|batch| fill(&db, random_keys(batch), &[3; 200])));
        db.compact().unwrap();
        is_done.store(true, Relaxed);
    });
    assert!(checkpoints() < 120);
    assert_eq!(db.snapshot().tree("t").unwrap().iter().count() as u64, KEYS);
}

#[test]
fn after_a_small_range_delete_of_large_values() {
    let db = open(64 * MIB);
    fill(&db, 0..10_000, &[1; 100]);
    fill(&db, 5000..5002, &vec![2; 2 * MIB]);
    db.checkpoint().unwrap();
    commit(&db, |tree| tree.delete_range(5000u64.to_be_bytes()..5002u64.to_be_bytes()));
    db.checkpoint().unwrap();
    assert!(db.snapshot().tree("t").unwrap().disk_bytes() < 2 * MIB as u64);
}
