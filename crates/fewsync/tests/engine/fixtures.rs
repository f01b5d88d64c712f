//! A database of each format version opens, whole.
//!
//! A fixture is never written again once its version is released. For a new version,
//! `FEWSYNC_WRITE_FIXTURE=1 cargo test fixtures` adds one.

use std::path::{Path, PathBuf};

use fewsync::{ColumnType as Type, Database, Index, Scan, Schema, Timestamp, Value};
use fewsync_disk::{Access, FilePolicy, SimDisk, Volume};

use crate::{open, options};

const ROWS: i64 = 600;

fn folder(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/v{version}"))
}

fn row(id: i64, name: &str) -> Vec<Value> {
    let number = (id % 5 > 0).then(|| (id - 300).pow(7));
    let at = Timestamp::new(id * 1_000_003 - 50_000_000, id as u32);
    let (ratio, raw) = (id as f64 / -8.0, vec![0, id as u8]);
    vec![
        id.into(),
        format!("{name} {id}").into(),
        number.into(),
        ratio.into(),
        raw.into(),
        (id % 2 == 0).into(),
        at.into(),
    ]
}

/// Leaves with a delta and a large value, and then a log with every kind of operation.
fn write(db: &Database) {
    let schema = Schema::new()
        .column("id", Type::Integer)
        .column("name", Type::Text)
        .nullable("number", Type::Integer)
        .column("ratio", Type::Float)
        .column("raw", Type::Bytes)
        .column("flag", Type::Boolean)
        .column("at", Type::Timestamp)
        .auto_key("id")
        .index(Index::unique("by_name", ["name"]))
        .index(Index::new("by_rest", ["number", "ratio", "raw", "flag", "at"]));
    let mut txn = db.write().unwrap();
    let mut table = txn.create_table("rows", schema).unwrap();
    (1..=ROWS).for_each(|id| _ = table.insert(row(id, "first")).unwrap());
    let mut tree = txn.tree("bytes").unwrap();
    ["a", "b", "c", "x", "y"].iter().for_each(|key| tree.put(key, key).unwrap());
    tree.put("large", [7; 33_000]).unwrap();
    let mut filtered = txn.tree("filtered").unwrap();
    (0..300u32).for_each(|key| filtered.put(key.to_be_bytes(), [1; 50]).unwrap());
    txn.commit().unwrap();
    for (id, checkpoint) in [(1, true), (2, false)] {
        if checkpoint {
            db.checkpoint().unwrap();
        }
        let mut txn = db.write().unwrap();
        let mut table = txn.table("rows").unwrap();
        table.delete(id).unwrap();
        table.upsert(row(id + 2, "second")).unwrap();
        table.insert(row(ROWS + id, "first")).unwrap();
        txn.commit().unwrap();
        if checkpoint {
            db.checkpoint().unwrap();
        }
    }
    let mut txn = db.write().unwrap();
    let mut tree = txn.tree("bytes").unwrap();
    tree.delete("a").unwrap();
    tree.delete_range("b".."c").unwrap();
    tree.delete_range("y"..).unwrap();
    tree.put("new", "").unwrap();
    txn.commit().unwrap();
}

fn verify(db: &Database) {
    let rows = db.snapshot().table("rows").unwrap().scan(Scan::all()).unwrap();
    let expected = (3..=ROWS + 2).map(|id| row(id, if id <= 4 { "second" } else { "first" }));
    assert!(rows.map(|row| row.unwrap().values().unwrap()).eq(expected));
    let entries: Vec<_> = db.snapshot().tree("bytes").unwrap().iter().map(Result::unwrap).collect();
    let expected: [(&[u8], &[u8]); 4] =
        [(b"c", b"c"), (b"large", &[7; 33_000]), (b"new", b""), (b"x", b"x")];
    assert!(entries.iter().map(|entry| (entry.key(), entry.value())).eq(expected));
    assert_eq!(db.snapshot().tree("filtered").unwrap().iter().count(), 300);
    // This tests each key against its filter too.
    assert_eq!(db.check().unwrap().indexes, 2);
}

#[test]
fn every_format_version_opens_whole() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    write(&db);
    let newest = db.stats().format_version;
    if std::env::var_os("FEWSYNC_WRITE_FIXTURE").is_some() {
        std::fs::create_dir(folder(newest)).unwrap();
        for (path, bytes) in disk.files() {
            std::fs::write(folder(newest).join(path.file_name().unwrap()), bytes).unwrap();
        }
    }

    for version in 1..=newest {
        let disk = SimDisk::new(2);
        let volume = Volume::new(disk.clone());
        volume.create_dirs(Path::new("/db")).unwrap();
        for file in std::fs::read_dir(folder(version)).unwrap().map(Result::unwrap) {
            let copy = volume.open(
                &Path::new("/db").join(file.file_name()),
                Access::Create,
                FilePolicy::BUFFERED,
            );
            copy.unwrap().write(&std::fs::read(file.path()).unwrap(), 0).unwrap();
        }
        verify(&options(&disk).read_only(true).open("/db").unwrap());
        // The first of these replays the log and checkpoints it, and the second reads the result.
        verify(&open(&disk));
        let db = open(&disk);
        verify(&db);
        let mut unkeyed = row(0, "next");
        unkeyed[0] = Value::Null;
        assert_eq!(
            db.write().unwrap().table("rows").unwrap().insert(unkeyed).unwrap(),
            Some(ROWS + 3)
        );
    }
}
