//! Every store on the real disk, in a host program that is not perfect.

mod directories;
mod forks;
mod readers;
mod shortages;
mod stores;

use std::path::Path;

use fewsync_test_host::{Shortage, fork};
use stores::{Engine, Journal, Raft, Store, Wal};

fn alone(test: impl FnOnce()) {
    fewsync_test_host::alone(env!("CARGO_TARGET_TMPDIR"), test);
}

/// The entries that a crash would leave in `dir` now.
fn count_after_a_crash<S: Store>(dir: impl AsRef<Path>) -> u32 {
    let copy = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    for entry in std::fs::read_dir(dir).unwrap().map(Result::unwrap) {
        match std::fs::copy(entry.path(), copy.path().join(entry.file_name())) {
            // A store's threads may be removing a spare.
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
            copied => _ = copied.unwrap(),
        }
    }
    S::open(copy.path()).unwrap().count().unwrap()
}
