//! Exactly which syncs each operation costs.

use std::sync::Barrier;
use std::time::{Duration, Instant};

use fewsync_disk::{ErrorKind, Fault, SimDisk};
use fewsync_log::Durability;

use crate::{commit, open, options, records};

#[test]
fn a_durable_commit_costs_one_sync_and_the_other_levels_none() {
    let disk = SimDisk::new(1);
    let log = open(&disk);
    commit(&log, b"first");
    disk.take_syncs();
    for level in [Durability::Written, Durability::Buffered] {
        log.commit(log.append(b"cheap").unwrap(), level).unwrap();
    }
    assert_eq!(disk.take_syncs(), [""; 0]);
    let end = commit(&log, b"durable");
    log.commit(end, Durability::Durable).unwrap();
    assert_eq!(disk.take_syncs(), ["log.commit"]);
}

#[test]
fn a_group_costs_one_sync() {
    let disk = SimDisk::new(1);
    let log = open(&disk);
    let ends: Vec<_> = (0..50).map(|n| log.append([n; 100]).unwrap()).collect();
    disk.take_syncs();
    ends.into_iter().for_each(|end| log.commit(end, Durability::Durable).unwrap());
    assert_eq!(disk.take_syncs(), ["log.commit"]);
}

#[test]
fn threads_share_slow_syncs() {
    let disk = SimDisk::new(1);
    let log = open(&disk);
    commit(&log, b"first");
    disk.take_syncs();
    disk.set_sync_delay(Duration::from_millis(20));
    let start = Barrier::new(16);
    std::thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| {
                start.wait();
                (0..10).for_each(|n| _ = commit(&log, &[n]));
            });
        }
    });
    assert!(disk.take_syncs().len() <= 40);
    assert_eq!(records(&log).unwrap().len(), 161);
}

#[test]
fn a_new_segment_costs_three_syncs_off_the_commit_path() {
    let disk = SimDisk::new(1);
    let log = open(&disk);
    commit(&log, &[1; 40_000]);
    disk.take_syncs();
    assert!(log.maintain().unwrap());
    assert_eq!(disk.take_syncs(), ["log.prepare", "log.prepare.name", "log.files"]);
    assert!(!log.maintain().unwrap());
}

#[test]
fn changing_to_a_reused_segment_costs_nothing() {
    let disk = SimDisk::new(1);
    let log = open(&disk);
    let commit_and_release = || {
        log.drop_before(commit(&log, &[7; 1000]).end).unwrap();
        while log.maintain().unwrap() {}
    };
    (0..100).for_each(|_| commit_and_release());
    disk.take_syncs();
    (0..1000).for_each(|_| commit_and_release());
    assert_eq!(disk.take_syncs(), ["log.commit", "log.drop"].repeat(1000));
    assert_eq!(log.stats().file_bytes, 2 * 65_536);
}

#[test]
fn segments_grow_from_small_to_their_limit_and_surplus_ones_go() {
    let disk = SimDisk::new(1);
    let log = options(&disk).segment_bytes(16 << 20).spare_bytes(0).open("/").unwrap();
    let sizes_kib = || disk.files().values().map(|file| file.len() >> 10).collect::<Vec<_>>();
    for _ in 0..800 {
        log.append([1; 50_000]).unwrap();
    }
    let end = commit(&log, b"").end;
    assert_eq!(sizes_kib(), [64, 256, 4096, 16_384, 16_384, 16_384, 8]);
    log.drop_before(end).unwrap();
    while log.maintain().unwrap() {}
    assert_eq!(sizes_kib(), [16_384, 16_384, 8]);
    log.close().unwrap();
    assert_eq!(sizes_kib(), [8]);
    assert_eq!(commit(&open(&disk), b"next").position, end);
}

#[test]
fn a_cut_costs_one_sync_and_another_for_what_was_not_yet_durable() {
    let disk = SimDisk::new(1);
    let log = open(&disk);
    let first = commit(&log, b"first");
    let second = log.append(b"second").unwrap();
    disk.take_syncs();
    log.cut_from(second.position).unwrap();
    log.cut_from(first.position).unwrap();
    assert_eq!(disk.take_syncs(), ["log.commit", "log.cut", "log.cut"]);
}

#[test]
fn the_thread_syncs_what_no_one_waits_for() {
    let disk = SimDisk::new(1);
    let log = options(&disk).background_threads(true).open("/").unwrap();
    let end = log.append(b"buffered").unwrap().end;
    let deadline = Instant::now() + Duration::from_secs(60);
    while log.stats().durable < end {
        assert!(Instant::now() < deadline);
        std::thread::sleep(Duration::from_millis(10));
    }
    let after_cut = disk.fork(1);
    after_cut.cut_power();
    assert_eq!(records(&open(&after_cut)).unwrap(), [b"buffered"]);
}

#[test]
fn after_a_failed_sync_nothing_is_acknowledged() {
    let disk = SimDisk::new(1);
    let log = open(&disk);
    let durable = commit(&log, b"first").end;
    let end = log.append(b"second").unwrap();
    disk.fail_after(1, Fault::Io);
    for level in Durability::ALL {
        assert_eq!(log.commit(end, *level).unwrap_err().kind(), ErrorKind::SyncFailed);
    }
    assert_eq!(log.append(b"third").unwrap_err().kind(), ErrorKind::SyncFailed);
    assert_eq!(log.stats().durable, durable);
    assert!(log.close().is_err());
}

#[test]
fn a_full_disk_refuses_the_append_and_the_log_goes_on() {
    let disk = SimDisk::new(1);
    let log = open(&disk);
    commit(&log, b"first");
    disk.set_capacity(100_000);
    assert_eq!(log.append([1; 100_000]).unwrap_err().kind(), ErrorKind::Full);
    commit(&log, b"small");
    assert_eq!(records(&log).unwrap(), [b"first", b"small"]);
}
