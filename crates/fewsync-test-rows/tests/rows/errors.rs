//! The table, column and index that each kind of error offers as fields.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use fewsync::ColumnType::{Integer, Text};
use fewsync::ErrorKind::{self, AlreadyExists, Closed, Duplicate, Invalid, Limit, NotFound};
use fewsync::limits::{MAX_KEY_BYTES, MAX_NAME_BYTES};
use fewsync::{Column, Index, Result, Scan, Schema};

use crate::{open, rows, with_table};

/// `names` are the table, the column and the index. An empty one must be `None`.
#[track_caller]
fn assert_about<T>(outcome: Result<T>, kind: ErrorKind, names: [&str; 3]) {
    let error = outcome.err().expect("it should have failed");
    let expected = names.map(|name| Some(name).filter(|name| !name.is_empty()));
    let fields = [error.table(), error.column(), error.index()];
    assert_eq!((error.kind(), fields), (kind, expected), "{error}");
}

fn columns() -> Schema {
    Schema::new().column("id", Integer).column("email", Text).nullable("age", Integer)
}

fn users() -> Schema {
    columns().key(["id"]).index(Index::unique("by_email", ["email"]))
}

#[test]
fn duplicates() {
    with_table(users(), |table| {
        table.insert((1, "a")).unwrap();
        assert_about(table.insert((1, "b")), Duplicate, ["t", "id", ""]);
        assert_about(table.upsert((2, "a")), Duplicate, ["t", "email", "by_email"]);
    });
    let wide = columns().key(["id", "email"]).index(Index::unique("pair", ["email", "age"]));
    with_table(wide, |table| {
        table.insert((1, "a", 5)).unwrap();
        assert_about(table.insert((1, "a", 6)), Duplicate, ["t", "", ""]);
        assert_about(table.insert((2, "a", 5)), Duplicate, ["t", "", "pair"]);
    });
}

#[test]
fn bad_rows_and_keys() {
    let too_early = SystemTime::UNIX_EPOCH - Duration::from_secs(1);
    with_table(users(), |table| {
        assert_about(table.insert((1, 2)), Invalid, ["t", "email", ""]);
        assert_about(table.insert((1,)), Invalid, ["t", "email", ""]);
        assert_about(table.insert((1, "a", too_early)), Invalid, ["t", "age", ""]);
        assert_about(table.insert((1, "a", 2, 3)), Invalid, ["t", "", ""]);
        assert_about(table.insert(BTreeMap::from([("di", 1)])), Invalid, ["t", "di", ""]);
        assert_about(table.insert(BTreeMap::from([(1, 1)])), Invalid, ["t", "", ""]);
        assert_about(table.get("a"), Invalid, ["t", "id", ""]);
        assert_about(table.delete(too_early), Invalid, ["t", "id", ""]);
        assert_about(table.view().get_many([(1, 2)]), Invalid, ["t", "", ""]);
    });
    // A hidden key is no column.
    with_table(columns(), |table| assert_about(table.get("a"), Invalid, ["t", "", ""]));
}

#[test]
fn scans() {
    let by_email = || Scan::index("by_email");
    with_table(users(), |table| {
        assert_about(rows(table, Scan::index("none")), NotFound, ["t", "", "none"]);
        assert_about(rows(table, Scan::all().columns(&["di"])), Invalid, ["t", "di", ""]);
        assert_about(rows(table, Scan::all().from((1, 2))), Invalid, ["t", "", ""]);
        assert_about(rows(table, by_email().to(1)), Invalid, ["t", "email", "by_email"]);
        assert_about(rows(table, by_email().to(("a", u64::MAX))), Invalid, ["t", "id", "by_email"]);
        assert_about(table.view().index_disk_bytes("none"), NotFound, ["t", "", "none"]);
    });
}

#[test]
fn reads_that_the_engine_fails() {
    let db = open();
    let view = db.write().unwrap().create_table("t", users()).unwrap().view();
    assert_about(view.get(1), Closed, ["t", "", ""]);
    assert_about(view.count(), Closed, ["t", "", ""]);
    let first = view.scan(Scan::index("by_email")).unwrap().next().unwrap();
    assert_about(first, Closed, ["t", "", "by_email"]);
}

