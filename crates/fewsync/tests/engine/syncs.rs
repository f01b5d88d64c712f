//! Exactly which syncs each operation costs, and what follows a failed one.

use fewsync::{Durability, ErrorKind};
use fewsync_disk::{Fault, SimDisk};

use crate::{get, open, options, put, settle};

const NONE: [&str; 0] = [];

#[test]
fn a_durable_commit_costs_one_sync_and_an_empty_one_none() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    put(&db, "first", "").unwrap();
    disk.take_syncs();
    put(&db, "second", "").unwrap();
    assert_eq!(disk.take_syncs(), ["log.commit"]);
    db.write().unwrap().commit().unwrap();
    assert_eq!(disk.take_syncs(), NONE);
}

#[test]
fn one_sync_covers_a_group_of_weaker_commits() {
    for level in [Durability::Written, Durability::Buffered] {
        let disk = SimDisk::new(1);
        let db = options(&disk).durability(level).open("/db").unwrap();
        put(&db, "first", "").unwrap();
        disk.take_syncs();
        (0..100).for_each(|n| put(&db, [n], "").unwrap());
        assert_eq!(disk.take_syncs(), NONE);
        db.sync().unwrap();
        assert_eq!(disk.take_syncs(), ["log.commit"]);
    }
}

#[test]
fn a_checkpoint_costs_two_data_syncs_for_all_trees_and_a_log_sync_only_if_the_log_lags() {
    let disk = SimDisk::new(1);
    let db = options(&disk).memory_bytes(64 << 20).open("/db").unwrap();
    let cases = [
        (Durability::Durable, &["checkpoint.data", "checkpoint.root"][..]),
        (Durability::Written, &["checkpoint.data", "log.commit", "checkpoint.root"]),
    ];
    for (level, expected) in cases {
        let mut txn = db.write().unwrap();
        (0..20).for_each(|n| txn.tree(&format!("tree {n}")).unwrap().put("key", "value").unwrap());
        txn.set_durability(level);
        txn.commit().unwrap();
        disk.take_syncs();
        let before = db.stats().data_io;
        db.checkpoint().unwrap();
        assert_eq!(disk.take_syncs(), expected);
        assert_eq!((db.stats().data_io - before).syncs, 2);
    }
    db.checkpoint().unwrap();
    assert_eq!(disk.take_syncs(), NONE);
}

#[test]
fn a_steady_stream_of_commits_syncs_for_nothing_but_commits_and_checkpoints() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    let commits = |count: u32| {
        for n in 0..count {
            put(&db, n.to_be_bytes(), [1; 500]).unwrap();
            settle(&db);
        }
    };
    commits(2000);
    disk.take_syncs();
    let before = db.stats().checkpoints;
    commits(2000);
    let checkpoints = (db.stats().checkpoints - before) as usize;
    assert!(checkpoints >= 5);
    assert_eq!(disk.take_syncs().len(), 2000 + 2 * checkpoints);
}

#[test]
fn a_failed_commit_sync_is_unknown_unseen_and_final() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    put(&db, "key", "old").unwrap();
    disk.fail_after(1, Fault::Io);
    assert_eq!(put(&db, "key", "new").unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    assert_eq!(get(&db, "key").unwrap(), b"old");
    assert_eq!(db.write().unwrap_err().kind(), ErrorKind::SyncFailed);
    assert!(db.checkpoint().is_err());
    assert_eq!(get(&db, "key").unwrap(), b"old");
    assert!(db.close().is_err());
    assert!(get(&open(&disk), "key").is_some());
}

#[test]
fn whichever_call_of_a_checkpoint_fails_nothing_is_lost_and_a_failed_sync_is_final() {
    let (mut retried, mut refused) = (0, 0);
    for calls in 0.. {
        let disk = SimDisk::new(calls);
        let db = open(&disk);
        put(&db, "key", "value").unwrap();
        disk.fail_after(calls, Fault::Io);
        let Err(error) = db.checkpoint() else { break };
        match put(&db, "later", "value") {
            Ok(()) => {
                assert_ne!(error.kind(), ErrorKind::SyncFailed);
                db.checkpoint().unwrap();
                retried += 1;
            }
            Err(_) => refused += 1,
        }
        disk.cut_power();
        assert_eq!(get(&open(&disk.fork(1)), "key").unwrap(), b"value");
    }
    assert!(retried > 0);
    // The data file's sync, the root's write and the root's sync.
    assert_eq!(refused, 3);
}

#[test]
fn a_safe_opening_makes_durable_what_an_unsafe_one_left_in_the_cache() {
    let loses = |seed, omitted| {
        let disk = SimDisk::new(seed);
        disk.omit_sync(omitted);
        let db = options(&disk).flush(fewsync::FlushMethod::Nosync).open("/db").unwrap();
        (0..300u32).for_each(|n| put(&db, n.to_be_bytes(), [1; 500]).unwrap());
        disk.kill_process();
        let db = options(&disk).flush(fewsync::FlushMethod::ODsync).open("/db").unwrap();
        put(&db, "durable", "").unwrap();
        disk.cut_power();
        let count = || {
            options(&disk)
                .open("/db")?
                .snapshot()
                .tree("t")?
                .iter()
                .try_fold(0, |n, entry| entry.map(|_| n + 1))
        };
        count().ok() != Some(301)
    };
    assert!(!(0..20).any(|seed| loses(seed, "")));
    for site in ["open.data", "log.inherit"] {
        assert!((0..20).any(|seed| loses(seed, site)), "{site}");
    }
}
