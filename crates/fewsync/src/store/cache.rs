//! Verified blocks and block indexes, in whatever memory the memtables leave.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fewsync_disk::PAGE_BYTES;
use fewsync_disk::sync::Mutex;
use quick_cache::sync::DefaultLifecycle;
use quick_cache::{OptionsBuilder, Weighter};

use super::{Block, BlockIndex};
use crate::ids::ObjectId;
use crate::striped::StripedSum;

/// The cache's own slot, the reference count and the allocator's headers.
const ENTRY_OVERHEAD: usize = 160;

type Map<K, V> = quick_cache::sync::Cache<K, V, ByBytes, BuildHasherDefault<IdHasher>>;

pub(crate) struct Cache {
    pub(crate) blocks: Map<(ObjectId, usize), Arc<Block>>,
    pub(crate) indexes: Map<ObjectId, Arc<BlockIndex>>,
    /// Cached blocks that were found through their runs.
    pub(crate) shortcut_hits: StripedSum,
    /// The indexes that their runs hold, and the most that they may.
    pinned_bytes: AtomicUsize,
    pinned_limit: usize,
    /// How many runs have each id. A read-only opening decodes a run anew for each root that has it.
    runs: Mutex<HashMap<ObjectId, usize, BuildHasherDefault<IdHasher>>>,
}

impl Cache {
    pub(crate) fn new(bytes: usize, pinned_limit: usize) -> Self {
        let shards = (bytes >> 24).clamp(1, 16).next_power_of_two();
        let (blocks, indexes) = (map(bytes, shards), map(bytes, 1));
        let shortcut_hits = StripedSum::default();
        let cache = Self {
            blocks,
            indexes,
            shortcut_hits,
            pinned_bytes: 0.into(),
            pinned_limit,
            runs: Mutex::default(),
        };
        cache.resize(bytes);
        cache
    }

    /// Indexes come first, up to two thirds: without its index a block costs two reads.
    pub(crate) fn resize(&self, bytes: usize) {
        let pinned = self.pinned_bytes.load(Relaxed);
        self.indexes.set_capacity((bytes / 3 * 2).saturating_sub(pinned) as u64);
        let rest = bytes.saturating_sub(pinned) as u64;
        self.blocks.set_capacity(rest.saturating_sub(self.indexes.weight()));
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.blocks.weight() + self.indexes.weight() + self.pinned_bytes.load(Relaxed) as u64
    }

    /// Counts an index that its run will hold, and says whether there was room for it.
    pub(crate) fn try_pin(&self, index: &BlockIndex) -> bool {
        let add =
            |old: usize| Some(old + index.memory_bytes()).filter(|new| *new <= self.pinned_limit);
        self.pinned_bytes.try_update(Relaxed, Relaxed, add).is_ok()
    }

    pub(crate) fn unpin(&self, index: &BlockIndex) {
        self.pinned_bytes.fetch_sub(index.memory_bytes(), Relaxed);
    }

    /// How often a block or an index was found, and how often not.
    pub(crate) fn hits_and_misses(&self) -> (u64, u64) {
        let hits = self.blocks.hits() + self.indexes.hits() + self.shortcut_hits.sum();
        (hits, self.blocks.misses() + self.indexes.misses())
    }

    pub(crate) fn add_run(&self, run: ObjectId) {
        *self.runs.lock().entry(run).or_default() += 1;
    }

    /// Undoes [`add_run`](Self::add_run). The last run with this id takes its parts out of the cache.
    pub(crate) fn forget(&self, run: ObjectId, blocks: usize) {
        let mut runs = self.runs.lock();
        if let Some(count @ 2..) = runs.remove(&run) {
            runs.insert(run, count - 1);
            return;
        }
        drop(runs);
        self.indexes.remove(&run);
        if !self.blocks.is_empty() {
            (0..blocks).for_each(|number| _ = self.blocks.remove(&(run, number)));
        }
    }
}

fn map<K: Eq + Hash, V: Clone>(bytes: usize, shards: usize) -> Map<K, V>
where
    ByBytes: Weighter<K, V>,
{
    let options = OptionsBuilder::new()
        .shards(shards)
        .estimated_items_capacity(bytes / PAGE_BYTES)
        .weight_capacity(bytes as u64)
        .build()
        .expect("both capacities are set");
    Map::with_options(options, ByBytes, BuildHasherDefault::new(), DefaultLifecycle::default())
}

#[derive(Clone)]
pub(crate) struct ByBytes;

impl<K> Weighter<K, Arc<Block>> for ByBytes {
    fn weight(&self, _: &K, block: &Arc<Block>) -> u64 {
        (block.len() + ENTRY_OVERHEAD) as u64
    }
}

impl<K> Weighter<K, Arc<BlockIndex>> for ByBytes {
    fn weight(&self, _: &K, index: &Arc<BlockIndex>) -> u64 {
        (index.memory_bytes() + ENTRY_OVERHEAD) as u64
    }
}

/// Has no random state, so that a seeded test makes the same reads on every run.
#[derive(Default)]
pub(crate) struct IdHasher(u64);

impl Hasher for IdHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|byte| self.write_u64((*byte).into()));
    }

    fn write_u64(&mut self, number: u64) {
        let product = u128::from(self.0 ^ number) * 0x9e37_79b9_7f4a_7c15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    fn write_usize(&mut self, number: usize) {
        self.write_u64(number as u64);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
