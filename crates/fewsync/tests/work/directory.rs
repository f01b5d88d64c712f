//! The directory: a checkpoint writes only what it changed of it, and long keys take little of it.

use std::collections::BTreeMap;

use fastrand::Rng;
use fewsync::limits::MAX_KEY_BYTES;
use fewsync::{Backups, ColumnType, Database, Schema};
use fewsync_disk::{Access, Fault, FilePolicy, SimDisk, Volume, seeds};

use crate::{MIB, commit, fixtures, open, options, scattered, work_of};

type Trees = BTreeMap<String, BTreeMap<Vec<u8>, Vec<u8>>>;

fn read_all(db: &Database) -> fewsync::Result<Trees> {
    let (snapshot, mut trees) = (db.snapshot(), Trees::new());
    for name in snapshot.tree_names() {
        let entries = snapshot.tree(&name)?.iter();
        let entries = entries.map(|entry| entry.map(|it| (it.key().into(), it.value().into())));
        trees.insert(name, entries.collect::<fewsync::Result<_>>()?);
    }
    Ok(trees)
}

/// Long names make a large directory out of few trees.
fn name(tree: u64) -> String {
    format!("{tree:0>1000}")
}

/// A key of about a thousand bytes, which shares none, some or most of them with others.
fn long_key(rng: &mut Rng) -> Vec<u8> {
    let (shared, bytes) = ([0, 300, 900][rng.usize(..3)], [[0, 255], [254, 255]][rng.usize(..2)]);
    let rest = Vec::from_iter((shared..rng.usize(900..1100)).map(|_| bytes[rng.usize(..2)]));
    [vec![255; shared], rest].concat()
}

/// One commit that changes a few of `count` trees.
fn change_some(db: &Database, trees: &mut Trees, count: u64, rng: &mut Rng) {
    let mut txn = db.write().unwrap();
    for _ in 0..rng.usize(1..4) {
        let name = name(rng.u64(..count).min(rng.u64(..count)));
        if trees.contains_key(&name) && rng.u8(..8) == 0 {
            txn.drop_tree(&name).unwrap();
            trees.remove(&name);
            continue;
        }
        let (mut tree, model) = (txn.tree(&name).unwrap(), trees.entry(name).or_default());
        if rng.u8(..4) == 0 {
            let range = long_key(rng)..long_key(rng);
            model.retain(|key, _| !range.contains(key));
            tree.delete_range(range).unwrap();
        }
        for _ in 0..[1, 3, 150][rng.usize(..3)] {
            let (key, value) = (long_key(rng), vec![rng.u8(..); 10]);
            tree.put(&key, &value).unwrap();
            model.insert(key, value);
        }
    }
    txn.commit().unwrap();
}

fn create_trees(db: &Database, count: u64) -> Trees {
    let mut txn = db.write().unwrap();
    (0..count).for_each(|tree| _ = txn.tree(&name(tree)).unwrap());
    txn.commit().and_then(|()| db.checkpoint()).unwrap();
    (0..count).map(|tree| (name(tree), BTreeMap::new())).collect()
}

#[test]
fn a_checkpoint_of_one_row_writes_no_more_among_many_tables() {
    let [few, many] = [300, 3000].map(|tables| {
        let db = open(64 * MIB);
        let mut txn = db.write().unwrap();
        for table in 0..tables {
            let schema = Schema::new().column("n", ColumnType::Integer);
            txn.create_table(&format!("t{table}"), schema).unwrap().insert((0,)).unwrap();
        }
        txn.commit().and_then(|()| db.checkpoint()).unwrap();
        work_of(&db, || {
            for table in 0..200 {
                let mut txn = db.write().unwrap();
                txn.table(&format!("t{table}")).unwrap().insert((1,)).unwrap();
                txn.commit().and_then(|()| db.checkpoint()).unwrap();
            }
        })
    });
    assert!(many.written_bytes < 2 * few.written_bytes, "{few:?}, then {many:?}");
    assert!(many.allocations < 3 * few.allocations, "{few:?}, then {many:?}");
}

#[test]
fn the_longest_keys_take_little_of_the_directory() {
    let disk = SimDisk::new(1);
    let db = options(&disk, 8 * MIB).open("/db").unwrap();
    for first in (0..2000).step_by(10) {
        let key = |number| scattered(number).to_be_bytes().repeat(MAX_KEY_BYTES / 8);
        commit(&db, |tree| (first..first + 10).try_for_each(|number| tree.put(key(number), "")));
    }
    db.compact().and_then(|()| db.close()).unwrap();
    let db = options(&disk, 8 * MIB).open("/db").unwrap();
    // Whole keys would take 48 KiB for each of about thirty leaves.
    assert!(db.stats().data_io.bytes_read < 100_000, "{:?}", db.stats().data_io);
    assert_eq!(db.snapshot().tree("t").unwrap().iter().count(), 2000);
    db.check().unwrap();
}

