//! Errors and panics where no caller waits.

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fewsync::{Database, Durability, ErrorKind};
use fewsync_disk::{Fault, PAGE_BYTES, SimDisk};
use pollster::block_on;

use crate::{HELD, assert_fails, get, open, options, put, settle};

const MOMENT: Duration = Duration::from_millis(1);

fn open_with_threads(disk: &SimDisk) -> Database {
    options(disk).background_threads(true).open("/db").unwrap()
}

/// Repeats `provoke` until the statistics show a failure, and gives its message.
fn await_failure(db: &Database, mut provoke: impl FnMut()) -> String {
    let began = Instant::now();
    loop {
        let stats = db.stats();
        if let Some(message) = stats.last_background_error {
            assert!(stats.background_errors > 0);
            return message;
        }
        assert!(began.elapsed() < Duration::from_secs(60), "no failure shows");
        provoke();
        sleep(MOMENT);
    }
}

#[test]
fn a_panic_of_any_thread_shows_in_the_statistics_in_writes_and_at_the_close() {
    for thread in ["fewsync", "fewsync-sync", "fewsync-spare", "fewsync-write"] {
        let disk = SimDisk::new(1);
        let memory = if thread == "fewsync-write" { 64 << 20 } else { 1 << 20 };
        let options = options(&disk).background_threads(true).memory_bytes(memory);
        let db = options.open("/db").unwrap();
        put(&db, "durable", "value").unwrap();
        disk.fail_on_thread(thread, Fault::Panic);
        let value = vec![1; if thread == "fewsync-write" { 3 << 20 } else { 5000 }];
        let write = || {
            let mut txn = db.write()?;
            txn.set_durability(Durability::Buffered);
            txn.tree("t")?.put("key", &value)?;
            txn.commit()
        };
        // A checkpoint or a full segment syncs for the log's thread, so that one is left alone.
        let mut rounds = 0..if thread == "fewsync-sync" { 1 } else { u32::MAX };
        let message = await_failure(&db, || _ = rounds.next().map(|_| write()));

        assert!(message.contains("panicked: simulated panic"), "{thread}: {message}");
        // The thread counts its panic just before it stops the writers.
        let refused = (0..10_000).try_for_each(|_| write().map(|()| sleep(MOMENT)));
        assert_fails(refused, ErrorKind::Panicked, "simulated panic");
        assert_fails(db.close(), ErrorKind::Panicked, "simulated panic");
        assert_eq!(get(&open(&disk), "durable").unwrap(), b"value");
    }
}

#[test]
fn a_panic_under_an_awaited_commit_is_its_answer() {
    let disk = SimDisk::new(1);
    let db = open_with_threads(&disk);
    put(&db, "durable", "value").unwrap();
    disk.fail_on_thread("fewsync-async", Fault::Panic);
    let mut txn = db.write().unwrap();
    txn.tree("t").unwrap().put("key", "value").unwrap();
    assert_fails(block_on(txn.commit_async()), ErrorKind::OutcomeUnknown, "simulated panic");
    assert_fails(put(&db, "later", ""), ErrorKind::Panicked, "simulated panic");
    assert_fails(db.close(), ErrorKind::Panicked, "simulated panic");
}

struct Panicking;

impl Wake for Panicking {
    fn wake(self: Arc<Self>) {
        panic!("a bad waker");
    }
}

