//! Transactions that run beside one another.

mod anomalies;
mod fixtures;
mod handles;
mod histories;
mod large;
mod locks;
mod model;
mod prepared;
mod savepoints;
mod schemas;
mod threads;

use std::time::{Duration, Instant};

use fewsync::{Database, ErrorKind, Isolation, Options, Result, Transaction};
use fewsync_disk::{SimDisk, Volume};

const LEVELS: [Isolation; 4] = [
    Isolation::Serializable,
    Isolation::Snapshot,
    Isolation::RepeatableRead,
    Isolation::ReadCommitted,
];

/// The smallest budget, so that little data makes checkpoints, and few locks are traded for ranges.
fn options(disk: &SimDisk) -> Options {
    Options::new().volume(Volume::new(disk.clone())).memory_bytes(fewsync::limits::MIN_MEMORY_BYTES)
}

/// A database whose tree `t` has each of `keys`, with an empty value.
fn with_keys(keys: &[&str]) -> Database {
    let db = options(&SimDisk::new(1)).open("/db").unwrap();
    db.transact(|txn| {
        let mut tree = txn.tree("t")?;
        keys.iter().try_for_each(|key| tree.put(key, ""))
    })
    .unwrap();
    db
}

/// A transaction that fails where it would wait.
fn impatient(db: &Database) -> Transaction {
    let mut txn = db.begin().unwrap();
    txn.set_lock_timeout(Duration::ZERO);
    txn
}

fn put(txn: &mut Transaction, key: &str) -> Result<()> {
    txn.tree("t")?.put(key, "new")
}

fn keys_of(tree: &fewsync::Tree) -> Result<Vec<String>> {
    tree.iter().map(|entry| Ok(String::from_utf8(entry?.key().into()).unwrap())).collect()
}

fn wait_until(condition: impl Fn() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(60), "it never came about");
        std::thread::sleep(Duration::from_micros(100));
    }
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, kind: ErrorKind) {
    assert_eq!(outcome.err().map(|error| error.kind()), Some(kind));
}
