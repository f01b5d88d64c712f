//! Schemas, rows, keys and the messages about them.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use fewsync::{ColumnType as Type, Database, ErrorKind, Index, Scan, Schema, Timestamp, Value};
use fewsync_disk::SimDisk;
use serde::{Deserialize, Serialize};

use crate::open;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Colour {
    Red,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Everything {
    id: Option<u32>,
    ratio: f64,
    colour: Colour,
    raw: Vec<u8>,
    flag: bool,
    at: Timestamp,
    seen: SystemTime,
    note: Option<String>,
}

fn with_table(schema: Schema) -> Database {
    let db = open(&SimDisk::new(1));
    let mut txn = db.write().unwrap();
    txn.create_table("t", schema).unwrap();
    txn.commit().unwrap();
    db
}

fn insert(db: &Database, row: impl Serialize) -> fewsync::Result<Option<i64>> {
    let mut txn = db.write()?;
    let key = txn.table("t")?.insert(row)?;
    txn.commit().map(|()| key)
}

fn scan<T: for<'a> Deserialize<'a>>(db: &Database, scan: Scan<'_>) -> Vec<T> {
    let rows = db.snapshot().table("t").unwrap().scan(scan).unwrap();
    rows.map(|row| row.unwrap().decode().unwrap()).collect()
}

fn pairs() -> Schema {
    Schema::new().column("name", Type::Text).nullable("n", Type::Integer)
}

#[test]
fn a_struct_and_dynamic_values_are_the_same_row() {
    let schema = Schema::new()
        .nullable("note", Type::Text)
        .column("id", Type::Integer)
        .column("ratio", Type::Float)
        .column("colour", Type::Text)
        .column("raw", Type::Bytes)
        .column("flag", Type::Boolean)
        .column("at", Type::Timestamp)
        .column("seen", Type::Timestamp)
        .auto_key("id")
        .index(Index::new("all", ["ratio", "colour", "raw", "flag", "at", "seen", "note"]));
    let db = with_table(schema);
    let at: Timestamp = "1969-07-20T20:17:40.5Z".parse().unwrap();
    let seen = SystemTime::UNIX_EPOCH + Duration::new(5, 6);
    let row = Everything {
        id: None,
        ratio: -0.5,
        colour: Colour::Red,
        raw: vec![0, 255],
        flag: true,
        at,
        seen,
        note: None,
    };
    let seen = Timestamp::new(5, 6).unwrap();
    let values: [Value; 8] = [
        Value::Null,
        2.into(),
        (-0.5).into(),
        "Red".into(),
        vec![0, 255].into(),
        true.into(),
        at.into(),
        seen.into(),
    ];

    assert_eq!((insert(&db, &row).unwrap(), insert(&db, &values).unwrap()), (Some(1), Some(2)));

    let expected = [1, 2].map(|id| Everything { id: Some(id), ..row.clone() });
    assert_eq!(scan::<Everything>(&db, Scan::all()), expected);
    assert_eq!(scan::<Everything>(&db, Scan::index("all")), expected);
    assert_eq!(
        db.snapshot().table("t").unwrap().get(2).unwrap().unwrap().values().unwrap(),
        values
    );
    assert_eq!(serde_json::to_string(&at).unwrap(), "\"1969-07-20T20:17:40.5Z\"");
    assert_eq!(serde_json::from_str::<Timestamp>("\"1969-07-20 20:17:40.5\"").unwrap(), at);
}

#[test]
fn bounds_may_be_prefixes_of_a_composite_key() {
    let db = with_table(pairs().key(["name", "n"]));
    let rows = [
        ("a", None),
        ("a", Some(-1)),
        ("a", Some(2)),
        ("a\0", Some(0)),
        ("ab", Some(0)),
        ("b", Some(0)),
    ];
    rows.iter().rev().for_each(|row| _ = insert(&db, row).unwrap());
    let check = |described: Scan<'_>, range: std::ops::Range<usize>| {
        let mut expected: Vec<_> =
            rows[range].iter().map(|(name, n)| (name.to_string(), *n)).collect();
        assert_eq!(scan::<(String, Option<i64>)>(&db, described.clone()), expected);
        expected.reverse();
        assert_eq!(scan::<(String, Option<i64>)>(&db, described.reverse()), expected);
    };
    check(Scan::all(), 0..6);
    check(Scan::all().prefix("a"), 0..3);
    check(Scan::all().after("a").before("b"), 3..5);
    check(Scan::all().from(("a", -1)).to("ab"), 1..5);
    check(Scan::all().after(("a", ())).to(("a", 1)), 1..2);
    check(Scan::all().from("b").to("a"), 0..0);
    // Each bound narrows, whatever their order.
    check(Scan::all().after(("a", -1)).prefix("a"), 2..3);
    check(Scan::all().prefix("a").after(("a", -1)), 2..3);
    check(Scan::all().prefix("ab").from("a").to("b"), 4..5);
    check(Scan::all().prefix("a").prefix("b"), 0..0);

    let found = db.snapshot().table("t").unwrap().get_many([("a", 2), ("a", 3), ("b", 0)]).unwrap();
    let names: Vec<_> =
        found.iter().map(|row| row.as_ref().map(|row| row.get::<&str>("name").unwrap())).collect();
    assert_eq!(names, [Some("a"), None, Some("b")]);
}

