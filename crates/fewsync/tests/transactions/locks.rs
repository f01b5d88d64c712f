//! Waits, and each way in which they end.

use std::pin::pin;
use std::task::{Context, Waker};
use std::thread::scope;
use std::time::Duration;

use fewsync::{ErrorKind, Isolation, Lock};
use pollster::block_on;

use crate::{assert_fails, impatient, keys_of, put, wait_until, with_keys};

#[test]
fn a_wait_ends_when_the_holder_commits_and_then_sees_its_change() {
    let db = with_keys(&["a"]);
    let mut holder = db.begin().unwrap();
    put(&mut holder, "a").unwrap();
    scope(|scope| {
        let reader = scope.spawn(|| db.transact(|txn| txn.tree("t")?.get("a")));
        wait_until(|| db.stats().lock_waits == 1);
        let stats = db.stats();
        assert!(stats.open_transactions == 2 && stats.oldest_transaction.is_some());
        holder.commit().unwrap();
        assert_eq!(reader.join().unwrap().unwrap().unwrap(), b"new");
    });
}

#[test]
fn a_deadlock_has_one_victim_which_cannot_commit() {
    let db = with_keys(&[]);
    let [mut one, mut other] = ["a", "b"].map(|key| {
        let mut txn = db.begin().unwrap();
        put(&mut txn, key).map(|()| txn).unwrap()
    });
    put(&mut other, "lost").unwrap();
    scope(|scope| {
        let survivor = scope.spawn(move || put(&mut one, "b").and_then(|()| one.commit()));
        wait_until(|| db.stats().lock_waits == 1);
        let error = put(&mut other, "a").unwrap_err();
        assert!(error.kind() == ErrorKind::Deadlock && error.is_retryable());
        survivor.join().unwrap().unwrap();
    });
    assert_fails(other.commit(), ErrorKind::Deadlock);
    assert_eq!(keys_of(&db.snapshot().tree("t").unwrap()).unwrap(), ["a", "b"]);
    assert_eq!(db.stats().deadlocks, 1);
}

#[test]
fn a_transaction_goes_on_after_a_timeout_or_a_cancel() {
    let db = with_keys(&[]);
    let (mut holder, mut txn) = (db.begin().unwrap(), db.begin().unwrap());
    put(&mut holder, "a").and(put(&mut txn, "b")).unwrap();
    let canceller = txn.canceller();
    scope(|scope| {
        scope.spawn(|| {
            wait_until(|| db.stats().lock_waits == 1);
            canceller.cancel();
        });
        assert_fails(put(&mut txn, "a"), ErrorKind::Cancelled);
    });
    canceller.cancel();
    assert_fails(put(&mut txn, "a"), ErrorKind::Cancelled);
    txn.set_lock_timeout(Duration::from_millis(5));
    assert_fails(put(&mut txn, "a"), ErrorKind::LockTimeout);
    drop(holder);
    put(&mut txn, "a").and(txn.commit()).unwrap();
    canceller.cancel();
    assert_eq!(keys_of(&db.snapshot().tree("t").unwrap()).unwrap(), ["a", "b"]);
}

#[test]
fn a_locking_read_may_share_fail_at_once_or_skip() {
    let db = with_keys(&["a", "b", "c"]);
    let begin = || db.begin_at(Isolation::ReadCommitted).unwrap();
    let (mut one, mut other) = (begin(), begin());
    one.tree("t").unwrap().locking(Lock::shared()).get("b").unwrap();
    let mut keys = |lock| keys_of(&other.tree("t")?.locking(lock));
    assert_fails(keys(Lock::exclusive().no_wait()), ErrorKind::LockTimeout);
    assert_eq!(keys(Lock::exclusive().skip_locked()).unwrap(), ["a", "c"]);
    put(&mut impatient(&db), "between").unwrap();
    assert_eq!(keys(Lock::shared().no_wait()).unwrap(), ["a", "b", "c"]);
    assert_fails(put(&mut impatient(&db), "between"), ErrorKind::LockTimeout);
}

#[test]
fn a_lock_can_be_awaited_and_a_dropped_future_leaves_the_line() {
    let db = with_keys(&["a"]);
    let context = &mut Context::from_waker(Waker::noop());
    let [mut holder, mut quitter, mut txn] = [(); 3].map(|()| block_on(db.begin_async()).unwrap());
    put(&mut holder, "a").unwrap();
    let mut tree = quitter.tree("t").unwrap();
    assert!(pin!(tree.lock_async("a", Lock::exclusive())).poll(context).is_pending());
    {
        let mut tree = txn.tree("t").unwrap();
        let mut wait = pin!(tree.lock_async("a", Lock::exclusive()));
        assert!(wait.as_mut().poll(context).is_pending());
        let commit = holder.commit_async();
        block_on(wait).and(block_on(commit)).unwrap();
    }
    assert_eq!(txn.tree("t").unwrap().get("a").unwrap().unwrap(), b"new");
}

#[test]
fn very_many_locks_are_traded_for_a_range_that_still_holds() {
    let db = with_keys(&[]);
    let mut txn = db.begin().unwrap();
    (0..20_000).try_for_each(|n| put(&mut txn, &format!("m{n:05}"))).unwrap();
    assert!(db.stats().lock_bytes < 40 << 10, "{}", db.stats().lock_bytes);
    for key in ["m00000", "m12345", "m19999"] {
        assert_fails(put(&mut impatient(&db), key), ErrorKind::LockTimeout);
    }
    ["a", "z"].into_iter().try_for_each(|key| put(&mut impatient(&db), key)).unwrap();
    txn.commit().unwrap();
    assert_eq!(db.snapshot().tree("t").unwrap().iter().count(), 20_000);
}

