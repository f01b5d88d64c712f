//! What the histories leave out: schema changes, automatic keys, views and misuse.

use fewsync::{ColumnType, Database, ErrorKind, Schema};

use crate::{assert_fails, keys_of, put, with_keys};

#[test]
fn a_rollback_undoes_schema_changes_and_ends_only_the_later_views() {
    for begin in [Database::begin, Database::write] {
        let db = with_keys(&["a"]);
        let mut txn = begin(&db).unwrap();
        put(&mut txn, "b").unwrap();
        let (early, savepoint) = (txn.tree("t").unwrap().view(), txn.savepoint());
        put(&mut txn, "c").unwrap();
        let late = txn.tree("t").unwrap().view();
        txn.drop_tree("t").unwrap();
        let schema = Schema::new().column("n", ColumnType::Integer);
        txn.create_table("new", schema).unwrap().insert((1,)).unwrap();

        txn.rollback_to(&savepoint).unwrap();
        assert_fails(txn.table("new"), ErrorKind::NotFound);
        assert_fails(late.get("c"), ErrorKind::Closed);
        assert_eq!(keys_of(&early).unwrap(), ["a", "b"]);
        put(&mut txn, "d").and(txn.commit()).unwrap();
        assert_eq!(keys_of(&db.snapshot().tree("t").unwrap()).unwrap(), ["a", "b", "d"]);
        assert!(db.snapshot().table_names().is_empty());
        db.check().unwrap();
    }
}

#[test]
fn no_automatic_key_is_given_twice_around_a_rollback() {
    for (begin, last) in [(Database::begin as fn(&_) -> _, 4), (Database::write, 3)] {
        let db = with_keys(&[]);
        let insert = |txn: &mut fewsync::Transaction| txn.table("rows")?.insert((0,));
        let mut txn = begin(&db).unwrap();
        txn.create_table("rows", Schema::new().column("n", ColumnType::Integer)).unwrap();
        let first = insert(&mut txn).unwrap().unwrap();
        let savepoint = txn.savepoint();
        insert(&mut txn).and(txn.rollback_to(&savepoint)).unwrap();
        insert(&mut txn).and(txn.commit()).unwrap();
        assert_eq!(insert(&mut db.write().unwrap()).unwrap(), Some(first + last - 1));
    }
}

#[test]
fn a_savepoint_that_is_undone_or_anothers_is_refused() {
    let db = with_keys(&[]);
    let (mut txn, mut other) = (db.begin().unwrap(), db.begin().unwrap());
    let (outer, inner) = (txn.savepoint(), txn.savepoint());
    assert_fails(other.rollback_to(&outer), ErrorKind::Invalid);
    txn.rollback_to(&outer).unwrap();
    assert_fails(txn.rollback_to(&inner), ErrorKind::Invalid);
    txn.rollback_to(&outer).unwrap();
}
