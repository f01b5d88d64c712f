//! The program changes its directory, or somebody renames a store's.

use std::collections::BTreeMap;
use std::env::{current_dir, set_current_dir};
use std::fs;
use std::path::PathBuf;

use fewsync::{Backups, Options};
use fewsync_acceptor::rig::*;
use fewsync_acceptor::{Lsn, ServerOptions};

use crate::*;

fn files_in(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// `disturb` makes the name `db` lead to the store `twin/db`. It gives where each of the two is then.
fn writes_stay_home<S: Store>(disturb: fn(&Path) -> [PathBuf; 2]) {
    let (before, top) = (current_dir().unwrap(), tempfile::tempdir_in(".").unwrap());
    let top = top.path().canonicalize().unwrap();
    set_current_dir(&top).unwrap();
    S::open("twin/db".as_ref()).unwrap().add_all(0..70);
    let mut store = S::open("db".as_ref()).unwrap();
    store.add_all(0..1);

    let [home, twin] = disturb(&top);
    let untouched = files_in(&twin);
    store.add_all(1..200);
    assert_eq!(store.count().unwrap(), 200);
    drop(store);

    assert!(files_in(&twin) == untouched);
    assert_eq!(S::open(&home).unwrap().count().unwrap(), 200);
    assert_eq!(S::open(&twin).unwrap().count().unwrap(), 70);
    set_current_dir(before).unwrap();
}

fn every_store_stays_home(disturb: fn(&Path) -> [PathBuf; 2]) {
    writes_stay_home::<Engine>(disturb);
    writes_stay_home::<Journal>(disturb);
    writes_stay_home::<Raft>(disturb);
    writes_stay_home::<Wal>(disturb);
}

#[test]
fn a_change_of_directory_sends_no_write_elsewhere() {
    alone(|| {
        every_store_stays_home(|top| {
            set_current_dir("twin").unwrap();
            [top.join("db"), top.join("twin/db")]
        });
    });
}

#[test]
fn a_rename_sends_no_write_elsewhere() {
    alone(|| {
        every_store_stays_home(|top| {
            fs::rename("db", "moved").unwrap();
            fs::rename("twin/db", "db").unwrap();
            [top.join("moved"), top.join("db")]
        });
    });
}

#[test]
fn commits_and_the_lock_follow_a_database_where_its_name_leads_nowhere() {
    alone(|| {
        let mut db = Engine::open("db".as_ref()).unwrap();
        fs::create_dir("empty").unwrap();
        fs::rename("db", "moved").unwrap();
        set_current_dir("empty").unwrap();
        db.add_all(0..200);
        db.0.compact().unwrap();
        db.0.check().unwrap();

        assert_eq!(count_after_a_crash::<Engine>("../moved"), 200);
        let second = Options::new().open("../moved").unwrap_err();
        assert_eq!(second.kind(), fewsync::ErrorKind::InUse);
        assert!(files_in(".".as_ref()).is_empty());
    });
}

#[test]
fn a_store_may_be_the_current_directory_or_lie_behind_a_link() {
    alone(|| {
        fs::create_dir_all("real/db").unwrap();
        std::os::unix::fs::symlink("real", "link").unwrap();
        set_current_dir("real/db").unwrap();
        for (name, n) in [".", "./", "../db/", "../../link/db/../db"].into_iter().zip(0..) {
            Engine::open(name.as_ref()).unwrap().add(n).unwrap();
        }
        assert_eq!(count_after_a_crash::<Engine>("."), 4);
    });
}

#[test]
fn backups_stay_where_they_were_named() {
    alone(|| {
        let (mut db, backups) = (Engine::open("db".as_ref()).unwrap(), Backups::directory("kept"));
        db.add_all(0..10);
        fs::create_dir("empty").unwrap();
        set_current_dir("empty").unwrap();
        db.0.backup(&backups).unwrap();
        db.0.backup(&backups).unwrap();
        assert_eq!(backups.keep_newest(1).unwrap(), 1);
        assert!(files_in(".".as_ref()).is_empty());
        assert_eq!(Backups::directory("../kept").numbers().unwrap(), [2]);
    });
}

/// Changes the directory as soon as it is read.
struct Wandering<'a>(&'a [u8]);

impl std::io::Read for Wandering<'_> {
    fn read(&mut self, buf: &mut [u8]) -> std::io::Result<usize> {
        if Path::new("new/fewsync.root").exists() {
            set_current_dir("empty")?;
        }
        self.0.read(buf)
    }
}

#[test]
fn a_restore_ends_where_it_began() {
    alone(|| {
        let (mut db, mut dump) = (Engine::open("db".as_ref()).unwrap(), Vec::new());
        db.add_all(0..100);
        db.0.snapshot().dump(&mut dump).unwrap();
        fs::create_dir("empty").unwrap();
        let mut restored = Engine(Options::new().restore_dump(Wandering(&dump), "new").unwrap());
        assert!(current_dir().unwrap().ends_with("empty") && files_in(".".as_ref()).is_empty());
        assert_eq!(restored.count().unwrap(), 100);
    });
}

#[test]
fn a_batch_syncs_the_directories_that_it_changed() {
    alone(|| {
        let volume = fewsync_disk::Volume::default();
        let mut batch = volume.batch();
        fs::create_dir_all("inner/sub").unwrap();
        fs::create_dir("sub").unwrap();
        batch.create("sub/file", "outer").unwrap();
        set_current_dir("inner").unwrap();
        batch.create("sub/file", "inner").unwrap();
        fs::rename("sub", "moved").unwrap();
        batch.commit().unwrap();
        // Two files, and two directories of the same name.
        assert_eq!(volume.counts().syncs, 4);
    });
}

#[test]
fn an_acceptor_makes_new_timelines_in_its_own_directory() {
    alone(|| {
        let server = ServerOptions::new().start("node", "127.0.0.1:0").unwrap();
        fs::rename("node", "moved").unwrap();
        fs::create_dir("node").unwrap();
        let (id, address, origin) = (TimelineId::new(1, 2), server.address(), Lsn::new(1 << 20));
        let membership = Membership::default();
        let greeting =
            Greeting { id, membership, pg_version: 170_005, system_id: 7, segment_bytes: 1 << 20 };
        let connect = move |_| Client::connect(address, id, None);
        let mut quorum =
            Quorum::elect(Proposer::new(greeting, origin, 1), Version::Three, connect).unwrap();
        let wal = stores::wal_of(100);
        quorum.commit(&wal, origin + wal.len() as u64).unwrap();
        server.stop().unwrap();

        assert!(files_in("node".as_ref()).is_empty());
        assert_eq!(fewsync_acceptor::verify(id.dir("moved".as_ref())).unwrap().records, 100);
    });
}
