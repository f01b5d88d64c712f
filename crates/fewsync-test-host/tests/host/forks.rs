//! The program forks while it has stores open.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fewsync::{
    Archive, Backups, ColumnType, Database, ErrorKind, FeedPosition, Options, Scan, Schema,
};
use fewsync_acceptor::{ConnectOptions, ReceiverOptions, ServerOptions};
use fewsync_disk::{Access, FilePolicy, OsDisk, SyncSite, Volume};
use pollster::block_on;

use crate::*;

#[track_caller]
fn assert_refused<T>(outcome: Result<T, impl ToString>) {
    let error = outcome.err().expect("a child was allowed to use it").to_string();
    assert!(error.contains("before a fork"), "{error}");
}

fn a_child_is_refused_and_its_drop_changes_nothing<S: Store>(dir: &str) {
    let mut store = S::open(dir.as_ref()).unwrap();
    store.add_all(0..3);
    let (mut store, child) = fork(store, |mut store| {
        assert_refused(store.add(3));
        assert_refused(store.count());
        drop(store);
    });
    child.join();

    assert!(S::open(dir.as_ref()).err().unwrap().to_string().contains("in use"));
    store.add_all(3..5);
    assert_eq!(count_after_a_crash::<S>(dir), 5);
}

#[test]
fn a_child_cannot_use_or_close_the_parents_store() {
    alone(|| {
        a_child_is_refused_and_its_drop_changes_nothing::<Engine>("db");
        a_child_is_refused_and_its_drop_changes_nothing::<Journal>("log");
        a_child_is_refused_and_its_drop_changes_nothing::<Raft>("raft");
    });
}

#[test]
fn a_child_cannot_use_or_release_the_locks_of_a_concurrent_transaction() {
    alone(|| {
        let db = Database::open("db").unwrap();
        let mut txn = db.begin().unwrap();
        txn.tree("t").unwrap().put("parent", "").unwrap();
        let (savepoint, view) = (txn.savepoint(), txn.tree("t").unwrap().view());
        let (txn, child) = fork(txn, |mut txn| {
            assert_refused(db.begin());
            assert_refused(db.transact(|_| Ok(())));
            assert_refused(view.get("parent"));
            assert_refused(txn.tree("t"));
            assert_refused(txn.rollback_to(&savepoint));
            txn.canceller().cancel();
            assert_refused(txn.commit());
        });
        child.join();
        txn.commit().unwrap();
        assert!(db.snapshot().tree("t").unwrap().get("parent").unwrap().is_some());
    });
}

#[test]
fn every_call_of_a_database_is_refused_with_or_without_threads() {
    alone(|| {
        for has_threads in [true, false] {
            let options = Options::new().background_threads(has_threads).feed_bytes(1 << 20);
            let db = options.open(format!("db-{has_threads}")).unwrap();
            let mut txn = db.write().unwrap();
            txn.tree("t").unwrap().put("before", "").unwrap();
            txn.create_table("rows", Schema::new().column("n", ColumnType::Integer)).unwrap();
            txn.commit().unwrap();
            let (snapshot, feed) = (db.snapshot(), db.changes_from(FeedPosition::START).unwrap());
            let (tree, table) = (snapshot.tree("t").unwrap(), snapshot.table("rows").unwrap());
            let mut txn = db.write().unwrap();
            txn.tree("t").unwrap().put("parent", "").unwrap();

            let ((db, txn, _), child) = fork((db, txn, feed), |(db, mut txn, mut feed)| {
                assert_eq!(db.write().unwrap_err().kind(), ErrorKind::Forked);
                assert_refused(block_on(db.write_async()));
                assert_refused(db.sync());
                assert_refused(block_on(db.sync_async()));
                assert_refused(db.checkpoint());
                assert_refused(db.compact());
                assert_refused(db.maintain());
                assert_refused(db.check());
                assert_refused(db.create_indexes("rows", []));
                assert_refused(db.backup(&Backups::directory("kept")));
                assert_refused(db.changes_after(&snapshot));
                assert_refused(db.snapshot().tree("t"));
                assert_refused(snapshot.dump(Vec::new()));
                assert_refused(tree.get("before"));
                assert_refused(tree.iter().next().unwrap());
                assert_refused(table.get(1));
                assert_refused(table.scan(Scan::all()).and_then(|mut rows| rows.next().unwrap()));
                assert_refused(feed.try_next());
                assert_refused(feed.next_within(Duration::ZERO));
                assert_refused(txn.tree("t"));
                assert_refused(txn.drop_table("rows"));
                assert_refused(txn.commit());
                assert_refused(db.stats().last_background_error.map_or(Ok(()), Err));
                assert_refused(db.close());
            });
            child.join();

            txn.commit().unwrap();
            assert_eq!(db.snapshot().tree("t").unwrap().iter().count(), 2);
            db.close().unwrap();
        }
        assert!(!Path::new("kept").exists());
    });
}

