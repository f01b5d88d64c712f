//! The two ways to write to fewsync.

use fewsync::{Database, Isolation, Transaction};

use crate::Result;

/// Which of fewsync's transactions a benchmark uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionKind {
    /// One that has the database to itself, from [`Database::write`].
    Write,
    /// A serializable one that runs beside others, as from [`Database::begin`].
    Begin,
}

impl TransactionKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Write => "write",
            Self::Begin => "begin",
        }
    }

    pub(crate) fn start(self, db: &Database) -> Result<Transaction> {
        Ok(match self {
            Self::Write => db.write()?,
            Self::Begin => db.begin()?,
        })
    }

    /// Runs `work` and commits it. After a deadlock, `work` runs again.
    pub(crate) fn transact<T>(
        self,
        db: &Database,
        mut work: impl FnMut(&mut Transaction) -> Result<T>,
    ) -> Result<T> {
        if self == Self::Begin {
            return db.transact_with(Isolation::Serializable, work);
        }
        let mut txn = db.write()?;
        let done = work(&mut txn)?;
        txn.commit()?;
        Ok(done)
    }
}
