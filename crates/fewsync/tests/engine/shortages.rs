//! A shortage of descriptors or memory that begins at each call in turn.

use fewsync::{Backups, Database, ErrorKind, FeedPosition, Result};
use fewsync_disk::{Fault, SimDisk, Volume};

use crate::{open, options, put};

const KEYS: u32 = 40;

fn value(key: u32) -> Vec<u8> {
    vec![key as u8; if key % 10 == 9 { 150_000 } else { 9000 }]
}

#[track_caller]
fn assert_whole(db: &Database) {
    let tree = db.snapshot().tree("t").unwrap();
    assert!(tree.iter().map(|entry| entry.unwrap().value().to_vec()).eq((0..KEYS).map(value)));
    db.check().unwrap();
}

/// Runs `work` once for each call that it makes, with `fault` at that call. It gets a function that
/// runs a step, and runs it again after the shortage if it failed. A sync that fails ends the run.
fn at_each_call(
    fault: Fault,
    prepared: &SimDisk,
    work: impl Fn(&SimDisk, Retry<'_>) -> Result<()>,
) {
    let refusals = std::cell::Cell::new(0);
    for calls in 0.. {
        let disk = prepared.fork(calls);
        let fault_at = disk.calls() + calls;
        disk.fail_after(calls, fault);
        let retry = |step: &mut dyn FnMut() -> Result<()>| {
            let Err(error) = step() else { return Ok(()) };
            if disk.has_failed_sync() {
                return Err(error);
            }
            let errno = error.raw_os_error();
            assert!(error.kind() == ErrorKind::Io && errno.is_some(), "call {calls}: {error}");
            refusals.set(refusals.get() + 1);
            disk.end_shortage();
            step()
        };
        if let Err(error) = work(&disk, &retry) {
            assert!(fault == Fault::NoMemory && disk.has_failed_sync(), "call {calls}: {error}");
        }
        if disk.calls() <= fault_at {
            break;
        }
    }
    assert!(refusals.get() > 5);
}

type Retry<'a> = &'a dyn Fn(&mut dyn FnMut() -> Result<()>) -> Result<()>;

#[test]
fn an_open_database_works_again_without_reopening() {
    for (fault, capacity) in [(Fault::NoDescriptors, 50 << 20), (Fault::NoMemory, usize::MAX)] {
        let prepared = SimDisk::new(1);
        prepared.set_capacity(capacity);
        at_each_call(fault, &prepared, |disk, retry| {
            let mut opened = None;
            retry(&mut || {
                opened = Some(options(disk).feed_bytes(4 << 20).open("/db")?);
                Ok(())
            })?;
            let db = opened.unwrap();
            for key in 0..KEYS {
                retry(&mut || put(&db, key.to_be_bytes(), value(key)))?;
                retry(&mut || db.maintain().map(drop))?;
            }
            retry(&mut || {
                let (mut feed, mut commits) = (db.changes_from(FeedPosition::START)?, 0);
                while feed.try_next()?.is_some() {
                    commits += 1;
                }
                // A commit that was refused left nothing.
                assert_eq!(commits, KEYS);
                Ok(())
            })?;
            retry(&mut || db.compact())?;
            db.close()?;
            let crashed = disk.fork(0);
            crashed.cut_power();
            assert_whole(&open(&crashed));
            Ok(())
        });
    }
}

#[test]
fn a_recovery_a_backup_a_restore_or_a_salvage_takes_no_shortage_for_damage() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    for key in 0..KEYS {
        put(&db, key.to_be_bytes(), value(key)).unwrap();
    }
    for fault in [Fault::NoDescriptors, Fault::NoMemory] {
        at_each_call(fault, &disk, |disk, retry| {
            let backups = Backups::directory_on(Volume::new(disk.clone()), "/kept");
            let mut attempt = 0;
            retry(&mut || {
                attempt += 1;
                let salvage = options(disk).salvage("/db", format!("/rescued-{attempt}"))?;
                assert!(salvage.losses.is_empty(), "{:?}", salvage.losses);
                salvage.database.check().map(drop)
            })?;
            retry(&mut || options(disk).open("/db")?.backup(&backups).map(drop))?;
            retry(&mut || {
                attempt += 1;
                options(disk).restore(&backups, format!("/new-{attempt}")).map(drop)
            })?;
            assert_whole(&options(&disk.fork(0)).open(format!("/new-{attempt}"))?);
            Ok(())
        });
    }
}

#[test]
fn a_salvage_of_a_damaged_database_loses_no_more_for_a_shortage() {
    let whole = SimDisk::new(1);
    let db = open(&whole);
    for key in 0..12_u32 {
        put(&db, key.to_be_bytes(), [7; 3000]).unwrap();
    }
    db.compact().and_then(|()| db.close()).unwrap();
    let path = std::path::Path::new("/db/fewsync.data");
    let keys_in = |db: Database| db.snapshot().tree("t").map_or(0, |tree| tree.iter().count());
    let pages = whole.files()[path].chunks(4096).map(|page| page[9] != 0).collect::<Vec<_>>();
    for page in (0..pages.len()).filter(|page| pages[*page]) {
        let damaged = whole.fork(0);
        damaged.damage(path, |bytes| bytes[page * 4096 + 9] ^= 1).unwrap();
        let readable = keys_in(options(&damaged.fork(0)).salvage("/db", "/new").unwrap().database);
        at_each_call(Fault::NoMemory, &damaged, |disk, retry| {
            let mut attempt = 0;
            retry(&mut || {
                attempt += 1;
                let new = format!("/new-{attempt}");
                options(disk).salvage("/db", &new)?;
                assert_eq!(keys_in(options(&disk.fork(0)).open(new)?), readable, "page {page}");
                Ok(())
            })
        });
    }
}
