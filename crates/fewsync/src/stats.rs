use std::time::Duration;

use fewsync_disk::IoCounts;

/// Sizes now, and counts since the database was opened.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// The version of the file format.
    pub format_version: u32,
    /// Whether the data file bypasses the page cache.
    pub direct_io: bool,
    /// I/O on the data file and the root.
    pub data_io: IoCounts,
    /// I/O on the log.
    pub log_io: IoCounts,
    /// Commits that changed anything.
    pub commits: u64,
    /// Their size in the log: about that of their keys and values, without index entries.
    pub committed_bytes: u64,
    /// Memtables that were moved into the leaves.
    pub checkpoints: u64,
    /// How often a transaction had to wait, at its beginning, for a checkpoint that lagged.
    pub stalls: u64,
    /// How long those waits took together.
    pub stall_time: Duration,
    /// Blocks and block indexes that were found in the cache.
    pub cache_hits: u64,
    /// Blocks and block indexes that had to be read.
    pub cache_misses: u64,
    /// States before the newest that snapshots or cursors still hold.
    pub old_snapshots: u64,
    /// The memory that only they keep.
    pub pinned_memory_bytes: u64,
    /// How much of the data file only they and read-only openings keep.
    pub pinned_disk_bytes: u64,
    /// Old snapshots whose memtable was moved to disk.
    pub spills: u64,
    /// The size of the data file.
    pub data_file_bytes: u64,
    /// How much of that is free for reuse.
    pub free_bytes: u64,
    /// The size of the log's segments, spares included.
    pub log_file_bytes: u64,
    /// What is set aside on a nearly full disk, so that deletes can finish.
    pub reserve_bytes: u64,
    /// How much log a recovery would replay now.
    pub replay_bytes: u64,
    /// How much log is kept for the change feed. Zero if that is off.
    pub feed_bytes: u64,
    /// Memory in memtables, including those that only snapshots keep.
    pub memtable_bytes: u64,
    /// Memory in cached blocks and block indexes.
    pub cache_bytes: u64,
    /// Transactions that have begun and not ended.
    pub open_transactions: u64,
    /// How long ago the oldest of them began.
    pub oldest_transaction: Option<Duration>,
    /// Prepared transactions that await their outcome. Those of this opening count as open too.
    pub prepared_transactions: u64,
    /// How often a transaction had to wait for a lock.
    pub lock_waits: u64,
    /// Transactions that were rolled back to end a deadlock.
    pub deadlocks: u64,
    /// Roughly the memory that the locks take.
    pub lock_bytes: u64,
    /// Errors and panics in work that no caller waited for, such as checkpoints and merges.
    pub background_errors: u64,
    /// The message of one of the last of those.
    pub last_background_error: Option<String>,
}

impl Stats {
    /// For a forked child, which cannot look at the parent's figures.
    pub(crate) fn of_failure(error: &crate::Error) -> Self {
        Self {
            format_version: crate::FORMAT_VERSION,
            direct_io: false,
            data_io: IoCounts::default(),
            log_io: IoCounts::default(),
            commits: 0,
            committed_bytes: 0,
            checkpoints: 0,
            stalls: 0,
            stall_time: Duration::ZERO,
            cache_hits: 0,
            cache_misses: 0,
            old_snapshots: 0,
            pinned_memory_bytes: 0,
            pinned_disk_bytes: 0,
            spills: 0,
            data_file_bytes: 0,
            free_bytes: 0,
            log_file_bytes: 0,
            reserve_bytes: 0,
            replay_bytes: 0,
            feed_bytes: 0,
            memtable_bytes: 0,
            cache_bytes: 0,
            open_transactions: 0,
            oldest_transaction: None,
            prepared_transactions: 0,
            lock_waits: 0,
            deadlocks: 0,
            lock_bytes: 0,
            background_errors: 1,
            last_background_error: Some(error.to_string()),
        }
    }

    /// The syncs of all files.
    pub fn syncs(&self) -> u64 {
        self.data_io.syncs + self.log_io.syncs
    }

    /// The bytes written to all files for each committed byte, once any is.
    pub fn write_amplification(&self) -> Option<f64> {
        let written = (self.data_io + self.log_io).bytes_written;
        (self.committed_bytes > 0).then(|| written as f64 / self.committed_bytes as f64)
    }

    /// The share of looks at the cache that found their block, once there was any.
    pub fn cache_hit_rate(&self) -> Option<f64> {
        let looks = self.cache_hits + self.cache_misses;
        (looks > 0).then(|| self.cache_hits as f64 / looks as f64)
    }
}
