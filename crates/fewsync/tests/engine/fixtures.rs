//! A database, a backup and a dump of each format version open, whole.
//!
//! A fixture is never written again once its version is released. For a new version,
//! `FEWSYNC_WRITE_FIXTURE=1 cargo test -p fewsync -F zstd fixtures` adds one.

use std::path::{Path, PathBuf};

use fewsync::{
    Backups, Column, ColumnType as Type, Compression, Database, ErrorKind, FeedPosition, Index,
    Scan, Schema, Timestamp, Value,
};
use fewsync_disk::{Access, FilePolicy, SimDisk, SyncSite, Volume};

use crate::{assert_fails, open, options};

const ROWS: i64 = 600;
const TEXT_BYTES: [usize; 4] = [10, 20_000, 9000, 40_000];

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
    for codec in [Compression::Lz4, Compression::Zstd] {
        let schema = Schema::new().column("text", Type::Text).compression(codec);
        let mut table = txn.create_table(codec.name(), schema).unwrap();
        TEXT_BYTES.iter().for_each(|len| _ = table.insert(("x".repeat(*len),)).unwrap());
        txn.add_column(codec.name(), Column::defaulted("added", Type::Text, "late")).unwrap();
    }
    txn.tree("dropped").unwrap().put("key", "value").unwrap();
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
    txn.drop_tree("dropped").unwrap();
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
    assert_eq!(db.snapshot().tree_names(), ["bytes", "filtered"]);
    for name in ["lz4", "zstd"] {
        let rows = db.snapshot().table(name).unwrap().scan(Scan::all()).unwrap();
        let wanted = TEXT_BYTES.map(|len| ("x".repeat(len), "late".to_owned()));
        assert!(rows.map(|row| row.unwrap().decode::<(String, String)>().unwrap()).eq(wanted));
    }
    // This tests each key against its filter too.
    assert_eq!(db.check().unwrap().indexes, 2);
}

/// The database has crashed, and its backup has what was only in its log.
fn write_fixture(version: u32) {
    let disk = SimDisk::new(1);
    let db = options(&disk).feed_bytes(1 << 20).open("/db").unwrap();
    write(&db);
    let disk = disk.fork(1);
    options(&disk).read_only(true).open("/db").unwrap().backup(&backups(&disk)).unwrap();
    std::fs::create_dir(folder(version)).unwrap();
    for (path, bytes) in disk.files() {
        std::fs::write(folder(version).join(path.file_name().unwrap()), bytes).unwrap();
    }
    std::fs::write(folder(version).join("dump"), crate::dumps::dump(&db)).unwrap();
}

fn backups(disk: &SimDisk) -> Backups {
    Backups::directory_on(Volume::new(disk.clone()), "/backups")
}

fn read_fixture(version: u32) -> SimDisk {
    let disk = SimDisk::new(2);
    let volume = Volume::new(disk.clone());
    for file in std::fs::read_dir(folder(version)).unwrap().map(Result::unwrap) {
        let name = file.file_name().into_string().unwrap();
        let dir = Path::new(if name.contains('-') { "/backups" } else { "/db" });
        volume.create_dirs(dir).unwrap();
        let copy = volume.open(&dir.join(name), Access::Create, FilePolicy::BUFFERED);
        let (copy, site) = (copy.unwrap(), SyncSite("fixture"));
        copy.write(&std::fs::read(file.path()).unwrap(), 0).unwrap();
        copy.sync(site).and_then(|()| volume.sync_dir(dir, site)).unwrap();
        volume.sync_parent(dir, site).unwrap();
    }
    disk
}

