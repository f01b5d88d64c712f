//! Transactions, snapshots and cursors, where the model does not reach.

use fewsync::{Cursor, Database, ErrorKind, Row, Rows, Snapshot, Table, Transaction, Tree};
use fewsync_disk::SimDisk;

use crate::{get, open, put};

#[test]
fn handles_are_owned_and_send() {
    fn check<T: Send + 'static>() {}
    check::<(Database, Transaction, Snapshot, Tree, Table, Cursor, Rows, Row)>();
}

#[test]
fn a_prefix_of_high_bytes_has_no_upper_bound() {
    let db = open(&SimDisk::new(1));
    let keys: [&[u8]; 5] = [b"\xfe\xff", b"\xfe\xff\xff", b"\xff", b"\xff\x00", b"\xff\xff"];
    keys.iter().for_each(|key| put(&db, key, "").unwrap());
    let tree = db.snapshot().tree("t").unwrap();
    let count = |prefix: &[u8]| (tree.prefix(prefix).count(), tree.prefix(prefix).rev().count());
    assert_eq!([b"", keys[0], keys[2]].map(count), [(5, 5), (2, 2), (3, 3)]);
}

#[test]
fn a_rollback_undoes_new_trees_and_ends_its_cursors() {
    let db = open(&SimDisk::new(1));
    put(&db, "key", "old").unwrap();
    let mut txn = db.write().unwrap();
    txn.tree("new").unwrap();
    txn.tree("t").unwrap().put("key", "new").unwrap();
    let view = txn.tree("t").unwrap().view();
    assert_eq!(get(&db, "key").unwrap(), b"old");
    txn.rollback();
    assert_eq!(view.iter().next().unwrap().unwrap_err().kind(), ErrorKind::Closed);
    put(&db, "other", "").unwrap();
    assert_eq!(
        (get(&db, "key").unwrap(), db.snapshot().tree_names()),
        (b"old".to_vec(), vec!["t".into()])
    );
    assert_eq!(db.snapshot().tree("new").unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn what_a_rolled_back_scan_learned_is_forgotten() {
    let db = open(&SimDisk::new(1));
    (0..50).for_each(|key| put(&db, [key], "").unwrap());
    let mut txn = db.write().unwrap();
    let mut tree = txn.tree("t").unwrap();
    (0..50).for_each(|key| tree.delete([key]).unwrap());
    assert_eq!(tree.view().iter().count(), 0);
    txn.rollback();
    (100..200).for_each(|key| put(&db, [key], "").unwrap());
    assert_eq!(db.snapshot().tree("t").unwrap().iter().count(), 150);
}

#[test]
fn a_transaction_keeps_the_database_open() {
    let disk = SimDisk::new(1);
    let mut txn = open(&disk).write().unwrap();
    txn.tree("t").unwrap().put("key", "value").unwrap();
    txn.commit().unwrap();
    assert_eq!(get(&open(&disk), "key").unwrap(), b"value");
}
