use std::time::Duration;

use fewsync_disk::Answer;
use fewsync_log::Durability;

use crate::txn::{Ending, Session, SessionCell};
use crate::{
    Canceller, Database, Result, Savepoint, Schema, TableMut, TransactionId, TreeMut, Unsynced,
};

/// A transaction across any trees and tables. It sees its own changes, and nobody else does until
/// it commits. Dropping it rolls it back.
///
/// One from [`Database::begin`] runs beside others. One from [`Database::write`] has the database to
/// itself. Either may be far larger than memory.
///
/// What it reads may come from a commit that is still on its way to the disk; its own
/// [`commit`](Self::commit) waits for that one, even if there is nothing to write.
///
/// # Errors
/// Any call that needs a lock may wait, and fail with a [retryable](crate::Error::is_retryable) error
/// or be [`Cancelled`](crate::ErrorKind::Cancelled). A read may meet an [`Io`](crate::ErrorKind::Io)
/// error or [`Damaged`](crate::ErrorKind::Damaged) data, and a write that spills a
/// [`Full`](crate::ErrorKind::Full) disk. A call that fails changes nothing, unless its own docs say
/// so, and after any error but a deadlock the transaction can go on.
#[must_use = "a transaction that is dropped is rolled back"]
pub struct Transaction {
    pub(super) session: SessionCell,
    /// Declared after the session, so that closing never waits for this transaction.
    database: Database,
}

// The methods that cannot fail meet an error only in a forked child, where each call that can fail reports it.
impl Transaction {
    pub(super) fn new(session: Session, database: Database) -> Self {
        Self { session: SessionCell::new(session), database }
    }

    #[inline]
    pub(crate) fn with<T>(&mut self, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        self.session.borrow().with(work)
    }

