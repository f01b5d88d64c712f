use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::de::{Expected, Unexpected};

/// The result of a database operation.
pub type Result<T> = std::result::Result<T, Error>;

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The system refused or failed a call.
    Io,
    /// There is no such database, tree, table, index or backup.
    NotFound,
    /// The name is taken, or the directory holds a database.
    AlreadyExists,
    /// Another row has this primary key, or these values in a unique index.
    Duplicate,
    /// A row, key, scan, schema or other argument does not fit. The message names it.
    Invalid,
    /// A request lies outside a stated limit.
    Limit,
    /// The disk is full.
    Full,
    /// The commit may or may not be there after reopening, and nothing more can be written.
    OutcomeUnknown,
    /// An earlier sync failed, so nothing more can be written until the database is reopened.
    SyncFailed,
    /// Stored bytes are not what was written.
    Damaged,
    /// The database needs a newer version of fewsync.
    Unsupported,
    /// Another process, or another handle in this one, has the database open.
    InUse,
    /// The database is open read-only.
    ReadOnly,
    /// The database was closed, or the transaction that a cursor reads was rolled back or has ended.
    Closed,
    /// The change feed no longer holds the commits after a reader's position.
    FellBehind,
    /// The handle was inherited through `fork`. Only the process that opened it may use it.
    Forked,
    /// Background work, or a future's waker, panicked. What is durable is safe.
    Panicked,
    /// Transactions waited for one another, and this one was chosen to give way. It has lost its
    /// locks, and every later call of it fails.
    Deadlock,
    /// Under snapshot isolation, another transaction has changed this since the snapshot.
    Conflict,
    /// A lock was not to be had in the time that was allowed. Only this call has failed.
    LockTimeout,
    /// A [`Canceller`](crate::Canceller) ended the wait for a lock. Only this call has failed.
    Cancelled,
    /// The call needs the database to itself, and a transaction that was prepared before this
    /// opening has yet to be committed or rolled back.
    InDoubt,
}

/// A failure. Its message names the thing, the cause and, where there is one, the remedy.
#[derive(Clone, Debug)]
pub struct Error(Arc<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    file: Option<fewsync_disk::Error>,
    subject: Subject,
}

