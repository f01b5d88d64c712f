//! fjall, with half of the budget as its cache and memtables of a quarter each.

use std::path::Path;

use fewsync_bench::kv::{KvEngine, Reader, Visit, Writer};
use fewsync_bench::{EngineCounts, Result};
use fjall::{Database, Keyspace, KeyspaceCreateOptions, OwnedWriteBatch, PersistMode};
use serde_json::{Map, Value, json};

use super::Home;
use crate::failed;

struct Fjall {
    db: Database,
    entries: Keyspace,
    home: Home,
}

pub fn open(dir: &Path, memory_bytes: Option<usize>) -> Result<Box<dyn KvEngine>> {
    let (mut builder, mut options) = (Database::builder(dir), KeyspaceCreateOptions::default());
    if let Some(bytes) = memory_bytes {
        builder = builder.cache_size(bytes as u64 / 2);
        // Its own default is the largest that its documentation recommends.
        options = options.max_memtable_size((bytes as u64 / 4).min(64 << 20));
    }
    let db = builder.open().map_err(failed)?;
    let entries = db.keyspace("entries", || options).map_err(failed)?;
    Ok(Box::new(Fjall { db, entries, home: Home::new(dir, memory_bytes) }))
}

impl KvEngine for Fjall {
    fn settings(&self) -> Map<String, Value> {
        let version = crate::locked_version("fjall");
        self.home.described(json!({ "engine": "fjall", "version": version, "page_cache": true }))
    }

    fn write(
        &self,
        is_durable: bool,
        work: &mut dyn FnMut(&mut dyn Writer) -> Result<()>,
    ) -> Result<()> {
        let mode = if is_durable { PersistMode::SyncData } else { PersistMode::Buffer };
        let mut writing = Writing(self.db.batch().durability(Some(mode)), &self.entries);
        work(&mut writing)?;
        writing.0.commit().map_err(failed)
    }

    /// Nothing is written while the benchmark reads, so it needs no snapshot.
    fn read(&self, work: &mut dyn FnMut(&mut dyn Reader) -> Result<()>) -> Result<()> {
        work(&mut View(&self.entries))
    }

    fn counts(&self) -> EngineCounts {
        self.home.counts()
    }
}

struct Writing<'a>(OwnedWriteBatch, &'a Keyspace);

impl Writer for Writing<'_> {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.0.insert(self.1, key, value);
        Ok(())
    }

    fn remove(&mut self, key: &[u8]) -> Result<()> {
        self.0.remove(self.1, key);
        Ok(())
    }
}

struct View<'a>(&'a Keyspace);

impl Reader for View<'_> {
    fn get(&mut self, key: &[u8], visit: Visit<'_>) -> Result<()> {
        self.0.get(key).map_err(failed)?.map_or(Ok(()), |value| visit(key, &value))
    }

    fn scan(&mut self, from: &[u8], limit: usize, visit: Visit<'_>) -> Result<()> {
        for entry in self.0.range(from..).take(limit) {
            let (key, value) = entry.into_inner().map_err(failed)?;
            visit(&key, &value)?;
        }
        Ok(())
    }
}
