//! An embedded storage engine with tables, secondary indexes and few device flushes.
//!
//! A [`Database`] is a directory of [trees](Tree), which map bytes to bytes, and [tables](Table),
//! which have typed columns and indexes. A [`Transaction`] changes any of them atomically, and a
//! [`Snapshot`] reads them. [`Backups`] keeps copies, and a [`Feed`] follows the commits.
//!
//! ```
//! # fn main() -> fewsync::Result<()> {
//! # let dir = tempfile::tempdir().unwrap();
//! let db = fewsync::Database::open(dir.path())?;
//!
//! let mut txn = db.write()?;
//! txn.tree("colours")?.put("sky", "blue")?;
//! txn.commit()?; // Durable from here on.
//!
//! let colours = db.snapshot().tree("colours")?;
//! assert_eq!(colours.get("sky")?, Some(b"blue".to_vec()));
//! # Ok(())
//! # }
//! ```
//!
//! The feature `zstd` adds [`Compression::Zstd`], and needs a C compiler.
#![forbid(unsafe_code)]

mod backup;
mod budget;
mod check;
mod checkpoint;
mod compression;
mod database;
mod dead_spans;
mod dump;
mod engine;
mod error;
mod feed;
mod ids;
mod key;
mod leaves;
pub mod limits;
mod memtable;
mod options;
mod range;
mod read;
mod rebuild;
mod run;
mod salvage;
mod schema;
mod signal;
mod snapshot;
mod sort;
mod stats;
mod store;
mod table;
mod transaction;
mod tree;
mod txn;

pub use backup::{Backup, Backups};
pub use check::CheckReport;
pub use compression::Compression;
pub use database::Database;
pub use error::{Error, ErrorKind, Result};
pub use feed::{Change, Commit, Feed, FeedPosition};
pub use fewsync_disk::{Archive, ArchivedFile, FlushMethod, FlushSettings, IoCounts, UnknownName};
pub use fewsync_log::Durability;
pub use options::Options;
pub use salvage::{Loss, Salvage};
pub use schema::{Column, ColumnType, Index, Schema, Timestamp, Value};
pub use snapshot::Snapshot;
pub use stats::Stats;
pub use table::{Row, Rows, Scan, Table, TableMut};
pub use transaction::Transaction;
pub use tree::{Cursor, Entry, Tree, TreeMut};
pub use txn::{Canceller, Isolation, Lock, Savepoint};

/// The format version of the root and the data file, and of the commits in the log.
const FORMAT_VERSION: u32 = 1;

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/library.md")]
#[doc = include_str!("../../../docs/transactions.md")]
#[doc = include_str!("../../../docs/backup.md")]
#[doc = include_str!("../../../docs/feed.md")]
struct DocsExamples;

/// Implements `Debug` for handles whose insides mean nothing to a user.
macro_rules! opaque_debug {
    ($($handle:ty),*) => {$(
        impl std::fmt::Debug for $handle {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($handle)).finish_non_exhaustive()
            }
        }
    )*};
}
use opaque_debug;
