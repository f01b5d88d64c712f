//! Conditions, offsets, counts and descending indexes, against a model with SQL's three truth values.

use std::cmp::Ordering;

use fastrand::Rng;
use fewsync::{
    ColumnType as Type, Condition, Database, ErrorKind, Index, Scan, Schema, Table, Value,
};
use fewsync_disk::SimDisk;

use crate::{assert_fails, open, seeds};

const COLUMNS: [&str; 4] = ["id", "n", "text", "price"];
const TEXTS: [&str; 8] = ["", "\0", "a", "a\0", "a\0b", "ab", "b", "é"];

type Passes = Box<dyn Fn(&[Value]) -> Option<bool>>;

fn any_value(rng: &mut Rng, column: usize) -> Value {
    match column {
        0 => rng.i64(0..400).into(),
        _ if rng.u8(..6) == 0 => Value::Null,
        1 => (rng.i64(-3..4) * 100).into(),
        2 => TEXTS[rng.usize(..TEXTS.len())].into(),
        _ => Value::Decimal(["-1.5", "0", "9.9", "9.90", "10.00"][rng.usize(..5)].parse().unwrap()),
    }
}

fn compare(one: &Value, other: &Value) -> Option<Ordering> {
    match (one, other) {
        (Value::Integer(one), Value::Integer(other)) => Some(one.cmp(other)),
        (Value::Text(one), Value::Text(other)) => Some(one.cmp(other)),
        (Value::Decimal(one), Value::Decimal(other)) => Some(one.cmp(other)),
        _ => None,
    }
}

fn any_test(rng: &mut Rng) -> (Condition, Passes) {
    let column = rng.usize(..COLUMNS.len());
    let (name, value, more) = (COLUMNS[column], any_value(rng, column), any_value(rng, column));
    let (condition, test): (_, fn(Ordering) -> bool) = match rng.u8(..12) {
        0..3 => (Condition::eq(name, &value), Ordering::is_eq),
        3 => (Condition::ne(name, &value), Ordering::is_ne),
        4 => (Condition::lt(name, &value), Ordering::is_lt),
        5 => (Condition::le(name, &value), Ordering::is_le),
        6 => (Condition::gt(name, &value), Ordering::is_gt),
        7 => (Condition::ge(name, &value), Ordering::is_ge),
        8 => {
            return (
                Condition::is_null(name),
                Box::new(move |row| Some(row[column] == Value::Null)),
            );
        }
        9 => {
            let prefix = TEXTS[rng.usize(..TEXTS.len())];
            let passes = move |row: &[Value]| match &row[2] {
                Value::Text(text) => Some(text.starts_with(prefix)),
                _ => None,
            };
            return (Condition::starts_with("text", prefix), Box::new(passes));
        }
        _ => {
            let condition = Condition::is_in(name, [&value, &more]);
            let equals =
                move |row: &[Value], it: &Value| compare(&row[column], it).map(Ordering::is_eq);
            return (
                condition,
                Box::new(move |row| either(equals(row, &value), equals(row, &more))),
            );
        }
    };
    (condition, Box::new(move |row| compare(&row[column], &value).map(test)))
}

fn either(one: Option<bool>, other: Option<bool>) -> Option<bool> {
    if one == Some(true) || other == Some(true) { Some(true) } else { one.and(other) }
}

fn any_condition(rng: &mut Rng, depth: u8) -> (Condition, Passes) {
    let not = |truth: Option<bool>| truth.map(|truth| !truth);
    if depth == 0 || rng.u8(..4) == 0 {
        return any_test(rng);
    }
    let ((one, first), (other, second)) =
        (any_condition(rng, depth - 1), any_condition(rng, depth - 1));
    match rng.u8(..5) {
        0 => (!one, Box::new(move |row| not(first(row)))),
        1 => (one.or(other), Box::new(move |row| either(first(row), second(row)))),
        _ => (one.and(other), Box::new(move |row| not(either(not(first(row)), not(second(row)))))),
    }
}

/// Each index's name, and its columns with whether they descend.
const ORDERS: [(&str, &[(usize, bool)]); 4] = [
    ("up", &[(1, false), (2, false)]),
    ("mixed", &[(2, true), (1, false)]),
    ("down", &[(1, true), (3, true)]),
    ("price", &[(3, false)]),
];

