use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fewsync_disk::PerProcess;
use fewsync_log::Durability;

use crate::engine::Engine;
use crate::table::{discard_unfinished, expiry};
use crate::txn::{Outcome, Session, Transactions};
use crate::version::PinnedVersion;
use crate::{Error, Isolation, Options, Result, Snapshot, Stats, Transaction, Unsynced};

/// An open database. Clones share it, and any number of threads may use it.
///
/// It closes when the last clone and transaction are dropped. [`close`](Self::close) does the same
/// at once, and reports errors.
///
/// It holds its directory, so that may be renamed and the process may change its current one. In a
/// forked child, it and all that came from it fail with [`Forked`](crate::ErrorKind::Forked), and
/// dropping them changes nothing.
///
/// # Errors
/// Any call that writes fails with [`ReadOnly`](crate::ErrorKind::ReadOnly) or
/// [`Closed`](crate::ErrorKind::Closed) if the database is that, and with
/// [`SyncFailed`](crate::ErrorKind::SyncFailed) from the first failed sync on. It may meet a
/// [`Full`](crate::ErrorKind::Full) disk or an [`Io`](crate::ErrorKind::Io) error, which lose nothing.
#[derive(Clone)]
pub struct Database(Arc<Handle>);

struct Handle {
    transactions: PerProcess<Arc<Transactions>>,
}

impl Options {
    /// Opens the database in the directory `path`, and recovers it if it was not closed.
    ///
    /// # Errors
    /// It fails with [`InUse`](crate::ErrorKind::InUse) if it is to write and another handle does, with
    /// [`NotFound`](crate::ErrorKind::NotFound) if there is none and none may be made, with
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if a later release wrote it, and with
    /// [`Damaged`](crate::ErrorKind::Damaged) if a file is not as it was written.
    pub fn open(self, path: impl AsRef<Path>) -> Result<Database> {
        self.check_limits()?;
        let transactions = PerProcess::new(Transactions::open(path.as_ref(), &self)?);
        let database = Database(Arc::new(Handle { transactions }));
        let shared = database.transactions()?;
        // On a full disk the database must still open. Its writers then go on filling those trees.
        shared.engine.report(discard_unfinished(shared));
        expiry::start_if_needed(shared)?;
        Ok(database)
    }
}

