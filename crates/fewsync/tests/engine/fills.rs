//! Trees that are filled from another by a sort, as the MariaDB engine's indexes are.

use std::collections::BTreeMap;

use fewsync::{Database, Durability, Filler, Result, TreeToFill};
use fewsync_disk::{Fault, SimDisk};

use crate::{get, open, options, put};

/// More than the smallest budget sorts in one pass.
const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];

/// The keys are so short that a cut between two threads' shares falls within a value.
fn entry(tree: usize, row: u32) -> ([u8; 4], Vec<u8>) {
    let key = row.wrapping_mul(2_654_435_761 + 2 * tree as u32).to_be_bytes();
    (key, if tree % 2 == 1 { Vec::new() } else { vec![row as u8; row as usize % 90] })
}

fn load(db: &Database, rows: u32, trees: usize) {
    let mut txn = db.write().unwrap();
    NAMES[..trees].iter().for_each(|name| _ = txn.tree(name).unwrap());
    let mut source = txn.tree("rows").unwrap();
    (0..rows).for_each(|row| source.put(row.to_be_bytes(), []).unwrap());
    txn.commit().unwrap();
}

fn fill(db: &Database, trees: usize) -> Result<()> {
    let to_fill =
        |tree: usize| TreeToFill { name: NAMES[tree], has_values: tree.is_multiple_of(2) };
    db.fill_trees("rows", &Vec::from_iter((0..trees).map(to_fill)), || {
        |key: &[u8], _: &[u8], filler: &mut Filler<'_, '_>| {
            filler.trees().try_for_each(|tree| {
                let (key, value) = entry(tree, u32::from_be_bytes(key.try_into().unwrap()));
                filler.put(tree, &key, &value)
            })
        }
    })
}

fn assert_filled(db: &Database, rows: u32, trees: usize) {
    for (number, name) in NAMES[..trees].iter().enumerate() {
        let tree = db.snapshot().tree(name).unwrap();
        let wanted = BTreeMap::from_iter((0..rows).map(|row| entry(number, row)));
        assert_eq!(tree.iter().count(), wanted.len());
        for (key, value) in wanted {
            assert_eq!(tree.get(key).unwrap(), Some(value));
        }
    }
}

#[test]
fn every_key_is_found_whichever_thread_wrote_its_leaf() {
    let options = options(&SimDisk::new(1)).memory_bytes(32 << 20).background_threads(true);
    let db = options.open("/db").unwrap();
    load(&db, 400_000, 1);
    fill(&db, 1).unwrap();
    assert_filled(&db, 400_000, 1);
}

#[test]
fn a_fill_is_whole_or_absent_at_a_power_cut_and_leaves_other_transactions_alone() {
    let (rows, trees, start) = (3000, NAMES.len(), SimDisk::new(1));
    load(&open(&start), rows, trees);
    for calls in 0.. {
        let disk = start.fork(calls);
        let db = open(&disk);
        put(&db, "before", "").unwrap();
        let mut beside = db.begin().unwrap();
        beside.set_durability(Durability::Durable);
        beside.tree("t").unwrap().put("beside", "").unwrap();
        disk.fail_after(calls, Fault::Halt);
        let is_filled = fill(&db, trees).is_ok();
        let is_committed = beside.commit().is_ok();
        disk.cut_power();
        drop(db);

        let db = open(&disk);
        let has_any = NAMES.iter().any(|name| db.snapshot().tree(name).unwrap().iter().count() > 0);
        assert_filled(&db, if is_filled || has_any { rows } else { 0 }, trees);
        assert!(get(&db, "before").is_some() && (!is_committed || get(&db, "beside").is_some()));
        db.check().unwrap();
        if is_committed {
            return assert!(is_filled && calls > 10);
        }
    }
}
