//! A table of UUIDs, money, dates and nested values, in its indexes and through each kind of copy.

use fewsync::ColumnType::{Date, Decimal, Json, Unsigned, Uuid};
use fewsync::{Backups, Change, Database, ErrorKind, Index, Options, Scan, Schema, Value};
use fewsync_disk::{SimDisk, Volume};
use serde::{Deserialize, Serialize};

use crate::{assert_blames, rows, stored, with_table};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Status {
    Open,
    Cancelled { why: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    id: uuid::Uuid,
    total: rust_decimal::Decimal,
    hash: u64,
    day: chrono::NaiveDate,
    status: Status,
}

fn order(number: u64, total: &str) -> Order {
    Order {
        id: uuid::Uuid::from_u64_pair(number, 7),
        total: total.parse().unwrap(),
        hash: u64::MAX - number,
        day: chrono::NaiveDate::from_ymd_opt(1965 + number as i32, 1, 31).unwrap(),
        status: Status::Cancelled { why: total.into() },
    }
}

fn schema() -> Schema {
    let open = Value::of_type(Json, Status::Open).unwrap();
    let columns = Schema::new().column("id", Uuid).column("total", Decimal);
    let columns =
        columns.defaulted("hash", Unsigned, u64::MAX).defaulted("day", Date, "2026-01-31");
    columns.defaulted("status", Json, open).key(["id"]).index(Index::unique("by_total", ["total"]))
}

const TOTALS: [&str; 6] = ["100.00", "-5.00", "9.99", "250", "10.00", "0.000"];

#[test]
fn money_is_ordered_and_unique_by_value() {
    with_table(schema(), |table| {
        for (number, total) in (0..).zip(TOTALS) {
            table.insert(order(number, total)).unwrap();
        }
        let found = rows(table, Scan::index("by_total").from(0).before(250.0)).unwrap();
        let totals = found.iter().map(|row| row.decode::<Order>().unwrap().total.to_string());
        assert_eq!(totals.collect::<Vec<_>>(), ["0.000", "9.99", "10.00", "100.00"]);
        assert_eq!(table.insert(order(9, "10")).unwrap_err().kind(), ErrorKind::Duplicate);
        let error = table.insert((order(9, "0").id, "1".repeat(39))).unwrap_err();
        assert_eq!((error.kind(), error.column()), (ErrorKind::Limit, Some("total")));
    });
}

#[test]
fn a_decimal_reads_as_a_number_only_if_nothing_is_lost() {
    let row = |v: &str| stored(Schema::new().column("v", Decimal), (v,));
    assert_eq!(row("10.00").get::<u8>("v").unwrap(), 10);
    assert_eq!(row("0.10").get::<f64>("v").unwrap(), 0.1);
    assert_blames(row("10.01").get::<i64>("v"), "v");
    assert_blames(row("0.12345678901234567891").get::<f64>("v"), "v");
    let wide = 1 - 10_i128.pow(38);
    with_table(Schema::new().column("v", Decimal).key(["v"]), |table| {
        table.insert((wide,)).unwrap();
        assert_eq!(table.get(wide).unwrap().unwrap().decode::<(i128,)>().unwrap(), (wide,));
        assert_blames(table.insert((i128::MAX,)), "v");
        assert_blames(table.insert((f64::NAN,)), "v");
    });
}

#[test]
fn a_dump_a_backup_and_the_feed_hold_the_same_values() {
    let volume = Volume::new(SimDisk::new(1));
    let options = || Options::new().volume(volume.clone()).background_threads(false);
    let db = options().feed_bytes(1 << 20).open("/db").unwrap();
    let mut feed = db.changes_after(&db.snapshot()).unwrap();
    let mut txn = db.write().unwrap();
    let mut table = txn.create_table("t", schema()).unwrap();
    for (number, total) in (0..).zip(TOTALS) {
        table.insert(order(number, total)).unwrap();
    }
    table.insert((uuid::Uuid::max(), 1)).unwrap();
    txn.commit().unwrap();

    // Debug output shows a decimal's scale, which equality ignores.
    let contents = |db: &Database| {
        let table = db.snapshot().table("t").unwrap();
        let rows = table.scan(Scan::all()).unwrap().map(|row| format!("{:?}", row.unwrap()));
        (rows.collect::<Vec<_>>(), table.schema().clone())
    };
    let changes = feed.try_next().unwrap().unwrap().changes;
    let inserted = changes.iter().filter_map(|change| match change {
        Change::Insert { row, .. } => Some(format!("{row:?}")),
        _ => None,
    });
    assert_eq!(inserted.collect::<Vec<_>>(), contents(&db).0);

    let (mut dump, backups) = (Vec::new(), Backups::directory_on(volume.clone(), "/backups"));
    db.snapshot().dump(&mut dump).unwrap();
    db.backup(&backups).unwrap();
    for copy in [options().restore_dump(&dump[..], "/a"), options().restore(&backups, "/b")] {
        assert_eq!(contents(&copy.unwrap()), contents(&db));
    }
}
