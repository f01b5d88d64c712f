use fewsync_log::{Durability, Position};

use crate::{Database, Result};

/// A commit, or the end of a prepared transaction, that has taken effect and may not be durable yet.
///
/// Dropping it is fine: the next durable commit covers it, and so does the log's own sync within a second.
/// Until then it keeps the database open, as a clone of the handle does.
#[derive(Clone, Debug)]
pub struct Unsynced {
    database: Database,
    end: Position,
}

impl Unsynced {
    pub(super) fn new(database: Database, end: Position) -> Self {
        Self { database, end }
    }

    /// Returns once it is durable. It shares a flush with all who wait, and costs none if one has come since.
    ///
    /// # Errors
    /// After [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown), the next opening shows whether it survived.
    pub fn sync(&self) -> Result<()> {
        let synced = self.database.engine()?.log().commit_to(self.end, Durability::Durable);
        synced.map_err(|error| crate::Error::from(error).outcome_unknown())
    }

    /// Like [`sync`](Self::sync), but no thread of the caller's waits for the disk.
    pub async fn sync_async(&self) -> Result<()> {
        self.database.engine()?.pipeline.sync_async(self.end).await
    }
}