#[test]
fn a_conflict_is_still_found_after_more_commits_than_are_kept() {
    let db = with_keys(&[]);
    let mut old = db.begin_at(Isolation::Snapshot).unwrap();
    (0..2000).try_for_each(|n| db.transact(|txn| put(txn, &format!("m{n:04}")))).unwrap();
    for key in ["m0000", "m1000", "m1999"] {
        assert_fails(put(&mut old, key), ErrorKind::Conflict);
    }
    put(&mut old, "z").and(old.commit()).unwrap();
}

#[test]
fn an_exclusive_transaction_and_the_others_keep_each_other_out() {
    let db = crate::options(&fewsync_disk::SimDisk::new(1)).lock_timeout(Duration::ZERO);
    let db = db.open("/db").unwrap();
    let txn = db.begin().unwrap();
    assert_fails(db.write_within(Duration::from_millis(5)), ErrorKind::LockTimeout);
    drop((txn, db.begin().unwrap()));
    let txn = db.write_within(Duration::ZERO).unwrap();
    assert_fails(db.begin(), ErrorKind::LockTimeout);
    assert_fails(db.write_within(Duration::ZERO), ErrorKind::LockTimeout);
    drop(txn);

    assert_fails(db.transact(|_| db.write().map(drop)), ErrorKind::Invalid);
    assert_fails(db.transact(|_| db.clone().close()), ErrorKind::Invalid);
    db.transact(|txn| put(txn, "a")).unwrap();
    db.clone().close().unwrap();
    assert_fails(db.begin(), ErrorKind::Closed);
}

#[test]
fn a_view_ends_with_its_transaction() {
    fn is_shareable(_: &(impl Send + Sync)) {}
    let db = with_keys(&["a"]);
    let mut txn = db.begin().unwrap();
    is_shareable(&txn);
    let view = txn.tree("t").unwrap().view();
    txn.commit().unwrap();
    assert_fails(view.get("a"), ErrorKind::Closed);
    assert_eq!(db.stats().lock_bytes, 0);
}

/// Such a read may close a cycle, and a victim must not commit without its locks.
#[test]
fn a_read_during_a_commit_never_loses_an_update() {
    let db = with_keys(&["a"]);
    let append = |txn: &mut fewsync::Transaction| {
        let mut tree = txn.tree("t")?;
        let old = tree.locking(Lock::exclusive()).get("a")?.unwrap();
        tree.put("a", [&old[..], b"+"].concat())
    };
    let mut commits = 0;
    for round in 1..=300 {
        let (mut txn, mut other) = (db.begin().unwrap(), db.begin().unwrap());
        append(&mut txn).and(put(&mut other, "b")).unwrap();
        (0..round).try_for_each(|n| put(&mut txn, &format!("a{n}"))).unwrap();
        let (view, waits) = (txn.tree("t").unwrap().view(), db.stats().lock_waits);
        scope(|scope| {
            scope.spawn(move || append(&mut other).and(other.commit()).unwrap());
            wait_until(|| db.stats().lock_waits > waits);
            let commit = txn.commit_async();
            std::thread::sleep(Duration::from_micros(round % 50));
            drop(view.get("b"));
            commits += 1 + usize::from(block_on(commit).is_ok());
        });
        assert_eq!(db.snapshot().tree("t").unwrap().get("a").unwrap().unwrap().len(), commits);
    }
}

#[test]
fn a_closure_runs_again_only_after_a_deadlock_or_a_conflict() {
    let disk = fewsync_disk::SimDisk::new(1);
    let db = crate::options(&disk).background_threads(false).open("/db").unwrap();
    db.transact(|txn| put(txn, "a")).unwrap();
    let (mut holder, mut tries) = (db.begin().unwrap(), 0);
    put(&mut holder, "a").unwrap();
    let busy = db.transact(|txn| {
        tries += 1;
        txn.tree("t")?.locking(Lock::shared().no_wait()).get("a")
    });
    assert_fails(busy, ErrorKind::LockTimeout);
    assert_eq!(tries, 1);

    let unknown = db.transact_at(Isolation::Snapshot, |txn| {
        db.transact(|other| put(other, "b"))?;
        assert_fails(put(txn, "b"), ErrorKind::Conflict);
        disk.fail_after(0, fewsync_disk::Fault::Io);
        put(txn, "c")
    });
    assert_fails(unknown, ErrorKind::OutcomeUnknown);
}

#[test]
fn a_large_transaction_is_not_taken_for_old_snapshots() {
    let db = with_keys(&[]);
    let _old = db.snapshot();
    db.transact(|txn| put(txn, "newer")).unwrap();
    let mut txn = db.begin().unwrap();
    (0..20_000).try_for_each(|n| put(&mut txn, &n.to_string())).unwrap();
    assert_eq!(db.stats().old_snapshots, 1);
    let (pinned, own) = (db.stats().pinned_memory_bytes as usize, txn.memory_bytes());
    assert!(pinned < own / 10, "{pinned} of {own}");
}
