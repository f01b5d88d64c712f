//! Gathers the statistics.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::Engine;
use crate::Stats;
use crate::leaves::objects_of;

/// The times that a writer had to wait for a checkpoint.
#[derive(Default)]
pub(super) struct Stalls {
    count: AtomicU64,
    nanoseconds: AtomicU64,
}

/// It is counted when it is dropped.
pub(super) struct Stall<'a> {
    stalls: &'a Stalls,
    began: Instant,
    _span: tracing::Span,
}

impl Stalls {
    pub(super) fn begin(&self) -> Stall<'_> {
        Stall { stalls: self, began: Instant::now(), _span: tracing::debug_span!("stall") }
    }
}

impl Drop for Stall<'_> {
    fn drop(&mut self) {
        self.stalls.count.fetch_add(1, Relaxed);
        self.stalls.nanoseconds.fetch_add(self.began.elapsed().as_nanos() as u64, Relaxed);
    }
}

impl Engine {
    /// All but the figures of transactions, which the layer above adds.
    pub(crate) fn stats(&self) -> Stats {
        let (store, log) = (self.store(), self.log.stats());
        let (free_bytes, pinned_disk_bytes) = (store.free_bytes(), self.pinned_disk_bytes());
        let (cache_hits, cache_misses) = store.cache.hits_and_misses();
        let old_snapshots = self.older_pins().len() as u64;
        let reserve_bytes = store.reserve.bytes();
        let (own_errors, last_error) = self.errors.summary();
        let state = self.state.lock();
        Stats {
            format_version: crate::FORMAT_VERSION,
            direct_io: store.file.is_direct(),
            data_io: self.data_volume.counts(),
            log_io: self.log_volume.counts(),
            commits: state.commits,
            committed_bytes: log.end - self.opened_at,
            checkpoints: state.checkpoints,
            stalls: self.stalls.count.load(Relaxed),
            stall_time: Duration::from_nanos(self.stalls.nanoseconds.load(Relaxed)),
            cache_hits,
            cache_misses,
            old_snapshots,
            pinned_memory_bytes: if old_snapshots > 0 {
                self.pinned_bytes(&state) as u64
            } else {
                0
            },
            pinned_disk_bytes,
            spills: state.spills,
            data_file_bytes: store.file.size(),
            free_bytes,
            log_file_bytes: log.file_bytes,
            reserve_bytes,
            replay_bytes: log.end - state.log_start,
            feed_bytes: self.feed_bytes,
            memtable_bytes: store.pool.memtable_bytes() as u64,
            cache_bytes: store.cache.bytes(),
            open_transactions: 0,
            oldest_transaction: None,
            lock_waits: 0,
            deadlocks: 0,
            lock_bytes: 0,
            background_errors: own_errors + log.background_errors,
            last_background_error: last_error.or(log.last_background_error),
        }
    }

    /// What only old snapshots keep of the data file.
    pub(super) fn pinned_disk_bytes(&self) -> u64 {
        let views: Vec<_> = self.older_pins().iter().filter_map(|pin| pin.view().ok()).collect();
        if views.is_empty() {
            return 0;
        }
        // All are held at once, so no two objects end at the same page.
        let (current, mut bases) =
            (self.base(), Vec::from_iter(views.iter().map(|v| v.base.get())));
        bases.sort_by_key(Arc::as_ptr);
        bases.dedup_by_key(|base| Arc::as_ptr(base));
        let mut seen: HashSet<_> = objects_of(&current.directory).map(|o| o.space.end()).collect();
        let layers = views.iter().flat_map(|view| view.memtable.values());
        let spilled = layers.flat_map(|changes| &changes.layers).flat_map(|layer| &layer.run);
        let all = bases.iter().flat_map(|base| objects_of(&base.directory));
        let all = all.chain(spilled.flat_map(|run| run.objects()));
        all.filter(|object| seen.insert(object.space.end())).map(|object| object.bytes()).sum()
    }

    /// Ends a checkpoint's span with an event that has the running totals.
    pub(super) fn trace_stats(&self) {
        if tracing::enabled!(tracing::Level::INFO) {
            let stats = self.stats();
            tracing::info!(
                syncs = stats.syncs(),
                stalls = stats.stalls,
                cache_hits = stats.cache_hits,
                cache_misses = stats.cache_misses,
                write_amplification = stats.write_amplification(),
                old_snapshots = stats.old_snapshots,
                pinned_memory_bytes = stats.pinned_memory_bytes,
                pinned_disk_bytes = stats.pinned_disk_bytes,
                "checkpoint done"
            );
        }
    }
}
