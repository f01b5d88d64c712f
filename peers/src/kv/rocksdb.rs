//! RocksDB, with one column family.

use std::path::Path;

use fewsync_bench::kv::{KvEngine, Reader, Visit, Writer};
use fewsync_bench::{EngineCounts, Result};
use rocksdb::{DB, DBRawIterator, Options, ReadOptions, WriteBatch, WriteOptions};
use serde_json::{Map, Value, json};

use super::Home;
use crate::failed;
use crate::rocksdb::{Tuning, version};

struct Rocks {
    db: DB,
    reads: ReadOptions,
    /// For commits that wait for no sync, and for those that do.
    writes: [WriteOptions; 2],
    home: Home,
}

pub fn open(dir: &Path, memory_bytes: Option<usize>) -> Result<Box<dyn KvEngine>> {
    let mut options = Options::default();
    if let Some(tuning) = memory_bytes.map(Tuning::new) {
        // The values are random bytes, which compression would only slow down.
        options = tuning.family_options(true, false);
        tuning.set_database_options(&mut options);
        options.set_memtable_prefix_bloom_ratio(0.02);
        options.set_memtable_whole_key_filtering(true);
        // A table's new keys are looked for in the last level too.
        options.set_optimize_filters_for_hits(false);
    }
    options.create_if_missing(true);
    let writes = [false, true].map(|is_durable| {
        let mut options = WriteOptions::default();
        options.set_sync(is_durable);
        options
    });
    let (db, reads) = (DB::open(&options, dir).map_err(failed)?, ReadOptions::default());
    Ok(Box::new(Rocks { db, reads, writes, home: Home::new(dir, memory_bytes) }))
}

impl KvEngine for Rocks {
    fn settings(&self) -> Map<String, Value> {
        let (version, page_cache) = (version(&self.home.dir), self.home.memory_bytes.is_none());
        self.home
            .described(json!({ "engine": "rocksdb", "version": version, "page_cache": page_cache }))
    }

    fn write(
        &self,
        is_durable: bool,
        work: &mut dyn FnMut(&mut dyn Writer) -> Result<()>,
    ) -> Result<()> {
        let mut writing = Writing(WriteBatch::default());
        work(&mut writing)?;
        self.db.write_opt(writing.0, &self.writes[usize::from(is_durable)]).map_err(failed)
    }

    /// Nothing is written while the benchmark reads, so it needs no snapshot.
    fn read(&self, work: &mut dyn FnMut(&mut dyn Reader) -> Result<()>) -> Result<()> {
        work(&mut View { store: self, entries: None })
    }

    fn counts(&self) -> EngineCounts {
        self.home.counts()
    }
}

struct Writing(WriteBatch);

impl Writer for Writing {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.0.put(key, value);
        Ok(())
    }

    fn remove(&mut self, key: &[u8]) -> Result<()> {
        self.0.delete(key);
        Ok(())
    }
}

struct View<'a> {
    store: &'a Rocks,
    /// One iterator serves all the scans of a view.
    entries: Option<DBRawIterator<'a>>,
}

impl Reader for View<'_> {
    fn get(&mut self, key: &[u8], visit: Visit<'_>) -> Result<()> {
        let value = self.store.db.get_pinned_opt(key, &self.store.reads).map_err(failed)?;
        value.map_or(Ok(()), |value| visit(key, &value))
    }

    fn scan(&mut self, from: &[u8], limit: usize, visit: Visit<'_>) -> Result<()> {
        let entries = self.entries.get_or_insert_with(|| self.store.db.raw_iterator());
        entries.seek(from);
        for left in (0..limit).rev() {
            let Some((key, value)) = entries.item() else { break };
            visit(key, value)?;
            if left > 0 {
                entries.next();
            }
        }
        entries.status().map_err(failed)
    }
}
