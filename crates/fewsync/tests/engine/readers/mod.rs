//! Read-only openings beside a writer. Handles on one simulated disk stand for processes.

mod interleavings;
mod leases;

use std::path::Path;
use std::time::Duration;

use fewsync::{Backups, ColumnType, Durability, FeedPosition, Index, Scan, Schema, Snapshot};

use crate::*;

fn read_only(disk: &SimDisk) -> Database {
    options(disk).read_only(true).open("/db").unwrap()
}

fn entries(snapshot: &Snapshot) -> Vec<(Vec<u8>, Vec<u8>)> {
    let all = snapshot.tree("t").unwrap().iter().map(Result::unwrap);
    all.map(|entry| (entry.key().to_vec(), entry.value().to_vec())).collect()
}

/// Gives 100 keys a value of 2,000 times `byte`.
fn fill(db: &Database, byte: u8) {
    for keys in (0..100u8).collect::<Vec<_>>().chunks(20) {
        let mut txn = db.write().unwrap();
        keys.iter().for_each(|key| txn.tree("t").unwrap().put([*key], [byte; 2000]).unwrap());
        txn.commit().unwrap();
    }
}

#[track_caller]
fn assert_filled(snapshot: &Snapshot, byte: u8) {
    assert!(entries(snapshot) == Vec::from_iter((0..100).map(|key| (vec![key], vec![byte; 2000]))));
}

#[test]
fn a_reader_sees_only_durable_commits_and_its_clones_catch_up_with_it() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    put(&db, "key", "durable").unwrap();
    let mut txn = db.write().unwrap();
    txn.tree("t").unwrap().put("key", "written").unwrap();
    txn.set_durability(Durability::Written);
    txn.commit().unwrap();

    let reader = read_only(&disk);
    let (clone, old) = (reader.clone(), reader.snapshot());
    assert!(!reader.catch_up().unwrap());
    assert_eq!(get(&reader, "key").unwrap(), b"durable");
    db.sync().unwrap();
    assert!(reader.catch_up().unwrap() && !reader.catch_up().unwrap() && !db.catch_up().unwrap());
    assert_eq!(get(&clone, "key").unwrap(), b"written");
    assert_eq!(old.tree("t").unwrap().get("key").unwrap().unwrap(), b"durable");
    assert_eq!(reader.stats().data_io.writes + reader.stats().log_io.writes, 0);

    db.close().unwrap();
    assert!(reader.catch_up().unwrap() && !reader.catch_up().unwrap());
    reader.close().unwrap();
    assert_fails(clone.catch_up(), ErrorKind::Closed, "closed");
}

#[test]
fn keys_that_come_back_in_a_newer_root_are_not_hidden_by_what_older_scans_learned() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    fill(&db, 1);
    db.checkpoint().unwrap();
    let mut txn = db.write().unwrap();
    (0..99u8).for_each(|key| txn.tree("t").unwrap().delete([key]).unwrap());
    txn.commit().unwrap();
    let reader = read_only(&disk);
    let old = reader.snapshot();
    assert_eq!(entries(&old).len(), 1);

    fill(&db, 2);
    db.compact().unwrap();
    reader.catch_up().unwrap();
    assert_eq!(entries(&old).len(), 1);
    assert_filled(&reader.snapshot(), 2);
}

#[test]
fn an_index_that_joins_without_the_log_is_seen_whole() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    let schema = Schema::new().column("n", ColumnType::Integer);
    db.transact(|txn| txn.create_table("rows", schema.clone())?.insert((1,))).unwrap();
    db.checkpoint().unwrap();
    let reader = read_only(&disk);
    db.create_indexes("rows", [Index::new("by_n", ["n"])]).unwrap();
    assert!(reader.catch_up().unwrap());
    db.transact(|txn| txn.table("rows")?.insert((2,))).unwrap();
    assert!(reader.catch_up().unwrap());
    let rows = reader.snapshot().table("rows").unwrap();
    assert_eq!(rows.scan(Scan::index("by_n")).unwrap().count(), 2);
    assert_eq!(reader.check().unwrap().indexes, 1);
}

#[test]
fn prepared_and_large_transactions_are_followed() {
    let disk = SimDisk::new(1);
    let db = options(&disk).memory_bytes(64 << 20).spill_bytes(2000).open("/db").unwrap();
    fill(&db, 1);
    db.checkpoint().unwrap();

    let mut txn = db.begin().unwrap();
    (0..100u8).for_each(|key| txn.tree("t").unwrap().put([key], [2; 2000]).unwrap());
    db.sync().unwrap();
    let reader = read_only(&disk);
    txn.prepare("large").unwrap();
    assert!(reader.prepared().unwrap().is_empty() && reader.catch_up().unwrap());
    assert_eq!(reader.prepared().unwrap(), [b"large"]);
    assert_eq!(reader.stats().prepared_transactions, 1);
    assert_filled(&reader.snapshot(), 1);
    db.commit_prepared("large").unwrap().sync().unwrap();
    assert!(reader.catch_up().unwrap() && reader.prepared().unwrap().is_empty());
    assert_filled(&reader.snapshot(), 2);
}

