//! Unique indexes on random values.

use std::ops::Range;

use fewsync::{ColumnType, Database, ErrorKind, Index, Schema, Transaction};

use crate::{MIB, fixtures, open, scattered, work_of};

type User = (i64, String, String, i64);

fn user(number: u64) -> User {
    let random = |column| scattered(3 * number + column);
    (random(0) as i64, format!("{:x}@example.com", random(1)), format!("{:x}", random(2)), 0)
}

/// One index is made with the table, and the other is built when it has `rows`.
fn create(db: &Database, rows: u64) {
    let schema = Schema::new()
        .column("id", ColumnType::Integer)
        .column("email", ColumnType::Text)
        .column("token", ColumnType::Text)
        .column("logins", ColumnType::Integer)
        .key(["id"])
        .index(Index::unique("email", ["email"]));
    db.transact(|txn| txn.create_table("users", schema.clone()).map(drop)).unwrap();
    insert(db, 0..rows, Database::write);
    db.create_indexes("users", [Index::unique("token", ["token"])]).unwrap();
}

fn insert(
    db: &Database,
    numbers: Range<u64>,
    begin: fn(&Database) -> fewsync::Result<Transaction>,
) {
    for numbers in Vec::from_iter(numbers).chunks(100) {
        let mut txn = begin(db).unwrap();
        let mut table = txn.table("users").unwrap();
        numbers.iter().for_each(|number| _ = table.insert(user(*number)).unwrap());
        txn.commit().unwrap();
    }
}

fn assert_refuses_duplicates(db: &Database, numbers: impl Iterator<Item = u64>) {
    let (mut txn, (id, email, token, _)) = (db.begin().unwrap(), user(u32::MAX.into()));
    let mut table = txn.table("users").unwrap();
    for (_, old_email, old_token, _) in numbers.map(user) {
        for row in [(id, &old_email, &token, 0), (id, &email, &old_token, 0)] {
            assert_eq!(table.insert(row).unwrap_err().kind(), ErrorKind::Duplicate);
        }
    }
}

#[test]
fn a_new_value_seldom_costs_a_read_and_every_duplicate_is_found() {
    let db = open(4 * MIB);
    create(&db, 80_000);
    for (first, begin) in [(80_000, Database::write as fn(&_) -> _), (90_000, Database::begin)] {
        let work = work_of(&db, || insert(&db, first..first + 10_000, begin));
        // Those of checkpoints count too.
        assert!(work.reads < 2000, "{work:?}");
    }
    assert_refuses_duplicates(&db, (0..100_000).step_by(7));
    assert_eq!(db.check().unwrap().rows, 100_000);
}

#[test]
fn an_update_does_not_look_for_the_values_that_it_keeps() {
    let db = open(2 * MIB);
    create(&db, 20_000);
    db.compact().unwrap();
    let mut txn = db.write().unwrap();
    let mut table = txn.table("users").unwrap();
    let work = work_of(&db, || {
        for (id, email, token, _) in (0..1000).map(user) {
            table.upsert((id, email, token, 1)).unwrap();
        }
    });
    // The row's own filter and block.
    assert!(work.blocks < 2100, "{work:?}");
}

#[test]
fn a_stored_database_with_the_feature_prefix_filters_opens_whole() {
    let db = fixtures::open("prefix-filters", |db| {
        create(db, 600);
        db.compact().unwrap();
    });
    assert_refuses_duplicates(&db, 0..600);
    insert(&db, 600..700, Database::write);
    assert_eq!(db.check().unwrap().rows, 700);
}