#[test]
fn decoding() {
    with_table(users(), |table| {
        table.insert((1, "a")).unwrap();
        let row = rows(table, Scan::all().columns(&["id", "email"])).unwrap().remove(0);
        assert_about(row.decode::<(i64, i64)>(), Invalid, ["t", "email", ""]);
        assert_about(row.decode::<(i64,)>(), Invalid, ["t", "", ""]);
        assert_about(row.decode::<bool>(), Invalid, ["t", "", ""]);
        assert_about(row.decode_partly::<BTreeMap<&str, i64>>(), Invalid, ["t", "email", ""]);
        assert_about(row.get::<bool>("id"), Invalid, ["t", "id", ""]);
        assert_about(row.get::<i64>("age"), Invalid, ["t", "age", ""]);
        assert_about(row.get::<i64>("di"), Invalid, ["t", "di", ""]);
    });
}

#[test]
fn bad_schemas() {
    let db = open();
    let mut txn = db.write().unwrap();
    let mut create = |schema| txn.create_table("t", schema).map(drop);
    assert_about(create(Schema::new()), Invalid, ["t", "", ""]);
    assert_about(create(columns().column("id", Text)), Invalid, ["t", "id", ""]);
    assert_about(create(columns().key(["id", "id"])), Invalid, ["t", "id", ""]);
    assert_about(create(columns().auto_key("email")), Invalid, ["t", "email", ""]);
    assert_about(create(columns().index(Index::new("i", ["di"]))), Invalid, ["t", "di", "i"]);
    let twice = users().index(Index::new("by_email", ["id"]));
    assert_about(create(twice), AlreadyExists, ["t", "", "by_email"]);
    create(users()).unwrap();
    assert_about(create(users()), AlreadyExists, ["t", "", ""]);
}

#[test]
fn schema_changes() {
    let db = open();
    let mut txn = db.write().unwrap();
    txn.tree("tree").unwrap();
    let mut table = txn.create_table("t", users()).unwrap();
    table.insert((1, "a", 5)).unwrap();
    table.insert((2, "b", 5)).unwrap();
    let unfit = Column::defaulted("new", Integer, "a");
    assert_about(txn.add_column("t", unfit), Invalid, ["t", "new", ""]);
    assert_about(txn.add_column("t", users().columns.remove(0)), Invalid, ["t", "id", ""]);
    assert_about(txn.drop_index("t", "none"), NotFound, ["t", "", "none"]);
    assert_about(txn.rename_table("t", "tree"), AlreadyExists, ["tree", "", ""]);
    assert_about(txn.drop_table("none"), NotFound, ["none", "", ""]);
    assert_about(txn.table("tree"), Invalid, ["tree", "", ""]);
    assert_about(txn.drop_tree("none"), NotFound, ["", "", ""]);
    txn.commit().unwrap();

    let built = db.create_indexes("t", [Index::unique("by_age", ["age"])]);
    assert_about(built, Duplicate, ["t", "age", "by_age"]);
    assert_about(db.snapshot().table("none"), NotFound, ["none", "", ""]);
}

#[test]
fn limits() {
    let long = "x".repeat(MAX_KEY_BYTES);
    with_table(users(), |table| {
        assert_about(table.insert((1, &long)), Limit, ["t", "", "by_email"]);
    });
    with_table(columns().key(["email"]), |table| {
        assert_about(table.insert((1, &long)), Limit, ["t", "", ""]);
    });
    with_table(columns().auto_key("id"), |table| {
        table.insert((i64::MAX, "a")).unwrap();
        assert_about(table.insert(((), "b")), Limit, ["t", "id", ""]);
    });
    let (db, name) = (open(), &long[..MAX_NAME_BYTES + 1]);
    let mut txn = db.write().unwrap();
    assert_about(txn.create_table(name, users()), Limit, [name, "", ""]);
    assert_about(txn.create_table("t", users().column(name, Text)), Limit, ["t", name, ""]);
}