impl Database {
    /// Opens or creates the database in the directory `path`, with the default [`Options`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Options::new().open(path)
    }

    /// The engine, unless this is a forked child.
    #[inline]
    pub(crate) fn engine(&self) -> Result<&Arc<Engine>> {
        Ok(&self.transactions()?.engine)
    }

    #[inline]
    pub(crate) fn transactions(&self) -> Result<&Arc<Transactions>> {
        self.0.transactions.engine.store().check_process()?;
        Ok(&self.0.transactions)
    }

    fn transaction(&self, session: Session) -> Transaction {
        Transaction::new(session, self.clone())
    }

    /// Runs `work` in a serializable transaction beside others, and commits it. After a deadlock
    /// it runs `work` again in a new one, so `work` should have no effect outside the transaction.
    ///
    /// # Errors
    /// An error of `work` rolls the transaction back. A deadlock or a conflict is given
    /// only once the [lock timeout](Options::lock_timeout) has passed since the first try.
    pub fn transact<T>(&self, work: impl FnMut(&mut Transaction) -> Result<T>) -> Result<T> {
        self.transact_at(Isolation::Serializable, work)
    }

    /// Like [`transact`](Self::transact), at any isolation level.
    pub fn transact_at<T>(
        &self,
        isolation: Isolation,
        work: impl FnMut(&mut Transaction) -> Result<T>,
    ) -> Result<T> {
        self.transact_with(isolation, work)
    }

    /// Like [`transact_at`](Self::transact_at), with an error type of your own.
    pub fn transact_with<T, E: From<Error>>(
        &self,
        isolation: Isolation,
        mut work: impl FnMut(&mut Transaction) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        let mut retries = self.transactions()?.retries(isolation);
        loop {
            let mut txn = self.transaction(retries.begin()?);
            let error = match retries.run(|| work(&mut txn)) {
                Ok(done) => match txn.commit() {
                    Ok(()) => return Ok(done),
                    Err(error) if error.is_retryable() => error.into(),
                    Err(error) => return Err(error.into()),
                },
                Err(error) => {
                    txn.rollback();
                    error
                }
            };
            if !retries.pause() {
                return Err(error);
            }
        }
    }

    /// Begins a serializable transaction that runs beside others.
    ///
    /// # Errors
    /// It waits while a transaction from [`write`](Self::write) is open or waiting, and fails with
    /// [`LockTimeout`](crate::ErrorKind::LockTimeout) if that takes too long.
    pub fn begin(&self) -> Result<Transaction> {
        self.begin_at(Isolation::Serializable)
    }

    /// Like [`begin`](Self::begin), at any isolation level.
    pub fn begin_at(&self, isolation: Isolation) -> Result<Transaction> {
        Ok(self.transaction(self.transactions()?.begin(isolation)?))
    }

    /// Like [`begin`](Self::begin), but the wait is awaited and has no timeout. Dropping the future changes nothing.
    pub async fn begin_async(&self) -> Result<Transaction> {
        self.begin_at_async(Isolation::Serializable).await
    }

    /// Like [`begin_async`](Self::begin_async), at any isolation level.
    pub async fn begin_at_async(&self, isolation: Isolation) -> Result<Transaction> {
        Ok(self.transaction(self.transactions()?.begin_async(isolation).await?))
    }

    /// Begins a transaction that has the database to itself, and so takes no locks and meets no
    /// conflict. This waits for every other to end, even one that the same thread holds. It also
    /// waits, briefly, while checkpoints lag behind the writers.
    ///
    /// # Errors
    /// Inside [`transact`](Self::transact) it could only wait for ever, and fails at once. It fails with
    /// [`InDoubt`](crate::ErrorKind::InDoubt) while a transaction from an earlier opening is [prepared](Self::prepared).
    pub fn write(&self) -> Result<Transaction> {
        Ok(self.transaction(self.transactions()?.write()?))
    }

    /// Like [`write`](Self::write), but fails with [`LockTimeout`](crate::ErrorKind::LockTimeout) after `timeout`.
    pub fn write_within(&self, timeout: Duration) -> Result<Transaction> {
        Ok(self.transaction(self.transactions()?.write_within(timeout)?))
    }

    /// Like [`write`](Self::write), but both waits are awaited, under any runtime. Dropping the
    /// future changes nothing.
    pub async fn write_async(&self) -> Result<Transaction> {
        Ok(self.transaction(self.transactions()?.write_async().await?))
    }

    /// The ids of the [prepared](Transaction::prepare) transactions, in byte order. After an opening,
    /// end each of them: until then it keeps its locks.
    pub fn prepared(&self) -> Result<Vec<Vec<u8>>> {
        self.transactions()?.prepared_ids()
    }

    /// Commits a prepared transaction, and returns once snapshots see it. It needs no sync: a crash
    /// before the next one leaves the transaction prepared. So keep your own record of the decision
    /// until the result has been [synced](Unsynced::sync).
    ///
    /// # Errors
    /// It fails with [`NotFound`](crate::ErrorKind::NotFound) if none is prepared under `id`. No
    /// other transaction can make it fail. If the disk does, the transaction stays prepared, unless
    /// the error is [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown).
    pub fn commit_prepared(&self, id: impl AsRef<[u8]>) -> Result<Unsynced> {
        let end = self.transactions()?.end_prepared(id.as_ref(), Outcome::Commit)?;
        // It may be from an earlier opening, and have made the first table with an expiry.
        self.engine()?.report(expiry::start_if_needed(self.transactions()?));
        Ok(Unsynced::new(self.clone(), end))
    }

    /// Rolls a prepared transaction back, in the way of [`commit_prepared`](Self::commit_prepared) and with its errors.
    pub fn rollback_prepared(&self, id: impl AsRef<[u8]>) -> Result<Unsynced> {
        let end = self.transactions()?.end_prepared(id.as_ref(), Outcome::Rollback)?;
        Ok(Unsynced::new(self.clone(), end))
    }

    /// The database as of the last commit that returned. It never waits, and never blocks a writer.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::new(match self.engine() {
            Ok(engine) => engine.newest(),
            Err(_) => PinnedVersion::ended(self.0.transactions.engine.resources()),
        })
    }

    /// Makes every commit so far durable, whatever its level. That includes one whose future was dropped.
    pub fn sync(&self) -> Result<()> {
        self.transactions()?.catch_up()?;
        self.engine()?.pipeline.lock().order(Durability::Durable)?.publish().map(drop)
    }

    /// Like [`sync`](Self::sync), as a future. If it is dropped, the sync may or may not be done.
    pub async fn sync_async(&self) -> Result<()> {
        self.transactions()?.catch_up_async().await?;
        self.engine()?
            .pipeline
            .lock_async()
            .await?
            .order(Durability::Durable)?
            .publish_async()
            .await
    }

    /// Merges everything, in each table's present compression, and gives all free space back to the
    /// file system, spare log segments included. Readers and writers go on meanwhile.
    ///
    /// What old snapshots can see stays. The engine gives back large amounts by itself.
    pub fn compact(&self) -> Result<()> {
        let _span = tracing::info_span!("compact").entered();
        self.checkpoint()?;
        self.engine()?.maintenance.compact()
    }

    /// Moves every commit so far from memory into the data file, which empties the log. The engine
    /// does this by itself as needed.
    pub fn checkpoint(&self) -> Result<()> {
        self.transactions()?.catch_up()?;
        self.engine()?.pipeline.checkpoint()
    }

    /// Does one piece of background work, and says whether there was any. It is needed only without
    /// [`Options::background_threads`].
    pub fn maintain(&self) -> Result<bool> {
        Ok(self.engine()?.maintain()? || expiry::step(self.transactions()?))
    }

    /// Sizes and counters.
    pub fn stats(&self) -> Stats {
        match self.transactions() {
            Ok(transactions) => transactions.stats(),
            Err(forked) => Stats::of_failure(&forked),
        }
    }

    /// Waits for the open transactions and any migration, makes every commit durable, and ends writing for all clones.
    /// Prepared transactions stay prepared. Snapshots go on working, and the directory stays locked until they and all clones are gone.
    ///
    /// # Errors
    /// It also gives the first error or panic of the background threads, other than a full disk or a
    /// passing shortage. The database is closed all the same.
    pub fn close(self) -> Result<()> {
        self.transactions()?.close()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.transactions.engine.store().process.is_current()
            && let Err(error) = self.transactions.close()
        {
            tracing::error!(%error, "a database was dropped, and closing it failed");
        }
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Database").field(&self.0.transactions.engine.dir).finish()
    }
}
