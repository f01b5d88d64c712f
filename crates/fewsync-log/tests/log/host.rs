//! Shortages, panics, and the calls for stores that are built on the log.

use std::time::{Duration, Instant};

use fewsync_disk::{Fault, SimDisk};
use fewsync_log::{Durability, ErrorKind, Log, Result};

use crate::{commit, open, options, records};

/// Appends, cuts and drops, and keeps `model` in step with what succeeded.
fn change(log: &Log, model: &mut Vec<Vec<u8>>, n: u8) -> Result<()> {
    let record = vec![n; if n % 8 == 7 { 300_000 } else { 20_000 }];
    let appended = log.append(&record)?;
    model.push(record);
    log.commit(appended, Durability::Durable).expect("an admitted record needs no descriptor");
    match n % 6 {
        2 => log.cut_from(appended.position).map(|()| _ = model.pop()),
        5 => log.drop_before(appended.position).map(|()| _ = model.drain(..model.len() - 1)),
        _ => log.maintain().map(drop),
    }
}

#[test]
fn a_shortage_of_descriptors_refuses_single_calls_and_ends_nothing() {
    let mut refusals = 0;
    for calls in 0.. {
        let (disk, mut model) = (SimDisk::new(calls), Vec::new());
        commit(&open(&disk), b"first");
        model.push(b"first".to_vec());
        let log = open(&disk);
        let fault_at = disk.calls() + calls;
        disk.fail_after(calls, Fault::NoDescriptors);
        for n in 0..20 {
            if let Err(error) = change(&log, &mut model, n) {
                assert!(error.kind() == ErrorKind::Io && disk.end_shortage(), "{error}");
                refusals += 1;
                change(&log, &mut model, n).unwrap();
            }
        }
        log.close().unwrap();
        let has_come = disk.calls() > fault_at;
        disk.cut_power();
        assert!(records(&open(&disk)).unwrap() == model, "call {calls}");
        if !has_come {
            break;
        }
    }
    assert!(refusals > 50);
}

#[test]
fn a_failure_of_the_syncing_thread_wakes_futures_and_shows_everywhere() {
    for (fault, kind) in [(Fault::Panic, ErrorKind::Panicked), (Fault::Io, ErrorKind::Io)] {
        let disk = SimDisk::new(1);
        let log = options(&disk).background_threads(true).open("/").unwrap();
        commit(&log, b"durable");
        disk.fail_on_thread("fewsync-sync", fault);
        let awaited = pollster::block_on(log.durable(log.append(b"awaited").unwrap()));
        assert_eq!(awaited.unwrap_err().kind(), kind);
        assert_eq!(log.append(b"later").unwrap_err().kind(), kind);
        let began = Instant::now();
        while log.stats().background_errors == 0 {
            assert!(began.elapsed() < Duration::from_secs(60));
        }
        assert!(log.stats().last_background_error.unwrap().contains("simulated"));
        assert_eq!(log.close().unwrap_err().kind(), kind);
        assert_eq!(records(&open(&disk)).unwrap()[0], b"durable");
    }
}

#[test]
fn a_release_stores_the_new_start_before_files_are_reused() {
    let disk = SimDisk::new(1);
    let log = open(&disk);
    let placed = Vec::from_iter((0..20).map(|n| commit(&log, &[n; 20_000])));
    log.release(placed[15].position);
    log.shrink().unwrap();
    for n in 20..40 {
        commit(&log, &[n; 20_000]);
    }
    disk.cut_power();
    assert!(records(&open(&disk)).unwrap() == Vec::from_iter((15..40).map(|n| vec![n; 20_000])));
}

#[test]
fn a_release_inside_a_record_changes_nothing_and_fails_the_close() {
    let disk = SimDisk::new(1);
    let log = open(&disk);
    log.release(commit(&log, b"whole").position + 1);
    assert_eq!(records(&log).unwrap(), [b"whole"]);
    assert_eq!(log.close().unwrap_err().kind(), ErrorKind::InvalidPosition);
}
