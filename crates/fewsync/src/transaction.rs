use std::sync::Arc;
use std::time::Duration;

use fewsync_disk::PerProcess;
use fewsync_log::Durability;

use crate::schema::{Definition, TableDef};
use crate::txn::{Mode, Savepoints, Session};
use crate::{Canceller, Compression, Database, Result, Savepoint, Schema, TableMut, TreeMut};

/// A transaction across any trees and tables. It sees its own changes, and nobody else does until
/// it commits. Dropping it rolls it back.
///
/// One from [`Database::begin`] runs beside others, and any call of it that needs a lock may wait,
/// or fail with a [retryable](crate::Error::is_retryable) error. One from [`Database::write`] has
/// the database to itself.
///
/// A call that fails changes nothing, unless its own docs say so, and after any error but a deadlock
/// the transaction can go on. What it reads may come from a commit that is still on its way to the
/// disk; its own [`commit`](Self::commit) waits for that one, even if there is nothing to write.
#[must_use = "a transaction that is dropped is rolled back"]
pub struct Transaction {
    savepoints: PerProcess<Savepoints>,
    pub(crate) session: Session,
    pub(crate) durability: Durability,
    /// Declared after the session, so that closing never waits for this transaction.
    database: Database,
}

impl Transaction {
    pub(crate) fn new(session: Session, database: Database, durability: Durability) -> Self {
        Self { savepoints: PerProcess::new(Savepoints::default()), session, durability, database }
    }

    /// Sets how long it waits for each lock, in place of [`Options::lock_timeout`](crate::Options::lock_timeout).
    pub fn set_lock_timeout(&mut self, timeout: Duration) {
        self.session.set_lock_timeout(timeout);
    }

    /// What another thread needs to end this transaction's wait for a lock.
    pub fn canceller(&self) -> Canceller {
        self.session.canceller()
    }

    /// Sets the level of this transaction's commit.
    pub fn set_durability(&mut self, durability: Durability) {
        self.durability = durability;
    }

    /// A tree of byte keys and values, which is created if the name is free.
    pub fn tree(&mut self, name: &str) -> Result<TreeMut<'_>> {
        // Two that each began with a shared lock could not both go on to create it.
        let is_new = !self.session.contains(name);
        self.session.lock_name(name, if is_new { Mode::Exclusive } else { Mode::Shared })?;
        if !self.session.catalog().contains(name) {
            let id = self.session.new_ids(1)?[0];
            self.define(name, &Definition::Tree(id, Compression::None), &[])?;
        }
        let id = self.session.catalog().tree(name)?;
        Ok(TreeMut::new(&mut self.session, id))
    }

    /// Creates a table, with its indexes. Trees and tables share one set of names.
    pub fn create_table(&mut self, name: &str, schema: Schema) -> Result<TableMut<'_>> {
        self.check_free(name)?;
        let ids = self.session.new_ids(1 + schema.indexes.len())?;
        let table = TableDef::new(name, schema, ids[0], ids[1..].iter().copied())?;
        self.define(name, &Definition::Table(Arc::new(table)), &[])?;
        self.table(name)
    }

    /// A table that exists. No other transaction can alter or drop it until this one ends.
    pub fn table(&mut self, name: &str) -> Result<TableMut<'_>> {
        self.session.lock_name(name, Mode::Shared).map_err(|error| error.in_table(name))?;
        let table = Arc::clone(self.session.catalog().table(name)?);
        Ok(TableMut::new(self, table))
    }

    /// Whether a tree or table has this name now. It takes no lock, so beside other transactions
    /// the answer may change at once. [`table`](Self::table) locks the name even if it fails.
    pub fn contains(&self, name: &str) -> bool {
        self.session.contains(name)
    }

    /// Roughly the memory that the changes so far take, for sizing batches.
    pub fn memory_bytes(&self) -> usize {
        self.session.memory_bytes()
    }

    /// Marks the changes so far, so that later ones can be [undone](Self::roll_back_to). It copies
    /// no data. Savepoints nest, and dropping one releases it.
    pub fn savepoint(&mut self) -> Savepoint {
        self.savepoints.add(self.session.mark())
    }

    /// Undoes every change since `savepoint`, schema changes too. Locks stay, and so does the savepoint.
    ///
    /// # Errors
    /// It fails with [`Invalid`](crate::ErrorKind::Invalid) if the savepoint is another
    /// transaction's, or if a rollback to an earlier one has undone it.
    pub fn roll_back_to(&mut self, savepoint: &Savepoint) -> Result<()> {
        self.session.check_alive()?;
        self.session.roll_back_to(self.savepoints.return_to(savepoint)?);
        Ok(())
    }

    /// Commits, and returns once the changes have reached the durability level and snapshots see
    /// them. No conflict with another transaction shows here for the first time.
    ///
    /// # Errors
    /// Only after [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown) may a failed commit turn out to have happened.
    pub fn commit(self) -> Result<()> {
        drop(self.savepoints);
        self.session.commit(self.durability)
    }

    /// Like [`commit`](Self::commit), but no thread of the caller's waits for the disk.
    ///
    /// This call begins the commit. It goes on, and snapshots come to see it, whether or not the
    /// future is polled: dropping that only gives up knowing the outcome.
    pub fn commit_async(self) -> impl Future<Output = Result<()>> + Send + use<> {
        drop(self.savepoints);
        let (ordered, database) = (self.session.commit_async(self.durability), self.database);
        async move {
            let _keeps_it_open = database;
            ordered.await?.await
        }
    }

    /// Undoes the changes, as dropping does.
    pub fn rollback(self) {}
}

crate::opaque_debug!(Transaction);
