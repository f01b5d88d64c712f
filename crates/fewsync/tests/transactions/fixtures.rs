//! A stored database with the feature `staged-transactions`, and its backup of version 2, open whole.
//!
//! The fixture is never written again. `FEWSYNC_WRITE_FIXTURE=1` made it.

use std::path::{Path, PathBuf};

use fewsync::{Backups, Database, ErrorKind, FeedPosition, Options, Transaction};
use fewsync_disk::{Access, FilePolicy, SimDisk, Volume};

use crate::{assert_fails, impatient};

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/staged-transactions")
}

fn options(disk: &SimDisk) -> Options {
    crate::options(disk).background_threads(false).spill_bytes(4000).feed_bytes(1 << 20)
}

fn backups(disk: &SimDisk) -> Backups {
    Backups::directory_on(Volume::new(disk.clone()), "/backups")
}

fn filled(db: &Database, name: &str, count: u8) -> Transaction {
    let mut txn = db.begin().unwrap();
    let mut tree = txn.tree(name).unwrap();
    (0..count).for_each(|n| tree.put([n], [n; 100]).unwrap());
    txn
}

/// The leaves have a large prepare. The log has a large commit, a small prepare with each kind of
/// lock, and the pieces of a transaction that never ended.
fn write_fixture() {
    let disk = SimDisk::new(1);
    let db = options(&disk).open("/db").unwrap();
    filled(&db, "large", 50).prepare("large").and(db.checkpoint()).unwrap();
    let _open = filled(&db, "never", 50);
    filled(&db, "committed", 50).commit().unwrap();
    let mut small = filled(&db, "small", 3);
    let read = small.tree("committed").unwrap().view();
    assert_eq!(read.range([60]..[70]).chain(read.range([80]..)).count(), 0);
    small.prepare("small").unwrap();
    let disk = disk.fork(1);
    options(&disk).read_only(true).open("/db").unwrap().backup(&backups(&disk)).unwrap();
    std::fs::create_dir(folder()).unwrap();
    for (path, bytes) in disk.files() {
        std::fs::write(folder().join(path.file_name().unwrap()), bytes).unwrap();
    }
}

#[test]
fn its_commits_and_prepares_are_all_there() {
    if std::env::var_os("FEWSYNC_WRITE_FIXTURE").is_some() {
        write_fixture();
    }
    let disk = SimDisk::new(2);
    let volume = Volume::new(disk.clone());
    for file in std::fs::read_dir(folder()).unwrap().map(Result::unwrap) {
        let name = file.file_name().into_string().unwrap();
        let dir = Path::new(if name.contains('-') { "/backups" } else { "/db" });
        volume.create_dirs(dir).unwrap();
        let copy = volume.open(&dir.join(name), Access::Create, FilePolicy::BUFFERED);
        copy.unwrap().write(&std::fs::read(file.path()).unwrap(), 0).unwrap();
    }
    let db = options(&disk).open("/db").unwrap();
    let first = db.changes_from(FeedPosition::START).unwrap().try_next().unwrap();
    assert_eq!(first.unwrap().changes.len(), 51);
    for db in [db, options(&disk).restore(&backups(&disk), "/restored").unwrap()] {
        assert_eq!(db.snapshot().tree_names(), ["committed"]);
        assert_eq!(db.prepared().unwrap(), [b"large", b"small"]);
        for key in [65, 200] {
            assert_fails(
                impatient(&db).tree("committed").unwrap().put([key], ""),
                ErrorKind::LockTimeout,
            );
        }
        db.commit_prepared("large").and(db.commit_prepared("small")).unwrap();
        for (name, count) in [("committed", 50), ("large", 50), ("small", 3)] {
            let entries = db.snapshot().tree(name).unwrap().iter().map(Result::unwrap);
            assert!(
                entries.map(|entry| entry.value().to_vec()).eq((0..count).map(|n| vec![n; 100]))
            );
        }
        assert_eq!(db.check().unwrap().trees, 3);
    }
}
