//! Schema changes. The crash tests make them too, among their random changes.

use fewsync::{
    Column, ColumnType as Type, Database, ErrorKind, Index, Scan, Schema, Transaction, Value,
};
use fewsync_disk::SimDisk;
use serde::{Deserialize, Serialize};

use crate::{assert_fails, open};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct User {
    id: i64,
    name: String,
    email: Option<String>,
    credit: f64,
}

fn change(db: &Database, work: impl FnOnce(&mut Transaction) -> fewsync::Result<()>) {
    let mut txn = db.write().unwrap();
    work(&mut txn).unwrap();
    txn.commit().unwrap();
}

fn users(disk: &SimDisk, count: i64) -> Database {
    let (db, schema) =
        (open(disk), Schema::new().column("id", Type::Integer).column("name", Type::Text));
    change(&db, |txn| {
        let schema = schema.auto_key("id").index(Index::unique("by_name", ["name"]));
        let mut table = txn.create_table("users", schema)?;
        (1..=count).try_for_each(|id| table.insert((id, format!("user {id}"))).map(drop))
    });
    db.checkpoint().unwrap();
    db
}

fn widen(txn: &mut Transaction) -> fewsync::Result<()> {
    txn.add_column("users", Column::nullable("email", Type::Text))?;
    txn.add_column("users", Column::defaulted("credit", Type::Float, 5))
}

fn user(db: &Database, id: i64) -> fewsync::Result<User> {
    db.snapshot().table("users")?.get(id)?.unwrap().decode()
}

#[test]
fn an_added_column_rewrites_nothing_and_old_rows_read_and_index_with_its_default() {
    let disk = SimDisk::new(1);
    let db = users(&disk, 20_000);
    let (old, before) = (db.snapshot(), db.stats().data_io);
    change(&db, widen);
    db.checkpoint().unwrap();
    assert!((db.stats().data_io - before).bytes_written < 40_000);

    assert_eq!(old.table("users").unwrap().get(7).unwrap().unwrap().values().unwrap().len(), 2);
    let wanted = User { id: 7, name: "user 7".into(), email: None, credit: 5.0 };
    assert_eq!(user(&db, 7).unwrap(), wanted);
    db.create_indexes("users", [Index::new("by_credit", ["credit"])]).unwrap();
    change(&db, |txn| {
        let mut table = txn.table("users")?;
        table.upsert(User { credit: 9.0, ..wanted })?;
        table.insert((Value::Null, "leaves both out"))?;
        assert_fails(table.insert((0, "null", (), ())), ErrorKind::Invalid, "column \"credit\"");
        table.delete(8).map(drop)
    });
    let db = open(&disk.fork(1));
    let table = db.snapshot().table("users").unwrap();
    assert_eq!(table.schema().columns[3].default, Some(Value::Float(5.0)));
    let with = |credit: f64| table.scan(Scan::index("by_credit").prefix(credit)).unwrap().count();
    assert_eq!((with(5.0), with(9.0), db.check().unwrap().rows), (19_999, 1, 20_000));
}

#[test]
fn a_struct_that_does_not_match_gets_the_name_of_the_column() {
    #[derive(Deserialize)]
    #[expect(dead_code, reason = "it is never decoded")]
    struct Mistyped {
        name: i64,
    }
    let db = users(&SimDisk::new(1), 1);
    assert_fails(user(&db, 1), ErrorKind::Invalid, "table \"users\" has no column \"email\"");
    let row = db.snapshot().table("users").unwrap().get(1).unwrap().unwrap();
    assert_fails(row.decode::<Mistyped>(), ErrorKind::Invalid, "column \"name\"");
    assert_fails(row.decode::<(i64,)>(), ErrorKind::Invalid, "\"id\", \"name\"");
    let new = User { id: 2, name: String::new(), email: None, credit: 0.0 };
    let mut txn = db.write().unwrap();
    assert_fails(
        txn.table("users").unwrap().insert(new),
        ErrorKind::Invalid,
        "no column \"email\"",
    );
    widen(&mut txn).unwrap();
    let scan = Scan::all().columns(&["id", "name", "credit"]);
    let partial = txn.table("users").unwrap().view().scan(scan).unwrap().next().unwrap().unwrap();
    assert_eq!(partial.decode_partly::<User>().unwrap().credit, 5.0);
    assert_fails(partial.decode::<User>(), ErrorKind::Invalid, "column \"email\"");
}

