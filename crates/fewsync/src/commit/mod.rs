//! How changes become commits: they are applied to the shared memtable and appended to the log
//! under one lock, and then synced and published outside it.

mod former_schemas;
mod guard;
mod pending;
mod pipeline;
mod record;
mod replay;
mod staging;
mod write_lock;
mod write_set;
mod writer;

pub(crate) use former_schemas::{FORGET_SCHEMAS, catalog_at};
pub(crate) use guard::WriteGuard;
pub(crate) use pending::PendingCommit;
pub(crate) use pipeline::{Ordered, Pipeline};
pub(crate) use record::{Op, RecordKind, RowChange};
pub(crate) use replay::{Replayed, malformed_commit, replay};
pub(crate) use staging::{StageId, StageReader, Staged};
pub use write_set::Savepoint;
pub(crate) use write_set::{Counter, FinishedChanges, Limits, WriteSet};
pub(crate) use writer::Writer;
