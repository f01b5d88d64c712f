//! The engine, through its public interface.

mod altered;
mod awaiting;
mod background;
mod backups;
mod compression;
mod concurrency;
mod conditions;
mod crashes;
mod damage;
mod dumps;
mod expiry;
mod extensions_fixture;
mod feed;
mod fills;
mod fixtures;
mod full_disk;
mod index_builds;
mod limits;
mod live_migrations;
mod migrations;
mod model;
mod readers;
mod resources;
mod salvage;
mod schema_changes;
mod shortages;
mod space;
mod statistics;
mod syncs;
mod tables;
mod trees;
mod updates;

use std::time::Duration;

use fewsync::{Compression, Database, ErrorKind, Options, Result};
use fewsync_disk::{SimDisk, Volume, seeds};

/// A delay that holds syncs up until the test sets another, however busy the machine is.
const HELD: Duration = Duration::from_secs(60);

/// The smallest budget, so that little data makes many checkpoints and leaves.
fn options(disk: &SimDisk) -> Options {
    Options::new()
        .volume(Volume::new(disk.clone()))
        .memory_bytes(fewsync::limits::MIN_MEMORY_BYTES)
        .background_threads(false)
}

fn open(disk: &SimDisk) -> Database {
    options(disk).open("/db").unwrap()
}

fn put(db: &Database, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
    let mut txn = db.write()?;
    txn.tree("t")?.put(key, value)?;
    txn.commit()
}

fn get(db: &Database, key: impl AsRef<[u8]>) -> Option<Vec<u8>> {
    db.snapshot().tree("t").unwrap().get(key).unwrap()
}

fn settle(db: &Database) {
    while db.maintain().unwrap() {}
}

/// Those that this build has. The workspace's has them all.
fn codecs() -> &'static [Compression] {
    &Compression::ALL[..2 + usize::from(cfg!(feature = "zstd"))]
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, kind: ErrorKind, part: &str) {
    let error = outcome.err().expect("it should have failed");
    assert!(error.kind() == kind && error.to_string().contains(part), "{error:?}");
}
