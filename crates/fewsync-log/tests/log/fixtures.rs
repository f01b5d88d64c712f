//! A log of each format version opens, whole.
//!
//! A fixture is never written again once its version is released. For a new version,
//! `FEWSYNC_WRITE_FIXTURE=1 cargo test -p fewsync-log fixtures` adds one.

use std::fs;
use std::path::{Path, PathBuf};

use fewsync_disk::SimDisk;
use fewsync_log::{Log, LogOptions};

use crate::{commit, open, records};

const NEWEST: u32 = 1;

fn folder(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/v{version}"))
}

/// A log that was dropped from and cut inside a batch, and then not closed.
fn write_newest() {
    let disk = SimDisk::new(1);
    let log = open(&disk);
    log.drop_before(commit(&log, b"dropped").end).unwrap();
    let batch = log.append_batch(&[&b""[..], &[7; 70_000], b"cut"]).unwrap();
    log.cut_from(batch[2].position).unwrap();
    log.append_batch(&[b"one", b"two"]).unwrap();
    log.sync().unwrap();
    fs::create_dir_all(folder(NEWEST).parent().unwrap())
        .and_then(|()| fs::create_dir(folder(NEWEST)))
        .unwrap();
    for (path, bytes) in disk.files() {
        fs::write(folder(NEWEST).join(path.file_name().unwrap()), bytes).unwrap();
    }
}

#[test]
fn each_version_opens() {
    if std::env::var_os("FEWSYNC_WRITE_FIXTURE").is_some() {
        write_newest();
    }
    for version in 1..=NEWEST {
        let dir = tempfile::tempdir().unwrap();
        for file in fs::read_dir(folder(version)).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), dir.path().join(file.file_name())).unwrap();
        }
        let expected = [&b""[..], &[7; 70_000], b"one", b"two"];
        assert!(
            records(&LogOptions::new().read_only(true).open(&dir).unwrap()).unwrap() == expected
        );
        (0..2).for_each(|_| assert!(records(&Log::open(&dir).unwrap()).unwrap() == expected));
    }
}
