//! Columns that are renamed, dropped and retyped, and migrations while nobody else writes.

use fewsync::{
    Backups, Change, Column, ColumnType as Type, Database, ErrorKind, Index, Migration, Scan,
    Schema, Set, Value,
};
use fewsync_disk::{SimDisk, Volume};

use crate::{assert_fails, open, options};

fn orders(db: &Database, count: i64) {
    let schema = Schema::new().column("secret", Type::Text).column("id", Type::Integer);
    let schema = schema.column("price", Type::Text).nullable("note", Type::Text).auto_key("id");
    let mut txn = db.write().unwrap();
    let mut table =
        txn.create_table("orders", schema.index(Index::new("by_price", ["price"]))).unwrap();
    (1..=count)
        .for_each(|id| _ = table.insert(("hunter2", id, format!("{id}.50"), "note")).unwrap());
    txn.commit().unwrap();
}

fn row(db: &Database, table: &str, id: i64) -> String {
    let row = db.snapshot().table(table).unwrap().get(id).unwrap().unwrap();
    row.decode::<serde_json::Value>().unwrap().to_string()
}

/// The database as a crash, a salvage, a backup and a dump each give it back.
pub fn copies(disk: &SimDisk, db: &Database) -> [Database; 4] {
    let (crashed, backups) =
        (disk.fork(1), Backups::directory_on(Volume::new(disk.clone()), "/kept"));
    assert!(options(&crashed).salvage("/db", "/salvaged").unwrap().losses.is_empty());
    db.backup(&backups).unwrap();
    let copies = [
        options(&crashed).open("/db"),
        options(&crashed).open("/salvaged"),
        options(disk).restore(&backups, "/restored"),
        options(disk).restore_dump(&crate::dumps::dump(db)[..], "/loaded"),
    ];
    copies.map(|copy| copy.and_then(|copy| copy.check().map(|_| copy)).unwrap())
}

