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
//! // It runs beside other threads' transactions, and is durable when this returns.
//! db.transact(|txn| txn.tree("colours")?.put("sky", "blue"))?;
//!
//! let colours = db.snapshot().tree("colours")?;
//! assert_eq!(colours.get("sky")?, Some(b"blue".to_vec()));
//! # Ok(())
//! # }
//! ```
//!
//! The feature `zstd` adds [`Compression::Zstd`], and needs a C compiler.
#![forbid(unsafe_code)]

// The foundation, which any layer may use.
mod budget;
mod error;
mod ids;
mod key;
pub mod limits;
mod options;
mod range;
mod signal;
mod stats;
mod striped;

// The layers, from the bottom up. Each uses only those before it, which `tests/layers.rs` checks.
mod store;

mod lsm;

mod catalog;

mod version;

mod maintenance;

mod commit;

mod engine;

mod txn;

mod table;

mod api;

mod tools;

pub use api::{
    Cursor, Database, Entry, PinnedBytes, Snapshot, Transaction, Tree, TreeMut, Unsynced,
};
#[doc(hidden)]
pub use api::{Filler, PrefixRule, TreeFilter, TreeToFill, TreeToken};
pub use catalog::{Column, ColumnType, Date, Decimal, Index, Schema, Timestamp, Value};
pub use commit::Savepoint;
pub use error::{Error, ErrorKind, Result};
pub use fewsync_disk::{Archive, ArchivedFile, FlushMethod, FlushSettings, IoCounts, UnknownName};
pub use fewsync_log::Durability;
pub use options::Options;
pub use stats::Stats;
pub use store::Compression;
pub use table::{Condition, Migration, Row, Rows, Scan, Set, Table, TableMut};
pub use tools::{Backup, Backups, Change, CheckReport, Commit, Feed, FeedPosition, Loss, Salvage};
#[doc(hidden)]
pub use txn::TransactionId;
pub use txn::{Canceller, Isolation, Lock};

/// The format version of the root and the data file, and of the commits in the log.
const FORMAT_VERSION: u32 = 1;

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/library.md")]
#[doc = include_str!("../../../docs/types.md")]
#[doc = include_str!("../../../docs/tables.md")]
#[doc = include_str!("../../../docs/schema-changes.md")]
#[doc = include_str!("../../../docs/transactions.md")]
#[doc = include_str!("../../../docs/backup.md")]
#[doc = include_str!("../../../docs/feed.md")]
#[doc = include_str!("../../../docs/readers.md")]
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