#[test]
fn a_waker_that_panics_stops_no_other_future() {
    let disk = SimDisk::new(1);
    let db = options(&disk).background_threads(true).feed_bytes(1 << 20).open("/db").unwrap();
    let begin_commit = |key| {
        let mut txn = db.write().unwrap();
        txn.tree("t").unwrap().put(key, "value").unwrap();
        txn.commit_async()
    };
    put(&db, "first", "").unwrap();
    let waker = Waker::from(Arc::new(Panicking));
    let context = &mut Context::from_waker(&waker);
    {
        // One of each that waits: for a commit, for the feed, and for the writer's turn.
        let mut feed = db.changes_after(&db.snapshot()).unwrap();
        let mut change = pin!(feed.next_async());
        assert!(change.as_mut().poll(context).is_pending());
        disk.set_sync_delay(HELD);
        let mut commit = pin!(begin_commit("badly awaited"));
        assert!(commit.as_mut().poll(context).is_pending());
        let (txn, mut turn) = (db.write().unwrap(), pin!(db.write_async()));
        assert!(turn.as_mut().poll(context).is_pending());
        drop(txn);
        disk.set_sync_delay(Duration::ZERO);
        block_on(begin_commit("well awaited")).unwrap();
    }

    assert!(get(&db, "badly awaited").is_some() && get(&db, "well awaited").is_some());
    assert_eq!(db.stats().background_errors, 3);
    assert_fails(db.close(), ErrorKind::Panicked, "a bad waker");
    assert!(get(&open(&disk), "well awaited").is_some());
}

#[test]
fn damage_that_a_merge_meets_is_reported_though_no_read_does() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    let mut txn = db.write().unwrap();
    for key in 0..20u8 {
        txn.tree("t").unwrap().put([key], [key; 1000]).unwrap();
    }
    txn.commit().and_then(|()| db.checkpoint()).unwrap();
    put(&db, [0], "newer").and_then(|()| db.close()).unwrap();
    let rot = |bytes: &mut Vec<u8>| {
        let holds_last = |page: &&mut [u8]| page.windows(1000).any(|run| run == [19; 1000]);
        bytes.chunks_mut(PAGE_BYTES).find(holds_last).unwrap()[100] ^= 1;
    };
    disk.damage(Path::new("/db/fewsync.data"), rot).unwrap();

    // Scans of the sound part make the leaf worth merging.
    let db = open_with_threads(&disk);
    let tree = db.snapshot().tree("t").unwrap();
    let scan = || (0..200).for_each(|_| _ = tree.range([0]..[1]).next().unwrap().unwrap());
    assert!(await_failure(&db, scan).contains("damaged"));
    put(&db, "writes go on", "").unwrap();
    assert_fails(db.close(), ErrorKind::Damaged, "fewsync.data");
}

/// Leaves old snapshots that hold more memory than they may.
fn pin_much(db: &Database) -> Vec<fewsync::Snapshot> {
    let pin = |key: u8| {
        put(db, [key], [key; 30_000]).unwrap();
        let snapshot = db.snapshot();
        // Without a later commit, it would turn to what the checkpoint writes.
        put(db, "later", "").unwrap();
        db.checkpoint().unwrap();
        snapshot
    };
    (0..2).map(pin).collect()
}

#[test]
fn a_failed_spill_is_reported_and_tried_again() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    let (snapshots, spills) = (pin_much(&db), db.stats().spills);
    disk.fail_after(0, Fault::Io);
    settle(&db);
    assert!(db.stats().last_background_error.unwrap().contains("simulated I/O error"));
    settle(&db);
    assert!(db.stats().spills > spills);
    assert_eq!(snapshots[1].tree("t").unwrap().get([1]).unwrap().unwrap(), [1; 30_000]);
    assert_fails(db.close(), ErrorKind::Io, "simulated I/O error");
}

#[test]
fn a_spill_leaves_the_reserve_to_the_checkpoint() {
    let disk = SimDisk::new(1);
    disk.set_capacity(8 << 20);
    let db = open(&disk);
    let _snapshots = pin_much(&db);
    disk.set_capacity(disk.files().values().map(Vec::len).sum());
    let before = db.stats();
    while db.maintain().is_ok_and(|did_work| did_work) {}

    let stats = db.stats();
    assert_eq!((stats.reserve_bytes, stats.spills), (before.reserve_bytes, before.spills));
    assert!(stats.background_errors > 0);
    // A full disk passes, and so is no reason for the close to fail.
    db.close().unwrap();
}