#[test]
fn renaming_and_dropping_rewrite_no_row_and_a_dropped_value_never_comes_back() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    orders(&db, 20_000);
    db.checkpoint().unwrap();
    let (old, before) = (db.snapshot(), db.stats().data_io);
    let mut txn = db.write().unwrap();
    assert_fails(txn.drop_column("orders", "id"), ErrorKind::Invalid, "primary key");
    assert_fails(txn.drop_column("orders", "price"), ErrorKind::Invalid, "\"by_price\" uses it");
    assert_fails(txn.rename_column("orders", "price", "note"), ErrorKind::Invalid, "two columns");
    assert_fails(
        txn.rename_column("orders", "cost", "x"),
        ErrorKind::Invalid,
        "no column \"cost\"",
    );
    txn.drop_column("orders", "note").and(txn.drop_column("orders", "secret")).unwrap();
    txn.rename_column("orders", "price", "total")
        .and(txn.rename_column("orders", "id", "n"))
        .unwrap();
    txn.add_column("orders", Column::defaulted("secret", Type::Integer, 0)).unwrap();
    txn.commit().and(db.checkpoint()).unwrap();
    assert!((db.stats().data_io - before).bytes_written < 60_000);
    assert_eq!(
        old.table("orders").unwrap().get(1).unwrap().unwrap().get::<&str>("secret").unwrap(),
        "hunter2"
    );

    db.transact(|txn| txn.table("orders")?.insert(((), "new", 5))).unwrap();
    db.transact(|txn| txn.table("orders")?.update(2, Set::new("secret", 6))).unwrap();
    assert!(!String::from_utf8_lossy(&crate::dumps::dump(&db)).contains("hunter2"));
    for db in copies(&disk, &db) {
        assert_eq!(row(&db, "orders", 1), r#"{"n":1,"secret":0,"total":"1.50"}"#);
        assert_eq!(row(&db, "orders", 2), r#"{"n":2,"secret":6,"total":"2.50"}"#);
        let new =
            db.snapshot().table("orders").unwrap().scan(Scan::index("by_price").prefix("new"));
        let new = new.unwrap().next().unwrap().unwrap();
        assert_eq!(new.decode::<(i64, &str, i64)>().unwrap(), (20_001, "new", 5));
    }
}

fn second() -> Migration {
    Migration::new()
        .rename_table("orders", "sales")
        .drop_column("sales", "secret")
        .rename_column("sales", "price", "total")
        .retype_column("sales", "total", Type::Decimal)
        .add_column("sales", Column::defaulted("count", Type::Text, "1"))
        .retype_column("sales", "count", Type::Unsigned)
        .create_index("sales", Index::unique("by_count", ["count", "total"]).descending("total"))
        .create_table("orders", Schema::new().column("x", Type::Date))
}

#[test]
fn a_migration_runs_once_as_one_commit_whose_steps_the_feed_shows() {
    let disk = SimDisk::new(1);
    let db = options(&disk).feed_bytes(1 << 20).open("/db").unwrap();
    orders(&db, 3000);
    db.transact(|txn| txn.table("orders")?.delete(3000)).unwrap();
    let mut feed = db.changes_after(&db.snapshot()).unwrap();
    assert_eq!(db.snapshot().schema_version().unwrap(), 0);
    assert_eq!(
        [2, 2, 1].map(|version| db.migrate(version, &second()).unwrap()),
        [true, false, false]
    );
    db.create_indexes("sales", [Index::new("by_note", ["note"])]).unwrap();

    let outline = |change: &Change| match change {
        Change::Alter { schema, old, .. } => {
            let size = |schema: &Schema| (schema.columns.len(), schema.indexes.len());
            format!("{:?} to {:?}", size(old), size(schema))
        }
        Change::SchemaVersion { version, .. } => format!("version {version}"),
        other => format!("{other:?}")[..6].to_owned(),
    };
    let mut next =
        || Vec::from_iter(feed.try_next().unwrap().unwrap().changes.iter().map(outline)).join("; ");
    assert_eq!(
        next(),
        "Rename; (4, 1) to (3, 1); (3, 1) to (3, 1); (3, 1) to (3, 1); (3, 1) to (4, 1); \
         (4, 1) to (4, 1); (4, 1) to (4, 2); Create; version 2"
    );
    assert_eq!(next(), "(4, 2) to (4, 3)");

    for db in copies(&disk, &db) {
        assert_eq!(db.snapshot().schema_version().unwrap(), 2);
        assert_eq!(row(&db, "sales", 10), r#"{"count":1,"id":10,"note":"note","total":"10.50"}"#);
        let sales = db.snapshot().table("sales").unwrap();
        let ids = |index| {
            sales.scan(Scan::index(index)).unwrap().map(|row| row.unwrap().auto_key().unwrap())
        };
        assert!(ids("by_price").eq(1..3000) && ids("by_count").eq((1..3000).rev()));
        assert_eq!(db.transact(|txn| txn.table("sales")?.insert(((), 0))).unwrap(), Some(3001));
    }
}

#[test]
fn a_salvage_has_every_row_wherever_a_change_of_type_and_its_checkpoint_were_cut() {
    let disk = SimDisk::new(1);
    let db = options(&disk).memory_bytes(1 << 20).open("/db").unwrap();
    orders(&db, 200);
    db.transact(|txn| {
        txn.table("orders")?.update_rows(Scan::all(), Set::new("note", "x".repeat(5000)))
    })
    .unwrap();
    db.transact(|txn| txn.table("orders")?.update(1, Set::new("secret", "")))
        .and(db.compact())
        .unwrap();
    disk.keep_moments();
    db.migrate(1, &second()).unwrap();
    // These make the checkpoint switch the root on its way.
    db.transact(|txn| {
        txn.table("sales")?.update_rows(Scan::all().to(90), Set::new("note", "y".repeat(5000)))
    })
    .unwrap();
    db.checkpoint().unwrap();
    let rows = |db: Database| {
        let name = db.snapshot().table_names().pop().unwrap();
        let rows = db.snapshot().table(&name).unwrap().scan(Scan::all()).unwrap();
        Vec::from_iter(rows.map(|row| row.unwrap().values().unwrap()))
    };
    let cuts = disk.cut_at_each_moment(|disk| {
        let disk = disk.fork(1);
        let losses =
            options(&disk).transaction_bytes(2000).salvage("/db", "/salvaged").unwrap().losses;
        // A log file that was being made may count as a doubt.
        assert!(losses.iter().all(|loss| loss.name().is_none()), "{losses:?}");
        let [salvaged, opened] =
            ["/salvaged", "/db"].map(|dir| options(&disk).read_only(true).open(dir).unwrap());
        assert_eq!(salvaged.check().unwrap().rows, 200);
        assert!(rows(salvaged) == rows(opened));
        Ok(())
    });
    assert!(cuts.unwrap() > 20);
}

#[test]
fn a_migration_that_fails_changes_nothing_and_holds_no_writer_to_its_rules() {
    let db = open(&SimDisk::new(1));
    orders(&db, 3000);
    db.transact(|txn| txn.table("orders")?.insert(("", 3001, "free"))).unwrap();
    let (schema, bytes) = (
        db.snapshot().table("orders").unwrap().schema().clone(),
        db.compact().and(db.check()).unwrap().bytes,
    );
    let retype = |column, to| Migration::new().retype_column("orders", column, to);
    let failures = [
        (second(), ErrorKind::Invalid, "with id = 3001: \"free\" cannot be converted"),
        (second().drop_table("nothing"), ErrorKind::NotFound, "\"nothing\""),
        (
            retype("note", Type::Bytes).retype_column("orders", "note", Type::Text),
            ErrorKind::Invalid,
            "only once",
        ),
        (retype("id", Type::Date), ErrorKind::Invalid, "cannot be changed to date"),
        (retype("id", Type::Text), ErrorKind::Invalid, "automatic key"),
        (retype("price", Type::Json), ErrorKind::Invalid, "JSON has no order"),
        (
            retype("note", Type::Bytes).create_index("orders", Index::unique("by_note", ["note"])),
            ErrorKind::Duplicate,
            "by_note",
        ),
    ];
    for (migration, kind, cause) in failures {
        assert_fails(db.migrate(1, &migration), kind, cause);
        assert_eq!(*db.snapshot().table("orders").unwrap().schema(), schema);
    }
    assert_fails(db.migrate(0, &Migration::new()), ErrorKind::Invalid, "1 or more");
    assert_fails(db.create_indexes("nothing", []), ErrorKind::NotFound, "\"nothing\"");
    assert_eq!(db.snapshot().schema_version().unwrap(), 0);
    assert!(db.compact().and(db.check()).unwrap().bytes <= bytes);
    db.transact(|txn| txn.table("orders")?.insert(("", (), "free", "note"))).unwrap();
}

#[test]
fn a_key_is_retyped_only_if_no_two_rows_could_meet() {
    let db = open(&SimDisk::new(1));
    let mut txn = db.write().unwrap();
    let mut table =
        txn.create_table("t", Schema::new().column("n", Type::Text).key(["n"])).unwrap();
    ["10", "9", "09"].iter().for_each(|n| _ = table.insert((n,)).unwrap());
    txn.create_table("hidden", Schema::new().column("n", Type::Text))
        .unwrap()
        .insert(("7",))
        .unwrap();
    txn.commit().unwrap();
    let retype = Migration::new().retype_column("t", "n", Type::Integer).retype_column(
        "hidden",
        "n",
        Type::Float,
    );
    assert_fails(db.alter(&retype), ErrorKind::Invalid, "its usual form is \"9\"");
    db.transact(|txn| txn.table("t")?.delete("09")).and(db.alter(&retype)).unwrap();
    let rows = db.snapshot().table("t").unwrap().scan(Scan::all()).unwrap();
    assert!(rows.flat_map(|row| row.unwrap().values().unwrap()).eq([9, 10].map(Value::Integer)));
    assert_eq!(row(&db, "hidden", 1), r#"{"n":7.0}"#);
}

#[test]
fn a_copy_that_takes_its_originals_name_gives_out_none_of_its_keys_again() {
    for drops_first in [true, false] {
        let db = open(&SimDisk::new(1));
        orders(&db, 3);
        let mut txn = db.begin().unwrap();
        let schema = txn.table("orders").unwrap().schema().clone();
        txn.create_table("copy", schema).unwrap().insert(("", 1, "1.50")).unwrap();
        if drops_first { txn.drop_table("orders") } else { txn.rename_table("orders", "old") }
            .unwrap();
        txn.rename_table("copy", "orders").and(txn.commit()).unwrap();
        assert_eq!(
            db.write().unwrap().table("orders").unwrap().insert(("", (), "")).unwrap(),
            Some(4)
        );
    }
}

#[test]
fn the_root_names_the_feature_before_the_log_holds_anything_of_it() {
    let lacks_it = |seed, omitted| {
        let disk = SimDisk::new(seed);
        let db = open(&disk);
        let names_it = || {
            String::from_utf8_lossy(&disk.files()[std::path::Path::new("/db/fewsync.root")])
                .contains("table-ext")
        };
        orders(&db, 1);
        db.transact(|txn| txn.rename_column("orders", "price", "total"))
            .and(db.checkpoint())
            .unwrap();
        assert!(!names_it());
        disk.omit_sync(omitted);
        db.transact(|txn| txn.drop_column("orders", "note")).unwrap();
        disk.cut_power();
        !names_it()
    };
    assert!(!(0..20).any(|seed| lacks_it(seed, "")));
    assert!((0..2000).any(|seed| lacks_it(seed, "feature.root")));
}
