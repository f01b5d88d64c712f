//! The failures that become SQL errors.

use std::path::Path;
use std::{fmt, io};

use fewsync::ErrorKind;

use crate::schema::KeyNumber;

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug)]
pub(crate) enum Error {
    Duplicate(KeyNumber),
    NoSuchTable,
    TableExists,
    /// An index was filled after the reader's snapshot, which therefore lacks its entries.
    NewerThanSnapshot,
    /// An earlier failure has rolled the whole transaction back, and the server has yet to end it.
    Aborted,
    Killed,
    Damaged(String),
    Refused(String),
    Panicked(String),
    Engine(fewsync::Error),
}

impl Error {
    #[cold]
    pub(crate) fn malformed(what: &str) -> Self {
        Self::Damaged(format!("{what} is malformed"))
    }

    pub(crate) fn file(path: &Path, cause: &io::Error) -> Self {
        Self::Refused(format!("{}: cannot read it: {cause}", path.display()))
    }

    pub(crate) fn is(&self, kind: ErrorKind) -> bool {
        matches!(self, Self::Engine(error) if error.kind() == kind)
    }
}

impl From<fewsync::Error> for Error {
    fn from(error: fewsync::Error) -> Self {
        Self::Engine(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Duplicate(key) => write!(f, "two rows have the same values in key {}", key.0),
            Self::NoSuchTable => f.write_str("the engine has no such table"),
            Self::TableExists => f.write_str("the engine has a table of this name already"),
            Self::NewerThanSnapshot => f.write_str("the table is newer than the snapshot"),
            Self::Aborted => f.write_str("an earlier error has rolled the transaction back"),
            Self::Killed => f.write_str("the statement was killed"),
            Self::Damaged(what) => write!(f, "damaged: {what}"),
            Self::Refused(why) | Self::Panicked(why) => f.write_str(why),
            Self::Engine(error) => error.fmt(f),
        }
    }
}
