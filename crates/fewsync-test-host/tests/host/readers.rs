//! Processes that read beside a writer, while either side is killed.

use std::fs::{self, File};
use std::time::{Duration, Instant};

use fewsync::{Backups, Database, Options, Snapshot};
use fewsync_test_host::Child;

use crate::*;

const KEYS: u64 = 200;

/// A small budget, for many checkpoints.
fn options() -> Options {
    Options::new().memory_bytes(256 << 10)
}

fn read_only() -> Database {
    options().read_only(true).open("db").unwrap()
}

fn keys_of(commit: u64) -> impl Iterator<Item = u8> {
    let count = if commit == 0 { KEYS } else { 8 };
    (0..count).map(move |n| ((commit * 7 + n * 31) % KEYS) as u8)
}

fn commit(db: &Database, number: u64) {
    let mut txn = db.write().unwrap();
    for key in keys_of(number) {
        txn.tree("t").unwrap().put([key], number.to_be_bytes().repeat(250)).unwrap();
    }
    txn.tree("last").unwrap().put("", number.to_be_bytes()).unwrap();
    txn.commit().unwrap();
}

/// Checks that `snapshot` has all of the commits up to one and nothing of the rest, and gives that one.
fn whole_prefix(snapshot: &Snapshot) -> u64 {
    let last = snapshot.tree("last").unwrap().get("").unwrap().unwrap();
    let (last, mut writers) = (u64::from_be_bytes(last.try_into().unwrap()), [0; KEYS as usize]);
    for commit in 0..=last {
        keys_of(commit).for_each(|key| writers[usize::from(key)] = commit);
    }
    let values = snapshot.tree("t").unwrap().iter().map(|entry| entry.unwrap().value().to_vec());
    assert!(values.eq(writers.map(|commit| commit.to_be_bytes().repeat(250))), "at {last}");
    last
}

/// Tells the other processes a number, as the size of a file.
fn announce(name: &str, number: u64) {
    File::options().append(true).create(true).open(name).unwrap().set_len(number).unwrap();
}

fn announced(name: &str) -> u64 {
    fs::metadata(name).map_or(0, |file| file.len())
}

#[track_caller]
fn wait_until(is_done: impl Fn() -> bool) {
    let began = Instant::now();
    while !is_done() {
        assert!(began.elapsed() < Duration::from_secs(50), "it did not happen in time");
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn spawn(work: impl FnOnce()) -> Child {
    fork((), |()| work()).1
}

/// Runs until it is killed.
fn write() {
    let db = options().open("db").unwrap();
    let recovered = whole_prefix(&db.snapshot());
    assert!(recovered >= announced("acknowledged"));
    for number in recovered + 1.. {
        commit(&db, number);
        announce("acknowledged", number);
        if number.is_multiple_of(25) {
            db.compact().unwrap();
        }
    }
}

/// Checks each snapshot that `look` gives twice, the second time after the next look.
fn read(name: &str, mut look: impl FnMut() -> Snapshot) {
    let mut old: Option<(Snapshot, u64)> = None;
    while announced("stop") == 0 {
        let acknowledged = announced("acknowledged");
        let snapshot = look();
        let seen = whole_prefix(&snapshot);
        assert!(seen >= acknowledged, "{name} sees {seen} of {acknowledged}");
        if let Some((old, seen_then)) = old.replace((snapshot, seen)) {
            assert!(whole_prefix(&old) == seen_then && seen_then <= seen);
        }
        announce(name, seen);
    }
}

fn follow(name: &str) {
    let db = read_only();
    read(name, || db.catch_up().map(|_| db.snapshot()).unwrap());
}

fn check_and_back_up() -> Snapshot {
    let db = read_only();
    db.check().unwrap();
    db.backup(&Backups::directory("backups")).unwrap();
    db.snapshot()
}

#[test]
fn readers_see_whole_prefixes_while_writers_and_other_readers_are_killed() {
    alone(|| {
        commit(&options().open("db").unwrap(), 0);
        let readers = [spawn(|| follow("follower")), spawn(|| read("tools", check_and_back_up))];
        for round in 0..4 {
            let goal = announced("acknowledged") + 30 + round;
            let (writer, victim) = (spawn(write), spawn(|| follow("victim")));
            wait_until(|| announced("victim") >= goal - 15);
            victim.kill();
            wait_until(|| announced("follower") >= goal && announced("tools") >= goal - 15);
            writer.kill();
        }
        announce("stop", 1);
        readers.into_iter().for_each(Child::join);
        let restored = options().restore(&Backups::directory("backups"), "copy").unwrap();
        assert_eq!(whole_prefix(&restored.snapshot()), announced("tools"));
    });
}

#[test]
fn a_killed_reader_pins_nothing_even_if_a_child_of_it_lives_on() {
    alone(|| {
        let first = options().open("db").unwrap();
        commit(&first, 0);
        first.compact().and_then(|()| first.close()).unwrap();
        let reader = spawn(|| {
            let _db = read_only();
            let child = spawn(|| {
                announce("forked", 1);
                wait_until(|| announced("stop") > 0 || !Path::new("db").exists());
            });
            child.join();
        });
        wait_until(|| announced("forked") > 0);

        let db = options().open("db").unwrap();
        let packed = db.stats().data_file_bytes;
        (1..60).for_each(|number| commit(&db, number));
        db.compact().unwrap();
        assert!(db.stats().pinned_disk_bytes > packed / 2, "{:?}", db.stats());
        reader.kill();
        // The background thread finds out by itself.
        wait_until(|| db.stats().pinned_disk_bytes == 0);
        db.compact().unwrap();
        assert!(db.stats().data_file_bytes < packed + packed / 2, "{:?}", db.stats());
        announce("stop", 1);
    });
}

#[test]
fn descriptors_and_memory_stay_level_over_many_catch_ups() {
    alone(|| {
        let db = options().background_threads(false).open("db").unwrap();
        commit(&db, 0);
        let reader = read_only();
        let mut levels = Vec::new();
        for number in 1..=30 {
            commit(&db, number);
            db.checkpoint().unwrap();
            assert!(reader.catch_up().unwrap());
            assert_eq!(whole_prefix(&reader.snapshot()), number);
            let stats = reader.stats();
            assert!(stats.cache_bytes + stats.memtable_bytes <= 256 << 10, "{stats:?}");
            levels.push(fs::read_dir("/proc/self/fd").unwrap().count());
        }
        // The writer opens a spare segment now and then.
        assert!(levels.iter().all(|level| *level <= levels[0] + 3), "{levels:?}");
    });
}
