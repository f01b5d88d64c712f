//! redb, with the budget as its cache.

use std::path::Path;

use fewsync_bench::kv::{KvEngine, Reader, Visit, Writer};
use fewsync_bench::{EngineCounts, Result};
use redb::{
    Database, Durability, ReadOnlyTable, ReadableDatabase, ReadableTable, Table, TableDefinition,
};
use serde_json::{Map, Value, json};

use super::Home;
use crate::failed;

type Bytes = &'static [u8];

const ENTRIES: TableDefinition<'_, Bytes, Bytes> = TableDefinition::new("entries");

struct Redb {
    db: Database,
    home: Home,
}

pub fn open(dir: &Path, memory_bytes: Option<usize>) -> Result<Box<dyn KvEngine>> {
    let mut builder = Database::builder();
    if let Some(bytes) = memory_bytes {
        builder.set_cache_size(bytes);
    }
    let db = builder.create(dir.join("data")).map_err(failed)?;
    let store = Redb { db, home: Home::new(dir, memory_bytes) };
    store.write(true, &mut |_| Ok(()))?;
    Ok(Box::new(store))
}

impl KvEngine for Redb {
    fn settings(&self) -> Map<String, Value> {
        self.home.described(json!({
            "engine": "redb",
            "version": crate::locked_version("redb"),
            "page_cache": true,
            "caveat": "its unsynced commits do not survive the process",
        }))
    }

    fn write(
        &self,
        is_durable: bool,
        work: &mut dyn FnMut(&mut dyn Writer) -> Result<()>,
    ) -> Result<()> {
        let mut txn = self.db.begin_write().map_err(failed)?;
        let level = if is_durable { Durability::Immediate } else { Durability::None };
        txn.set_durability(level).map_err(failed)?;
        work(&mut Writing(txn.open_table(ENTRIES).map_err(failed)?))?;
        txn.commit().map_err(failed)
    }

    fn read(&self, work: &mut dyn FnMut(&mut dyn Reader) -> Result<()>) -> Result<()> {
        work(&mut View(self.db.begin_read().map_err(failed)?.open_table(ENTRIES).map_err(failed)?))
    }

    fn counts(&self) -> EngineCounts {
        self.home.counts()
    }
}

struct Writing<'a>(Table<'a, Bytes, Bytes>);

impl Writer for Writing<'_> {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.0.insert(key, value).map(drop).map_err(failed)
    }

    fn remove(&mut self, key: &[u8]) -> Result<()> {
        self.0.remove(key).map(drop).map_err(failed)
    }
}

struct View(ReadOnlyTable<Bytes, Bytes>);

impl Reader for View {
    fn get(&mut self, key: &[u8], visit: Visit<'_>) -> Result<()> {
        self.0.get(key).map_err(failed)?.map_or(Ok(()), |value| visit(key, value.value()))
    }

    fn scan(&mut self, from: &[u8], limit: usize, visit: Visit<'_>) -> Result<()> {
        for entry in self.0.range(from..).map_err(failed)?.take(limit) {
            let (key, value) = entry.map_err(failed)?;
            visit(key.value(), value.value())?;
        }
        Ok(())
    }
}
