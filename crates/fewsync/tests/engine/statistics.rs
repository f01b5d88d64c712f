//! Statistics, and `tracing`.

use std::sync::{Arc, Mutex};

use fewsync_disk::SimDisk;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::{get, open, put};

/// Writes down each span and event, with its fields.
#[derive(Clone, Default)]
struct Recorder(Arc<Mutex<Vec<String>>>);

impl Recorder {
    fn note(&self, name: &str, record: impl FnOnce(&mut dyn tracing::field::Visit)) {
        let mut line = name.to_owned();
        record(&mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            line += &format!(" {field}={value:?}");
        });
        self.0.lock().unwrap().push(line);
    }
}

impl Subscriber for Recorder {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        self.note(span.metadata().name(), |visitor| span.record(visitor));
        Id::from_u64(1)
    }

    fn event(&self, event: &Event<'_>) {
        self.note("event", |visitor| event.record(visitor));
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn spans_and_counters_agree_with_what_the_disk_saw() {
    // With a single subscriber, tracing caches what the first thread to reach a span thinks of it.
    let _second = tracing::Dispatch::new(Recorder::default());
    let (disk, recorder) = (SimDisk::new(1), Recorder::default());
    let stats = tracing::subscriber::with_default(recorder.clone(), || {
        let db = open(&disk);
        (0..1000u32).for_each(|key| put(&db, key.to_be_bytes(), [1; 1000]).unwrap());
        db.clone().close().unwrap();
        db.stats()
    });
    let lines = recorder.0.lock().unwrap();
    let count = |start: &str| lines.iter().filter(|line| line.starts_with(start)).count() as u64;
    let syncs = disk.take_syncs().len() as u64;
    assert_eq!((count("sync site="), stats.syncs()), (syncs, syncs));
    assert_eq!((count("commit bytes="), stats.commits), (1000, 1000));
    assert_eq!((count("checkpoint "), count("stall")), (stats.checkpoints, stats.stalls));
    assert!(stats.stalls > 0 && (1_000_000..1_050_000).contains(&stats.committed_bytes));
    // Each commit writes a page or two of log, and then a row to a leaf.
    assert!((5.0..9.0).contains(&stats.write_amplification().unwrap()), "{stats:?}");
    let totals = lines.iter().rfind(|line| line.starts_with("event")).unwrap();
    for field in ["cache_hits=", "write_amplification=", "pinned_disk_bytes="] {
        assert!(totals.contains(field), "{totals}");
    }
}

#[test]
fn cache_hits_and_what_a_snapshot_pins_are_counted() {
    let disk = SimDisk::new(1);
    put(&open(&disk), "key", [1; 20_000]).unwrap();
    let db = open(&disk);
    let looks = || (db.stats().cache_hits, db.stats().cache_misses);
    let (hits, misses) = looks();
    (0..10).for_each(|_| _ = get(&db, "key"));
    // The first read needs an index and a block. The index then stays with its run.
    assert_eq!(looks(), (hits + 9, misses + 2));

    let pinned =
        || (db.stats().old_snapshots, db.stats().pinned_disk_bytes, db.stats().pinned_memory_bytes);
    put(&db, "other", [2; 10_000]).unwrap();
    let old = db.snapshot();
    put(&db, "key", [3; 20_000]).unwrap();
    db.checkpoint().unwrap();
    assert!(matches!(pinned(), (1, 20_000..40_000, 10_000..)), "{:?}", pinned());
    drop(old);
    assert_eq!(pinned(), (0, 0, 0));
}
