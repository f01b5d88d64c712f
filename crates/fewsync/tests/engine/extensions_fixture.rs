//! Stored databases with the feature `table-extensions` open whole, as do a backup and a dump of version 2.
//!
//! The fixture is never written again. `FEWSYNC_WRITE_FIXTURE=table-extensions` made it.

use std::path::{Path, PathBuf};

use fewsync::{
    Backups, Change, ColumnType as Type, Database, FeedPosition, Index, Migration, Scan, Schema,
    Set,
};
use fewsync_disk::{Access, Fault, FilePolicy, SimDisk, Volume};
use serde_json::{Value, json};

use crate::{options, settle};

const ROWS: u64 = 40;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/table-extensions")
}

fn backups(disk: &SimDisk) -> Backups {
    Backups::directory_on(Volume::new(disk.clone()), "/backups")
}

/// The first two are large, and get patches. The last has expired.
fn row(number: u64, patched: bool) -> Value {
    json!({
        "id": format!("{number:08x}-0000-4000-8000-0123456789ab"),
        "price": format!("{}.50", number as i64 - 20),
        "serial": u64::MAX - number,
        "day": format!("{:04}-02-28", number * 200),
        "nested": {"text": "x".repeat(if number < 2 { 5000 } else { 1 }), "list": [number, null]},
        "until": (number == ROWS - 1).then_some("2020-01-01T00:00:00Z"),
        "views": i64::from(patched && number < 2),
    })
}

/// The leaves have one patch, and the log the other.
fn write(db: &Database, feed_old_rows: bool) {
    let schema = Schema::new()
        .column("id", Type::Uuid)
        .column("price", Type::Decimal)
        .defaulted("dropped", Type::Text, "gone")
        .column("serial", Type::Unsigned)
        .column("day", Type::Date)
        .column("nested", Type::Json)
        .nullable("until", Type::Timestamp)
        .column("views", Type::Integer)
        .key(["id"])
        .index(Index::unique("dearest", ["views", "price", "serial", "day"]).descending("price"))
        .expiry("until")
        .feed_old_rows(feed_old_rows);
    db.migrate(7, &Migration::new().create_table("t", schema)).unwrap();
    let mut txn = db.write().unwrap();
    (0..ROWS).for_each(|number| _ = txn.table("t").unwrap().insert(row(number, false)).unwrap());
    txn.drop_column("t", "dropped").and(txn.commit()).unwrap();
    for number in 0..2 {
        db.checkpoint().unwrap();
        db.transact(|txn| txn.table("t")?.update(&row(number, false)["id"], Set::new("views", 1)))
            .unwrap();
    }
}

fn retype() -> Migration {
    Migration::new()
        .retype_column("t", "views", Type::Unsigned)
        .create_index("t", Index::new("new", ["day"]))
}

/// `/db` has crashed. So has `/migrating`, between its backfill's checkpoint and its last commit.
fn write_fixture() {
    let disk = SimDisk::new(1);
    let db = options(&disk).open("/db").unwrap();
    write(&db, false);
    let dump = crate::dumps::dump(&db);
    let disk = disk.fork(1);
    options(&disk).read_only(true).open("/db").unwrap().backup(&backups(&disk)).unwrap();
    write(&options(&disk).feed_bytes(1 << 20).open("/migrating").unwrap(), true);
    let halted_after = |calls| {
        let disk = disk.fork(1);
        let db = options(&disk).open("/migrating").unwrap();
        disk.fail_after(calls, Fault::Halt);
        let (outcome, disk) = (db.migrate(8, &retype()), disk.fork(1));
        let found = options(&disk).read_only(true).open("/migrating").unwrap();
        (outcome.is_err() && found.snapshot().schema_version().unwrap() == 7).then_some(disk)
    };
    let files = (0..).map_while(halted_after).last().unwrap().files();
    for (path, bytes) in files.into_iter().chain([("/dump/dump".into(), dump)]) {
        let path = folder().join(path.strip_prefix("/").unwrap());
        std::fs::create_dir_all(path.parent().unwrap())
            .and_then(|()| std::fs::write(path, bytes))
            .unwrap();
    }
}

fn read_fixture() -> SimDisk {
    let disk = SimDisk::new(2);
    let volume = Volume::new(disk.clone());
    for name in ["db", "migrating", "backups"] {
        let dir = Path::new("/").join(name);
        volume.create_dirs(&dir).unwrap();
        for file in std::fs::read_dir(folder().join(name)).unwrap().map(Result::unwrap) {
            let copy =
                volume.open(&dir.join(file.file_name()), Access::Create, FilePolicy::BUFFERED);
            copy.unwrap().write(&std::fs::read(file.path()).unwrap(), 0).unwrap();
        }
    }
    disk
}

fn verify(db: &Database, version: u64, rows: u64) {
    let found = db.snapshot().table("t").unwrap().scan(Scan::index("dearest")).unwrap();
    let wanted = (2..rows).rev().chain([1, 0]).map(|number| row(number, true));
    assert_eq!(
        Vec::from_iter(found.map(|row| row.unwrap().decode::<Value>().unwrap())),
        Vec::from_iter(wanted)
    );
    assert_eq!(
        (db.snapshot().schema_version().unwrap(), db.check().unwrap().rows),
        (version, rows)
    );
}

#[test]
fn its_types_patches_and_unfinished_migration_are_all_read() {
    if std::env::var_os("FEWSYNC_WRITE_FIXTURE").is_some_and(|name| name == "table-extensions") {
        write_fixture();
    }
    let (disk, dump) = (read_fixture(), std::fs::File::open(folder().join("dump/dump")).unwrap());
    let unfinished = options(&disk).read_only(true).open("/migrating").unwrap();
    verify(&unfinished, 7, ROWS);
    let with_copy = unfinished.check().unwrap().bytes;
    drop(unfinished);

    let migrating = options(&disk).open("/migrating").unwrap();
    assert!(migrating.checkpoint().and(migrating.check()).unwrap().bytes < with_copy);
    let mut feed = migrating.changes_from(FeedPosition::START).unwrap();
    let last = std::iter::from_fn(|| feed.try_next().unwrap()).last().unwrap();
    let [Change::Update { row: new, old: Some(old), .. }] = &last.changes[..] else {
        panic!("{last:?}")
    };
    assert_eq!([old, new].map(|row| row.decode::<Value>().unwrap()), [row(1, false), row(1, true)]);

    let others = [
        options(&disk).open("/db"),
        options(&disk).restore(&backups(&disk), "/restored"),
        options(&disk).restore_dump(dump, "/loaded"),
    ];
    for db in others.map(Result::unwrap).into_iter().chain([migrating]) {
        verify(&db, 7, ROWS);
        db.migrate(8, &retype()).unwrap();
        settle(&db);
        verify(&db, 8, ROWS - 1);
    }
}
