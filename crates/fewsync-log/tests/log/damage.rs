//! Damage is an error, never a shorter log.

use std::path::Path;

use fewsync_disk::{ErrorKind, SimDisk, Volume};
use fewsync_log::Result;

use crate::{commit, open, options, records};

/// 1,000 durable records over three segments, and the disk as a crash and as a clean close leave it.
fn written() -> (Vec<Vec<u8>>, SimDisk, SimDisk) {
    let disk = SimDisk::new(1);
    let log = open(&disk);
    let expected: Vec<_> = (0..1000).map(|n| format!("{n:0>130}").into_bytes()).collect();
    expected.iter().for_each(|record| _ = commit(&log, record));
    let crashed = disk.fork(2);
    log.close().unwrap();
    (expected, crashed, disk)
}

fn read(disk: &SimDisk) -> Result<Vec<Vec<u8>>> {
    records(&options(disk).open("/")?)
}

#[test]
fn a_changed_byte_is_harmless_or_an_error_except_in_the_last_group_after_a_crash() {
    let (expected, crashed, closed) = written();
    for (disk, may_lose) in [(closed, 0), (crashed, 1)] {
        let mut errors = 0;
        for (path, bytes) in disk.files() {
            for at in (0..bytes.len()).step_by(101) {
                let copy = disk.fork(3);
                copy.damage(&path, |bytes| bytes[at] ^= 0x10).unwrap();
                match read(&copy) {
                    Ok(found) => {
                        assert!(expected.starts_with(&found));
                        assert!(found.len() + may_lose >= expected.len(), "{path:?} at {at}");
                    }
                    Err(error) => {
                        assert_eq!((error.kind(), error.path()), (ErrorKind::Damaged, &*path));
                        errors += 1;
                    }
                }
            }
        }
        assert!(errors > 1400);
    }
}

#[test]
fn a_missing_shortened_or_zeroed_file_is_named() {
    let (_, crashed, closed) = written();
    for disk in [crashed, closed] {
        for path in disk.files().keys() {
            let harms: [&dyn Fn(&SimDisk); 3] = [
                &|copy| Volume::new(copy.clone()).remove(path).unwrap(),
                &|copy| copy.damage(path, |bytes| bytes.truncate(4096)).unwrap(),
                &|copy| copy.damage(path, |bytes| bytes.fill(0)).unwrap(),
            ];
            for harm in harms {
                let copy = disk.fork(3);
                harm(&copy);
                let error = read(&copy).unwrap_err();
                assert_eq!((error.kind(), error.path()), (ErrorKind::Damaged, &**path));
            }
        }
    }
}

#[test]
fn an_older_copy_of_the_control_file_does_not_shorten_the_log() {
    let path = Path::new("/log.control");
    for filler in [0, 100_000] {
        let disk = SimDisk::new(1);
        commit(&open(&disk), b"first");
        let stale = disk.files()[path].clone();
        commit(&open(&disk), &vec![2; filler]);
        disk.damage(path, |bytes| *bytes = stale).unwrap();
        let error = read(&disk).unwrap_err();
        assert_eq!((error.kind(), error.path()), (ErrorKind::Damaged, path));
    }
}

#[test]
fn a_read_only_opening_of_a_crashed_log_writes_nothing() {
    let (expected, crashed, _) = written();
    crashed.set_read_only(true);
    let log = options(&crashed).read_only(true).open("/").unwrap();
    assert_eq!(records(&log).unwrap(), expected);
    assert_eq!(log.append(b"no").unwrap_err().kind(), ErrorKind::ReadOnly);
    log.close().unwrap();
}

#[test]
fn without_the_sync_of_a_close_rot_in_the_last_record_passes_for_a_torn_tail() {
    let is_silent = |seed, omitted| {
        let disk = SimDisk::new(seed);
        disk.omit_sync(omitted);
        let log = open(&disk);
        commit(&log, b"last");
        log.close().unwrap();
        disk.cut_power();
        disk.damage(Path::new("/log.00000"), |bytes| bytes[4096 + 24] ^= 1).unwrap();
        read(&disk).is_ok()
    };
    assert!(!(0..20).any(|seed| is_silent(seed, "")));
    assert!((0..20).any(|seed| is_silent(seed, "log.close")));
}

#[test]
fn swapped_pages_and_older_copies_of_segments_are_errors() {
    let (expected, _, closed) = written();
    let unwritten = |bytes: &mut Vec<u8>| bytes[4096..].fill(0);
    let swapped = |bytes: &mut Vec<u8>| bytes[8192..16_384].rotate_left(4096);
    for path in closed.files().keys().filter(|path| !path.ends_with("log.control")) {
        for harm in [unwritten, swapped] {
            let copy = closed.fork(3);
            copy.damage(path, harm).unwrap();
            match read(&copy) {
                Ok(found) => {
                    assert!(found == expected && copy.files()[path] == closed.files()[path])
                }
                Err(error) => {
                    assert_eq!((error.kind(), error.path()), (ErrorKind::Damaged, &**path))
                }
            }
        }
    }
}
