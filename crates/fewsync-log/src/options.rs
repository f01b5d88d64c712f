use std::path::Path;

use fewsync_disk::{FilePolicy, FlushSettings, PAGE_BYTES, Result, Volume};

use crate::segment::{MAX_SEGMENT_BYTES, MIN_SEGMENT_BYTES};
use crate::{Log, Position};

/// How to open a [`Log`].
#[derive(Clone, Debug)]
#[must_use]
pub struct LogOptions {
    pub(crate) volume: Volume,
    pub(crate) policy: FilePolicy,
    pub(crate) create: bool,
    pub(crate) read_only: bool,
    pub(crate) start: Position,
    pub(crate) segment_bytes: u64,
    pub(crate) spare_bytes: u64,
    pub(crate) background_thread: bool,
}

impl Default for LogOptions {
    fn default() -> Self {
        Self {
            volume: Volume::default(),
            policy: FlushSettings::default().log(),
            create: true,
            read_only: false,
            start: Position::START,
            segment_bytes: MAX_SEGMENT_BYTES,
            spare_bytes: 4 * MAX_SEGMENT_BYTES,
            background_thread: true,
        }
    }
}

impl LogOptions {
    /// The defaults: the real disk, safe flushing, and creation if there is no log.
    pub fn new() -> Self {
        Self::default()
    }

    /// The disk to use.
    pub fn volume(self, volume: Volume) -> Self {
        Self { volume, ..self }
    }

    /// The flush method and switches. Only those for the log apply.
    pub fn flush(self, settings: FlushSettings) -> Self {
        Self { policy: settings.log(), ..self }
    }

    /// Whether to make a log where there is none.
    pub fn create(self, create: bool) -> Self {
        Self { create, ..self }
    }

    /// Whether to write nothing at all, not even to recover.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Where the records that are still wanted begin. It must be a durable record boundary, and no
    /// earlier than any position given to [`Log::release`].
    pub fn start(self, start: Position) -> Self {
        Self { start, ..self }
    }

    /// The size that segments grow to, from 64 KiB up to the default of 16 MiB.
    pub fn segment_bytes(self, bytes: u64) -> Self {
        let bytes = bytes.clamp(MIN_SEGMENT_BYTES, MAX_SEGMENT_BYTES);
        Self { segment_bytes: bytes.next_multiple_of(PAGE_BYTES as u64), ..self }
    }

    /// How much released space to keep for reuse: 64 MiB by default, and at least one segment.
    pub fn spare_bytes(self, spare_bytes: u64) -> Self {
        Self { spare_bytes, ..self }
    }

    /// Whether a thread prepares segments and syncs each second. Without it the caller does both,
    /// through [`Log::maintain`] and [`Log::commit`].
    pub fn background_thread(self, background_thread: bool) -> Self {
        Self { background_thread, ..self }
    }

    /// Opens the log in `dir`, which must exist, and recovers it. The log's files are named `log.*`.
    /// The caller holds the directory's [lock](Volume::lock).
    pub fn open(self, dir: impl AsRef<Path>) -> Result<Log> {
        Log::open(dir.as_ref(), self)
    }
}
