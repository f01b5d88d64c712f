//! Random keys and values, YCSB, and a table with random keys, on any ordered key-value store.

mod data;
mod embedded;
mod phases;
mod settings;
pub mod table;
mod ycsb;
mod zipf;

pub use phases::run;
pub use settings::{Phase, Settings};

use crate::{EngineCounts, Result};

/// Is given a key and its value.
pub type Visit<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<()>;

/// A store under test: one ordered map of byte keys and values.
pub trait KvEngine: Sync {
    /// Its name, version and the settings that matter.
    fn settings(&self) -> serde_json::Map<String, serde_json::Value>;

    /// Commits what `work` writes, atomically. Unless `is_durable`, the commit waits for no sync.
    fn write(
        &self,
        is_durable: bool,
        work: &mut dyn FnMut(&mut dyn Writer) -> Result<()>,
    ) -> Result<()>;

    /// Lends `work` a view of every commit so far. Several threads may call this at once.
    fn read(&self, work: &mut dyn FnMut(&mut dyn Reader) -> Result<()>) -> Result<()>;

    /// Creates the table of [`table::run`], if the store has tables of its own.
    /// Otherwise the benchmark keeps the rows and index entries in the map.
    fn create_table(&self) -> Result<Option<Box<dyn table::Users + '_>>> {
        Ok(None)
    }

    /// Its own counters.
    fn counts(&self) -> EngineCounts;
}

/// An open transaction.
pub trait Writer {
    /// Adds an entry, or replaces one.
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()>;

    /// Removes an entry that exists.
    fn remove(&mut self, key: &[u8]) -> Result<()>;
}

/// A view. It shows values in place where it can, and copies them only if it must.
pub trait Reader {
    /// Visits the entry of `key`, if there is one.
    fn get(&mut self, key: &[u8], visit: Visit<'_>) -> Result<()>;

    /// Visits up to `limit` entries in order, from the key `from` on, which is not empty.
    fn scan(&mut self, from: &[u8], limit: usize, visit: Visit<'_>) -> Result<()>;
}
