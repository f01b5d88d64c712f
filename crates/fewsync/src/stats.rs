use fewsync_disk::IoCounts;

/// Sizes now, and counts since the database was opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// Memtables that were moved into the leaves.
    pub checkpoints: u64,
    /// Old snapshots whose memtable was moved to disk.
    pub spills: u64,
    /// The size of the data file.
    pub data_file_bytes: u64,
    /// How much of that is free for reuse.
    pub free_bytes: u64,
    /// The size of the log's segments, spares included.
    pub log_file_bytes: u64,
    /// How much log a recovery would replay now.
    pub replay_bytes: u64,
    /// Memory in memtables, including those that only snapshots keep.
    pub memtable_bytes: u64,
    /// Memory in cached blocks and block indexes.
    pub cache_bytes: u64,
}
