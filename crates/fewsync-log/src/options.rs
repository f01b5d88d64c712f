use std::path::Path;

use fewsync_disk::{FilePolicy, FlushSettings, PAGE_BYTES, Result, Volume};

use crate::segment::{MAX_SEGMENT_BYTES, MIN_SEGMENT_BYTES};
use crate::{Follow, Host, Log};

/// How to open a [`Log`].
#[derive(Clone, Debug)]
#[must_use]
pub struct LogOptions {
    pub(crate) volume: Volume,
    pub(crate) policy: FilePolicy,
    pub(crate) create: bool,
    pub(crate) read_only: bool,
    pub(crate) host: Option<Host>,
    pub(crate) follow: Option<Follow>,
    pub(crate) segment_bytes: u64,
    pub(crate) spare_bytes: u64,
    pub(crate) background_threads: bool,
}

impl Default for LogOptions {
    fn default() -> Self {
        Self {
            volume: Volume::default(),
            policy: FlushSettings::default().log(),
            create: true,
            read_only: false,
            host: None,
            follow: None,
            segment_bytes: MAX_SEGMENT_BYTES,
            spare_bytes: 2 * MAX_SEGMENT_BYTES,
            background_threads: true,
        }
    }
}

impl LogOptions {
    /// The defaults: the real disk, safe flushing, and creation if there is no log.
    pub fn new() -> Self {
        Self::default()
    }

    /// The disk to use.
    #[doc(hidden)]
    pub fn volume(self, volume: Volume) -> Self {
        Self { volume, ..self }
    }

    /// The flush method and switches. Only those for the log apply.
    pub fn flush(self, settings: impl Into<FlushSettings>) -> Self {
        Self { policy: settings.into().log(), ..self }
    }

    /// Whether to make a log where there is none.
    pub fn create(self, create: bool) -> Self {
        Self { create, ..self }
    }

    /// Whether to write nothing at all, not even to recover. After a crash such a log shows every
    /// whole batch, even one that was never synced and that a power cut may still take back.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// For fewsync's engine, which holds the directory and its lock, and stores where the log starts.
    #[doc(hidden)]
    pub fn hosted(self, host: Host) -> Self {
        Self { host: Some(host), ..self }
    }

    /// Opens a hosted log read-only, where another process may be writing it.
    #[doc(hidden)]
    pub fn following(self, follow: Follow) -> Self {
        Self { follow: Some(follow), read_only: true, ..self }
    }

    /// The size that segments grow to, from 64 KiB up to the default of 128 MiB.
    pub fn segment_bytes(self, bytes: u64) -> Self {
        let bytes = bytes.clamp(MIN_SEGMENT_BYTES, MAX_SEGMENT_BYTES);
        Self { segment_bytes: bytes.next_multiple_of(PAGE_BYTES as u64), ..self }
    }

    /// How much dropped space to keep for reuse: 256 MiB by default, and at least one segment.
    pub fn spare_bytes(self, spare_bytes: u64) -> Self {
        Self { spare_bytes, ..self }
    }

    /// Whether threads prepare segments, write streams and sync each second. Without them, all I/O
    /// is done in the caller's calls, [`Log::maintain`] among them, and even a future blocks.
    pub fn background_threads(self, background_threads: bool) -> Self {
        Self { background_threads, ..self }
    }

    /// Opens the log in `dir`, and recovers it. It locks the directory, and its files are named `log.*`.
    pub fn open(self, dir: impl AsRef<Path>) -> Result<Log> {
        Log::open_with(dir.as_ref(), self)
    }
}
