//! The process runs short of descriptors, memory or threads for a while.

use std::error::Error;

use fewsync::{ColumnType, Database, ErrorKind, Index, Schema};
use pollster::block_on;

use crate::*;

fn writes_work_again_after_a_shortage_of_descriptors<S: Store>(dir: &str, spare: usize) -> u32 {
    let mut store = S::open(dir.as_ref()).unwrap();
    store.add_all(0..1);
    let (shortage, mut count, mut refusals) = (Shortage::of_descriptors(spare), 1, 0);
    for _ in 0..150 {
        match store.add(count) {
            Ok(()) => count += 1,
            Err(error) => {
                let message = error.to_string();
                assert!(
                    message.contains("os error 24") && !message.contains("sync failed"),
                    "{message}"
                );
                refusals += 1;
            }
        }
    }
    drop(shortage);
    store.add_all(count..count + 100);
    drop(store);
    assert_eq!(S::open(dir.as_ref()).unwrap().count().unwrap(), count + 100);
    refusals
}

#[test]
fn writes_work_again_once_descriptors_are_free() {
    alone(|| {
        for spare in 0..4 {
            let dir = |name| format!("{name}-{spare}");
            let refusals = [
                writes_work_again_after_a_shortage_of_descriptors::<Engine>(&dir("db"), spare),
                writes_work_again_after_a_shortage_of_descriptors::<Journal>(&dir("log"), spare),
                writes_work_again_after_a_shortage_of_descriptors::<Raft>(&dir("raft"), spare),
                writes_work_again_after_a_shortage_of_descriptors::<Wal>(&dir("wal"), spare),
            ];
            assert!(spare > 0 || refusals.iter().any(|count| *count > 0));
        }
    });
}

#[test]
fn an_error_has_the_systems_own_as_its_source() {
    alone(|| {
        let _shortage = Shortage::of_descriptors(0);
        let error = Database::open("db").unwrap_err();
        assert_eq!((error.kind(), error.raw_os_error()), (ErrorKind::Io, Some(libc::EMFILE)));
        let errors: [Box<dyn Error>; 4] = [
            error.into(),
            Journal::open("log".as_ref()).err().unwrap(),
            Wal::open("wal".as_ref()).err().unwrap(),
            fewsync_disk::durable_replace("file", "").unwrap_err().into(),
        ];
        for error in errors {
            let cause = error.source().unwrap().downcast_ref::<std::io::Error>().unwrap();
            assert_eq!(cause.raw_os_error(), Some(libc::EMFILE), "{error}");
        }
    });
}

#[test]
fn a_batch_may_change_more_directories_than_there_are_descriptors() {
    alone(|| {
        let (_shortage, mut batch) = (Shortage::of_descriptors(100), fewsync_disk::Batch::new());
        for n in 0..300 {
            std::fs::create_dir(n.to_string()).unwrap();
            batch.create(format!("{n}/file"), "").unwrap();
        }
        batch.commit().unwrap();
        assert!(Path::new("299/file").exists());
    });
}

#[track_caller]
fn assert_no_memory<T>(outcome: fewsync::Result<T>) {
    let error = outcome.err().expect("there was memory");
    assert_eq!((error.kind(), error.raw_os_error()), (ErrorKind::Io, Some(libc::ENOMEM)));
}

#[test]
fn a_write_or_a_read_that_memory_cannot_hold_is_refused() {
    alone(|| {
        // Under a budget that the system can meet, the transaction would spill and never run short.
        let db = fewsync::Options::new().memory_bytes(2 << 30).open("db").unwrap();
        let large = vec![7; 150 << 20];
        let mut txn = db.write().unwrap();
        txn.tree("t").unwrap().put("stored", &large).unwrap();
        txn.commit().and_then(|()| db.checkpoint()).unwrap();

        let (shortage, mut txn) = (Shortage::of_memory(100 << 20), db.write().unwrap());
        let mut tree = txn.tree("t").unwrap();
        assert_no_memory(tree.get("stored"));
        assert_no_memory(tree.put("large", &large));
        let many = (0..200_000u32).try_for_each(|n| tree.put(n.to_be_bytes(), &large[..1000]));
        assert_no_memory(many);
        drop(shortage);

        tree.put("large", &large).unwrap();
        txn.commit().unwrap();
        assert!(db.snapshot().tree("t").unwrap().get("large").unwrap() == Some(large));
        db.close().unwrap();
    });
}

#[test]
fn a_replace_that_memory_cannot_hold_keeps_its_rival() {
    alone(|| {
        let (db, large) = (Database::open("db").unwrap(), "x".repeat(60 << 20));
        let schema = Schema::new()
            .column("id", ColumnType::Integer)
            .column("name", ColumnType::Text)
            .column("body", ColumnType::Text)
            .key(["id"])
            .index(Index::unique("by_name", ["name"]));
        let mut txn = db.write().unwrap();
        txn.create_table("t", schema).unwrap().insert((1, "same", "")).unwrap();
        txn.commit().unwrap();

        let mut refusals = 0;
        for mib in (1..60).step_by(2) {
            let (shortage, mut txn) = (Shortage::of_memory(100 << 20), db.write().unwrap());
            let mut table = txn.table("t").unwrap();
            let replaced = table.replace((2, "same", &large[..mib << 20]));
            drop(shortage);
            assert_eq!(table.get(1).unwrap().is_some(), replaced.is_err(), "{mib} MiB");
            if replaced.is_err() {
                assert_no_memory(replaced);
                refusals += 1;
            }
        }
        assert!((1..30).contains(&refusals), "{refusals}");
    });
}

#[test]
fn an_append_that_memory_cannot_hold_is_refused() {
    alone(|| {
        let (mut log, large) = (Journal::open("log".as_ref()).unwrap(), vec![7; 20 << 20]);
        log.add_all(0..1);
        let shortage = Shortage::of_memory(3 << 20);
        assert_eq!(log.0.append(&large).unwrap_err().raw_os_error(), Some(libc::ENOMEM));
        drop(shortage);
        log.add_all(1..3);
        assert_eq!(log.count().unwrap(), 3);
    });
}

/// There is no room for a new thread's stack.
#[test]
fn without_a_new_thread_an_opening_fails_and_a_future_blocks() {
    alone(|| {
        let (mut db, mut raft) =
            (Engine::open("db".as_ref()).unwrap(), Raft::open("raft".as_ref()).unwrap());
        db.add_all(0..1);
        let mut txn = db.0.write().unwrap();
        txn.tree("other").unwrap().put("key", "value").unwrap();

        let shortage = Shortage::of_memory(1536 << 10);
        assert!(std::thread::Builder::new().spawn(|| {}).is_err());
        let refusal = fewsync_log::Log::open("log").unwrap_err();
        assert!(refusal.to_string().contains("cannot start a thread"), "{refusal}");
        assert_eq!(refusal.raw_os_error(), Some(libc::EAGAIN));
        block_on(txn.commit_async()).unwrap();
        raft.add_all(0..1);
        drop(shortage);

        Journal::open("log".as_ref()).unwrap().add_all(0..1);
        raft.add_all(1..2);
        assert!(db.0.snapshot().tree("other").unwrap().get("key").unwrap().is_some());
    });
}
