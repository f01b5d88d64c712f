//! Gathers the statistics.

use super::Engine;
use crate::Stats;

impl Engine {
    /// All but the figures of transactions, which the layer above adds.
    pub(crate) fn stats(&self) -> Stats {
        let (store, log) = (self.store(), self.log().stats());
        let (free_bytes, pinned_disk_bytes) =
            (store.free_bytes(), self.maintenance.pinned_disk_bytes());
        let (cache_hits, cache_misses) = store.cache.hits_and_misses();
        let old_snapshots = self.parts().versions.older().len() as u64;
        let reserve_bytes = store.reserve.bytes();
        let (own_errors, last_error) = self.errors.summary();
        let throttle = &self.parts().throttle;
        let (counts, (stalls, stall_time)) = (throttle.counts(), throttle.stalls());
        Stats {
            format_version: crate::FORMAT_VERSION,
            direct_io: store.file.is_direct(),
            data_io: self.data_volume.counts(),
            log_io: self.log_volume.counts(),
            commits: self.pipeline.commits(),
            committed_bytes: log.end - self.opened_at,
            checkpoints: counts.checkpoints,
            stalls,
            stall_time,
            cache_hits,
            cache_misses,
            old_snapshots,
            pinned_memory_bytes: if old_snapshots > 0 { throttle.pinned_bytes() as u64 } else { 0 },
            pinned_disk_bytes,
            spills: self.maintenance.spilled_snapshots(),
            data_file_bytes: store.file.size(),
            free_bytes,
            log_file_bytes: log.file_bytes,
            reserve_bytes,
            replay_bytes: log.end - counts.replay_start,
            feed_bytes: self.feed_bytes,
            memtable_bytes: store.pool.memtable_bytes() as u64,
            cache_bytes: store.cache.bytes(),
            open_transactions: 0,
            oldest_transaction: None,
            prepared_transactions: 0,
            lock_waits: 0,
            deadlocks: 0,
            lock_bytes: 0,
            background_errors: own_errors + log.background_errors,
            last_background_error: last_error.or(log.last_background_error),
        }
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
