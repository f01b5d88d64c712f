//! Two-phase commit: what it costs, what it keeps, and how it fails.

use std::path::Path;
use std::thread::scope;

use fewsync::{ColumnType, Database, ErrorKind, Index, Isolation, Lock, Schema};
use fewsync_disk::{Fault, SimDisk};

use crate::{assert_fails, impatient, keys_of, options, put, wait_until, with_keys};

fn open(disk: &SimDisk) -> Database {
    options(disk).background_threads(false).open("/db").unwrap()
}

fn prepare(db: &Database, key: &str) -> fewsync::Result<()> {
    let mut txn = db.begin()?;
    put(&mut txn, key)?;
    txn.prepare(key)
}

fn after_a_cut(disk: &SimDisk) -> Database {
    let cut = disk.fork(1);
    cut.cut_power();
    open(&cut)
}

fn keys(db: &Database) -> Vec<String> {
    keys_of(&db.snapshot().tree("t").unwrap()).unwrap()
}

#[test]
fn a_prepare_costs_one_sync_and_its_commit_none() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    db.transact(|txn| put(txn, "a")).unwrap();
    disk.take_syncs();
    prepare(&db, "b").unwrap();
    assert_eq!(disk.take_syncs(), ["feature.root", "log.commit"]);
    prepare(&db, "c").unwrap();
    assert_eq!(disk.take_syncs(), ["log.commit"]);
    assert_eq!((keys(&db), db.stats().commits), (vec!["a".into()], 1));

    let unsynced = db.commit_prepared("b").unwrap();
    db.rollback_prepared("c").unwrap();
    assert!(disk.take_syncs().is_empty());
    assert_eq!(keys(&db), ["a", "b"]);
    assert_eq!(after_a_cut(&disk).prepared().unwrap(), [b"b", b"c"]);
    pollster::block_on(unsynced.sync_async()).and(unsynced.sync()).unwrap();
    assert_eq!(disk.take_syncs(), ["log.commit"]);
    assert_eq!(keys(&after_a_cut(&disk)), ["a", "b"]);
}

#[test]
fn a_commit_can_be_seen_before_it_is_synced() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    db.transact(|txn| put(txn, "a")).unwrap();
    let mut txn = db.begin().unwrap();
    let unsynced = put(&mut txn, "b").and(txn.commit_unsynced()).unwrap();
    assert_eq!((keys(&db).len(), keys(&after_a_cut(&disk)).len()), (2, 1));
    unsynced.sync().unwrap();
    assert_eq!(keys(&after_a_cut(&disk)), ["a", "b"]);
}

#[test]
fn its_locks_of_reads_and_writes_outlive_a_crash_and_a_checkpoint() {
    for checkpoints in [false, true] {
        let disk = SimDisk::new(1);
        let db = open(&disk);
        db.transact(|txn| put(txn, "a")).unwrap();
        let mut txn = db.begin().unwrap();
        assert_eq!(txn.tree("t").unwrap().view().range("m".."p").count(), 0);
        put(&mut txn, "b").unwrap();
        pollster::block_on(txn.prepare_async("id")).unwrap();
        if checkpoints {
            db.checkpoint().unwrap();
        }
        for db in [after_a_cut(&disk), db] {
            let mut other = impatient(&db);
            assert_fails(other.tree("t").unwrap().get("b"), ErrorKind::LockTimeout);
            assert_fails(put(&mut other, "n"), ErrorKind::LockTimeout);
            assert_fails(other.drop_tree("t"), ErrorKind::LockTimeout);
            put(&mut other, "z").unwrap();
            db.commit_prepared("id").unwrap();
            put(&mut other, "n").and(other.commit()).unwrap();
            assert_eq!(keys(&db), ["a", "b", "n", "z"]);
        }
    }
}

#[test]
fn nobody_gets_its_automatic_keys_or_the_ids_of_its_tables() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    let schema = || Schema::new().column("n", ColumnType::Integer).index(Index::new("by_n", ["n"]));
    db.transact(|txn| txn.create_table("old", schema()).map(drop)).unwrap();
    let mut txn = db.begin().unwrap();
    assert_eq!(txn.table("old").unwrap().insert((1,)).unwrap(), Some(1));
    txn.create_table("new", schema()).unwrap().insert((2,)).unwrap();
    txn.prepare("id").unwrap();

    let db = after_a_cut(&disk);
    assert_eq!(db.transact(|txn| txn.table("old")?.insert((3,))).unwrap(), Some(2));
    db.transact(|txn| txn.create_table("other", schema())?.insert((4,))).unwrap();
    db.commit_prepared("id").unwrap();
    assert_eq!(db.transact(|txn| txn.table("new")?.insert((5,))).unwrap(), Some(2));
    let count = |name| db.snapshot().table(name).unwrap().count().unwrap();
    assert_eq!((["old", "new", "other"].map(count), db.check().unwrap().rows), ([2, 2, 1], 5));
}

