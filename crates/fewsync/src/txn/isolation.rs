//! What a caller chooses: an isolation level, and locks for single reads.

use super::Mode;

/// What a transaction sees of those that run beside it. At every level it sees no uncommitted
/// change, and a write locks its row until the transaction ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// The outcome is as if the transactions had run one after another. Reads take shared locks,
    /// on the gaps between keys too, and see the newest commits.
    #[default]
    Serializable,
    /// Reads take no locks, and see the commits from before the transaction began. Writing or
    /// locking what has changed since then fails with [`Conflict`](crate::ErrorKind::Conflict).
    Snapshot,
    /// What InnoDB means by this name. Reads take no locks, and see the commits from before the
    /// transaction began. Writes and locking reads work on the newest commits, and meet no conflict.
    RepeatableRead,
    /// Reads take no locks. Each `get`, and each view, sees the commits from before that call.
    ReadCommitted,
}

/// The lock that a read takes and keeps until its transaction ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Lock {
    pub(super) mode: Mode,
    pub(super) if_taken: IfTaken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum IfTaken {
    Wait,
    Fail,
    Skip,
}

impl Lock {
    /// Keeps others from changing what was read, as SQL's `FOR SHARE` does.
    pub fn shared() -> Self {
        Self { mode: Mode::Shared, if_taken: IfTaken::Wait }
    }

    /// Keeps others from locking it in any way, as `FOR UPDATE` does. Take this on what you mean to
    /// change: two that hold shared locks and then both write are in a deadlock.
    pub fn exclusive() -> Self {
        Self { mode: Mode::Exclusive, if_taken: IfTaken::Wait }
    }

    /// Fails with [`LockTimeout`](crate::ErrorKind::LockTimeout) at once, instead of waiting.
    pub fn no_wait(self) -> Self {
        Self { if_taken: IfTaken::Fail, ..self }
    }

    /// Passes over what others have locked, as if it were not there, and locks no gaps. It suits a queue of jobs.
    pub fn skip_locked(self) -> Self {
        Self { if_taken: IfTaken::Skip, ..self }
    }
}