#[test]
fn shortened_bounds_hide_no_key_from_a_read_or_a_backup() {
    for seed in seeds(4) {
        let (disk, rng) = (SimDisk::new(seed), &mut Rng::with_seed(seed));
        let db = options(&disk, MIB / 4).open("/db").unwrap();
        let mut trees = create_trees(&db, 1);
        for _ in 0..40 {
            change_some(&db, &mut trees, 1, rng);
            db.checkpoint().and_then(|()| db.check()).unwrap();
            let Some(model) = trees.get(&name(0)) else { continue };
            let tree = db.snapshot().tree(&name(0)).unwrap();
            for key in model.keys().step_by(7).cloned().chain((0..20).map(|_| long_key(rng))) {
                assert_eq!(tree.get(&key).unwrap().as_ref(), model.get(&key));
                let found =
                    [tree.range(key.clone()..).next(), tree.range(..key.clone()).next_back()];
                let wanted = [model.range(key.clone()..).next(), model.range(..key).next_back()];
                assert_eq!(
                    found.map(|entry| entry.map(|it| it.unwrap().key().to_vec())),
                    wanted.map(|entry| entry.map(|(key, _)| key.clone()))
                );
            }
        }
        let backups = Backups::directory_on(Volume::new(disk.clone()), "/backups");
        db.backup(&backups).unwrap();
        let restored = options(&disk, MIB).restore(&backups, "/restored").unwrap();
        restored.check().unwrap();
        assert!(read_all(&restored).unwrap() == trees, "seed {seed}");
    }
}

#[test]
fn a_power_cut_at_any_call_leaves_a_whole_chain_of_patches() {
    for seed in seeds(3) {
        let (disk, rng) = (SimDisk::new(seed), &mut Rng::with_seed(seed));
        let mut db = options(&disk, MIB / 4).open("/db").unwrap();
        let mut trees = create_trees(&db, 40);
        disk.keep_moments();
        for round in 0..14 {
            let before = trees.clone();
            change_some(&db, &mut trees, 40, rng);
            if round == 11 { db.compact() } else { db.checkpoint() }.unwrap();
            if round % 5 == 4 {
                db.close().unwrap();
                db = options(&disk, MIB / 4).open("/db").unwrap();
            }
            let cuts = disk.cut_at_each_moment(|disk| {
                let found = options(disk, MIB / 4).open("/db").and_then(|db| {
                    let found = db.check().and_then(|_| read_all(&db));
                    // Closing would only take time.
                    disk.fail_after(0, Fault::Halt);
                    found
                });
                let found = found.map_err(|error| error.to_string())?;
                if found == before || found == trees { Ok(()) } else { Err("other data".into()) }
            });
            assert!(cuts.as_ref().is_ok_and(|cuts| *cuts > 0), "seed {seed}: {cuts:?}");
        }
    }
}

#[test]
fn the_next_checkpoint_replaces_a_damaged_copy_of_an_old_patch() {
    for copy in 0..2 {
        let (disk, rng) = (SimDisk::new(1), &mut Rng::with_seed(1));
        let db = options(&disk, MIB).open("/db").unwrap();
        let mut trees = create_trees(&db, 40);
        db.close().unwrap();
        let (path, bytes) =
            disk.files().into_iter().find(|(path, _)| path.ends_with("fewsync.data")).unwrap();
        // In a patch a name follows its length, and in the catalog a letter.
        let listed = [&[0xe8, 7], name(0).as_bytes()].concat();
        let mut places = (0..bytes.len()).filter(|at| bytes[*at..].starts_with(&listed));
        let file = Volume::new(disk.clone()).open(&path, Access::Write, FilePolicy::BUFFERED);
        file.unwrap().write(b"x", places.nth(copy).unwrap() as u64).unwrap();

        let db = options(&disk, MIB).open("/db").unwrap();
        change_some(&db, &mut trees, 40, rng);
        db.checkpoint().and_then(|()| db.check()).unwrap();
        assert!(read_all(&db).unwrap() == trees);
    }
}

#[test]
fn a_stored_database_with_the_feature_directory_patches_opens_whole() {
    let key = |number: u64| scattered(number).to_be_bytes().repeat(100);
    let db = fixtures::open("directory-patches", |db| {
        create_trees(db, 20);
        for tree in 0..3 {
            let mut txn = db.write().unwrap();
            txn.drop_tree(&name(19 - tree)).unwrap();
            for tree in 0..=tree.min(1) {
                let mut tree = txn.tree(&name(tree)).unwrap();
                (1..5).for_each(|number| tree.put(key(number), "value").unwrap());
            }
            txn.commit().and_then(|()| db.checkpoint()).unwrap();
        }
    });
    let entries = |count| (1..count).map(|number| (key(number), b"value".to_vec())).collect();
    let wanted = (0..17).map(|tree| (name(tree), entries(if tree < 2 { 5 } else { 0 })));
    assert!(read_all(&db).unwrap() == Trees::from_iter(wanted));
    db.check().unwrap();
}
