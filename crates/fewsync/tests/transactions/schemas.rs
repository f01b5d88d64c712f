//! Schema changes and automatic keys, beside other transactions.

use fewsync::{Column, ColumnType, Database, ErrorKind, Index, Isolation, Scan, Schema};
use fewsync_disk::SimDisk;

use crate::{assert_fails, impatient, keys_of, options, put, with_keys};

fn schema() -> Schema {
    Schema::new().column("id", ColumnType::Integer).column("n", ColumnType::Integer).auto_key("id")
}

fn with_table() -> Database {
    let db = with_keys(&[]);
    db.transact(|txn| txn.create_table("rows", schema()).map(drop)).unwrap();
    db
}

#[test]
fn tables_that_are_created_together_stay_apart_whichever_commits_first() {
    let disk = SimDisk::new(1);
    let db = options(&disk).feed_bytes(1 << 20).open("/db").unwrap();
    let create = |mut txn: fewsync::Transaction, name: &str, n: i64| {
        txn.create_table(name, schema()).unwrap().insert((n, n)).unwrap();
        txn
    };
    let [one, two] = [("1", 1), ("2", 2)].map(|(name, n)| create(impatient(&db), name, n));
    assert_fails(impatient(&db).create_table("1", schema()), ErrorKind::LockTimeout);
    two.commit().and(one.commit()).unwrap();
    create(db.write().unwrap(), "3", 3).commit().unwrap();
    create(impatient(&db), "4", 4).commit().unwrap();

    let cut = disk.fork(1);
    cut.cut_power();
    for db in [db, options(&cut).open("/db").unwrap()] {
        for n in 1..=4 {
            let rows = db.snapshot().table(&n.to_string()).unwrap().scan(Scan::all()).unwrap();
            assert!(rows.map(|row| row.unwrap().decode::<(i64, i64)>().unwrap()).eq([(n, n)]));
        }
        db.check().unwrap();
    }
}

#[test]
fn a_schema_change_and_the_users_of_its_table_keep_each_other_out() {
    let db = with_table();
    let add = |txn: &mut fewsync::Transaction| {
        txn.add_column("rows", Column::nullable("note", ColumnType::Text))
    };
    let (mut user, mut changer) = (impatient(&db), impatient(&db));
    let mut old = db.begin_at(Isolation::Snapshot).unwrap();
    user.table("rows").unwrap().insert((1, 1)).unwrap();
    assert_fails(add(&mut changer), ErrorKind::LockTimeout);
    assert_fails(changer.drop_table("rows"), ErrorKind::LockTimeout);
    assert_fails(changer.clear_table("rows"), ErrorKind::LockTimeout);
    user.commit().and(add(&mut changer)).unwrap();

    let mut user = impatient(&db);
    assert_fails(user.table("rows"), ErrorKind::LockTimeout);
    put(&mut user, "elsewhere").and(changer.commit()).unwrap();
    user.table("rows").unwrap().insert((2, 2, "noted")).and(user.commit()).unwrap();
    assert_fails(old.table("rows"), ErrorKind::Conflict);
    assert!(keys_of(&old.tree("t").unwrap().view()).unwrap().is_empty());
    drop(old);

    db.create_indexes("rows", [Index::new("by_n", ["n"])]).unwrap();
    let count = |txn: &mut fewsync::Transaction| {
        let mut table = txn.table("rows")?;
        table.insert((3, 3, "last"))?;
        Ok(table.view().scan(Scan::index("by_n"))?.count())
    };
    assert_eq!(db.transact(count).unwrap(), 3);
    db.check().unwrap();
}

#[test]
fn automatic_keys_make_nobody_wait_and_never_repeat() {
    let db = with_table();
    let insert = |txn: &mut fewsync::Transaction, id: Option<i64>| {
        txn.table("rows")?.insert((id, 0)).map(Option::unwrap)
    };
    let (mut one, mut two) = (impatient(&db), impatient(&db));
    assert_eq!([&mut one, &mut two].map(|txn| insert(txn, None).unwrap()), [1, 2]);
    assert_fails(insert(&mut one, Some(2)), ErrorKind::LockTimeout);
    assert_eq!(insert(&mut two, Some(10)).unwrap(), 10);
    two.commit().unwrap();
    assert_fails(insert(&mut one, Some(10)), ErrorKind::Duplicate);
    one.commit().unwrap();

    let mut txn = db.write().unwrap();
    assert_eq!(insert(&mut txn, None).unwrap(), 11);
    txn.commit().unwrap();
    assert_eq!(insert(&mut impatient(&db), None).unwrap(), 12);
}