#[test]
fn pieces_that_a_reader_left_out_are_read_again_for_their_commit() {
    let disk = SimDisk::new(1);
    let process = disk.new_process();
    let db = options(&process).memory_bytes(64 << 20).spill_bytes(2000).open("/db").unwrap();
    fill(&db, 1);
    db.checkpoint().unwrap();
    let mut txn = db.write().unwrap();
    txn.tree("other").unwrap();
    let earlier = txn.commit_unsynced().unwrap();
    let mut txn = db.write().unwrap();
    (0..100u8).for_each(|key| txn.tree("t").unwrap().put([key], [2; 2000]).unwrap());
    // This makes the pieces durable too.
    earlier.sync().unwrap();
    let reader = read_only(&disk);
    assert_filled(&reader.snapshot(), 1);
    txn.commit().unwrap();
    // Without a writer, a try that fails is not repeated.
    process.end_process();
    assert!(reader.catch_up().unwrap());
    assert_filled(&reader.snapshot(), 2);
}

#[test]
fn a_readers_feed_goes_as_far_as_it_has_caught_up_and_falls_behind_a_reused_log() {
    let disk = SimDisk::new(1);
    let db = options(&disk).feed_bytes(1).open("/db").unwrap();
    put(&db, "one", "").unwrap();
    let reader = read_only(&disk);
    let [mut feed, mut slow] = [(); 2].map(|()| reader.changes_from(FeedPosition::START).unwrap());
    put(&db, "two", "").unwrap();
    assert!(feed.try_next().unwrap().is_some() && feed.try_next().unwrap().is_none());
    reader.catch_up().unwrap();
    assert!(feed.try_next().unwrap().is_some());
    assert!(feed.next_within(Duration::ZERO).unwrap().is_none());

    (0..4).for_each(|byte| fill(&db, byte));
    db.compact().unwrap();
    assert_fails(slow.try_next(), ErrorKind::FellBehind, "no longer holds");
    let late = read_only(&disk);
    (0..4).for_each(|byte| fill(&db, byte));
    late.check().unwrap();

    late.catch_up().unwrap();
    let mut waiting = late.changes_after(&late.snapshot()).unwrap();
    late.close().unwrap();
    assert_fails(waiting.next_within(Duration::MAX), ErrorKind::ReadOnly, "read-only");
}

#[test]
fn damage_in_a_live_log_is_an_error_that_leaves_the_reader_as_it_was() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    put(&db, "key", "old").unwrap();
    let reader = read_only(&disk);
    put(&db, "key", "newer").unwrap();
    put(&db, "key", "the newest").unwrap();
    let flip = |bytes: &mut Vec<u8>| {
        let at = bytes.windows(9).position(|it| it == b"he newest").unwrap();
        bytes[at - 1] ^= 1;
    };
    disk.damage(Path::new("/db/log.00000"), flip).unwrap();
    assert_fails(reader.catch_up(), ErrorKind::Damaged, "log.00000");
    assert_fails(options(&disk).read_only(true).open("/db"), ErrorKind::Damaged, "log.00000");
    assert_eq!(get(&reader, "key").unwrap(), b"old");

    disk.damage(Path::new("/db/log.00000"), flip).unwrap();
    assert!(reader.catch_up().unwrap());
    assert_eq!(get(&reader, "key").unwrap(), b"the newest");
}

#[test]
fn a_backup_from_a_reader_holds_what_the_reader_saw() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    fill(&db, 1);
    let reader = read_only(&disk);
    fill(&db, 2);
    db.compact().unwrap();
    let backups = Backups::directory_on(Volume::new(disk.clone()), "/backups");
    reader.backup(&backups).unwrap();
    assert_filled(&options(&disk).restore(&backups, "/copy").unwrap().snapshot(), 1);
}

#[test]
fn a_writer_that_knows_no_leases_keeps_readers_out() {
    let disk = SimDisk::new(1);
    drop(open(&disk));
    let _old_writer = Volume::new(disk.clone()).lock(Path::new("/db"), true).unwrap();
    assert_fails(options(&disk).read_only(true).open("/db"), ErrorKind::InUse, "in use");
}

#[test]
fn a_writer_outwaits_a_reader_that_is_probing_the_directory() {
    let disk = SimDisk::new(1);
    drop(open(&disk));
    let probe = Volume::new(disk.clone()).lock(Path::new("/db"), false).unwrap();
    let (probe, calls) = (std::sync::Mutex::new(Some(probe)), disk.calls());
    let counted = disk.clone();
    let writer = disk.before_each_call(move || {
        probe.lock().unwrap().take_if(|_| counted.calls() > calls + 5);
    });
    put(&open(&writer), "key", "").unwrap();
}

#[test]
fn without_range_locks_readers_and_the_writer_keep_each_other_out() {
    let disk = SimDisk::new(1);
    disk.fail_range_locks(Some(std::io::ErrorKind::Unsupported));
    let db = open(&disk);
    put(&db, "key", "value").unwrap();
    assert_fails(options(&disk).read_only(true).open("/db"), ErrorKind::InUse, "in use");
    drop(db);
    let reader = read_only(&disk);
    assert_fails(options(&disk).open("/db"), ErrorKind::InUse, "in use");
    assert!(!reader.catch_up().unwrap());
    assert_eq!(get(&reader, "key").unwrap(), b"value");
}
