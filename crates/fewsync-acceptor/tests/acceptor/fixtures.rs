//! An acceptor's directory of each format version opens, whole.
//!
//! A fixture is never written again once its version is released. For a new version,
//! `FEWSYNC_WRITE_FIXTURE=1 cargo test fixtures` adds one.

use std::fs;

use crate::*;

const NEWEST: u32 = 1;

fn folder(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/v{version}"))
}

fn expected() -> (Wal, Lsn) {
    let mut wal = Wal::new(ORIGIN);
    let first = wal.message(1, 100);
    wal.message(2, 30_000);
    (wal, first)
}

/// Two terms, and a crash that left the second segment under a spare's name.
fn write_newest() {
    let (disk, (wal, first)) = (SimDisk::new(1), expected());
    let acceptor =
        open_with(&disk, AcceptorOptions { node: Some(NodeId(9)), ..Default::default() }).unwrap();
    Caller::lead(&acceptor).commit(&wal.up_to(first).unwrap());
    Caller::lead(&acceptor).commit(&wal);
    let (volume, dir) = (Volume::new(disk.clone()), timeline_dir());
    volume
        .rename(&dir.join("000000010000000000000006.partial"), &dir.join(".fewsync-spare.1"))
        .unwrap();
    assert!(!folder(NEWEST).exists());
    for (path, bytes) in disk.files() {
        let path = folder(NEWEST).join(path.strip_prefix(ROOT).unwrap());
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
    }
}

fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(|entry| entry.unwrap()) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy_tree(&from, &to) } else { _ = fs::copy(from, to).unwrap() }
    }
}

#[test]
fn each_version_opens() {
    if std::env::var_os("FEWSYNC_WRITE_FIXTURE").is_some() {
        write_newest();
    }
    for version in 1..=NEWEST {
        let (dir, (wal, first)) = (tempfile::tempdir().unwrap(), expected());
        copy_tree(&folder(version), dir.path());
        let status = fewsync_acceptor::status(id().dir(dir.path())).unwrap();
        assert_eq!((status.term, status.commit_lsn, status.flush_lsn), (2, first, wal.end()));
        assert_eq!((status.history, status.system_id), (vec![(1, ORIGIN), (2, first)], 7));
        let acceptor = Acceptor::open(dir.path(), AcceptorOptions::default()).unwrap();
        assert_eq!(acceptor.node(), NodeId(9));
        assert!(acceptor.read(id(), ORIGIN, Some(Term(2))).unwrap() == wal.bytes);
    }
}
