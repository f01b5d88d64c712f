//! The space that readers pin, and when it comes back.

use fewsync_disk::ALL_BYTES;

use super::*;

fn compacted(disk: &SimDisk) -> Database {
    let db = open(disk);
    fill(&db, 0);
    db.compact().unwrap();
    db
}

fn rewrite(db: &Database, bytes: std::ops::Range<u8>) {
    for byte in bytes {
        fill(db, byte);
        db.compact().unwrap();
    }
}

#[test]
fn a_reader_pins_only_its_own_root_and_nothing_once_it_is_killed() {
    let disk = SimDisk::new(1);
    let db = compacted(&disk);
    let (packed, process) = (db.stats().data_file_bytes, disk.new_process());
    let reader = read_only(&process);
    rewrite(&db, 1..9);
    let stats = db.stats();
    assert!((200_000..=packed).contains(&stats.pinned_disk_bytes), "{stats:?}");
    assert!(stats.data_file_bytes < 4 * packed, "{stats:?}");
    assert_filled(&reader.snapshot(), 0);

    process.end_process();
    settle(&db);
    assert_eq!(db.stats().pinned_disk_bytes, 0);
    db.compact().unwrap();
    assert!(db.stats().data_file_bytes < packed + packed / 2);
}

#[test]
fn a_writer_that_starts_later_honours_the_lease_of_an_older_root() {
    let disk = SimDisk::new(1);
    drop(compacted(&disk));
    let reader = read_only(&disk);
    for byte in [1, 3] {
        let process = disk.new_process();
        let db = open(&process);
        rewrite(&db, byte..byte + 2);
        process.end_process();
    }
    assert!(open(&disk).stats().pinned_disk_bytes >= 200_000);
    assert_filled(&reader.snapshot(), 0);
}

#[test]
fn catching_up_lets_go_of_an_old_root_with_its_last_snapshot() {
    let disk = SimDisk::new(1);
    let db = compacted(&disk);
    let reader = read_only(&disk);
    let old = reader.snapshot();
    for byte in 1..12 {
        rewrite(&db, byte..byte + 1);
        put(&db, [0], [byte; 2000]).unwrap();
        assert!(reader.catch_up().unwrap());
        assert_filled(&reader.snapshot(), byte);
        let stats = reader.stats();
        assert!(stats.old_snapshots == 1 && stats.memtable_bytes < 20_000, "{stats:?}");
    }
    settle(&db);
    assert!((200_000..300_000).contains(&db.stats().pinned_disk_bytes));
    assert_filled(&old, 0);
    drop(old);
    // The writer moves runs into the space that came back, and the reader follows.
    while db.maintain().unwrap() | reader.catch_up().unwrap() {}
    assert_eq!(db.stats().pinned_disk_bytes, 0);
}

#[test]
fn a_root_with_very_many_holes_is_leased_in_few_ranges() {
    let disk = SimDisk::new(1);
    let db = options(&disk).memory_bytes(64 << 20).open("/db").unwrap();
    let mut txn = db.write().unwrap();
    (0..1400).for_each(|n| txn.tree(&format!("{n:04}")).unwrap().put("key", "value").unwrap());
    txn.commit().and_then(|()| db.checkpoint()).unwrap();
    let mut txn = db.write().unwrap();
    (0..700).for_each(|n| txn.tree(&format!("{:04}", 2 * n)).unwrap().clear().unwrap());
    txn.commit().and_then(|()| db.checkpoint()).unwrap();

    let reader = read_only(&disk);
    let locks = Volume::new(disk.clone()).range_locks(Path::new("/db/fewsync.data")).unwrap();
    let leased = locks.unwrap().find_all().unwrap();
    assert!((500..=512).contains(&leased.len()), "{}", leased.len());
    assert!(leased.last().unwrap().end < ALL_BYTES.end);
    db.compact().unwrap();
    assert_eq!(reader.check().unwrap().trees, 1400);
}

#[test]
fn a_writer_that_cannot_find_the_leases_withholds_everything_and_says_so() {
    let disk = SimDisk::new(1);
    let db = compacted(&disk);
    let reader = read_only(&disk);
    disk.fail_range_locks(Some(std::io::ErrorKind::Other));
    rewrite(&db, 1..3);
    let stats = db.stats();
    assert!(stats.pinned_disk_bytes > 400_000 && stats.background_errors > 0, "{stats:?}");
    assert_filled(&reader.snapshot(), 0);

    disk.fail_range_locks(None);
    drop(reader);
    settle(&db);
    assert_eq!(db.stats().pinned_disk_bytes, 0);
    assert_fails(db.close(), ErrorKind::Io, "look for locks");
}
