//! The files of a database, its dumps and its backups.

use std::path::PathBuf;
use std::sync::LazyLock;

use fewsync::{
    Backups, Column, ColumnType, Compression, Database, FeedPosition, Index, Options, Result, Scan,
    Schema, Timestamp,
};
use fewsync_disk::{SimDisk, Volume};

use crate::edits::Sample;

/// A crashed database with runs and a log, and its backup.
struct Stored {
    disk: SimDisk,
    files: Vec<(PathBuf, Sample)>,
    dump: Sample,
    feed_start: FeedPosition,
}

static STORED: LazyLock<Stored> = LazyLock::new(|| store().expect("the sample is valid"));

fn options(disk: &SimDisk) -> Options {
    Options::new()
        .volume(Volume::new(disk.clone()))
        .memory_bytes(fewsync::limits::MIN_MEMORY_BYTES)
        .feed_bytes(1 << 20)
        .background_threads(false)
}

fn shelf(disk: &SimDisk) -> Backups {
    Backups::directory_on(Volume::new(disk.clone()), "/backups")
}

fn write(db: &Database, round: i64) -> Result<()> {
    let schema = Schema::new()
        .column("id", ColumnType::Integer)
        .column("name", ColumnType::Text)
        .nullable("ratio", ColumnType::Float)
        .column("at", ColumnType::Timestamp)
        .auto_key("id")
        .index(Index::unique("by_name", ["name"]))
        .index(Index::new("by_rest", ["ratio", "at"]));
    let mut txn = db.write()?;
    if round == 0 {
        txn.create_table("rows", schema)?;
    }
    let mut rows = txn.table("rows")?;
    for id in round * 100..round * 100 + [40, 3, 3][round as usize] {
        rows.insert((id, format!("name {id}"), id as f64, Timestamp::new(id, 0)))?;
    }
    rows.delete(round + 5)?;
    let name = format!("packed {round}");
    let packed = Schema::new().column("text", ColumnType::Text).compression(Compression::Lz4);
    txn.create_table(&name, packed)?.insert(("text ".repeat(50),))?;
    txn.add_column(&name, Column::defaulted("added", ColumnType::Text, "late"))?;
    let mut tree = txn.tree("bytes")?;
    (0..30).try_for_each(|key| tree.put([round as u8, key], [key]))?;
    tree.put([round as u8], vec![0; 33_000])?;
    tree.delete_range([0, round as u8 * 5]..[0, round as u8 * 5 + 2])?;
    txn.commit()
}

fn store() -> Result<Stored> {
    let disk = SimDisk::new(1);
    let db = options(&disk).open("/db")?;
    let feed_start = db.changes_after(&db.snapshot())?.position();
    for round in 0..3 {
        db.checkpoint()?;
        write(&db, round)?;
    }
    let (disk, mut dump) = (disk.fork(1), Vec::new());
    db.snapshot().dump(&mut dump)?;
    options(&disk).read_only(true).open("/db")?.backup(&shelf(&disk))?;
    let files = disk.files().into_iter().map(|(path, bytes)| (path, Sample::new(bytes))).collect();
    Ok(Stored { disk, files, dump: Sample::new(dump), feed_start })
}

/// The disk, with edits to one of the files whose paths have one of `parts`.
fn edited(parts: &[&str], input: &[u8]) -> SimDisk {
    let (choice, edits) = input.split_first().unwrap_or((&0, &[]));
    let fits = |path: &PathBuf| parts.iter().any(|part| path.to_string_lossy().contains(part));
    let files: Vec<_> = STORED.files.iter().filter(|(path, _)| fits(path)).collect();
    let (path, sample) = files[usize::from(*choice) % files.len()];
    let disk = STORED.disk.fork(1);
    disk.damage(path, |bytes| *bytes = sample.edited(edits)).expect("the file exists");
    disk
}

/// Reads all of it in both directions, and rewrites it. It goes on after errors.
fn exercise(db: &Database) {
    let snapshot = db.snapshot();
    for tree in snapshot.tree_names().iter().filter_map(|name| snapshot.tree(name).ok()) {
        tree.iter().map_while(Result::ok).for_each(|entry| _ = tree.get(entry.key()));
        tree.iter().rev().map_while(Result::ok).for_each(drop);
    }
    for table in snapshot.table_names().iter().filter_map(|name| snapshot.table(name).ok()) {
        for scan in [Scan::all(), Scan::index("by_name"), Scan::index("by_rest")] {
            let rows = table.scan(scan).into_iter().flatten();
            rows.map_while(Result::ok).for_each(|row| _ = row.values());
        }
    }
    if let Ok(mut feed) = db.changes_from(STORED.feed_start) {
        while let Ok(Some(_)) = feed.try_next() {}
    }
    let _ = (db.check(), db.compact());
}

fn open(parts: &[&str], input: &[u8]) {
    let disk = edited(parts, input);
    if input.first().is_some_and(|choice| *choice >= 200) {
        let _ = options(&disk).salvage("/db", "/salvaged");
    } else if let Ok(db) = options(&disk).open("/db") {
        exercise(&db);
    }
}

pub fn blocks(input: &[u8]) {
    open(&["/db/fewsync.data"], input);
}

pub fn frames(input: &[u8]) {
    open(&["/db/log.0"], input);
}

pub fn roots(input: &[u8]) {
    open(&["/db/fewsync.root", "control"], input);
}

pub fn dumps(input: &[u8]) {
    if let Ok(db) = options(&SimDisk::new(1)).restore_dump(&*STORED.dump.edited(input), "/db") {
        exercise(&db);
    }
}

pub fn backups(input: &[u8]) {
    let disk = edited(&["/backups/"], input);
    let _ = (shelf(&disk).list(), shelf(&disk).verify(1));
    if let Ok(db) = options(&disk).restore(&shelf(&disk), "/restored") {
        exercise(&db);
    }
}
