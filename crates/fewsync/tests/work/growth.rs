//! Ten times the size takes at most fifteen times the work.

use std::collections::BTreeMap;

use fewsync::{ColumnType, Database, Schema};

use crate::{MIB, Work, commit, fill, open, scattered, settle, work_of};

#[track_caller]
fn assert_linear(size: u64, case: impl Fn(&Database, u64) -> Work) {
    let [small, large] = [size, 10 * size].map(|size| case(&open(8 * MIB), size));
    let counts = |work: Work| [work.allocations, work.blocks, work.written_bytes];
    let is_linear =
        counts(small).iter().zip(counts(large)).all(|(small, large)| large <= 15 * small);
    assert!(is_linear, "{small:?}, then {large:?}");
}

fn put_in_tree(db: &Database, tree: u64, key: u64) {
    let mut txn = db.write().unwrap();
    txn.tree(&format!("t{tree}")).unwrap().put(key.to_be_bytes(), "value").unwrap();
    txn.commit().unwrap();
}

#[test]
fn making_many_trees_and_checkpointing_them() {
    assert_linear(300, |db, trees| {
        work_of(db, || {
            (0..trees).for_each(|tree| put_in_tree(db, tree, 0));
            db.checkpoint().unwrap();
        })
    });
}

#[test]
fn a_commit_or_a_rollback_costs_little_more_among_many_tables() {
    let [few, many] = [100, 1000].map(|tables| {
        let db = open(64 * MIB);
        let mut txn = db.write().unwrap();
        for table in 0..tables {
            let schema = Schema::new().column("n", ColumnType::Integer);
            txn.create_table(&format!("t{table}"), schema).unwrap();
        }
        txn.commit().and_then(|()| db.checkpoint()).unwrap();
        let work = work_of(&db, || {
            for number in 0..2000 {
                let mut txn = db.write().unwrap();
                let mut table = txn.table(&format!("t{}", number % tables)).unwrap();
                assert_eq!(table.insert((0,)).unwrap(), Some(number / tables + 1));
                txn.commit().unwrap();
                db.write().unwrap().table("t0").unwrap().insert((0,)).unwrap();
            }
        });
        work.allocations
    });
    assert!(many < 3 * few, "{few}, then {many}");
}

fn first_key(tree: &mut fewsync::TreeMut<'_>) -> u64 {
    let first = tree.view().iter().next().unwrap().unwrap();
    u64::from_be_bytes(first.key().try_into().unwrap())
}

#[test]
fn a_queue_whose_jobs_go_by_range_deletes() {
    assert_linear(400, |db, jobs| {
        fill(db, (0..jobs).flat_map(|job| 10 * job..10 * job + 3), &[1; 50]);
        db.checkpoint().unwrap();
        work_of(db, || {
            for first in (0..10 * jobs).step_by(10) {
                commit(db, |tree| {
                    assert_eq!(first_key(tree), first);
                    tree.delete_range(first.to_be_bytes()..(first + 5).to_be_bytes())
                });
            }
        })
    });
}

#[test]
fn small_range_deletes_all_over_a_tree_rewrite_little_of_it() {
    let (db, rng) = (open(8 * MIB), &mut fastrand::Rng::with_seed(1));
    let mut model = BTreeMap::from_iter((0..200_000).map(|key| (key, 1)));
    fill(&db, 0..200_000, &[1; 50]);
    db.checkpoint().unwrap();
    for round in 2..20 {
        let work = work_of(&db, || {
            for first in Vec::from_iter((0..20).map(|_| rng.u64(..60) * 3300 + rng.u64(..20))) {
                let [before, after] = [(); 2].map(|()| first + rng.u64(..12));
                model.insert(before, round);
                (first..first + 10).for_each(|key| _ = model.remove(&key));
                model.insert(after, round);
                // A later range may meet this tombstone in a delta that its checkpoint absorbs.
                let alone = rng.u64(..60) * 3300 + rng.u64(..30);
                model.remove(&alone);
                commit(&db, |tree| {
                    tree.put(before.to_be_bytes(), [round; 50])?;
                    tree.delete_range(first.to_be_bytes()..(first + 10).to_be_bytes())?;
                    tree.put(after.to_be_bytes(), [round; 50])?;
                    tree.delete(alone.to_be_bytes())
                });
            }
            db.checkpoint().unwrap();
        });
        // The tree has 11 MB, and most of its leaves are touched.
        assert!(round > 4 || work.written_bytes < 3 * MIB as u64, "{round}: {work:?}");
        let entries = db.snapshot().tree("t").unwrap().iter().map(Result::unwrap);
        let found =
            entries.map(|it| (u64::from_be_bytes(it.key().try_into().unwrap()), it.value()[0]));
        assert!(found.eq(model.iter().map(|(key, value)| (*key, *value))));
    }
    db.check().unwrap();
}

