//! The files of a database, its dumps and its backups.

use std::path::PathBuf;
use std::sync::LazyLock;

use fewsync::{Backups, Database, FeedPosition, Result, Scan};
use fewsync_disk::{SimDisk, Volume};

use crate::edits::Sample;
use crate::samples::{options, write_extended, write_plain};

/// A crashed database with runs and a log, and its backup.
struct Stored {
    disk: SimDisk,
    files: Vec<(PathBuf, Sample)>,
    dump: Sample,
}

static STORED: LazyLock<[Stored; 2]> =
    LazyLock::new(|| [write_plain, write_extended].map(|it| store(it).expect("it is valid")));

/// The sample that the input's first byte chooses, and the rest of the input.
fn choose(input: &[u8]) -> (&'static Stored, &[u8]) {
    let (choice, rest) = input.split_first().unwrap_or((&0, &[]));
    (&STORED[usize::from(*choice) % STORED.len()], rest)
}

fn shelf(disk: &SimDisk) -> Backups {
    Backups::directory_on(Volume::new(disk.clone()), "/backups")
}

fn store(write: fn(&Database, i64) -> Result<()>) -> Result<Stored> {
    let disk = SimDisk::new(1);
    let db = options(&disk).open("/db")?;
    for round in 0..3 {
        db.checkpoint()?;
        write(&db, round)?;
    }
    let (disk, mut dump) = (disk.fork(1), Vec::new());
    db.snapshot().dump(&mut dump)?;
    options(&disk).read_only(true).open("/db")?.backup(&shelf(&disk))?;
    let files = disk.files().into_iter().map(|(path, bytes)| (path, Sample::new(bytes))).collect();
    Ok(Stored { disk, files, dump: Sample::new(dump) })
}

/// The disk, with edits to one of the files whose paths have one of `parts`.
fn edited(parts: &[&str], input: &[u8]) -> SimDisk {
    let (stored, input) = choose(input);
    let (choice, edits) = input.split_first().unwrap_or((&0, &[]));
    let fits = |path: &PathBuf| parts.iter().any(|part| path.to_string_lossy().contains(part));
    let files: Vec<_> = stored.files.iter().filter(|(path, _)| fits(path)).collect();
    let (path, sample) = files[usize::from(*choice) % files.len()];
    let disk = stored.disk.fork(1);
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
    if let Ok(mut feed) = db.changes_from(FeedPosition::START) {
        while let Ok(Some(_)) = feed.try_next() {}
    }
    db.prepared().into_iter().flatten().for_each(|id| _ = db.commit_prepared(id));
    let _ = (db.check(), db.compact());
}

fn open(parts: &[&str], input: &[u8]) {
    let disk = edited(parts, input);
    if input.get(1).is_some_and(|choice| *choice >= 200) {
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
    let (stored, edits) = choose(input);
    if let Ok(db) = options(&SimDisk::new(1)).restore_dump(&*stored.dump.edited(edits), "/db") {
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
