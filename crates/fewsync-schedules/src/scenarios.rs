//! What the threads do, and what must hold whatever their order.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use fewsync::{
    Database, Durability, ErrorKind, FeedPosition, Isolation, Options, Result, Snapshot,
};
use fewsync_disk::{Fault, SimDisk, Volume};
use fewsync_log::LogOptions;
use shuttle::future::block_on;
use shuttle::thread;

type Scenario = (&'static str, fn(u64));

pub const ALL: [Scenario; 9] = [
    ("group commit", group_commit),
    ("checkpoint hand-over", checkpoint_hand_over),
    ("snapshots", snapshots),
    ("shutdown", shutdown),
    ("a failed call", failed_call),
    ("a failed call under a feed", failed_call_under_a_feed),
    ("futures and the feed", futures),
    ("concurrent transactions", concurrent_transactions),
    ("prepared and large transactions", prepared_and_large),
];

type Job = Box<dyn FnOnce() + Send>;

fn together(jobs: impl IntoIterator<Item = Job>) {
    let threads: Vec<_> = jobs.into_iter().map(thread::spawn).collect();
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

fn after_a_cut(disk: &SimDisk) -> Volume {
    let copy = disk.fork(disk.calls());
    copy.cut_power();
    Volume::new(copy)
}

/// Whenever a commit returns, a power cut at that moment keeps it.
fn group_commit(seed: u64) {
    let disk = SimDisk::new(seed);
    let options = LogOptions::new().segment_bytes(0);
    let log = Arc::new(options.clone().volume(Volume::new(disk.clone())).open("/").unwrap());
    together((0..3).map(|number| {
        let (log, disk, options) = (Arc::clone(&log), disk.clone(), options.clone());
        Box::new(move || {
            for len in [100, 30_000] {
                let appended = log.append(vec![number; len]).unwrap();
                match number {
                    0 => block_on(log.durable(appended)).unwrap(),
                    _ => log.commit(appended, Durability::Durable).unwrap(),
                }
                let recovered =
                    options.clone().volume(after_a_cut(&disk)).read_only(true).open("/");
                assert!(recovered.unwrap().stats().end >= appended.end);
            }
        }) as Job
    }));
    log.close().unwrap();
}

/// A database in which each commit counts up, and writes that count under one of a few keys.
#[derive(Clone)]
struct Counting {
    db: Database,
    disk: SimDisk,
    acknowledged: Arc<AtomicU64>,
}

const KEYS: u64 = 8;

/// A few commits fill the smallest memtable.
const VALUE_BYTES: usize = 30_000;

fn options(volume: Volume) -> Options {
    Options::new().volume(volume).memory_bytes(fewsync::limits::MIN_MEMORY_BYTES)
}

/// Checks that the snapshot is the state after some commit, and gives that one's number.
fn count_in(snapshot: &Snapshot) -> u64 {
    let Ok(count) = snapshot.tree("count").map(|tree| u64::from(tree.get("").unwrap().unwrap()[0]))
    else {
        return 0;
    };
    let values =
        snapshot.tree("values").unwrap().iter().map(|entry| entry.unwrap().value()[0].into());
    let mut values: Vec<u64> = values.collect();
    values.sort_unstable();
    assert!(values.into_iter().eq(count.saturating_sub(KEYS) + 1..=count));
    count
}

fn count_up(txn: &mut fewsync::Transaction) -> Result<u64> {
    let count = txn.tree("count")?.get("")?.map_or(0, |stored| stored[0]) + 1;
    txn.tree("count")?.put("", [count])?;
    txn.tree("values")?.put([count % KEYS as u8], [count; VALUE_BYTES])?;
    Ok(count.into())
}

impl Counting {
    fn new(seed: u64) -> Self {
        Self::spilling_at(seed, usize::MAX)
    }

    fn spilling_at(seed: u64, spill_bytes: usize) -> Self {
        let disk = SimDisk::new(seed);
        let db = options(Volume::new(disk.clone()))
            .spill_bytes(spill_bytes)
            .feed_bytes(seed % 3 / 2 * (1 << 20))
            .open("/")
            .unwrap();
        Self { db, disk, acknowledged: Arc::default() }
    }

    fn job(&self, work: impl FnOnce(Self) + Send + 'static) -> Job {
        let own = self.clone();
        Box::new(move || work(own))
    }

    fn commit(&self, level: Durability) -> Result<()> {
        let mut txn = self.db.write()?;
        let count = count_up(&mut txn)?;
        txn.set_durability(level);
        txn.commit()?;
        if level == Durability::Durable {
            self.acknowledged.fetch_max(count, SeqCst);
        }
        Ok(())
    }

    fn writer(&self, commits: usize, level: Durability) -> Job {
        self.job(move |own| (0..commits).for_each(|_| own.commit(level).unwrap()))
    }

    /// A power cut now keeps all that was acknowledged, and `seen` too.
    fn assert_durable(&self, seen: u64) {
        let promised = self.acknowledged.load(SeqCst).max(seen);
        let recovered = options(after_a_cut(&self.disk)).read_only(true).open("/").unwrap();
        assert!(count_in(&recovered.snapshot()) >= promised);
    }
}

fn checkpoint_hand_over(seed: u64) {
    let all = Counting::new(seed);
    together([
        all.writer(7, Durability::Buffered),
        all.writer(5, Durability::Durable),
        all.job(|own| {
            let before = count_in(&own.db.snapshot());
            own.db.checkpoint().unwrap();
            own.assert_durable(before);
        }),
        all.job(|own| own.db.compact().map(|()| own.assert_durable(0)).unwrap()),
    ]);
    assert_eq!(count_in(&all.db.snapshot()), 12);
    all.db.check().unwrap();
}

/// A snapshot is whole, never changes, has all that returned before it, and shows nothing undurable.
fn snapshots(seed: u64) {
    let all = Counting::new(seed);
    let reader = |own: Counting| {
        let look = |_| {
            let (promised, snapshot) = (own.acknowledged.load(SeqCst), own.db.snapshot());
            let seen = count_in(&snapshot);
            assert!(seen >= promised);
            own.assert_durable(seen);
            (snapshot, seen)
        };
        let held: Vec<_> = (0..4).map(look).collect();
        assert!(held.iter().all(|(snapshot, seen)| count_in(snapshot) == *seen));
        assert!(held.is_sorted_by_key(|(_, seen)| *seen));
    };
    let undoer =
        |own: Counting| (0..2).for_each(|_| _ = count_up(&mut own.db.write().unwrap()).unwrap());
    let writer = || all.writer(5, Durability::Durable);
    together([writer(), writer(), all.job(undoer), all.job(reader)]);
}

/// Each commit beside a close is either refused or kept, at any level.
fn shutdown(seed: u64) {
    let (all, returned) = (Counting::new(seed), Arc::new(AtomicU64::new(0)));
    let writer = |level| {
        let returned = Arc::clone(&returned);
        all.job(move |own| {
            match (0..4)
                .try_for_each(|_| own.commit(level).map(|()| _ = returned.fetch_add(1, SeqCst)))
            {
                Err(error) => assert_eq!(error.kind(), ErrorKind::Closed, "{error}"),
                Ok(()) => _ = count_in(&own.db.snapshot()),
            }
        })
    };
    let closer = || all.job(|own| own.db.close().unwrap());
    let compacter = all.job(|own| _ = own.db.compact());
    together([
        writer(Durability::Buffered),
        writer(Durability::Durable),
        compacter,
        closer(),
        closer(),
    ]);
    all.assert_durable(returned.load(SeqCst));
    assert_eq!(count_in(&all.db.snapshot()), returned.load(SeqCst));
}

/// Nobody waits for ever, and what was acknowledged is kept.
fn failed_call(seed: u64) {
    let all = Counting::new(seed);
    all.disk.fail_after(seed * 7 % 120, if seed % 4 < 2 { Fault::Io } else { Fault::Full });
    let writer = || all.job(|own| (0..5).for_each(|_| _ = own.commit(Durability::Durable)));
    together([writer(), writer(), all.job(|own| _ = own.db.checkpoint())]);
    all.assert_durable(0);
}

/// The feed gives every acknowledged commit and none that snapshots lack, and then ends.
fn failed_call_under_a_feed(seed: u64) {
    let all = Counting::new(3 * seed + 2);
    let mut feed = all.db.changes_from(FeedPosition::START).unwrap();
    all.disk.fail_after(seed % 12, Fault::Io);
    let writer = |level| all.job(move |own| (0..3).for_each(|_| _ = own.commit(level)));
    together([Durability::Durable, Durability::Durable, Durability::Written].map(writer));
    let mut given = 0;
    while let Ok(Some(_)) = feed.try_next() {
        given += 1;
        assert!(count_in(&all.db.snapshot()) >= given);
    }
    assert!(given >= all.acknowledged.load(SeqCst));
}

fn futures(seed: u64) {
    let all = Counting::new(3 * seed + 2);
    let writer = |drops_commits: bool| {
        all.job(move |own| {
            for _ in 0..4 {
                let mut txn = block_on(own.db.write_async()).unwrap();
                let (count, commit) = (count_up(&mut txn).unwrap(), txn.commit_async());
                if !drops_commits {
                    block_on(commit).unwrap();
                    own.assert_durable(count);
                }
            }
        })
    };
    let quitter = |own: Counting| {
        let mut context = std::task::Context::from_waker(std::task::Waker::noop());
        (0..3).for_each(|_| _ = std::pin::pin!(own.db.write_async()).poll(&mut context));
    };
    let follower = |own: Counting| {
        let mut feed = own.db.changes_from(FeedPosition::START).unwrap();
        for count in 1..=10 {
            block_on(feed.next_async()).unwrap();
            assert!(count_in(&own.db.snapshot()) >= count);
        }
    };
    let blocking = all.writer(2, Durability::Durable);
    together([writer(false), writer(true), blocking, all.job(quitter), all.job(follower)]);
}

/// No count is lost among deadlocks, conflicts, cancels and exclusive transactions, and nobody waits for ever.
fn concurrent_transactions(seed: u64) {
    let all = Counting::new(seed);
    let writer = |level| {
        all.job(move |own| {
            for _ in 0..3 {
                own.assert_durable(own.db.transact_at(level, count_up).unwrap());
            }
        })
    };
    let quitter = |own: Counting| {
        let mut txn = block_on(own.db.begin_async()).unwrap();
        let canceller = txn.canceller();
        let cancelling = thread::spawn(move || canceller.cancel());
        if let Err(error) = count_up(&mut txn) {
            assert!(matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::Deadlock), "{error}");
        }
        cancelling.join().unwrap();
    };
    let awaiter = |own: Counting| loop {
        let mut txn = block_on(own.db.begin_async()).unwrap();
        match count_up(&mut txn) {
            Ok(count) => return block_on(txn.commit_async()).map(|()| own.assert_durable(count)),
            Err(error) => assert!(error.is_retryable(), "{error}"),
        }
    };
    together([
        writer(Isolation::Serializable),
        writer(Isolation::Serializable),
        writer(Isolation::Snapshot),
        all.writer(2, Durability::Durable),
        all.job(quitter),
        all.job(move |own| awaiter(own).unwrap()),
    ]);
    assert_eq!(count_in(&all.db.snapshot()), 12);
}

/// Spills, prepares and their ends meet checkpoints, exclusive transactions and each other.
fn prepared_and_large(seed: u64) {
    let all = Counting::spilling_at(seed, if seed % 4 < 2 { 1 } else { usize::MAX });
    let coordinator = |id: &'static str, commits: bool| {
        all.job(move |own| {
            let count = loop {
                let mut txn = own.db.begin().unwrap();
                match count_up(&mut txn) {
                    Ok(count) => break txn.prepare(id).map(|()| count).unwrap(),
                    Err(error) => assert!(error.is_retryable(), "{error}"),
                }
            };
            let recovered = options(after_a_cut(&own.disk)).read_only(true).open("/").unwrap();
            assert!(recovered.prepared().unwrap().contains(&id.into()));
            if commits {
                own.db.commit_prepared(id).unwrap().sync().unwrap();
                own.assert_durable(count);
            } else {
                own.db.rollback_prepared(id).unwrap();
            }
        })
    };
    together([
        coordinator("a", true),
        coordinator("b", true),
        coordinator("c", false),
        all.job(|own| own.assert_durable(own.db.transact(count_up).unwrap())),
        all.writer(1, Durability::Durable),
        all.job(|own| own.db.checkpoint().unwrap()),
    ]);
    assert_eq!(count_in(&all.db.snapshot()), 4);
    all.db.close().unwrap();
}