/// The parent's other threads hold locks at some of these forks, and never release them in the child.
#[test]
fn a_child_never_waits_for_the_parents_threads() {
    alone(|| {
        let (db, is_done) = (Engine::open("db".as_ref()).unwrap().0, AtomicBool::new(false));
        Engine(db.clone()).add_all(0..1);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut busy = Engine(db.clone());
                while !is_done.load(Relaxed) {
                    busy.add(0).unwrap();
                    std::hint::black_box(db.stats());
                }
            });
            for _ in 0..200 {
                let inherited = (db.clone(), db.snapshot().tree("t").unwrap());
                let (_, child) = fork(inherited, |(db, tree)| {
                    assert_refused(tree.get("key"));
                    assert_refused(db.snapshot().tree("t"));
                    assert_eq!(db.stats().background_errors, 1);
                });
                child.join();
            }
            is_done.store(true, Relaxed);
        });
    });
}

/// A file's syncs take turns, and the parent's other thread has the turn at most of these forks.
#[test]
fn a_child_never_waits_for_the_parents_sync() {
    alone(|| {
        let volume = Volume::new(OsDisk::new());
        let file = &volume.open("file".as_ref(), Access::Create, FilePolicy::BUFFERED).unwrap();
        let site = SyncSite("test");
        std::thread::scope(|scope| {
            let forks = scope.spawn(|| {
                for _ in 0..50 {
                    fork(file, |file| assert_refused(file.sync(site))).1.join();
                }
            });
            while !forks.is_finished() {
                file.sync(site).unwrap();
            }
        });
    });
}

/// The parent's threads are asleep at the fork, which must not confuse the child's own.
#[test]
fn a_child_opens_stores_of_its_own_beside_the_parents() {
    fn use_afresh<S: Store>(dir: &str) {
        let mut store = S::open(dir.as_ref()).unwrap();
        store.add_all(0..30);
        assert_eq!(store.count().unwrap(), 30);
    }
    alone(|| {
        let open = |n| Engine::open(format!("parent-{n}").as_ref()).unwrap();
        let (_databases, mut raft) =
            (Vec::from_iter((0..4).map(open)), Raft::open("raft".as_ref()).unwrap());
        raft.add_all(0..1);
        for round in 0..10 {
            let ((), child) = fork((), |()| {
                use_afresh::<Engine>(&format!("db-{round}"));
                use_afresh::<Journal>(&format!("log-{round}"));
                use_afresh::<Raft>(&format!("raft-{round}"));
                use_afresh::<Wal>(&format!("wal-{round}"));
            });
            child.join();
        }
    });
}

