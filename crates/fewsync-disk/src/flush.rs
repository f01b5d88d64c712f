//! Flush methods: InnoDB's names, as presets over four switches.

use std::fmt;
use std::str::FromStr;

/// A preset for how the data file and the log reach the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FlushMethod {
    /// Direct data where that works, and the fastest safe way for the log.
    #[default]
    Auto,
    /// Buffered and synced.
    Fsync,
    /// The same as `Fsync`, as in MariaDB.
    Littlesync,
    /// Direct and write-through.
    ODsync,
    /// Direct data, synced.
    ODirect,
    /// Direct data, synced only after the file grows. Unsafe on a device with a volatile cache.
    ODirectNoFsync,
    /// Nothing is synced. Unsafe.
    Nosync,
}

impl FlushMethod {
    /// Every method.
    pub const ALL: &[Self] = &[
        Self::Auto,
        Self::Fsync,
        Self::Littlesync,
        Self::ODsync,
        Self::ODirect,
        Self::ODirectNoFsync,
        Self::Nosync,
    ];

    /// The name that [`FromStr`] reads, in any case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Fsync => "fsync",
            Self::Littlesync => "littlesync",
            Self::ODsync => "O_DSYNC",
            Self::ODirect => "O_DIRECT",
            Self::ODirectNoFsync => "O_DIRECT_NO_FSYNC",
            Self::Nosync => "nosync",
        }
    }
}

impl fmt::Display for FlushMethod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for FlushMethod {
    type Err = UnknownName;

    fn from_str(text: &str) -> Result<Self, UnknownName> {
        UnknownName::pick("flush method", text, Self::ALL, Self::name)
    }
}

/// A name that is none of the choices.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownName(String);

impl UnknownName {
    /// The choice that `text` names in any case, or an error that lists them all.
    #[doc(hidden)]
    pub fn pick<T: Copy>(
        what: &str,
        text: &str,
        choices: &[T],
        name: fn(T) -> &'static str,
    ) -> Result<T, Self> {
        let mut all = choices.iter().copied();
        all.clone().find(|&choice| name(choice).eq_ignore_ascii_case(text)).ok_or_else(|| {
            let names: Vec<_> = all.by_ref().map(name).collect();
            Self(format!("unknown {what} {text:?}; choose from {}", names.join(", ")))
        })
    }
}

impl fmt::Display for UnknownName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UnknownName {}

/// Whether a file's I/O passes through the page cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Buffering {
    /// Always.
    On,
    /// Never, unless the file system refuses direct I/O.
    Off,
    /// Only for writes that no sync follows. A plain [`File`](crate::File) treats this as `On`.
    Auto,
}

/// When a request to sync is obeyed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SyncPolicy {
    /// Always.
    Always,
    /// Only if the file has grown since its last sync, or its I/O is not direct.
    AfterGrowth,
    /// Never.
    Never,
}

/// How one kind of file reaches the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FilePolicy {
    /// Whether I/O passes through the page cache.
    pub buffering: Buffering,
    /// Whether each write is durable when it returns.
    pub write_through: bool,
    /// When a sync is obeyed.
    pub sync: SyncPolicy,
    /// The Unix mode bits of a new file, if not the default.
    pub permissions: Option<u32>,
}

impl FilePolicy {
    /// Through the page cache, and synced on request.
    pub const BUFFERED: Self = Self {
        buffering: Buffering::On,
        write_through: false,
        sync: SyncPolicy::Always,
        permissions: None,
    };

    /// Past the page cache, and synced on request.
    pub const DIRECT: Self = Self { buffering: Buffering::Off, ..Self::BUFFERED };

    fn overridden(mut self, buffering: Option<bool>, write_through: Option<bool>) -> Self {
        if let Some(on) = buffering {
            self.buffering = if on { Buffering::On } else { Buffering::Off };
        }
        self.write_through = write_through.unwrap_or(self.write_through);
        self
    }

    fn is_safe(self) -> bool {
        self.write_through || self.sync == SyncPolicy::Always
    }
}

/// A flush method, and the four switches that override it where they are set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FlushSettings {
    /// The preset.
    pub method: FlushMethod,
    /// Whether the data file uses the page cache.
    pub data_file_buffering: Option<bool>,
    /// Whether the data file is opened with `O_DSYNC`.
    pub data_file_write_through: Option<bool>,
    /// Whether the log uses the page cache.
    pub log_file_buffering: Option<bool>,
    /// Whether the log is opened with `O_DSYNC`.
    pub log_file_write_through: Option<bool>,
}

impl From<FlushMethod> for FlushSettings {
    fn from(method: FlushMethod) -> Self {
        Self { method, ..Self::default() }
    }
}

impl FlushSettings {
    fn presets(&self) -> (FilePolicy, FilePolicy) {
        let (buffered, direct) = (FilePolicy::BUFFERED, FilePolicy::DIRECT);
        let adaptive = FilePolicy { buffering: Buffering::Auto, ..buffered };
        let through = FilePolicy { write_through: true, ..direct };
        let unsynced = FilePolicy { sync: SyncPolicy::Never, ..buffered };
        match self.method {
            FlushMethod::Auto | FlushMethod::ODirect => (direct, adaptive),
            FlushMethod::Fsync | FlushMethod::Littlesync => (buffered, buffered),
            FlushMethod::ODsync => (through, through),
            FlushMethod::ODirectNoFsync => {
                (FilePolicy { sync: SyncPolicy::AfterGrowth, ..direct }, adaptive)
            }
            FlushMethod::Nosync => (unsynced, unsynced),
        }
    }

    /// What results for data files.
    #[doc(hidden)]
    pub fn data(&self) -> FilePolicy {
        self.presets().0.overridden(self.data_file_buffering, self.data_file_write_through)
    }

    /// What results for log files.
    #[doc(hidden)]
    pub fn log(&self) -> FilePolicy {
        self.presets().1.overridden(self.log_file_buffering, self.log_file_write_through)
    }

    /// What a power cut can do under these settings, if they are not safe.
    pub fn warning(&self) -> Option<&'static str> {
        if self.method == FlushMethod::Nosync {
            Some("nosync skips syncs: a power cut can lose commits or damage the database")
        } else if !self.data().is_safe() {
            Some(
                "O_DIRECT_NO_FSYNC skips data syncs: a power cut can damage the database, \
                 unless the device has no volatile cache and the file system writes in place",
            )
        } else {
            None
        }
    }
}
