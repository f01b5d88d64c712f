//! Real threads, with the log's own running.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Waker};
use std::time::Duration;

use fewsync_disk::{Fault, SimDisk};
use fewsync_log::{Durability, ErrorKind, Log, Position};
use pollster::block_on;

use crate::{commit, open, options, records};

fn threaded(disk: &SimDisk) -> Log {
    options(disk).segment_bytes(1 << 20).background_threads(true).open("/").unwrap()
}

#[test]
fn batches_from_many_threads_stay_together_and_a_follower_sees_each_once() {
    const BATCHES: u8 = 60;
    let disk = SimDisk::new(1);
    let log = &threaded(&disk);
    let mut follower = log.read_from(Position::START).unwrap();
    std::thread::scope(|scope| {
        for writer in 0..4u8 {
            scope.spawn(move || {
                for number in 0..BATCHES {
                    let len = if writer == 0 && number % 20 == 0 { 5 << 20 } else { 3000 };
                    let batch =
                        log.append_batch(&[vec![writer; len], vec![writer, number]]).unwrap();
                    match writer {
                        0 | 1 => log.commit(batch[0], Durability::Durable).unwrap(),
                        _ => block_on(log.durable(batch[0])).unwrap(),
                    }
                    assert!(log.stats().durable >= batch[1].end);
                }
            });
        }
        let mut counts = [0; 4];
        while counts != [BATCHES; 4] {
            block_on(follower.ready()).unwrap();
            let writer = follower.next_record().unwrap().unwrap().bytes[0];
            assert_eq!(
                follower.next_record().unwrap().unwrap().bytes,
                [writer, counts[usize::from(writer)]]
            );
            counts[usize::from(writer)] += 1;
        }
    });
}

#[test]
fn cuts_and_drops_under_writers_and_a_follower_leave_a_log_that_survives_a_power_cut() {
    let disk = SimDisk::new(1);
    let (log, done) = (&threaded(&disk), &AtomicBool::new(false));
    let is_overtaken = |error: fewsync_log::Error| {
        assert!(matches!(error.kind(), ErrorKind::Cut | ErrorKind::Dropped), "{error}")
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(SeqCst) {
                block_on(log.durable(log.append([7; 5000]).unwrap())).unwrap_or_else(is_overtaken);
            }
        });
        scope.spawn(|| {
            while !done.load(SeqCst) {
                let read = log.read_from(log.stats().start).and_then(|mut reader| {
                    while let Some(record) = reader.next_record()? {
                        assert!(record.bytes.iter().all(|byte| *byte == record.bytes[0]));
                    }
                    Ok(())
                });
                read.unwrap_or_else(is_overtaken);
            }
        });
        let trimmed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for round in 0..150 {
                let (kept, doomed) = (commit(log, &[1; 30_000]), commit(log, &[2; 100_000]));
                log.cut_from(doomed.position).unwrap();
                if round % 10 == 0 {
                    log.drop_before(kept.position).unwrap();
                }
                let after_cut = disk.fork(round);
                after_cut.cut_power();
                let firsts: Vec<_> =
                    records(&open(&after_cut)).unwrap().iter().map(|record| record[0]).collect();
                assert_eq!(
                    (firsts.contains(&2), firsts.iter().filter(|n| **n == 1).count() as u64),
                    (false, round % 10 + 1)
                );
            }
        }));
        done.store(true, SeqCst);
        trimmed.unwrap();
    });
}

#[test]
fn a_failed_sync_reaches_every_kind_of_waiter() {
    let disk = SimDisk::new(1);
    let log = &threaded(&disk);
    let follower = log.read_from(commit(log, b"").end).unwrap();
    disk.fail_after(1, Fault::Io);
    let record = log.append(b"lost").unwrap();
    std::thread::scope(|scope| {
        let waiters = [
            scope.spawn(|| follower.wait(Duration::MAX).map(drop)),
            scope.spawn(|| block_on(follower.ready())),
            scope.spawn(|| block_on(log.durable(record))),
            scope.spawn(|| log.commit(record, Durability::Durable)),
        ];
        for waiter in waiters {
            assert_eq!(waiter.join().unwrap().unwrap_err().kind(), ErrorKind::SyncFailed);
        }
    });
}

#[test]
fn a_future_that_is_dropped_harms_nothing() {
    let disk = SimDisk::new(1);
    let log = threaded(&disk);
    let mut waiting = log.read_from(Position::START).unwrap().ready();
    assert!(
        std::pin::Pin::new(&mut waiting).poll(&mut Context::from_waker(Waker::noop())).is_pending()
    );
    drop(waiting);
    let outliving = log.durable(log.append(b"kept").unwrap());
    drop(log);
    block_on(outliving).unwrap();
    assert_eq!(records(&open(&disk)).unwrap(), [b"kept"]);
}

#[test]
fn appenders_wait_for_a_disk_that_lags() {
    let disk = SimDisk::new(1);
    let log = threaded(&disk);
    for _ in 0..400 {
        log.append([1; 100_000]).unwrap();
        let stats = log.stats();
        assert!(stats.end.get() < stats.io.bytes_written + (18 << 20));
    }
}

#[test]
fn a_stream_does_not_keep_a_committer_out() {
    let gets_in = |size: usize| {
        let disk = SimDisk::new(1);
        let (log, done) = (&threaded(&disk), &AtomicBool::new(false));
        std::thread::scope(|scope| {
            let streamer = scope.spawn(|| {
                let record = vec![1; size];
                (0..(400 << 20) / size).any(|_| log.append(&record).is_ok() && done.load(SeqCst))
            });
            while log.stats().end == Position::START {
                std::thread::yield_now();
            }
            (0..3).for_each(|_| _ = commit(log, b"small"));
            done.store(true, SeqCst);
            streamer.join().unwrap()
        })
    };
    for size in [100_000, 2 << 20] {
        // A busy machine may keep the committer from running until the stream is over.
        assert!((0..3).any(|_| gets_in(size)), "beside records of {size} bytes");
    }
}
