//! Handles that do not borrow their transaction, and what a server needs besides.

use std::sync::{Arc, Mutex};

use fewsync::{Column, ColumnType, Database, ErrorKind, Isolation, Schema};

use crate::{assert_fails, keys_of, put, with_keys};

fn numbers() -> Schema {
    Schema::new().column("n", ColumnType::Integer)
}

#[test]
fn several_are_open_at_once_and_end_with_their_transaction() {
    for (begin, commits) in
        [(Database::begin as fn(&_) -> _, true), (Database::write, true), (Database::write, false)]
    {
        let db = with_keys(&[]);
        db.transact(|txn| {
            txn.create_table("a", numbers())
                .map(drop)
                .and(txn.create_table("b", numbers()).map(drop))
        })
        .unwrap();
        let mut txn = begin(&db).unwrap();
        let [mut a, mut b] = ["a", "b"].map(|name| txn.open_table(name).unwrap());
        let mut tree = txn.open_tree("t").unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| (0..100).for_each(|n| _ = a.insert((n,)).unwrap()));
            (0..100).for_each(|n| _ = b.insert((n,)).unwrap());
        });
        put(&mut txn, "borrowed").and(tree.put("shared", "")).unwrap();
        assert_eq!(keys_of(&tree.view()).unwrap(), ["borrowed", "shared"]);
        if commits {
            txn.commit().unwrap()
        } else {
            txn.rollback()
        }

        assert_fails(a.insert((0,)), ErrorKind::Closed);
        assert_fails(b.view().count(), ErrorKind::Closed);
        assert_fails(tree.get("shared"), ErrorKind::Closed);
        assert_eq!(
            (db.check().unwrap().rows, db.stats().open_transactions),
            (200 * u64::from(commits), 0)
        );
    }
}

#[test]
fn a_rollback_ends_a_handle_that_is_waiting() {
    let db = with_keys(&[]);
    let (mut holder, mut txn) = (db.begin().unwrap(), db.begin().unwrap());
    put(&mut holder, "a").and(put(&mut txn, "b")).unwrap();
    let mut tree = txn.open_tree("t").unwrap();
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| tree.put("a", ""));
        crate::wait_until(|| db.stats().lock_waits == 1);
        txn.rollback();
        assert_eq!(db.stats().open_transactions, 1);
        assert_fails(waiter.join().unwrap(), ErrorKind::Closed);
    });
}

#[test]
fn a_handle_follows_schema_changes_and_rollbacks() {
    for begin in [Database::begin, Database::write] {
        let db = with_keys(&[]);
        let mut txn = begin(&db).unwrap();
        let empty = txn.savepoint();
        txn.create_table("rows", numbers()).unwrap();
        let (mut rows, mut tree) = (txn.open_table("rows").unwrap(), txn.open_tree("t").unwrap());
        txn.add_column("rows", Column::nullable("more", ColumnType::Integer)).unwrap();
        txn.rename_table("rows", "renamed").and(txn.drop_tree("t")).unwrap();
        let key = rows.insert((1, 2)).unwrap().unwrap();
        assert_eq!(rows.get(key).unwrap().unwrap().get::<i64>("more").unwrap(), 2);
        assert_fails(tree.put("lost", ""), ErrorKind::NotFound);

        txn.rollback_to(&empty).unwrap();
        txn.create_table("rows", numbers()).unwrap();
        assert_fails(rows.insert((1,)), ErrorKind::NotFound);
        tree.put("kept", "").and(txn.commit()).unwrap();
        assert_eq!(keys_of(&db.snapshot().tree("t").unwrap()).unwrap(), ["kept"]);
    }
}

#[test]
fn repeatable_read_keeps_its_snapshot_until_it_is_renewed() {
    let db = with_keys(&["a"]);
    let mut txn = db.begin_at(Isolation::RepeatableRead).unwrap();
    let mut tree = txn.open_tree("t").unwrap();
    db.transact(|txn| put(txn, "b")).unwrap();
    let mut old = tree.view();
    assert_eq!(keys_of(&old).unwrap(), ["a"]);
    txn.renew_snapshot().unwrap();
    assert_eq!(keys_of(&std::mem::replace(&mut old, tree.view())).unwrap(), ["a"]);
    assert_eq!(keys_of(&old).unwrap(), ["a", "b"]);
    assert_fails(db.begin().unwrap().renew_snapshot(), ErrorKind::Invalid);
}

#[test]
fn a_listener_hears_whom_a_wait_is_for_and_may_end_it() {
    let db = with_keys(&[]);
    let (mut holder, mut waiter) = (db.begin().unwrap(), db.begin().unwrap());
    let (heard, canceller) = (Arc::new(Mutex::new(Vec::new())), waiter.canceller());
    let list = Arc::clone(&heard);
    let listener = move |id| {
        list.lock().unwrap().push(id);
        canceller.cancel();
    };
    waiter.on_lock_wait(listener).and(put(&mut holder, "a")).unwrap();
    assert_fails(put(&mut waiter, "a"), ErrorKind::Cancelled);
    assert_eq!(*heard.lock().unwrap(), [holder.id().unwrap()]);
    assert!(holder.id() < waiter.id());
}
