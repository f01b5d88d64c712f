//! A full disk. The power-cut rig does the same on real file systems.

use fewsync::{Database, ErrorKind, Result};
use fewsync_disk::{Fault, SimDisk};

use crate::{options, put, seeds};

fn take_the_rest(disk: &SimDisk) {
    disk.set_capacity(disk.files().values().map(Vec::len).sum());
}

fn delete(db: &Database, keys: &[[u8; 4]]) -> Result<()> {
    let mut txn = db.write()?;
    keys.iter().try_for_each(|key| txn.tree("t")?.delete(key))?;
    txn.commit()
}

#[test]
fn it_reopens_reads_deletes_and_writes_again() {
    let key = |n: u32, stride: u32| n.wrapping_mul(stride).to_be_bytes();
    for case in seeds(16) {
        let memory = [256 << 10, 1 << 20, 4 << 20, 64 << 20][case as usize % 4];
        let (stride, crashes) = ([1, 0x9e37_79b9][case as usize / 4 % 2], case / 8 % 2 == 1);
        println!("case {case}");
        let disk = SimDisk::new(case);
        let open = || options(&disk).memory_bytes(memory).open("/db").unwrap();
        disk.set_capacity((8 << 20) + case as usize * 100_000);
        let db = open();
        let (stored, error) =
            (0..).find_map(|n| Some((n, put(&db, key(n, stride), [1; 2000]).err()?))).unwrap();
        assert!(
            error.kind() == ErrorKind::Full && error.to_string().contains("delete some"),
            "{error}"
        );
        take_the_rest(&disk);
        if crashes {
            disk.cut_power()
        } else {
            db.close().unwrap()
        }
        take_the_rest(&disk);

        let db = open();
        let count = || db.snapshot().tree("t").unwrap().iter().map(Result::unwrap).count() as u32;
        assert_eq!(count(), stored);
        let doomed = Vec::from_iter((0..stored).step_by(2).map(|n| key(n, stride)));
        doomed.chunks(50).for_each(|keys| delete(&db, keys).unwrap());
        (stored..stored + stored / 8).for_each(|n| put(&db, key(n, stride), [2; 2000]).unwrap());
        assert_eq!(count(), stored / 2 + stored / 8);
        db.check().unwrap();
    }
}

#[test]
fn a_disk_with_plenty_of_room_gets_no_reserve() {
    for (capacity, has_reserve) in [(100 << 30, false), (100 << 20, true)] {
        let disk = SimDisk::new(1);
        disk.set_capacity(capacity);
        let db = crate::open(&disk);
        put(&db, "key", "value").unwrap();
        assert_eq!(db.stats().reserve_bytes > 0, has_reserve);
        assert!(disk.files().values().map(Vec::len).sum::<usize>() < 1 << 20);
    }
}

#[test]
fn the_reserve_outlasts_a_power_cut() {
    let is_kept = |seed, omitted| {
        let disk = SimDisk::new(seed);
        disk.set_capacity(8 << 20);
        disk.omit_sync(omitted);
        let db = crate::open(&disk);
        put(&db, "key", [1; 100_000]).unwrap();
        let (bytes, crashed) = (db.stats().reserve_bytes, disk.fork(seed));
        crashed.cut_power();
        options(&crashed).read_only(true).open("/db").unwrap().stats().reserve_bytes == bytes
    };
    assert!((0..20).all(|seed| is_kept(seed, "")));
    assert!(!(0..20).all(|seed| is_kept(seed, "reserve")));
}

#[test]
fn nothing_is_acknowledged_after_a_failed_sync_of_the_reserve() {
    let mut failed_syncs = 0;
    for calls in 0..30 {
        let disk = SimDisk::new(1);
        disk.set_capacity(8 << 20);
        let db = crate::open(&disk);
        disk.fail_after(calls, Fault::Io);
        for key in ["a", "b", "c"] {
            assert!(put(&db, key, [1; 50_000]).is_err() || !disk.has_failed_sync(), "{calls}");
        }
        failed_syncs += usize::from(disk.has_failed_sync());
    }
    assert!(failed_syncs > 2);
}