fn filled(rng: &mut Rng) -> (Database, Vec<Vec<Value>>) {
    let indexes = ORDERS.map(|(name, columns)| {
        let index = Index::new(name, columns.iter().map(|(column, _)| COLUMNS[*column]));
        let descending = columns.iter().filter(|(_, descends)| *descends);
        descending.fold(index, |index, (column, _)| index.descending(COLUMNS[*column]))
    });
    let schema = Schema::new().column("id", Type::Integer).nullable("n", Type::Integer);
    let schema = schema.nullable("text", Type::Text).nullable("price", Type::Decimal).key(["id"]);
    let row =
        |id: i64| [id.into()].into_iter().chain((1..4).map(|it| any_value(rng, it))).collect();
    let (db, rows) = (open(&SimDisk::new(1)), Vec::<Vec<Value>>::from_iter((0..400).map(row)));
    let mut txn = db.write().unwrap();
    let mut table = txn.create_table("t", schema.index(indexes[1].clone())).unwrap();
    rows.iter().for_each(|row| _ = table.insert(row).unwrap());
    txn.commit().unwrap();
    db.create_indexes("t", indexes.into_iter().filter(|index| index.name != "mixed")).unwrap();
    (db, rows)
}

fn sort(rows: &mut [Vec<Value>], columns: &[(usize, bool)]) {
    for &(column, descends) in columns.iter().rev() {
        rows.sort_by(|one, other| {
            let (one, other) = (&one[column], &other[column]);
            let nulls_first = (*other == Value::Null).cmp(&(*one == Value::Null));
            let order = compare(one, other).unwrap_or(nulls_first);
            if descends { order.reverse() } else { order }
        });
    }
}

/// As text, in which a decimal shows its scale.
fn shown<'a>(rows: impl IntoIterator<Item = &'a [Value]>) -> Vec<String> {
    rows.into_iter().map(|row| format!("{row:?}")).collect()
}

fn scanned(table: &Table, scan: Scan<'_>) -> Vec<Vec<Value>> {
    table.scan(scan).unwrap().map(|row| row.unwrap().values().unwrap()).collect()
}

#[test]
fn every_order_gives_the_rows_that_sql_would() {
    for seed in seeds(2) {
        let rng = &mut Rng::with_seed(seed);
        let (db, rows) = filled(rng);
        let table = db.snapshot().table("t").unwrap();
        for _ in 0..1500 {
            let (condition, passes) = any_condition(rng, 3);
            let mut wanted =
                Vec::from_iter(rows.iter().filter(|row| passes(row) == Some(true)).cloned());
            let mut found = scanned(&table, Scan::matching(condition.clone()));
            sort(&mut found, &[(0, false)]);
            assert_eq!(found, wanted, "{condition:?}");
            let count = table.count_rows(Scan::all().filter(condition.clone())).unwrap();
            assert_eq!(count, wanted.len() as u64, "{condition:?}");

            let order = ORDERS.get(rng.usize(..=ORDERS.len()));
            sort(&mut wanted, order.map_or(&[], |order| order.1));
            let mut scan =
                order.map_or(Scan::all(), |order| Scan::index(order.0)).filter(condition);
            if rng.bool() {
                scan = scan.reverse();
                wanted.reverse();
            }
            let (offset, limit, width) = (rng.usize(..3) * 7, 1 << rng.u8(..10), rng.usize(..=4));
            let scan = scan.offset(offset).limit(limit).columns(&COLUMNS[..width]);
            let wanted = wanted.iter().skip(offset).take(limit).map(|row| &row[..width]);
            let found = scanned(&table, scan.clone());
            assert_eq!(shown(found.iter().map(Vec::as_slice)), shown(wanted), "{scan:?}");
        }
    }
}

#[test]
fn bounds_page_through_a_descending_index_with_or_without_a_condition() {
    let (db, mut rows) = filled(&mut Rng::with_seed(1));
    let table = db.snapshot().table("t").unwrap();
    sort(&mut rows, ORDERS[1].1);
    for scan in [Scan::index("mixed"), Scan::index("mixed").filter(Condition::is_not_null("text"))]
    {
        let mut found = scanned(&table, scan.clone().limit(9));
        while let Some(last) = found.last()
            && let page @ [_, ..] =
                &scanned(&table, scan.clone().after([2, 1, 0].map(|at| &last[at])).limit(9))[..]
        {
            found.extend_from_slice(page);
        }
        assert_eq!(found, rows);
        assert_eq!(scanned(&table, scan.offset(5).limit(2)), rows[5..7]);
        rows.retain(|row| row[2] != Value::Null);
    }
}