#[test]
fn write_waits_for_one_of_this_opening_and_is_refused_for_an_older_one() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    prepare(&db, "a").unwrap();
    scope(|scope| {
        let writer = scope.spawn(|| db.write()?.tree("t")?.get("a"));
        assert_fails(db.write_within(std::time::Duration::from_millis(20)), ErrorKind::LockTimeout);
        db.commit_prepared("a").unwrap();
        assert_eq!(writer.join().unwrap().unwrap().unwrap(), b"new");
    });
    prepare(&db, "b").unwrap();
    db.close().unwrap();

    let read_only = options(&disk).read_only(true).open("/db").unwrap();
    assert_fails(read_only.commit_prepared("b"), ErrorKind::ReadOnly);
    assert_eq!(read_only.prepared().unwrap(), [b"b"]);
    drop(read_only);
    let db = open(&disk);
    let error = db.write().unwrap_err();
    assert!(error.kind() == ErrorKind::InDoubt && error.to_string().contains("\"b\""), "{error}");
    assert_fails(db.create_indexes("t", []), ErrorKind::InDoubt);
    db.rollback_prepared("b").unwrap();
    assert_eq!(db.write().unwrap().tree("t").unwrap().get("b").unwrap(), None);
}

#[test]
fn a_bad_id_is_refused_and_rolls_the_transaction_back() {
    let db = with_keys(&[]);
    prepare(&db, "taken").unwrap();
    let long = "x".repeat(fewsync::limits::MAX_PREPARED_ID_BYTES + 1);
    for (id, kind) in
        [("taken", ErrorKind::AlreadyExists), ("", ErrorKind::Invalid), (&long, ErrorKind::Limit)]
    {
        let mut txn = impatient(&db);
        put(&mut txn, "other").unwrap();
        assert_fails(txn.prepare(id), kind);
    }
    assert_fails(db.commit_prepared("unknown"), ErrorKind::NotFound);
    db.commit_prepared("taken").unwrap();
    assert_fails(db.rollback_prepared("taken"), ErrorKind::NotFound);
    assert_fails(db.write().unwrap().prepare("alone"), ErrorKind::Invalid);
    assert_eq!(keys(&db), ["taken"]);
}

#[test]
fn its_commit_is_a_conflict_for_an_older_snapshot_and_frees_a_waiter() {
    let db = with_keys(&["a"]);
    prepare(&db, "a").unwrap();
    let mut older = db.begin_at(Isolation::Snapshot).unwrap();
    scope(|scope| {
        let waiter = scope.spawn(|| older.tree("t")?.locking(Lock::shared()).get("a"));
        wait_until(|| db.stats().lock_waits == 1);
        db.commit_prepared("a").unwrap();
        assert_fails(waiter.join().unwrap(), ErrorKind::Conflict);
    });
}

#[test]
fn it_commits_on_a_disk_that_refuses_all_else() {
    let disk = SimDisk::new(1);
    disk.set_capacity(2 << 20);
    let db = open(&disk);
    db.transact(|txn| put(txn, "a")).and(prepare(&db, "b")).unwrap();
    let fill = |n: u32| db.transact(|txn| txn.tree("filler")?.put(n.to_be_bytes(), [1; 1000]));
    assert_fails((0..).try_for_each(fill), ErrorKind::Full);
    db.commit_prepared("b").unwrap().sync().unwrap();
    assert_eq!(keys(&after_a_cut(&disk)), ["a", "b"]);
}

#[test]
fn whichever_call_fails_it_is_prepared_whole_or_not_at_all() {
    for calls in 0.. {
        let disk = SimDisk::new(calls);
        let db = open(&disk);
        db.transact(|txn| put(txn, "a")).unwrap();
        disk.fail_after(calls, Fault::Io);
        let Err(error) = prepare(&db, "b") else { return assert!(calls > 2) };
        let recovered = after_a_cut(&disk);
        assert_eq!(keys(&recovered), ["a"]);
        if !recovered.prepared().unwrap().is_empty() {
            assert_eq!(error.kind(), ErrorKind::OutcomeUnknown);
            recovered.commit_prepared("b").unwrap();
            assert_eq!(keys(&recovered), ["a", "b"]);
        }
    }
}

/// A release that lacks the feature would pass over the prepare, and so lose it.
#[test]
fn the_root_names_the_feature_before_the_log_has_a_prepare() {
    let is_unmarked = |seed, omitted| {
        let disk = SimDisk::new(seed);
        disk.omit_sync(omitted);
        let db = open(&disk);
        prepare(&db, "a").unwrap();
        disk.cut_power();
        let root = disk.files().into_iter().find(|(path, _)| path == Path::new("/db/fewsync.root"));
        !root.unwrap().1.windows(19).any(|name| name == b"staged-transactions")
    };
    assert!(!(0..20).any(|seed| is_unmarked(seed, "")));
    assert!((0..500).any(|seed| is_unmarked(seed, "feature.root")));
}

#[test]
fn a_salvage_lists_it_as_lost() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    db.transact(|txn| put(txn, "a")).and(prepare(&db, "b")).and(prepare(&db, "c")).unwrap();
    db.checkpoint().and(db.commit_prepared("b").unwrap().sync()).unwrap();
    let salvage = options(&disk.fork(1)).salvage("/db", "/new").unwrap();
    let losses = Vec::from_iter(salvage.losses.iter().map(ToString::to_string));
    assert_eq!(losses, ["the prepared transaction \"c\", which is rolled back"]);
    assert_eq!(keys(&salvage.database), ["a", "b"]);
    assert!(salvage.database.prepared().unwrap().is_empty());
}
