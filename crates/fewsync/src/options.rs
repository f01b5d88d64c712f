use std::time::Duration;

use fewsync_disk::{FilePolicy, FlushMethod, FlushSettings, Volume};
use fewsync_log::Durability;

use crate::limits::{self, MAX_FEED_BYTES, MAX_TRANSACTION_BYTES, MIN_MEMORY_BYTES};
use crate::{Error, ErrorKind, Result};

/// Opens a new database that is filled from elsewhere.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Draft {
    /// The family id of the database whose backup it is restored from.
    pub(crate) family_id: Option<u64>,
}

/// How to open a [`Database`](crate::Database). Only [`feed_bytes`](Self::feed_bytes) is stored, so each opening
/// may choose the rest afresh.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) memory_bytes: usize,
    has_budget: bool,
    pub(crate) durability: Durability,
    pub(crate) flush: FlushSettings,
    pub(crate) create: bool,
    pub(crate) read_only: bool,
    pub(crate) transaction_bytes: Option<usize>,
    pub(crate) spill_bytes: Option<usize>,
    pub(crate) lock_timeout: Duration,
    pub(crate) volume: Volume,
    pub(crate) background_threads: bool,
    pub(crate) feed_bytes: Option<u64>,
    pub(crate) draft: Option<Draft>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            memory_bytes: 64 << 20,
            has_budget: false,
            durability: Durability::Durable,
            flush: FlushSettings::default(),
            create: true,
            read_only: false,
            transaction_bytes: None,
            spill_bytes: None,
            lock_timeout: Duration::from_secs(50),
            volume: Volume::default(),
            background_threads: true,
            feed_bytes: None,
            draft: None,
        }
    }
}

impl Options {
    /// The defaults: 64 MiB of memory besides the page cache, durable commits, and creation if there is no database.
    pub fn new() -> Self {
        Self::default()
    }

    /// The one budget for the cache, memtables, block indexes and merges.
    ///
    /// Without this call the budget is 64 MiB, and the data file also uses the kernel's page cache, so
    /// reads profit from whatever memory is free. With it, the default flush method bypasses that cache.
    pub fn memory_bytes(self, memory_bytes: usize) -> Self {
        Self { memory_bytes, has_budget: true, ..self }
    }

    /// The level of a commit whose transaction does not set its own.
    pub fn durability(self, durability: Durability) -> Self {
        Self { durability, ..self }
    }

    /// A [`FlushMethod`](crate::FlushMethod), or [`FlushSettings`] with switches over one.
    pub fn flush(self, flush: impl Into<FlushSettings>) -> Self {
        Self { flush: flush.into(), ..self }
    }

    /// Whether to make the directory and the database if there is none.
    pub fn create(self, create: bool) -> Self {
        Self { create, ..self }
    }

    /// Whether to write nothing at all. Any number of such openings may read beside one writer, in
    /// any process. Each sees the commits that were durable when it opened, until it
    /// [catches up](crate::Database::catch_up).
    ///
    /// That needs 64-bit Linux. Elsewhere, read-only openings and a writer keep each other out.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// A cap on the keys and values that one transaction writes. Without one, only the disk sets a limit.
    pub fn transaction_bytes(self, transaction_bytes: usize) -> Self {
        Self { transaction_bytes: Some(transaction_bytes), ..self }
    }

    /// The memory at which a transaction spills, for tests that want that to happen often.
    #[doc(hidden)]
    pub fn spill_bytes(self, spill_bytes: usize) -> Self {
        Self { spill_bytes: Some(spill_bytes.max(1)), ..self }
    }

    /// How long a transaction waits for one lock, unless it sets its own time: 50 seconds by default.
    pub fn lock_timeout(self, lock_timeout: Duration) -> Self {
        Self { lock_timeout, ..self }
    }

    /// Turns the [change feed](crate::Feed) on, or with zero off. It keeps at least this much of
    /// the newest commits, and the log grows by as much.
    ///
    /// This is stored, so an opening that leaves it out, such as the command line's, keeps the feed.
    pub fn feed_bytes(self, feed_bytes: u64) -> Self {
        Self { feed_bytes: Some(feed_bytes), ..self }
    }

    /// The disk to use, such as a simulated one for crash tests.
    #[doc(hidden)]
    pub fn volume(self, volume: Volume) -> Self {
        Self { volume, ..self }
    }

    /// Whether threads do the background work. Without them a writer does what it cannot go on
    /// without, [`Database::maintain`](crate::Database::maintain) does the rest, and nothing syncs on a timer.
    pub fn background_threads(self, background_threads: bool) -> Self {
        Self { background_threads, ..self }
    }

    /// How the data file and the root reach the device.
    pub(crate) fn data_policy(&self) -> FilePolicy {
        let mut flush = self.flush;
        if !self.has_budget && flush.method == FlushMethod::Auto {
            flush.data_file_buffering.get_or_insert(true);
        }
        flush.data()
    }

    pub(crate) fn may_create(&self) -> bool {
        self.create && !self.read_only
    }

    pub(crate) fn has_threads(&self) -> bool {
        self.background_threads && !self.read_only
    }

    pub(crate) fn check_limits(&self) -> Result<()> {
        if self.memory_bytes < MIN_MEMORY_BYTES {
            let bytes = self.memory_bytes;
            let message = format!(
                "a memory budget of {bytes} bytes is under the minimum of {MIN_MEMORY_BYTES}"
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }
        limits::check(
            "a transaction cap",
            self.transaction_bytes.unwrap_or(0),
            MAX_TRANSACTION_BYTES,
        )?;
        if let Some(bytes) = self.feed_bytes.filter(|bytes| *bytes > MAX_FEED_BYTES) {
            let message =
                format!("a change feed of {bytes} bytes is over the limit of {MAX_FEED_BYTES}");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        Ok(())
    }
}
