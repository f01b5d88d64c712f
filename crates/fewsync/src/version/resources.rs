use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use crate::lsm::dead_spans::DeadSpans;
use crate::lsm::leaves::{DEVICE_READ_HEAT, Leaf};
use crate::lsm::memtable::TaskQueue;
use crate::signal::Signal;
use crate::store::Store;

/// What every version of a database shares: the store, and the means by which readers and writers
/// ask the background thread for work.
pub(crate) struct Resources {
    pub(crate) store: Arc<Store>,
    pub(crate) dead_spans: DeadSpans,
    /// Full heads that are to become runs.
    pub(crate) sealings: TaskQueue,
    /// Merges of memtable layers.
    pub(crate) merges: TaskQueue,
    /// Wakes the background thread.
    pub(crate) signal: Signal,
    /// Readers have lost enough time on some leaf to pay for merging it.
    pub(crate) has_hot_leaf: AtomicBool,
    /// The time that scans have lost to the active memtable's layers, in rough nanoseconds.
    pub(crate) memtable_heat: AtomicU64,
    /// The memtables of concurrent transactions. They draw on the pool, but no spill frees them.
    pub(crate) private_bytes: AtomicUsize,
}

impl Resources {
    pub(crate) fn new(store: Arc<Store>) -> Arc<Self> {
        Arc::new(Self {
            dead_spans: DeadSpans::new(store.budget.dead_span_bytes()),
            store,
            sealings: TaskQueue::default(),
            merges: TaskQueue::default(),
            signal: Signal::default(),
            has_hot_leaf: false.into(),
            memtable_heat: 0.into(),
            private_bytes: 0.into(),
        })
    }

    /// The heat at which a checkpoint is worth its cost to the readers. That includes reading what
    /// is cached again, since the deltas that it leaves will get their leaves merged.
    pub(crate) fn memtable_heat_limit(&self) -> u64 {
        let cached_pages = self.store.cache.bytes() / fewsync_disk::PAGE_BYTES as u64;
        20_000_000 + 30 * self.store.pool.memtable_bytes() as u64 + cached_pages * DEVICE_READ_HEAT
    }

    /// Charges a leaf for work that one run in its place would have spared a reader.
    pub(super) fn charge_leaf(&self, leaf: &Leaf, nanoseconds: u64) {
        if nanoseconds > 0 && leaf.add_heat(nanoseconds) {
            self.has_hot_leaf.store(true, Ordering::Relaxed);
            self.signal.raise();
        }
    }

    pub(super) fn charge_memtable(&self, nanoseconds: u64) {
        // The limit moves, so the thread is asked to look at it now and then.
        const LOOK_EVERY: u64 = 1 << 24;
        if nanoseconds > 0
            && self.memtable_heat.fetch_add(nanoseconds, Ordering::Relaxed) % LOOK_EVERY
                + nanoseconds
                >= LOOK_EVERY
        {
            self.signal.raise();
        }
    }
}
