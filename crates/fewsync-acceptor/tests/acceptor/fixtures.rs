//! An acceptor's directory, a receiver's and an archive of each format version open, whole.
//!
//! A fixture is never written again once its version is released. For a new version,
//! `FEWSYNC_WRITE_FIXTURE=1 cargo test -p fewsync-acceptor fixtures` adds one.

use std::fs;
use std::io::{self, Read};

use fewsync_acceptor::{Archive, ArchivedFile, Restore};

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

/// A whole segment and a little more, whose first record is of timeline 1.
fn received() -> (Wal, String) {
    let mut wal = Wal::new(Lsn::new(SEGMENT));
    let fork = wal.message(1, 100);
    wal.add(Records::switch);
    wal.message(2, 100);
    (wal, format!("1\t{fork}\tno reason\n"))
}

#[derive(Debug)]
struct Files(PathBuf);

impl std::fmt::Display for Files {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.display().fmt(f)
    }
}

impl Archive for Files {
    fn put(&self, name: &str, content: &mut dyn Read) -> io::Result<()> {
        io::copy(content, &mut fs::File::create(self.0.join(name))?).map(drop)
    }

    fn get(&self, name: &str) -> io::Result<Option<Box<dyn Read + Send>>> {
        Ok(fs::File::open(self.0.join(name)).ok().map(|file| Box::new(file) as _))
    }

    fn list(&self) -> io::Result<Vec<ArchivedFile>> {
        let sized = |name: String| {
            fs::metadata(self.0.join(&name)).map(|file| ArchivedFile::new(name, file.len()))
        };
        Volume::default().list(&self.0)?.into_iter().map(sized).collect()
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.0.join(name))
    }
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
    let mut wal_dir = WalDir::lock(&volume, &Path::new(ROOT).join("received"), false).unwrap();
    let (wal, history) = received();
    for (timeline, history) in [(Tli(1), ""), (Tli(2), &history)] {
        wal_dir
            .begin(
                Cluster { system_id: 7, layout: layout() },
                Lineage::parse(timeline, history.as_bytes()).unwrap(),
                wal.origin,
            )
            .unwrap();
        wal_dir.append(if history.is_empty() { &wal.bytes[..1000] } else { &wal.bytes }).unwrap();
        wal_dir.flush().unwrap();
    }
    wal_dir.put_history(Tli(2), history.as_bytes()).unwrap();
    wal_dir.shared().compress("lz4".parse().unwrap(), || true).unwrap();
    fs::create_dir_all(folder(NEWEST).join("archive")).unwrap();
    wal_dir.shared().upload_all(Arc::new(Files(folder(NEWEST).join("archive")))).unwrap();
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
        assert_eq!((status.history, status.system_id), (vec![(1, ORIGIN), (2, first)], Some(7)));
        let acceptor = Acceptor::open(dir.path(), AcceptorOptions::default()).unwrap();
        assert_eq!(acceptor.node(), NodeId(9));
        assert!(acceptor.read(id(), ORIGIN, Some(Term(2))).unwrap() == wal.bytes);
        check_received(dir.path());
    }
}

/// A peer's snapshot, and the marker of a pull that broke off after a vote in term 10.
fn write_pull(folder: &Path) {
    let (donor, disk) = (open(&SimDisk::new(1)), SimDisk::new(2));
    Caller::lead(&donor).commit(&expected().0);
    let (acceptor, snapshot) = (open(&disk), donor.snapshot(id()).unwrap());
    let marker = timeline_dir().join("fewsync.pulling");
    Caller::greet(&acceptor).unwrap().vote(10).unwrap();
    assert_fails(acceptor.pull(id(), &mut &snapshot[..1000], Term(1), None), "broke off");
    fs::create_dir(folder).and_then(|()| fs::write(folder.join("snapshot"), snapshot)).unwrap();
    fs::write(folder.join("fewsync.pulling"), &disk.files()[&marker]).unwrap();
}

#[test]
fn a_snapshot_finishes_a_pull_that_broke_off() {
    let folder = folder(1).with_file_name("pull-v1");
    if std::env::var_os("FEWSYNC_WRITE_FIXTURE").is_some_and(|name| name == "pull-v1") {
        write_pull(&folder);
    }
    let (dir, snapshot) =
        (tempfile::tempdir().unwrap(), fs::read(folder.join("snapshot")).unwrap());
    drop(Acceptor::open(dir.path(), AcceptorOptions::default()).unwrap());
    fs::create_dir_all(id().dir(dir.path())).unwrap();
    fs::copy(folder.join("fewsync.pulling"), id().dir(dir.path()).join("fewsync.pulling")).unwrap();
    let acceptor = Acceptor::open(dir.path(), AcceptorOptions::default()).unwrap();
    assert!(acceptor.pull(id(), &mut &*snapshot, Term(1), None).unwrap());
    assert_eq!(fewsync_acceptor::status(id().dir(dir.path())).unwrap().term, 10);
    assert!(acceptor.read(id(), ORIGIN, Some(Term(10))).unwrap() == expected().0.bytes);
}

fn check_received(dir: &Path) {
    let ((wal, history), own, target) = (received(), dir.join("received"), dir.join("target"));
    let archive = Restore::new().archive(Files(dir.join("archive"))).accept_loss(true);
    for restore in [Restore::new().directory(&own), archive] {
        for (name, expected) in [
            ("000000020000000000000001", &wal.bytes[..SEGMENT as usize]),
            ("00000002.history", history.as_bytes()),
        ] {
            assert!(
                restore.fetch(name, &target).unwrap() && fs::read(&target).unwrap() == expected,
                "{name}"
            );
        }
    }
    assert_eq!(fewsync_acceptor::verify_holdings(&own).unwrap().wal, wal.origin..wal.end());
    let mut wal_dir = WalDir::lock(&Volume::default(), &own, false).unwrap();
    wal_dir.recover().unwrap();
    assert_eq!((wal_dir.timeline(), wal_dir.received()), (Some(Tli(2)), Some(wal.end())));
}

#[test]
fn an_archive_takes_uploads_only_from_the_directory_that_began_it() {
    let (dir, (wal, history)) = (tempfile::tempdir().unwrap(), received());
    copy_tree(&folder(NEWEST), dir.path());
    let archive = Arc::new(Files(dir.path().join("archive")));
    let mut own = WalDir::lock(&Volume::default(), &dir.path().join("received"), false).unwrap();
    own.recover().and_then(|()| own.shared().upload_all(archive.clone())).unwrap();

    let mut other = WalDir::lock(&Volume::default(), &dir.path().join("other"), false).unwrap();
    let lineage = Lineage::parse(Tli(2), history.as_bytes()).unwrap();
    other.begin(Cluster { system_id: 7, layout: layout() }, lineage, wal.origin).unwrap();
    let refusal = other.shared().upload_all(archive).unwrap_err();
    assert!(refusal.to_string().contains("another receiver's directory"), "{refusal}");
}
