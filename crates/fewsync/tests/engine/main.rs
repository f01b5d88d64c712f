//! The engine, through its public interface.

mod concurrency;
mod crashes;
mod damage;
mod fixtures;
mod index_builds;
mod limits;
mod model;
mod resources;
mod syncs;
mod tables;
mod trees;

use fewsync::{Database, Options, Result};
use fewsync_disk::{SimDisk, Volume};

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

/// `FEWSYNC_SEEDS` asks for a longer run.
fn seeds(default: u64) -> std::ops::Range<u64> {
    0..std::env::var("FEWSYNC_SEEDS").map_or(default, |count| count.parse().unwrap())
}
