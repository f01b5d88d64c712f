use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use super::{FilterHints, Version};
use crate::ids::{Seq, TreeId};
use crate::lsm::dead_spans::DeadSpans;
use crate::lsm::leaves::{DEVICE_READ_HEAT, Leaf};
use crate::lsm::memtable::TaskQueue;
use crate::signal::Signal;
use crate::store::Store;
use crate::striped::StripedSum;

/// Beyond this many layers, their heat counts more and more times over. Layers that are too large to
/// merge pile up, and only a checkpoint then keeps reads from getting slower with the budget.
const USUAL_LAYERS: u64 = 8;

/// What every version of a database shares: the store, and the means by which readers and writers
/// ask the background thread for work.
pub(crate) struct Resources {
    pub(crate) store: Arc<Store>,
    pub(crate) dead_spans: DeadSpans,
    pub(crate) filter_hints: Arc<FilterHints>,
    /// Full heads that are to become runs.
    pub(crate) sealings: TaskQueue,
    /// Merges of memtable layers.
    pub(crate) merges: TaskQueue,
    /// Wakes the background thread.
    pub(crate) signal: Signal,
    /// Readers have lost enough time on some leaf to pay for merging it.
    pub(crate) has_hot_leaf: AtomicBool,
    /// The time that readers have lost to the active memtable's layers, in rough nanoseconds.
    memtable_heat: StripedSum,
    /// The sequence number at which the active memtable began.
    frozen_at: AtomicU64,
    /// The memtables of concurrent transactions. They draw on the pool, but no spill frees them.
    pub(crate) private_bytes: AtomicUsize,
    /// What the holder of the write lock has added to the shared memtable, and has not committed.
    pub(crate) uncommitted_bytes: AtomicUsize,
}

impl Resources {
    pub(crate) fn new(store: Arc<Store>) -> Arc<Self> {
        Arc::new(Self {
            dead_spans: DeadSpans::new(store.budget.dead_span_bytes()),
            store,
            filter_hints: Arc::default(),
            sealings: TaskQueue::default(),
            merges: TaskQueue::default(),
            signal: Signal::default(),
            has_hot_leaf: false.into(),
            memtable_heat: StripedSum::default(),
            frozen_at: 0.into(),
            private_bytes: 0.into(),
            uncommitted_bytes: 0.into(),
        })
    }

    /// Whether a checkpoint is worth its cost to the readers. That includes writing what is cached
    /// again, since the deltas that it leaves will get their leaves merged.
    pub(crate) fn memtable_is_hot(&self) -> bool {
        let (heat, least) = (self.memtable_heat.sum(), 20_000_000);
        let cached_pages = || self.store.cache.bytes() / fewsync_disk::PAGE_BYTES as u64;
        let writing = 30 * self.store.pool.memtable_bytes() as u64;
        heat >= least && heat >= least + writing + cached_pages() * DEVICE_READ_HEAT
    }

    pub(crate) fn note_freeze(&self, seq: Seq) {
        self.frozen_at.store(seq.0, Ordering::Relaxed);
        self.memtable_heat.clear();
    }

    /// Charges a leaf for work that one run in its place would have spared a reader.
    pub(super) fn charge_leaf(&self, leaf: &Leaf, nanoseconds: u64) {
        if nanoseconds > 0 && leaf.add_heat(nanoseconds) {
            self.has_hot_leaf.store(true, Ordering::Relaxed);
            self.signal.raise();
        }
    }

    /// Charges the memtable for a read of `tree` that spent `nanoseconds` on each of its layers.
    #[inline]
    pub(super) fn charge_memtable(&self, version: &Version, tree: TreeId, nanoseconds: u64) {
        // The limit moves, so the thread is asked to look at it now and then.
        const LOOK_EVERY: u64 = 1 << 24;
        let layers = version.memtable.get(&tree).map_or(0, |changes| changes.layers.len() as u64);
        // No checkpoint would help a reader of an older memtable.
        if layers == 0 || version.seq.0 < self.frozen_at.load(Ordering::Relaxed) {
            return;
        }
        let heat = layers * nanoseconds * (1 + layers.saturating_sub(USUAL_LAYERS).pow(2) / 4);
        if self.memtable_heat.add(heat) % LOOK_EVERY + heat >= LOOK_EVERY {
            self.store.note_reader();
            self.signal.raise();
        }
    }
}