/// The parts of a schema that a failure concerns.
#[derive(Clone, Debug, Default)]
struct Subject {
    table: Option<Box<str>>,
    column: Option<Box<str>>,
    index: Option<Box<str>>,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Arc::new(Details { kind, message, file: None, subject: Subject::default() }))
    }

    #[cold]
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// The same cause, with `context` in front of its message.
    #[cold]
    pub(crate) fn context(&self, kind: ErrorKind, context: impl fmt::Display) -> Self {
        let message = format!("{context}: {self}");
        Self(Arc::new(Details { kind, message, ..Details::clone(&self.0) }))
    }

    /// Puts `context` in front of the message, and keeps the kind.
    #[cold]
    pub(crate) fn within(&self, context: impl fmt::Display) -> Self {
        self.context(self.kind(), context)
    }

    /// Sets [`table`](Self::table), unless the place that failed has done so. The message stays.
    #[cold]
    pub(crate) fn in_table(mut self, name: &str) -> Self {
        Arc::make_mut(&mut self.0).subject.table.get_or_insert_with(|| name.into());
        self
    }

    /// The same for [`column`](Self::column).
    #[cold]
    pub(crate) fn in_column(mut self, name: &str) -> Self {
        Arc::make_mut(&mut self.0).subject.column.get_or_insert_with(|| name.into());
        self
    }

    /// The same for [`index`](Self::index).
    #[cold]
    pub(crate) fn in_index(mut self, name: &str) -> Self {
        Arc::make_mut(&mut self.0).subject.index.get_or_insert_with(|| name.into());
        self
    }

    pub(crate) fn outcome_unknown(&self) -> Self {
        self.context(ErrorKind::OutcomeUnknown, "the commit's outcome is unknown")
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether running the whole transaction again may succeed: after a deadlock, a conflict or a
    /// lock timeout. [`Database::transact`](crate::Database::transact) does so after the first two.
    pub fn is_retryable(&self) -> bool {
        matches!(self.kind(), ErrorKind::Deadlock | ErrorKind::Conflict | ErrorKind::LockTimeout)
    }

    /// The table, if the failure concerns one. It may be a name that no table has.
    pub fn table(&self) -> Option<&str> {
        self.0.subject.table.as_deref()
    }

    /// The column, if the failure concerns just one. It may be a name that no column has.
    ///
    /// A [`Duplicate`](ErrorKind::Duplicate) has one if its key or index has only one column.
    pub fn column(&self) -> Option<&str> {
        self.0.subject.column.as_deref()
    }

    /// The index, if the failure concerns one. It may be a name that no index has.
    ///
    /// A [`Duplicate`](ErrorKind::Duplicate) without one is of the primary key.
    pub fn index(&self) -> Option<&str> {
        self.0.subject.index.as_deref()
    }

    /// The file or directory, if the failure concerns one.
    pub fn path(&self) -> Option<&Path> {
        Some(self.0.file.as_ref()?.path()).filter(|path| !path.as_os_str().is_empty())
    }

    /// The `errno` of the system call that failed, if one did.
    pub fn raw_os_error(&self) -> Option<i32> {
        self.0.file.as_ref()?.raw_os_error()
    }

    /// Whether the process was short of descriptors, threads or memory.
    pub(crate) fn is_shortage(&self) -> bool {
        self.0.file.as_ref().is_some_and(fewsync_disk::Error::is_shortage)
    }
}

impl From<fewsync_disk::Error> for Error {
    #[cold]
    fn from(error: fewsync_disk::Error) -> Self {
        use fewsync_disk::ErrorKind as Disk;
        let kind = match error.kind() {
            Disk::NotFound => ErrorKind::NotFound,
            Disk::AlreadyExists => ErrorKind::AlreadyExists,
            Disk::Full => ErrorKind::Full,
            Disk::SyncFailed => ErrorKind::SyncFailed,
            Disk::Damaged => ErrorKind::Damaged,
            Disk::Unsupported => ErrorKind::Unsupported,
            Disk::InUse => ErrorKind::InUse,
            Disk::ReadOnly => ErrorKind::ReadOnly,
            Disk::Closed => ErrorKind::Closed,
            Disk::Invalid => ErrorKind::Invalid,
            Disk::Limit => ErrorKind::Limit,
            Disk::Forked => ErrorKind::Forked,
            Disk::Panicked => ErrorKind::Panicked,
            _ => ErrorKind::Io,
        };
        let message = error.to_string();
        Self(Arc::new(Details { kind, message, file: Some(error), subject: Subject::default() }))
    }
}

impl From<fewsync_disk::UnknownName> for Error {
    fn from(error: fewsync_disk::UnknownName) -> Self {
        Self::invalid(error.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {
    /// The [`std::io::Error`] of the system call that failed, if one did.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.file.as_ref()?.source()
    }
}

impl serde::ser::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::invalid(message.to_string())
    }
}

impl serde::de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::invalid(message.to_string())
    }

    fn invalid_type(given: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::invalid(match given {
            Unexpected::Unit => {
                format!("invalid type: null, expected {expected}; read it as an Option")
            }
            _ => format!("invalid type: {given}, expected {expected}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_names_survive_any_context() {
        let inner = Error::invalid("bad").in_table("t").in_column("c").in_index("i");
        let outer = inner.within("loading").outcome_unknown().in_table("other");
        assert_eq!([outer.table(), outer.column(), outer.index()], ["t", "c", "i"].map(Some));
        assert_eq!(outer.to_string(), "the commit's outcome is unknown: loading: bad");
    }
}