#[test]
fn values_that_are_just_large_enough_to_be_stored_apart() {
    let [small, large] = [200, 2000].map(|values| {
        let db = open(8 * MIB);
        work_of(&db, || {
            for key in (0..values).map(scattered) {
                commit(&db, |tree| tree.put(key.to_be_bytes(), [1; 33_000]));
            }
            db.checkpoint().unwrap();
        })
    });
    let bytes = |work: Work| work.read_bytes + work.written_bytes;
    let is_linear = bytes(large) < 15 * bytes(small) && large.allocations < 15 * small.allocations;
    assert!(is_linear, "{small:?}, then {large:?}");
}

#[test]
fn a_queue_where_every_other_pop_is_rolled_back() {
    assert_linear(400, |db, jobs| {
        fill(db, 0..jobs + 1, &[1; 50]);
        db.checkpoint().unwrap();
        work_of(db, || {
            for attempt in 0..2 * jobs {
                let (mut txn, first) = (db.write().unwrap(), attempt / 2);
                let mut tree = txn.tree("t").unwrap();
                assert_eq!(first_key(&mut tree), first);
                tree.delete(first.to_be_bytes()).unwrap();
                assert_eq!(first_key(&mut tree), first + 1);
                if attempt % 2 == 1 {
                    txn.commit().unwrap();
                }
            }
        })
    });
}

#[test]
fn a_snapshot_of_every_commit_is_kept() {
    let (db, mut snapshots) = (open(8 * MIB), Vec::new());
    let work = work_of(&db, || {
        for number in 0..5000 {
            fill(&db, [scattered(number)].into_iter(), &[number as u8; 1000]);
            snapshots.push(db.snapshot());
            db.maintain().unwrap();
        }
        settle(&db);
    });
    // A copy of the head for each would take 200 KB.
    assert!(db.stats().spills > 3000 && work.written_bytes < 5000 * 25_000, "{work:?}");
    assert!(db.stats().memtable_bytes < 8 * MIB as u64);
    for (number, snapshot) in (0..).zip(&snapshots).step_by(97) {
        let tree = snapshot.tree("t").unwrap();
        assert_eq!(tree.iter().count() as u64, number + 1);
        let newest = tree.get(scattered(number).to_be_bytes()).unwrap();
        assert_eq!(newest, Some(vec![number as u8; 1000]));
    }
}

#[test]
fn what_a_rolled_back_transaction_copied_for_its_cursor_hides_no_later_commit() {
    let disk = fewsync_disk::SimDisk::new(1);
    let db = crate::options(&disk, 8 * MIB).spill_bytes(20_000).open("/db").unwrap();
    // Each of these has a cursor open when it spills, which moves every tree's head to disk.
    let spilled_with_view = || {
        let mut txn = db.write().unwrap();
        let mut other = txn.tree("other").unwrap();
        (0..100u8).for_each(|key| other.put([key], "").unwrap());
        let view = txn.tree("t").unwrap().view();
        (0..100u8).for_each(|key| txn.tree("other").unwrap().put([key], [0; 1000]).unwrap());
        view.iter().count()
    };
    (0..100).for_each(|key| fill(&db, key..key + 1, &[1; 200]));
    assert_eq!(spilled_with_view(), 100);
    fill(&db, 100..110, &[1; 200]);
    assert_eq!(spilled_with_view(), 110);
}

#[test]
fn an_open_transaction_does_not_count_as_an_old_snapshot() {
    let db = open(64 * MIB);
    let mut txn = db.write().unwrap();
    let mut tree = txn.tree("t").unwrap();
    (0..5000).for_each(|key| tree.put(scattered(key).to_be_bytes(), [1; 1000]).unwrap());
    let stats = db.stats();
    assert!(stats.memtable_bytes > 5_000_000 && stats.pinned_memory_bytes < 1_500_000, "{stats:?}");
}
