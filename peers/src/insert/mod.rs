//! The benchmark's table and indexes, on any ordered key-value store.

mod encoding;
mod session;
mod sort;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use fewsync::Durability;
use fewsync_bench::insert::{Connection, Engine};
use fewsync_bench::{EngineCounts, Result};
use serde_json::{Map, Value};

pub use encoding::Bytes;

use crate::ticker::Ticker;
use crate::{Outcome, attempt};

/// A client's table is tree 0, and its indexes follow.
pub const TABLE: usize = 0;
pub const TREES: usize = 4;

/// One transaction's changes, by tree. A key is put once and deleted once, and the table's ascend.
#[derive(Default)]
pub struct Changes {
    pub puts: [Vec<(Bytes, Bytes)>; TREES],
    pub deletes: [Vec<Bytes>; TREES],
}

pub type Visit<'a> = &'a mut dyn FnMut(&[u8], &[u8]);

pub trait Store: Sized + Send + Sync + 'static {
    type Tree: Send + Sync;

    fn open(dir: &Path, memory_bytes: usize) -> Outcome<Self>;

    /// A JSON object, with at least `engine`, `version` and `page_cache`.
    fn settings(&self) -> Value;

    /// Opens or creates a tree.
    fn tree(&self, name: &str, is_table: bool) -> Outcome<Self::Tree>;

    fn write(&self, trees: &[Self::Tree], changes: &Changes, durable: bool) -> Outcome;

    /// Fills an empty index with ascending keys, durably.
    fn load(&self, tree: &Self::Tree, keys: impl Iterator<Item = Outcome<Bytes>>) -> Outcome;

    fn scan(&self, tree: &Self::Tree, from: &[u8], limit: usize, visit: Visit<'_>) -> Outcome;

    fn last(&self, tree: &Self::Tree, visit: Visit<'_>) -> Outcome;

    /// The keys ascend.
    fn get_many(&self, tree: &Self::Tree, keys: &[Bytes], visit: Visit<'_>) -> Outcome;

    /// Makes every commit so far durable.
    fn sync(&self) -> Outcome;

    fn settle(&self) -> Outcome {
        self.sync()
    }
}

struct KvEngine<S> {
    ticker: Ticker,
    store: Arc<S>,
    dir: PathBuf,
    memory_bytes: usize,
    durability: Durability,
    tables: std::sync::Mutex<std::collections::BTreeMap<usize, Arc<session::Table>>>,
}

pub fn open<S: Store>(
    dir: &Path,
    memory_bytes: usize,
    durability: Durability,
) -> Result<Box<dyn Engine>> {
    let store = Arc::new(attempt(|| S::open(dir, memory_bytes))?);
    let ticking = Arc::clone(&store);
    let (ticker, tables) = (Ticker::start(move || ticking.sync()), Default::default());
    Ok(Box::new(KvEngine { ticker, store, dir: dir.into(), memory_bytes, durability, tables }))
}

/// Adds what every peer reports.
pub fn described(
    mut settings: Value,
    memory_bytes: usize,
    durability: Durability,
) -> Map<String, Value> {
    settings["memory_bytes"] = memory_bytes.into();
    settings["durability"] = durability.name().into();
    crate::object(settings)
}

impl<S: Store> Engine for KvEngine<S> {
    fn settings(&self) -> Map<String, Value> {
        described(self.store.settings(), self.memory_bytes, self.durability)
    }

    fn connect(&self, client: usize) -> Result<Box<dyn Connection + '_>> {
        Ok(Box::new(attempt(|| session::Session::new(self, client))?))
    }

    fn settle(&self) -> Result<()> {
        attempt(|| self.store.settle())
    }

    fn clean_up(&self) -> Result<()> {
        attempt(|| self.ticker.check())
    }

    /// Even RocksDB, which allows it, is quicker without on a machine with few cores.
    fn overlaps_writes(&self) -> bool {
        false
    }

    fn directory(&self) -> Option<&Path> {
        Some(&self.dir)
    }

    fn counts(&self) -> EngineCounts {
        EngineCounts::observed(&self.dir)
    }
}