#[test]
fn an_automatic_key_is_never_given_twice() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    let mut txn = db.write().unwrap();
    let mut table = txn.create_table("t", pairs().auto_key("n")).unwrap();
    assert_eq!(table.insert(("given", 10)).unwrap(), Some(10));
    assert!(table.delete(10).unwrap());
    txn.commit().unwrap();
    db.close().unwrap();
    let db = open(&disk);
    assert_eq!(insert(&db, BTreeMap::from([("name", "next")])).unwrap(), Some(11));
    insert(&db, ("last", i64::MAX)).unwrap();
    assert_eq!(insert(&db, ("none left",)).unwrap_err().kind(), ErrorKind::Limit);
}

#[test]
fn a_hidden_key_keeps_the_order_of_insertion_and_is_no_column() {
    let db = with_table(pairs());
    ["z", "a", "z"].iter().for_each(|name| _ = insert(&db, (name, 1)).unwrap());
    assert_eq!(
        scan::<(String, i64)>(&db, Scan::all()),
        ["z", "a", "z"].map(|name| (name.into(), 1))
    );
    assert_eq!(db.snapshot().table("t").unwrap().get(2).unwrap().unwrap().auto_key(), Some(2));
}

#[test]
fn a_row_that_does_not_fit_names_the_column() {
    let db = with_table(pairs());
    let errors = [
        (insert(&db, ("a", "b")), "column \"n\": \"b\" does not fit the type integer"),
        (insert(&db, ((), 1)), "column \"name\": it needs a value"),
        (insert(&db, ("a", u64::MAX)), "column \"n\": an integer that does not fit"),
        (insert(&db, ("a", [1000])), "column \"n\": a list of anything but bytes"),
        (insert(&db, ("a", 1, 2)), "too many values"),
        (
            insert(&db, BTreeMap::from([("nmae", "a")])),
            "no column \"nmae\"; it has \"name\", \"n\"",
        ),
    ];
    for (result, expected) in errors {
        let error = result.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && error.to_string().contains(expected),
            "{error}"
        );
    }
    insert(&db, ("a", 300)).unwrap();
    let row = db.snapshot().table("t").unwrap().get(1).unwrap().unwrap();
    assert!(row.decode::<(String, u8)>().unwrap_err().to_string().contains("column \"n\""));
}

#[test]
fn a_bad_schema_is_refused() {
    let db = with_table(pairs());
    let bad = [
        Schema::new(),
        pairs().column("n", Type::Text),
        pairs().column("", Type::Text),
        pairs().key(["missing"]),
        pairs().key(["n", "n"]),
        pairs().auto_key("name"),
        pairs().index(Index::new("empty", [""; 0])),
    ];
    let mut txn = db.write().unwrap();
    for schema in bad {
        assert_eq!(txn.create_table("u", schema).unwrap_err().kind(), ErrorKind::Invalid);
    }
    assert_eq!(txn.create_table("t", pairs()).unwrap_err().kind(), ErrorKind::AlreadyExists);
    assert_eq!(txn.tree("t").unwrap_err().kind(), ErrorKind::Invalid);
}

#[test]
fn building_a_unique_index_over_duplicates_builds_nothing() {
    let db = with_table(pairs());
    [("a", None), ("b", None), ("a", Some(1))].iter().for_each(|row| _ = insert(&db, row).unwrap());
    let by_n = Index::unique("by_n", ["n"]);
    let error =
        db.create_indexes("t", [by_n.clone(), Index::unique("by_name", ["name"])]).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Duplicate && error.to_string().contains("name = \"a\""),
        "{error}"
    );
    assert_eq!(db.snapshot().table("t").unwrap().schema().indexes, []);

    db.create_indexes("t", [by_n]).unwrap();
    assert_eq!(insert(&db, ("c", 1)).unwrap_err().kind(), ErrorKind::Duplicate);
    insert(&db, ("c", ())).unwrap();
    assert_eq!(db.check().unwrap().indexes, 1);
}

#[test]
fn structs_with_their_fields_in_any_order_may_take_turns() {
    #[derive(serde::Serialize)]
    struct InOrder {
        a: i64,
        b: i64,
        c: Option<i64>,
    }
    #[derive(serde::Serialize)]
    struct Shuffled {
        a: i64,
        c: i64,
        b: i64,
    }
    #[derive(serde::Serialize)]
    struct Short {
        b: i64,
        a: i64,
    }
    let db = open(&SimDisk::new(1));
    let integer = fewsync::ColumnType::Integer;
    let schema = Schema::new().column("a", integer).column("b", integer).nullable("c", integer);
    let mut txn = db.write().unwrap();
    let mut table = txn.create_table("t", schema.key(["a"])).unwrap();
    table.insert(InOrder { a: 1, b: 2, c: Some(3) }).unwrap();
    table.insert(Shuffled { a: 4, c: 6, b: 5 }).unwrap();
    table.insert(Short { b: 8, a: 7 }).unwrap();
    table.insert(InOrder { a: 9, b: -10, c: None }).unwrap();
    let rows = table.view().scan(Scan::all()).unwrap().map(|row| row.unwrap().decode().unwrap());
    assert_eq!(
        rows.collect::<Vec<(i64, i64, Option<i64>)>>(),
        [(1, 2, Some(3)), (4, 5, Some(6)), (7, 8, None), (9, -10, None)]
    );
}
