//! Durable renames, replacements, creations and removals.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use fewsync_disk::{Access, ErrorKind, Fault, FilePolicy, Result, SimDisk, Volume};

const OLD: &[u8] = &[1; 3000];
const NEW: &[u8] = &[2; 5000];

fn prepared(seed: u64) -> (SimDisk, Volume) {
    let disk = SimDisk::new(seed);
    let volume = Volume::new(disk.clone());
    let mut batch = volume.batch();
    ["/a", "/b"].iter().for_each(|dir| batch.create_dir_all(dir).unwrap());
    ["/a/replaced", "/a/removed", "/a/moved"]
        .iter()
        .for_each(|path| batch.create(path, OLD).unwrap());
    batch.commit().unwrap();
    let unsynced = volume.open(Path::new("/a/draft"), Access::Create, FilePolicy::BUFFERED);
    unsynced.unwrap().write(NEW, 0).unwrap();
    disk.take_syncs();
    (disk, volume)
}

fn change(volume: &Volume) -> Result<()> {
    let mut batch = volume.batch();
    batch.remove("/a/removed")?;
    batch.rename("/a/moved", "/b/moved")?;
    batch.replace("/a/replaced", NEW)?;
    batch.rename("/a/draft", "/a/renamed")?;
    batch.create("/b/created", NEW)?;
    batch.commit()
}

/// Whether every power cut leaves what was promised.
fn holds(omitted: &'static str) -> bool {
    (0..3000).all(|seed| {
        let (disk, volume) = prepared(seed);
        disk.omit_sync(omitted);
        disk.fail_after(seed % 30, [Fault::Halt, Fault::Io, Fault::Full][seed as usize / 30 % 3]);
        let committed = change(&volume).is_ok();
        disk.cut_power();
        let files = disk.files();
        let content = |path: &str| files.get(Path::new(path)).map(Vec::as_slice);
        let whole =
            [("/a/renamed", NEW), ("/a/replaced", NEW), ("/b/created", NEW), ("/b/moved", OLD)];
        [Some(OLD), Some(NEW)].contains(&content("/a/replaced"))
            && [None, Some(NEW)].contains(&content("/a/renamed"))
            && content("/a/moved").or(content("/b/moved")) == Some(OLD)
            && (!committed
                || files == BTreeMap::from(whole.map(|(path, bytes)| (path.into(), bytes.into()))))
    })
}

#[test]
fn a_power_cut_leaves_each_change_whole_and_each_sync_is_needed() {
    assert_eq!(["", "batch.content", "batch.names"].map(holds), [true, false, false]);
}

#[test]
fn a_rename_costs_two_syncs_or_three_and_a_batch_shares_them() {
    let (disk, volume) = prepared(1);
    let (file, dir) = ("batch.content", "batch.names");
    for (from, to, syncs) in
        [("/a/draft", "/a/x", &[file, dir][..]), ("/a/x", "/b/x", &[file, dir, dir])]
    {
        let mut batch = volume.batch();
        batch.rename(from, to).unwrap();
        batch.commit().unwrap();
        assert_eq!(disk.take_syncs(), syncs);
    }
    let (disk, volume) = prepared(1);
    change(&volume).unwrap();
    assert_eq!(disk.take_syncs(), [file, file, file, file, dir, dir]);
}

#[test]
fn a_sync_that_fails_early_fails_the_rest_of_the_batch() {
    let mut failed_syncs = 0;
    for calls in 0..40 {
        let (disk, volume) = prepared(calls);
        let mut batch = volume.batch();
        (0..64).for_each(|n| batch.create_dir_all(format!("/a/{n}")).unwrap());
        disk.fail_after(calls, Fault::Io);
        if batch.create("/b/late", NEW).is_err_and(|error| error.kind() == ErrorKind::SyncFailed) {
            assert_eq!(batch.commit().unwrap_err().kind(), ErrorKind::SyncFailed);
            failed_syncs += 1;
        }
    }
    assert!(failed_syncs > 0);
}

#[test]
fn on_the_real_disk_permissions_stay_and_a_failure_leaves_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let (inner, path) = (dir.path().join("a/b"), dir.path().join("a/b/file"));
    fewsync_disk::durable_create_dir_all(&inner).unwrap();
    fewsync_disk::durable_create(&path, OLD).unwrap();
    assert_eq!(
        fewsync_disk::durable_create(&path, NEW).unwrap_err().kind(),
        ErrorKind::AlreadyExists
    );
    assert!(fewsync_disk::durable_create_dir_all(&path).is_err());
    assert_eq!(fs::read(&path).unwrap(), OLD);

    fs::set_permissions(&path, fs::Permissions::from_mode(0o660)).unwrap();
    fewsync_disk::durable_replace(&path, NEW).unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o660);
    assert_eq!(fewsync_disk::durable_replace(&inner, NEW).unwrap_err().path(), inner);
    assert_eq!(fs::read_dir(dir.path().join("a")).unwrap().count(), 1);

    let moved = dir.path().join("moved");
    fewsync_disk::durable_rename(&path, &moved).unwrap();
    assert_eq!(fs::read(&moved).unwrap(), NEW);
    (0..2).for_each(|_| fewsync_disk::durable_remove(&moved).unwrap());
    assert!(!moved.exists() && !path.exists());
}
