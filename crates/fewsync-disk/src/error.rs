use std::fmt;
use std::io;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The result of a storage operation.
pub type Result<T> = std::result::Result<T, Error>;

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The system refused or failed a call.
    Io,
    /// There is no such file or directory.
    NotFound,
    /// The name is taken.
    AlreadyExists,
    /// The disk or a quota is full.
    Full,
    /// A sync failed. What it covered may or may not be durable, and no later sync can tell.
    SyncFailed,
    /// Stored bytes are not what was written.
    Damaged,
    /// The file needs a newer version of fewsync.
    Unsupported,
    /// Another process, or another handle in this one, holds the lock.
    InUse,
    /// A write was asked of something opened read-only.
    ReadOnly,
    /// An argument does not fit, such as a directory that holds something else.
    Invalid,
    /// A request lies outside a stated limit.
    Limit,
    /// The log has been closed.
    Closed,
    /// The records were dropped from the front of the log.
    Dropped,
    /// The records were cut from the end of the log.
    Cut,
    /// No record of the log begins at the position.
    InvalidPosition,
    /// The handle was inherited through `fork`. Only the process that opened it may use it.
    Forked,
    /// Background work, or a future's waker, panicked. What is durable is safe.
    Panicked,
}

/// A failure, with the file that it concerns. Clones share one cause.
#[derive(Clone, Debug)]
pub struct Error(Arc<Details>);

#[derive(Debug)]
struct Details {
    kind: ErrorKind,
    path: PathBuf,
    offset: Option<u64>,
    message: String,
    /// It is only ever read, so a panic cannot leave it half changed.
    cause: Option<Arc<AssertUnwindSafe<io::Error>>>,
}

impl Error {
    /// An error about `path`. The message gives the cause and, if there is one, the remedy.
    #[cold]
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, path: &Path, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Arc::new(Details { kind, path: path.into(), offset: None, message, cause: None }))
    }

    /// Another account of this failure, which keeps its cause.
    #[cold]
    #[must_use]
    #[doc(hidden)]
    pub fn restated(&self, kind: ErrorKind, path: &Path, message: impl Into<String>) -> Self {
        let (message, cause) = (message.into(), self.0.cause.clone());
        Self(Arc::new(Details { kind, path: path.into(), offset: None, message, cause }))
    }

    fn caused_by(kind: ErrorKind, path: &Path, message: String, cause: io::Error) -> Self {
        let cause = Some(Arc::new(AssertUnwindSafe(cause)));
        Self(Arc::new(Details { kind, path: path.into(), offset: None, message, cause }))
    }

    /// Damage at an offset of a file.
    #[cold]
    #[doc(hidden)]
    pub fn damaged(path: &Path, offset: u64, cause: impl fmt::Display) -> Self {
        Self(Arc::new(Details {
            kind: ErrorKind::Damaged,
            path: path.into(),
            offset: Some(offset),
            message: format!("damaged at byte {offset}: {cause}"),
            cause: None,
        }))
    }

    /// A file in a format version that this build does not read.
    #[doc(hidden)]
    pub fn unsupported_version(path: &Path, found: u32, newest: u32) -> Self {
        let message = format!(
            "has format version {found}, and this build reads up to {newest}; upgrade fewsync"
        );
        Self::new(ErrorKind::Unsupported, path, message)
    }

    /// Reports a missing file as damage, for callers who know that it must exist.
    #[must_use]
    #[doc(hidden)]
    pub fn missing_is_damage(self) -> Self {
        match self.kind() {
            ErrorKind::NotFound => {
                self.restated(ErrorKind::Damaged, self.path(), "damaged: the file is missing")
            }
            _ => self,
        }
    }

    /// The system refused `action`, such as "open", on `path`.
    #[cold]
    #[doc(hidden)]
    pub fn io(action: &str, path: &Path, cause: io::Error) -> Self {
        let kind = match cause.kind() {
            io::ErrorKind::NotFound => ErrorKind::NotFound,
            io::ErrorKind::AlreadyExists => ErrorKind::AlreadyExists,
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ErrorKind::Full,
            _ => ErrorKind::Io,
        };
        Self::caused_by(kind, path, format!("cannot {action}: {cause}"), cause)
    }

    /// The same, of the kind `Io` whatever the cause. An archive's `NotFound` need not be about `path`.
    #[cold]
    #[doc(hidden)]
    pub fn io_only(action: &str, path: &Path, cause: io::Error) -> Self {
        Self::caused_by(ErrorKind::Io, path, format!("cannot {action}: {cause}"), cause)
    }

    #[cold]
    pub(crate) fn sync_failed(path: &Path, cause: io::Error) -> Self {
        let message = format!("sync failed: {cause}; check the device, then reopen");
        Self::caused_by(ErrorKind::SyncFailed, path, message, cause)
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The file or directory. It is empty if the failure concerns none.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// Where in the file, for damage.
    pub fn offset(&self) -> Option<u64> {
        self.0.offset
    }

    /// The `errno` of the system call that failed, if one did.
    pub fn raw_os_error(&self) -> Option<i32> {
        self.0.cause.as_ref()?.raw_os_error()
    }

    /// Whether the process was short of descriptors, threads or memory, which says nothing about the file.
    #[doc(hidden)]
    pub fn is_shortage(&self) -> bool {
        self.kind() == ErrorKind::Io
            && self.0.cause.as_ref().is_some_and(|cause| is_shortage(cause))
    }
}

/// Whether a call failed for want of descriptors, threads or memory.
pub(crate) fn is_shortage(cause: &io::Error) -> bool {
    use libc::{EAGAIN, EMFILE, ENFILE, ENOBUFS, ENOMEM};
    matches!(cause.raw_os_error(), Some(EMFILE | ENFILE | EAGAIN | ENOMEM | ENOBUFS))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.0.path.as_os_str().is_empty() {
            write!(f, "{}: ", self.0.path.display())?;
        }
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {
    /// The [`io::Error`] of the system call that failed, if one did.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.0.cause.as_ref()?.0)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::NotFound => io::ErrorKind::NotFound,
            ErrorKind::AlreadyExists => io::ErrorKind::AlreadyExists,
            ErrorKind::Full => io::ErrorKind::StorageFull,
            ErrorKind::Damaged => io::ErrorKind::InvalidData,
            // A cause's `NotFound`, as from an archive, need not be about this file.
            _ => (error.0.cause.as_ref().map(|cause| cause.kind()))
                .filter(|kind| *kind != io::ErrorKind::NotFound)
                .unwrap_or(io::ErrorKind::Other),
        };
        Self::new(kind, error)
    }
}