#[test]
fn every_format_version_opens_whole() {
    let newest = open(&SimDisk::new(1)).stats().format_version;
    if std::env::var_os("FEWSYNC_WRITE_FIXTURE").is_some() {
        write_fixture(newest);
    }
    for version in 1..=newest {
        let disk = read_fixture(version);
        let dump = std::fs::File::open(folder(version).join("dump")).unwrap();
        let opened = [
            options(&disk).restore(&backups(&disk), "/restored"),
            options(&disk).restore_dump(dump, "/loaded"),
            options(&disk).read_only(true).open("/db"),
        ];
        if !cfg!(feature = "zstd") {
            opened.into_iter().for_each(|db| assert_fails(db, ErrorKind::Unsupported, "zstd"));
            continue;
        }
        let [restored, loaded, read_only] = opened.map(Result::unwrap);
        verify(&read_only);
        drop(read_only);
        // The first of these replays the log and checkpoints it, and the second reads the result.
        verify(&open(&disk));
        let db = open(&disk);
        let mut feed = db.changes_from(FeedPosition::START).unwrap();
        let sizes = std::iter::from_fn(|| Some(feed.try_next().unwrap()?.changes.len()));
        assert_eq!(Vec::from_iter(sizes), [923, 3, 3, 5]);
        for db in [db, restored, loaded] {
            verify(&db);
            let mut unkeyed = row(0, "next");
            unkeyed[0] = Value::Null;
            let key = db.write().unwrap().table("rows").unwrap().insert(unkeyed).unwrap();
            assert_eq!(key, Some(ROWS + 3));
        }
    }
}

/// Uses each later format feature on the first release's data, and leaves its rows as they were.
#[cfg(feature = "zstd")]
fn upgrade(disk: &SimDisk) -> fewsync::Result<()> {
    let db = options(disk).open("/db")?;
    db.checkpoint()?;
    let mut txn = db.begin()?;
    txn.table("rows")?.upsert(row(5, "first"))?;
    txn.create_table("later", Schema::new().column("a", Type::Text).column("b", Type::Text))?;
    txn.prepare("it")?;
    disk.acknowledge("step", 1);
    db.commit_prepared("it")?;
    db.transact(|txn| txn.drop_column("later", "b"))?;
    disk.acknowledge("step", 2);
    let retyped = |to| fewsync::Migration::new().retype_column("rows", "number", to);
    db.alter(&retyped(Type::Decimal))?;
    db.alter(&retyped(Type::Integer))?;
    db.compact().and_then(|()| db.close())
}

/// The first release refuses a database only by the features that its root names.
#[cfg(feature = "zstd")]
#[test]
fn a_cut_at_each_call_of_an_upgrade_loses_nothing_and_leaves_each_feature_named() {
    let mut cuts = 0;
    for seed in crate::seeds(1) {
        let disk = read_fixture(1).fork(seed);
        disk.keep_moments();
        upgrade(&disk).unwrap();
        let each = disk.cut_at_each_moment(|disk| {
            let root = disk.files().remove(Path::new("/db/fewsync.root")).unwrap();
            let names = |feature| String::from_utf8_lossy(&root).contains(feature);
            let db = open(disk);
            db.prepared().unwrap().iter().for_each(|id| _ = db.commit_prepared(id).unwrap());
            let columns = db.snapshot().table("later").map(|it| it.schema().columns.len());
            let step = columns.map_or(0, |count| 3 - count as u64);
            assert!(step >= disk.acknowledged("step"));
            assert!(step < 1 || names("prefix-filters") && names("staged-transactions"));
            assert!(step < 2 || names("table-extensions"));
            let back = fewsync::Migration::new().retype_column("rows", "number", Type::Integer);
            db.alter(&back).unwrap();
            verify(&db);
            disk.fail_after(0, fewsync_disk::Fault::Halt);
            Ok(())
        });
        cuts += each.unwrap();
    }
    println!("upgrades: {cuts} cuts");
    assert!(cuts > 100);
}

#[test]
fn a_restored_database_still_names_the_filters_that_the_first_release_would_misread() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    crate::put(&db, "key", "value").unwrap();
    let _filter = db.filter_tree("t", Some(Box::new(|_| 1))).unwrap();
    db.checkpoint().and_then(|()| db.backup(&backups(&disk))).unwrap();
    options(&disk).restore(&backups(&disk), "/restored").unwrap();
    let root = &disk.files()[Path::new("/restored/fewsync.root")];
    assert!(String::from_utf8_lossy(root).contains("prefix-filters"));
}