#[test]
fn children_read_in_batches_through_rings_of_their_own() {
    const KEYS: u64 = 20_000;
    fn look(rounds: u64, seed: u64) {
        let db = Options::new().read_only(true).memory_bytes(256 << 10).open("db").unwrap();
        let tree = db.snapshot().tree("t").unwrap();
        for round in 0..rounds {
            let keys = [0, 1, 2, 3, 4, 5, 6, 7].map(|n| (seed + round * 977 + n * 2477) % KEYS);
            let values = tree.get_many(keys.map(u64::to_be_bytes)).unwrap();
            assert_eq!(values, keys.map(|key| Some(key.to_be_bytes().repeat(25))));
        }
    }
    alone(|| {
        let db = Database::open("db").unwrap();
        let mut txn = db.write().unwrap();
        for key in (0..KEYS).map(u64::to_be_bytes) {
            txn.tree("t").unwrap().put(key, key.repeat(25)).unwrap();
        }
        txn.commit().and_then(|()| db.close()).unwrap();
        look(5, 0);
        let children = [1, 2].map(|seed| fork((), |()| look(300, seed)).1);
        look(300, 3);
        for child in children {
            child.join();
        }
    });
}

/// As a daemon does: the process that opened the database ends, and its child goes on.
#[test]
fn a_child_does_not_keep_a_dead_parents_lock() {
    alone(|| {
        let ((mut told, mut tell), (mut waiting, release)) =
            (std::io::pipe().unwrap(), std::io::pipe().unwrap());
        let (mut release, parent) = fork(release, |_| {
            let mut db = Engine::open("db".as_ref()).unwrap();
            db.add_all(0..3);
            let (db, _orphan) = fork(db, |_inherited| {
                waiting.read_exact(&mut [0]).unwrap();
                let count = Engine::open("db".as_ref()).unwrap().count().unwrap();
                tell.write_all(&[count as u8]).unwrap();
            });
            std::mem::forget(db);
        });
        parent.join();
        release.write_all(&[0]).unwrap();
        drop(tell);
        let mut count = Vec::new();
        told.read_to_end(&mut count).unwrap();
        assert_eq!(count, [3]);
    });
}

#[test]
fn a_child_cannot_stop_or_run_the_parents_services() {
    alone(|| {
        let server = ServerOptions::new().start("node", "127.0.0.1:0").unwrap();
        let nowhere = format!("host={}", std::env::current_dir().unwrap().display());
        let options = ReceiverOptions::new(ConnectOptions::parse(&nowhere).unwrap());
        let receiver = options.metrics("127.0.0.1:0").open("wal").unwrap();
        let (services, dropping) = fork((server, receiver), drop);
        let ((server, receiver), using) = fork(services, |(server, receiver)| {
            assert_refused(server.stop());
            assert_refused(receiver.run());
        });
        dropping.join();
        using.join();

        let mut monitor =
            std::net::TcpStream::connect(receiver.metrics_address().unwrap()).unwrap();
        monitor.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
        assert!(std::io::read_to_string(monitor).unwrap().contains("200 OK"));
        assert!(ServerOptions::new().start("node", "127.0.0.1:0").is_err());
        assert!(Wal::open("wal".as_ref()).is_err());
        server.stop().unwrap();
    });
}

#[test]
fn a_child_cannot_use_the_parents_bucket_or_batch() {
    alone(|| {
        let url = format!("file://{}", std::env::current_dir().unwrap().display());
        let (bucket, mut batch) =
            (fewsync_remote::Bucket::open(&url).unwrap(), fewsync_disk::Batch::new());
        bucket.put("one", &mut &b"1"[..]).unwrap();
        batch.create("two", "2").unwrap();
        let ((bucket, batch), child) = fork((bucket, batch), |(bucket, mut batch)| {
            assert_refused(bucket.remove("one"));
            assert_refused(batch.remove("two"));
            assert_refused(batch.commit());
            assert_eq!(fewsync_remote::Bucket::open(&url).unwrap().list().unwrap().len(), 2);
        });
        child.join();
        batch.commit().unwrap();
        assert_eq!(bucket.list().unwrap().len(), 2);
    });
}
