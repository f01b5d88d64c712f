//! An acceptor's directory, a receiver's and an archive of each format version open, whole.
//!
//! A fixture is never written again once its version is released. For a new version,
//! `FEWSYNC_WRITE_FIXTURE=1 cargo test -p fewsync-acceptor fixtures` adds one. The smaller fixtures are
//! written by their names, as in `FEWSYNC_WRITE_FIXTURE=stream-v1`.

use std::fs;
use std::io::{self, Read};

use fewsync_acceptor::{Archive, ArchivedFile, Recovery, Restore};

use crate::*;

const NEWEST: u32 = 1;

fn folder(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/v{version}"))
}

/// The folder of a smaller fixture, which `write` fills if it is asked for and does not exist yet.
fn named(name: &str, write: impl FnOnce(&Path)) -> PathBuf {
    let folder = folder(1).with_file_name(name);
    if std::env::var_os("FEWSYNC_WRITE_FIXTURE").is_some_and(|wanted| wanted == name) {
        fs::create_dir(&folder).unwrap();
        write(&folder);
    }
    folder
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
    fs::write(folder.join("snapshot"), snapshot).unwrap();
    fs::write(folder.join("fewsync.pulling"), &disk.files()[&marker]).unwrap();
}

#[test]
fn a_snapshot_finishes_a_pull_that_broke_off() {
    let folder = named("pull-v1", write_pull);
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

#[test]
fn a_pulls_marker_of_a_newer_version_is_refused_as_that_and_kept() {
    let (disk, marker) = (SimDisk::new(1), timeline_dir().join("fewsync.pulling"));
    let (acceptor, newer) = (open(&disk), b"\x02\0\0\0fields of another length");
    let mut bytes = [&newer[..], &fewsync_disk::checksum(0, newer).to_le_bytes()].concat();
    let snapshot = fs::read(folder(1).with_file_name("pull-v1").join("snapshot")).unwrap();
    for words in ["version 2", "fails its checksum"] {
        let mut batch = Volume::new(disk.clone()).batch();
        batch.create_dir_all(timeline_dir()).and_then(|()| batch.replace(&marker, &bytes)).unwrap();
        batch.commit().unwrap();
        assert_fails(acceptor.pull(id(), &mut &*snapshot, Term(1), None), words);
        assert_eq!(disk.files()[&marker], bytes);
        bytes[5] ^= 1;
    }
}

const STREAM: &str = "fewsync.stream";

fn stream() -> StreamInfo {
    StreamInfo {
        host: "db:5432".into(),
        application_name: "fewsync".into(),
        sender_pid: 4321,
        is_from_standby: false,
        reports_apply: true,
    }
}

fn write_stream(folder: &Path) {
    let dir = tempfile::tempdir().unwrap();
    let wal_dir = WalDir::lock(&Volume::default(), dir.path(), false).unwrap();
    let mut file = StreamFile::new(wal_dir.shared());
    file.write(Some(&stream())).unwrap();
    fs::write(folder.join(STREAM), fs::read(dir.path().join(STREAM)).unwrap()).unwrap();
}

#[test]
fn a_stream_file_counts_while_it_is_locked_unless_it_is_of_a_newer_version() {
    let dir = tempfile::tempdir().unwrap();
    copy_tree(&named("stream-v1", write_stream), dir.path());
    let path = dir.path().join(STREAM);
    assert_eq!(StreamFile::read(dir.path()).unwrap(), None);
    let receiver = fs::File::open(&path).unwrap();
    receiver.lock().unwrap();
    assert_eq!(StreamFile::read(dir.path()).unwrap(), Some(stream()));
    fs::write(&path, r#"{"format":2,"stream":{"hosts":[]}}"#).unwrap();
    assert_fails(StreamFile::read(dir.path()), "version 2");
}

/// A receiver's directory that has left a commit behind on timeline 1.
fn leave_a_commit_behind(dir: &Path) {
    let mut kept = Wal::new(Lsn::new(SEGMENT));
    let history = format!("1\t{}\tno reason\n", kept.message(1, 100));
    let mut left = kept.clone();
    left.add(Records::commit);
    kept.message(2, 100);
    let mut wal_dir = WalDir::lock(&Volume::default(), dir, false).unwrap();
    wal_dir.put_history(Tli(2), history.as_bytes()).unwrap();
    for (timeline, history, wal) in [(Tli(1), "", left), (Tli(2), &history, kept)] {
        let lineage = Lineage::parse(timeline, history.as_bytes()).unwrap();
        wal_dir.begin(Cluster { system_id: 7, layout: layout() }, lineage, wal.origin).unwrap();
        wal_dir.append(&wal.bytes).and_then(|()| wal_dir.flush()).unwrap();
    }
}

fn write_abandoned(folder: &Path) {
    let dir = tempfile::tempdir().unwrap();
    leave_a_commit_behind(dir.path());
    fewsync_acceptor::abandon(dir.path(), 1).unwrap();
    let names = Volume::default().list(dir.path()).unwrap();
    let marker = names.iter().find(|name| name.contains("abandoned")).unwrap();
    fs::write(folder.join(marker), fs::read(dir.path().join(marker)).unwrap()).unwrap();
}

#[test]
fn a_marker_gives_up_abandoned_commits() {
    let dir = tempfile::tempdir().unwrap();
    leave_a_commit_behind(dir.path());
    let plan = || Recovery::new(Restore::new().directory(dir.path())).plan();
    assert_fails(plan(), "give --timeline 1 to recover them");
    copy_tree(&named("abandoned-v1", write_abandoned), dir.path());
    assert_fails(plan(), "there is no backup");
}

/// The marker of a deletion that a power cut interrupted.
fn write_deleting(folder: &Path) {
    let disk = SimDisk::new(1);
    let acceptor = open(&disk);
    Caller::lead(&acceptor);
    disk.keep_moments();
    acceptor.delete_timeline(id()).unwrap();
    let cuts = disk.cut_at_each_moment(|disk| {
        if let Some(marker) = disk.files().get(&timeline_dir().join("fewsync.deleting")) {
            fs::write(folder.join("fewsync.deleting"), marker).unwrap();
        }
        Ok(())
    });
    cuts.unwrap();
}

#[test]
fn a_marker_finishes_a_deletion() {
    let dir = tempfile::tempdir().unwrap();
    copy_tree(&folder(1), dir.path());
    copy_tree(&named("deleting-v1", write_deleting), &id().dir(dir.path()));
    let acceptor = Acceptor::open(dir.path(), AcceptorOptions::default()).unwrap();
    assert_fails(acceptor.read(id(), ORIGIN, None), "there is no timeline");
    acceptor.sweep().unwrap().for_each(Result::unwrap);
    assert!(!id().dir(dir.path()).exists());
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