#[test]
fn deleting_what_has_expired_keeps_the_rows_that_never_do() {
    let schema = Schema::new().column("name", Type::Text).nullable("expires", Type::Integer);
    let mut txn = open(&SimDisk::new(1)).write().unwrap();
    let mut keys = txn.create_table("keys", schema.index(Index::new("by", ["expires"]))).unwrap();
    for row in [("expired", Some(10)), ("valid", Some(99)), ("never", None)] {
        keys.insert(row).unwrap();
    }
    assert_eq!(keys.view().count_rows(Scan::index("by").before(50)).unwrap(), 2);
    assert_eq!(keys.delete_rows(Scan::matching(Condition::lt("expires", 50))).unwrap(), 1);
    let left = scanned(&keys.view(), Scan::all().columns(&["name"]));
    assert_eq!(left, [[Value::from("valid")], ["never".into()]]);
}

#[test]
fn a_condition_reads_only_the_ranges_that_it_allows() {
    let db = open(&SimDisk::new(1));
    let schema = Schema::new().column("id", Type::Integer).column("name", Type::Text).key(["id"]);
    let mut txn = db.write().unwrap();
    let mut table =
        txn.create_table("t", schema.index(Index::new("by", ["name"]).descending("name"))).unwrap();
    (0..100_000).for_each(|id| _ = table.insert((id, format!("name {id:06}"))).unwrap());
    txn.commit().and(db.compact()).unwrap();
    let bytes_read = |scan: Scan<'_>, rows: usize| {
        let before = db.stats().data_io;
        assert_eq!(scanned(&db.snapshot().table("t").unwrap(), scan).len(), rows);
        (db.stats().data_io - before).bytes_read
    };
    let whole = bytes_read(Scan::all(), 100_000);
    let narrow = [
        (Scan::all().filter(Condition::is_in("id", [3, 50_000, 99_999])), 3),
        (Scan::all().filter(Condition::lt("id", 2).or(Condition::gt("id", 99_997))), 4),
        (Scan::all().filter(Condition::eq("name", "name 070000")), 1),
        (
            Scan::matching(Condition::starts_with("name", "name 0300").and(Condition::gt("id", 0))),
            100,
        ),
    ];
    for (scan, rows) in narrow {
        assert!(bytes_read(scan.clone(), rows) < whole / 10, "{scan:?}");
    }
}

#[test]
fn a_condition_that_does_not_fit_names_its_cause() {
    let schema = Schema::new().column("n", Type::Integer).nullable("extra", Type::Json);
    let mut txn = open(&SimDisk::new(1)).write().unwrap();
    let by_json = schema.clone().index(Index::new("by", ["extra"]));
    assert_fails(txn.create_table("t", by_json), ErrorKind::Invalid, "JSON has no order");
    let astray = schema.clone().index(Index::new("by", ["n"]).descending("extra"));
    assert_fails(txn.create_table("t", astray), ErrorKind::Invalid, "to descend");
    let mut table = txn.create_table("t", schema).unwrap();
    table.insert((1, [1, 2])).and(table.insert((2, None::<u8>))).unwrap();
    let (table, one) = (table.view(), || Condition::eq("n", 1));
    let cases = [
        (Condition::eq("m", 1), "no column \"m\""),
        (Condition::lt("n", "soon"), "column \"n\": \"soon\" does not fit"),
        (Condition::eq("n", (1, 2)), "one value"),
        (Condition::starts_with("n", "1"), "only text and bytes"),
        (Condition::eq("extra", 1), "only be tested for null"),
    ];
    for (condition, cause) in cases {
        assert_fails(table.scan(Scan::matching(condition)), ErrorKind::Invalid, cause);
    }
    let count = |condition| table.count_rows(Scan::matching(condition));
    assert_eq!(count(Condition::is_not_null("extra")).unwrap(), 1);
    assert_eq!(count((0..50_000).fold(one(), |all, n| all.or(Condition::eq("n", -n)))).unwrap(), 1);
    assert_eq!(count((0..50_000).fold(one(), |all, n| Condition::eq("n", -n).or(all))).unwrap(), 1);
    assert_fails(
        count((0..50_000).fold(one(), |all, _| !all.and(one()))),
        ErrorKind::Limit,
        "nests",
    );
}

#[test]
fn a_range_of_prefixes_is_not_taken_for_one_value() {
    let schema = Schema::new().column("bytes", Type::Bytes).column("n", Type::Integer);
    let mut txn = open(&SimDisk::new(1)).write().unwrap();
    let mut table = txn.create_table("t", schema.key(["bytes", "n"])).unwrap();
    table.insert(([7u8, 1], 5)).unwrap();
    let starts = |prefix: &[u8]| Condition::starts_with("bytes", prefix);
    let condition = starts(&[7]).and(!starts(&[7, 255])).and(Condition::eq("n", 5));
    assert_eq!(table.view().count_rows(Scan::matching(condition)).unwrap(), 1);
}
