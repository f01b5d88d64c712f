//! The futures, under tokio and under no runtime at all.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use fewsync::{Database, Durability, ErrorKind, FeedPosition, Result};
use fewsync_disk::{Fault, SimDisk};
use pollster::block_on;

use crate::{HELD, assert_fails, get, open, options};

fn open_with_threads(disk: &SimDisk) -> Database {
    options(disk).background_threads(true).feed_bytes(1 << 20).open("/db").unwrap()
}

async fn put(db: &Database, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
    let mut txn = db.write_async().await?;
    txn.tree("t")?.put(key, value)?;
    txn.commit_async().await
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

fn poll_once<F: Future>(future: Pin<&mut F>) -> (Poll<F::Output>, Arc<Flag>) {
    let flag = Arc::new(Flag::default());
    (future.poll(&mut Context::from_waker(&Waker::from(Arc::clone(&flag)))), flag)
}

#[test]
fn tasks_on_one_thread_are_serializable_and_share_their_syncs() {
    let disk = SimDisk::new(1);
    let db = open_with_threads(&disk);
    disk.set_sync_delay(Duration::from_millis(2));
    let count = |db: Database| async move {
        for _ in 0..10 {
            let mut txn = db.write_async().await.unwrap();
            let count = txn.tree("t").unwrap().get("count").unwrap().unwrap_or_default();
            tokio::task::yield_now().await;
            txn.tree("t").unwrap().put("count", [count, vec![0]].concat()).unwrap();
            txn.commit_async().await.unwrap();
        }
    };
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let mut feed = db.changes_from(FeedPosition::START).unwrap();
        let tasks = Vec::from_iter((0..40).map(|_| tokio::spawn(count(db.clone()))));
        for seen in 1..=400 {
            feed.next_async().await.unwrap();
            assert!(get(&db, "count").unwrap().len() >= seen);
        }
        for task in tasks {
            task.await.unwrap();
        }
    });
    assert!(db.stats().log_io.syncs < 200, "{:?}", db.stats());
    disk.cut_power();
    assert_eq!(get(&open(&disk), "count").unwrap().len(), 400);
}

#[test]
fn a_dropped_commit_still_happens_and_is_seen() {
    // The first finds no room in the log, the second finds some, and the third is too large.
    let disk = SimDisk::new(1);
    let db = open_with_threads(&disk);
    for (key, len) in [("first", 1), ("second", 1), ("third", 1_100_000)] {
        let mut txn = db.write().unwrap();
        txn.tree("t").unwrap().put(key, vec![1; len]).unwrap();
        disk.set_sync_delay(HELD);
        let mut commit = Box::pin(txn.commit_async());
        assert!(poll_once(commit.as_mut()).0.is_pending());
        drop(commit);
        disk.set_sync_delay(Duration::ZERO);
        while !db.snapshot().tree("t").is_ok_and(|tree| tree.get(key).unwrap().is_some()) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    let mut txn = db.write().unwrap();
    txn.tree("t").unwrap().put("last", "").unwrap();
    drop((db, txn.commit_async()));
    disk.cut_power();
    assert_eq!(open(&disk).snapshot().tree("t").unwrap().iter().count(), 4);
}

#[test]
fn a_dropped_beginning_passes_its_turn_on() {
    let db = open_with_threads(&SimDisk::new(1));
    let txn = db.write().unwrap();
    let [mut first, mut second, mut third] = [(); 3].map(|()| Box::pin(db.write_async()));
    let woken = [&mut first, &mut second, &mut third].map(|future| poll_once(future.as_mut()).1);
    let flags = || woken.each_ref().map(|flag| flag.0.load(SeqCst));
    drop((second, txn));
    assert_eq!(flags(), [true, false, false]);
    drop(first);
    assert_eq!(flags(), [true, false, true]);
    assert!(poll_once(third.as_mut()).0.is_ready());
}

#[test]
fn a_future_that_is_always_too_slow_is_given_the_turn_in_the_end() {
    let db = open_with_threads(&SimDisk::new(1));
    let (mut slow, mut txn) = (Box::pin(db.write_async()), Some(db.write().unwrap()));
    let passed_over = (0..100).position(|_| {
        assert!(poll_once(slow.as_mut()).0.is_pending());
        txn = None;
        let Poll::Ready(quick) = poll_once(pin!(db.write_async())).0 else { return true };
        txn.replace(quick.unwrap()).is_some()
    });
    assert_eq!(passed_over, Some(16));
    assert!(poll_once(slow.as_mut()).0.is_ready());
}

#[test]
fn backpressure_is_awaited_and_may_be_dropped() {
    let disk = SimDisk::new(1);
    let options = options(&disk).background_threads(true).durability(Durability::Buffered);
    let db = options.open("/db").unwrap();
    disk.set_sync_delay(Duration::from_millis(20));
    let mut dropped = 0;
    for key in 0..2000u32 {
        // Nobody else has the turn, so only backpressure can make it wait.
        dropped += u64::from(poll_once(pin!(db.write_async())).0.is_pending());
        block_on(put(&db, key.to_be_bytes(), [1; 500])).unwrap();
    }
    block_on(db.sync_async()).unwrap();
    let stats = db.stats();
    assert!(
        dropped > 0 && stats.stalls > dropped && stats.stall_time > Duration::ZERO,
        "{stats:?}"
    );
    disk.cut_power();
    assert_eq!(open(&disk).snapshot().tree("t").unwrap().iter().count(), 2000);
}

#[test]
fn failures_come_through_with_threads_and_without() {
    for threads in [true, false] {
        let disk = SimDisk::new(1);
        let db = options(&disk).background_threads(threads).open("/db").unwrap();
        block_on(put(&db, "key", "old")).unwrap();
        disk.fail_after(0, Fault::Halt);
        assert_fails(block_on(put(&db, "key", "new")), ErrorKind::OutcomeUnknown, "unknown");
        assert!(block_on(db.write_async()).is_err() && block_on(db.sync_async()).is_err());
        assert_eq!(get(&db, "key").unwrap(), b"old");
    }
}
