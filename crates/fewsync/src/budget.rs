//! How the one memory budget is divided, and the sizes that follow from it.

use fewsync_disk::PAGE_BYTES;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    pub(crate) total: usize,
}

impl Budget {
    /// A memtable of this size is frozen and checkpointed.
    pub(crate) fn freeze_bytes(self) -> usize {
        self.total / 100 * 48
    }

    /// The most for the active and the frozen memtable together.
    pub(crate) fn memtable_bytes(self) -> usize {
        self.total / 4 * 3
    }

    /// This much log since the last checkpoint starts one too, which bounds recovery.
    pub(crate) fn log_bytes(self) -> u64 {
        self.total.min(1024 * MIB) as u64
    }

    /// Writers slow down when they are this close to what a checkpoint allows them.
    pub(crate) fn pausing_bytes(self) -> usize {
        (self.total / 64).min(2 * MIB)
    }

    /// What old snapshots may keep in memory before it is spilled.
    pub(crate) fn pinned_bytes(self) -> usize {
        self.total / 8
    }

    /// What memtables leave for caching, after buffers for merges, sorts and the log.
    pub(crate) fn cache_bytes(self, memtable_bytes: usize) -> usize {
        let buffers = (self.total / 6).min(16 * MIB);
        (self.total - buffers).saturating_sub(memtable_bytes).max(self.total / 16)
    }

    /// The block indexes that runs may hold outside the cache. It is their share of the smallest cache.
    pub(crate) fn pinned_index_bytes(self) -> usize {
        self.total / 24
    }

    /// What the system must have to spare for a write to go ahead: enough for merges, a checkpoint and the log.
    pub(crate) fn spare_bytes(self) -> usize {
        (self.total / 4).min(32 * MIB) + 16 * MIB
    }

    /// What a transaction's changes may take before it spills them. Under a tiny budget, a share of
    /// that would send everyday transactions the long way round.
    pub(crate) fn spill_bytes(self) -> usize {
        (self.total / 4).clamp(4 * MIB, 1024 * MIB)
    }

    /// The pieces in which a large transaction's record is staged.
    pub(crate) fn piece_bytes(self) -> usize {
        self.io_pages() * PAGE_BYTES
    }

    /// What one transaction's locks may take before it trades them for ranges.
    pub(crate) fn lock_bytes(self) -> usize {
        self.total / 16
    }

    /// What the keys of recent commits may take before they are summed up as ranges.
    pub(crate) fn recent_commit_bytes(self) -> usize {
        self.total / 16
    }

    pub(crate) fn dead_span_bytes(self) -> usize {
        self.total / 64
    }

    /// A head of this size, which is still quick to sort, becomes a run.
    pub(crate) fn head_bytes(self) -> usize {
        (self.total / 16).min(384 * KIB)
    }

    /// The largest merge of memtable runs. It doubles their memory, and the writer may wait for it.
    /// It lets 64 heads become one run, without which a large memtable has eight times the layers.
    pub(crate) fn memtable_merge_bytes(self) -> usize {
        (self.total / 16).min(32 * MIB)
    }

    /// The size at which leaves are cut. They split at twice this and join at a quarter.
    pub(crate) fn leaf_bytes(self) -> u64 {
        (self.total / 8).min(4 * MIB) as u64
    }

    /// What a backup gathers in memory for each of its files.
    pub(crate) fn pack_bytes(self) -> usize {
        (self.total / 4).min(32 * MIB)
    }

    /// What a merge reads of one run at a time, and half of what it writes.
    pub(crate) fn io_pages(self) -> usize {
        (self.total / 256).clamp(16 * KIB, 256 * KIB) / PAGE_BYTES
    }

    /// Whether writes to the data file may each have a huge page to come from.
    pub(crate) fn affords_huge_pages(self) -> bool {
        self.total >= 64 * MIB
    }

    /// The most threads that a sort has memory for.
    pub(crate) fn sort_threads(self) -> usize {
        (self.total / (16 * MIB)).clamp(1, 8)
    }

    /// How many indexes are sorted in one pass over a table.
    pub(crate) fn sorts_at_once(self) -> usize {
        (self.total / (4 * MIB)).clamp(1, 4)
    }

    /// What each of `sorters` may keep in memory as runs.
    pub(crate) fn sort_bytes(self, sorters: usize) -> usize {
        (self.total / 2 / sorters).min(256 * MIB)
    }

    /// How many runs each of `threads` may read at once.
    pub(crate) fn sort_fan_in(self, threads: usize) -> usize {
        (self.total / 3 / threads / (self.io_pages() * PAGE_BYTES)).clamp(4, 256)
    }
}
