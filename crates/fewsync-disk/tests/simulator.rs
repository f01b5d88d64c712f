//! The simulator really does what the fault model permits, and nothing else.

use std::collections::BTreeSet;
use std::path::Path;

use fewsync_disk::{
    Access, AlignedBuf, ErrorKind, Fault, File, FilePolicy, SimDisk, SyncSite, Volume,
};

const SITE: SyncSite = SyncSite("test");

/// A durable file `/f` of two sectors of ones.
fn disk_with_file(seed: u64) -> (SimDisk, File) {
    let disk = SimDisk::new(seed);
    let volume = Volume::new(disk.clone());
    let file = volume.open(Path::new("/f"), Access::Create, FilePolicy::BUFFERED).unwrap();
    file.write(&[1; 1024], 0).unwrap();
    file.sync(SITE).unwrap();
    volume.sync_dir(Path::new("/"), SITE).unwrap();
    (disk, file)
}

fn sectors(disk: &SimDisk) -> Vec<u8> {
    let bytes = &disk.files()[Path::new("/f")];
    assert!(bytes.chunks(512).all(|sector| sector.iter().all(|byte| *byte == sector[0])));
    bytes.iter().step_by(512).copied().collect()
}

#[test]
fn unsynced_sectors_survive_in_every_combination() {
    let outcomes: BTreeSet<_> = (0..200)
        .map(|seed| {
            let (disk, file) = disk_with_file(seed);
            file.write(&[2; 1024], 0).unwrap();
            disk.cut_power();
            sectors(&disk)
        })
        .collect();
    assert_eq!(outcomes, [vec![1, 1], vec![1, 2], vec![2, 1], vec![2, 2]].into());
}

#[test]
fn unsynced_names_survive_in_every_combination() {
    let outcomes: BTreeSet<_> = (0..100)
        .map(|seed| {
            let (disk, _file) = disk_with_file(seed);
            let volume = Volume::new(disk.clone());
            volume.rename(Path::new("/f"), Path::new("/g")).unwrap();
            volume.create_dirs(Path::new("/d")).unwrap();
            disk.cut_power();
            volume.list(Path::new("/")).unwrap().concat()
        })
        .collect();
    assert_eq!(outcomes, ["f", "g", "df", "dg"].map(String::from).into());
}

#[test]
fn a_thread_that_outlives_its_process_changes_nothing() {
    for end in [SimDisk::cut_power, SimDisk::kill_process] {
        let (disk, file) = disk_with_file(1);
        let [root, old, new] = ["/", "/f", "/g"].map(Path::new);
        let held = Volume::new(disk.clone()).hold(root).unwrap();
        end(&disk);
        let before = disk.files();
        let outcomes = [
            file.write(&[2], 0),
            held.open(new, Access::Create, FilePolicy::BUFFERED).map(drop),
            held.rename(old, new),
            held.remove(old),
            held.sync_dir(root, SITE),
        ];
        for outcome in outcomes {
            assert!(outcome.unwrap_err().to_string().contains("process has ended"));
        }
        assert_eq!(disk.files(), before);
    }
}

#[test]
fn a_failed_sync_is_final_and_a_new_handle_cannot_mend_it() {
    let mut outcomes = BTreeSet::new();
    for seed in 0..40 {
        let (disk, file) = disk_with_file(seed);
        file.write(&[2; 1024], 0).unwrap();
        disk.fail_after(0, Fault::Io);
        assert_eq!(file.sync(SITE).unwrap_err().kind(), ErrorKind::SyncFailed);
        assert_eq!(file.sync(SITE).unwrap_err().kind(), ErrorKind::SyncFailed);
        assert_eq!(file.write(&[3], 0).unwrap_err().kind(), ErrorKind::SyncFailed);

        let again =
            Volume::new(disk.clone()).open(Path::new("/f"), Access::Write, FilePolicy::BUFFERED);
        again.unwrap().sync(SITE).unwrap();
        let is_seen = sectors(&disk) == [2, 2];
        disk.cut_power();
        outcomes.insert((is_seen, sectors(&disk) == [2, 2]));
    }
    assert_eq!(outcomes, [(false, false), (true, false), (true, true)].into());
}

#[test]
fn a_write_through_may_be_torn_until_it_returns() {
    let mut outcomes = BTreeSet::new();
    for seed in 0..200 {
        let (disk, _file) = disk_with_file(seed);
        let policy = fewsync_disk::FlushSettings::from(fewsync_disk::FlushMethod::ODsync).log();
        let file = Volume::new(disk.clone()).open(Path::new("/f"), Access::Write, policy).unwrap();
        let mut twos = AlignedBuf::zeroed(1024);
        twos.fill(2);
        disk.keep_moments();
        file.write(&twos, 0).unwrap();
        let note = |cut: &SimDisk| {
            outcomes.insert(sectors(cut));
            Ok(())
        };
        disk.cut_at_each_moment(note).unwrap();
        disk.cut_power();
        assert_eq!(sectors(&disk), [2, 2]);
    }
    assert_eq!(outcomes.len(), 4);
}

#[test]
fn short_and_interrupted_calls_are_completed() {
    let disk = SimDisk::new(1);
    disk.set_short_calls(true);
    let file = Volume::new(disk.clone()).open(Path::new("/f"), Access::Create, FilePolicy::DIRECT);
    let file = file.unwrap();
    let (mut written, mut read) = (AlignedBuf::zeroed(8192), AlignedBuf::zeroed(8192));
    let before = disk.calls();
    for round in 0..20 {
        written.iter_mut().enumerate().for_each(|(at, byte)| *byte = (at / 97 + round) as u8);
        file.write(&written, 0).unwrap();
        file.read(&mut read, 0).unwrap();
        assert_eq!(*read, *written);
    }
    assert!(disk.calls() - before > 40);
    assert_eq!(file.write(&written[..100], 0).unwrap_err().kind(), ErrorKind::Io);
}

#[test]
fn a_file_that_is_refused_direct_io_is_synced_even_under_o_direct_no_fsync() {
    let (disk, _file) = disk_with_file(1);
    disk.set_direct_alignment(1);
    disk.take_syncs();
    let policy =
        fewsync_disk::FlushSettings::from(fewsync_disk::FlushMethod::ODirectNoFsync).data();
    Volume::new(disk.clone())
        .open(Path::new("/f"), Access::Write, policy)
        .unwrap()
        .sync(SITE)
        .unwrap();
    assert_eq!(disk.take_syncs(), ["test"]);
}

#[test]
fn a_full_disk_refuses_growth_only() {
    let (disk, file) = disk_with_file(1);
    disk.set_capacity(1024);
    assert_eq!(file.reserve(2048).unwrap_err().kind(), ErrorKind::Full);
    file.write(&[2; 1024], 0).unwrap();
}