    /// A tree of byte keys and values, which is created if the name is free.
    ///
    /// # Errors
    /// It fails with [`Invalid`](crate::ErrorKind::Invalid) if the name is a table's.
    pub fn tree(&mut self, name: &str) -> Result<TreeMut<'_>> {
        let id = self.with(|session| session.tree(name))?;
        Ok(TreeMut::new(self.session.borrow(), id))
    }

    /// Like [`tree`](Self::tree), but the handle does not borrow the transaction, so that any number
    /// can be open at once. Its calls fail with [`Closed`](crate::ErrorKind::Closed) once the transaction has ended.
    pub fn open_tree(&mut self, name: &str) -> Result<TreeMut<'static>> {
        let id = self.with(|session| session.tree(name))?;
        Ok(TreeMut::new(self.session.share(), id))
    }

    /// Creates a table, with its indexes. Trees and tables share one set of names.
    ///
    /// # Errors
    /// It fails with [`AlreadyExists`](crate::ErrorKind::AlreadyExists) if the name is taken, and with
    /// [`Invalid`](crate::ErrorKind::Invalid) if the schema contradicts itself.
    pub fn create_table(&mut self, name: &str, schema: Schema) -> Result<TableMut<'_>> {
        self.with(|session| session.create_table(name, schema))?;
        self.table(name)
    }

    /// A table. No other transaction can alter or drop it until this one ends.
    ///
    /// # Errors
    /// It fails with [`NotFound`](crate::ErrorKind::NotFound) if there is none of this name.
    pub fn table(&mut self, name: &str) -> Result<TableMut<'_>> {
        let table = self.with(|session| session.table(name))?;
        Ok(TableMut::new(self.session.borrow(), table))
    }

    /// Like [`table`](Self::table), but the handle does not borrow the transaction, so that any number
    /// can be open at once. It follows the transaction's changes to the schema. Its calls fail with
    /// [`Closed`](crate::ErrorKind::Closed) once the transaction has ended.
    pub fn open_table(&mut self, name: &str) -> Result<TableMut<'static>> {
        let table = self.with(|session| session.table(name))?;
        Ok(TableMut::new(self.session.share(), table))
    }

    /// Whether a tree or table has this name now. It takes no lock, so beside other transactions
    /// the answer may change at once. [`table`](Self::table) locks the name even if it fails.
    pub fn contains(&self, name: &str) -> bool {
        self.session.read(|session| Ok(session.contains(name))).unwrap_or(false)
    }

    /// Roughly the memory that the changes so far take, for sizing batches. What has spilled to disk
    /// counts as if it were still in memory.
    pub fn memory_bytes(&self) -> usize {
        self.session.read(|session| Ok(session.memory_bytes())).unwrap_or(0)
    }

    /// Sets the level of this transaction's commit or prepare.
    pub fn set_durability(&mut self, durability: Durability) {
        self.set(|session| session.durability = durability);
    }

    /// Sets how long it waits for each lock, in place of [`Options::lock_timeout`](crate::Options::lock_timeout).
    pub fn set_lock_timeout(&mut self, timeout: Duration) {
        self.set(|session| session.set_lock_timeout(timeout));
    }

    fn set(&mut self, change: impl FnOnce(&mut Session)) {
        let _ = self.with(|session| {
            change(session);
            Ok(())
        });
    }

    /// What another thread needs to end this transaction's wait for a lock.
    pub fn canceller(&self) -> Canceller {
        self.session.read(|session| Ok(session.canceller())).unwrap_or(Canceller::NONE)
    }

    /// Its name in [`on_lock_wait`](Self::on_lock_wait). One from [`Database::write`] has none.
    #[doc(hidden)]
    pub fn id(&self) -> Option<TransactionId> {
        self.session.read(|session| Ok(session.id())).ok().flatten()
    }

    /// Has `listener` called whenever this transaction begins to wait, with each one that it waits for.
    /// So a scheduler that has waits of its own can find deadlocks through them. The listener may use
    /// a [`Canceller`], but not this transaction.
    ///
    /// # Errors
    /// It fails with [`Invalid`](crate::ErrorKind::Invalid) if the transaction has a listener already.
    #[doc(hidden)]
    pub fn on_lock_wait(
        &mut self,
        listener: impl Fn(TransactionId) + Send + Sync + 'static,
    ) -> Result<()> {
        self.with(|session| session.on_lock_wait(Box::new(listener)))
    }

    /// Has later plain reads see every commit so far. Views that exist keep what they show.
    ///
    /// # Errors
    /// It fails with [`Invalid`](crate::ErrorKind::Invalid) at any level but [`RepeatableRead`](crate::Isolation::RepeatableRead).
    pub fn renew_snapshot(&mut self) -> Result<()> {
        self.with(Session::renew_snapshot)
    }

    /// Marks the changes so far, so that later ones can be [undone](Self::rollback_to). It copies
    /// no data. Savepoints nest, and dropping one releases it.
    pub fn savepoint(&mut self) -> Savepoint {
        self.with(Session::savepoint).unwrap_or_else(|_| Savepoint::new())
    }

    /// Undoes every change since `savepoint`, schema changes too. Locks stay, and so does the savepoint.
    ///
    /// # Errors
    /// It fails with [`Invalid`](crate::ErrorKind::Invalid) if the savepoint is another
    /// transaction's, or if a rollback to an earlier one has undone it.
    pub fn rollback_to(&mut self, savepoint: &Savepoint) -> Result<()> {
        self.with(|session| session.rollback_to(savepoint))
    }

    /// Commits, and returns once the changes have reached the durability level and snapshots see
    /// them. No conflict with another transaction shows here for the first time.
    ///
    /// # Errors
    /// Only after [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown) may a failed commit turn out to have happened.
    pub fn commit(self) -> Result<()> {
        self.session.into_inner()?.commit()
    }

    /// Like [`commit`](Self::commit), but no thread of the caller's waits for the disk.
    ///
    /// This call begins the commit. It goes on, and snapshots come to see it, whether or not the
    /// future is polled: dropping that only gives up knowing the outcome.
    pub fn commit_async(self) -> impl Future<Output = Result<()>> + Send + use<> {
        self.end_async(Ending::Commit)
    }

    /// Commits, and returns once snapshots see the changes. Waiting for their sync is left to the caller.
    /// It waits only for earlier commits that must be durable before they are seen.
    ///
    /// # Errors
    /// Those of [`commit`](Self::commit).
    pub fn commit_unsynced(self) -> Result<Unsynced> {
        let mut session = self.session.into_inner()?;
        session.durability = Durability::Buffered;
        let end = session.end(Ending::Commit)?;
        Ok(Unsynced::new(self.database, end))
    }

    /// The first phase of a two-phase commit. It stores the changes under `id`, still unseen and
    /// still locked, and returns once that has reached the durability level. From then on only
    /// [`Database::commit_prepared`] or [`Database::rollback_prepared`] ends the transaction, in this
    /// opening or a later one.
    ///
    /// # Errors
    /// It fails with [`AlreadyExists`](crate::ErrorKind::AlreadyExists) if another is prepared under `id`, and with
    /// [`Invalid`](crate::ErrorKind::Invalid) for an empty `id` or a transaction from [`Database::write`]. After any error
    /// but [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown) the transaction is rolled back.
    pub fn prepare(self, id: impl AsRef<[u8]>) -> Result<()> {
        self.session.into_inner()?.end(Ending::Prepare(id.as_ref().into())).map(drop)
    }

    /// Like [`prepare`](Self::prepare), in the way of [`commit_async`](Self::commit_async).
    pub fn prepare_async<I: AsRef<[u8]>>(
        self,
        id: I,
    ) -> impl Future<Output = Result<()>> + Send + use<I> {
        self.end_async(Ending::Prepare(id.as_ref().into()))
    }

    fn end_async(self, ending: Ending) -> impl Future<Output = Result<()>> + Send + use<> {
        let ordered = match self.session.into_inner() {
            Ok(session) => session.end_async(ending),
            Err(error) => Answer::known(Err(error)),
        };
        let database = self.database;
        async move {
            let _keeps_it_open = database;
            ordered.await?.await
        }
    }

    /// Undoes the changes, as dropping does.
    pub fn rollback(self) {}
}

crate::opaque_debug!(Transaction);
