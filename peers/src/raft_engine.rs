//! raft-engine. Each thread appends to a Raft group of its own.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fewsync_bench::log::LogEngine;
use fewsync_bench::{EngineCounts, Result};
use protobuf::descriptor::UninterpretedOption as Entry;
use raft_engine::{Config, Engine, LogBatch, MessageExt, ReadableSize};
use serde_json::{Map, Value, json};

use crate::attempt;

/// A stream's records are written this much at a time, as fewsync gathers them.
const BATCH_BYTES: usize = 1 << 20;

static GROUPS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static GROUP: u64 = GROUPS.fetch_add(1, Relaxed) + 1;
    static LAST_INDEX: Cell<u64> = const { Cell::new(0) };
}

/// Any message with a number and some bytes will do for an entry, and protobuf has this one built.
struct Indexed;

impl MessageExt for Indexed {
    type Entry = Entry;

    fn index(entry: &Entry) -> u64 {
        entry.get_positive_int_value()
    }
}

fn next_entry(record: &[u8]) -> Entry {
    LAST_INDEX.set(LAST_INDEX.get() + 1);
    let mut entry = Entry::new();
    entry.set_positive_int_value(LAST_INDEX.get());
    entry.set_string_value(record.into());
    entry
}

struct Raft {
    engine: Engine,
    dir: PathBuf,
}

pub fn open(dir: &Path, kept_bytes: Option<u64>) -> Result<Box<dyn LogEngine>> {
    let mut config = Config {
        dir: dir.to_string_lossy().into(),
        // The records are noise, which it would try to compress.
        batch_compression_threshold: ReadableSize(0),
        ..Config::default()
    };
    // It purges nothing below this size, and keeps about as much for reuse. A stream is half of `kept`.
    if let Some(kept) = kept_bytes {
        config.purge_threshold =
            ReadableSize((kept / 2 - kept / 32).max(config.target_file_size.0));
    }
    Ok(Box::new(Raft { engine: attempt(|| Ok(Engine::open(config)?))?, dir: dir.into() }))
}

impl Raft {
    fn write(&self, batch: &mut LogBatch, entries: &[Entry], sync: bool) -> Result<()> {
        attempt(|| {
            batch.add_entries::<Indexed>(GROUP.with(|group| *group), entries)?;
            Ok(self.engine.write(batch, sync).map(drop)?)
        })
    }
}

impl LogEngine for Raft {
    fn settings(&self) -> Map<String, Value> {
        crate::object(json!({
            "engine": "raft-engine",
            "version": crate::locked_version("raft-engine"),
            "batch_bytes": BATCH_BYTES,
        }))
    }

    fn commit(&self, record: &[u8]) -> Result<()> {
        self.write(&mut LogBatch::default(), &[next_entry(record)], true)
    }

    fn stream(&self, records: &mut dyn Iterator<Item = &[u8]>) -> Result<()> {
        let (mut records, mut batch) = (records.peekable(), LogBatch::default());
        while let Some(size) = records.peek().map(|record| record.len()) {
            let entries: Vec<_> =
                records.by_ref().take(BATCH_BYTES.div_ceil(size)).map(next_entry).collect();
            self.write(&mut batch, &entries, records.peek().is_none())?;
        }
        Ok(())
    }

    fn clear(&self) -> Result<()> {
        for group in self.engine.raft_groups() {
            self.engine.compact_to(group, self.engine.last_index(group).map_or(0, |last| last + 1));
        }
        attempt(|| Ok(self.engine.purge_expired_files().map(drop)?))
    }

    fn counts(&self) -> EngineCounts {
        EngineCounts::observed(&self.dir)
    }
}