#[test]
fn a_refused_change_names_its_cause_and_changes_nothing() {
    let db = users(&SimDisk::new(1), 1);
    let before = db.snapshot().table("users").unwrap().schema().clone();
    change(&db, |txn| {
        txn.tree("taken")?;
        let mut required = Column::nullable("age", Type::Integer);
        required.nullable = false;
        let columns = [
            (required, "must be nullable or have a default"),
            (Column::nullable("name", Type::Text), "two columns named \"name\""),
            (
                Column::defaulted("age", Type::Integer, "old"),
                "column \"age\": \"old\" does not fit",
            ),
            (Column::defaulted("age", Type::Integer, Value::Null), "not nullable"),
        ];
        for (column, cause) in columns {
            assert_fails(txn.add_column("users", column), ErrorKind::Invalid, cause);
        }
        assert_fails(txn.rename_table("users", "taken"), ErrorKind::AlreadyExists, "\"taken\"");
        assert_fails(txn.rename_table("users", ""), ErrorKind::Invalid, "empty");
        assert_fails(txn.drop_index("users", "by_age"), ErrorKind::NotFound, "\"by_name\"");
        assert_fails(txn.drop_table("user"), ErrorKind::NotFound, "\"users\"");
        assert_fails(txn.drop_tree("users"), ErrorKind::Invalid, "not a tree");
        Ok(())
    });
    assert_eq!(*db.snapshot().table("users").unwrap().schema(), before);
}

#[test]
fn clearing_keeps_the_counter_and_dropping_does_not() {
    let disk = SimDisk::new(1);
    let db = users(&disk, 100);
    let (old, schema) = (db.snapshot(), db.snapshot().table("users").unwrap().schema().clone());
    change(&db, |txn| {
        txn.rename_table("users", "people")?;
        txn.clear_table("people")?;
        assert_eq!(txn.table("people")?.insert(((), "user 1"))?, Some(101));
        txn.drop_table("people")
    });
    assert_eq!(
        (old.table("users").unwrap().count().unwrap(), db.check().unwrap().tables),
        (100, 0)
    );
    drop(old);
    db.close().unwrap();

    // The new table has the ids of the old.
    let db = open(&disk);
    change(&db, |txn| {
        assert_eq!(txn.create_table("users", schema)?.insert(((), "user 1"))?, Some(1));
        txn.drop_index("users", "by_name")?;
        txn.table("users")?.insert(((), "user 1")).map(drop)
    });
    assert_eq!(db.check().unwrap().rows, 2);
}

#[test]
fn trees_swap_names_and_are_cleared_and_dropped() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    change(&db, |txn| {
        ["a", "b", "c", "d"].iter().try_for_each(|name| txn.tree(name)?.put("was", name))
    });
    change(&db, |txn| {
        [("a", "x"), ("b", "a"), ("x", "b")]
            .iter()
            .try_for_each(|(from, to)| txn.rename_tree(from, to))?;
        txn.tree("c")?.clear()?;
        txn.drop_tree("d")
    });
    for db in [db, open(&disk.fork(1))] {
        let was = |name| db.snapshot().tree(name).unwrap().get("was").unwrap();
        assert_eq!(["a", "b", "c"].map(was), [Some(b"b".into()), Some(b"a".into()), None]);
        assert_eq!(db.check().unwrap().trees, 3);
    }
}
