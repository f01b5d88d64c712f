use std::fmt;
use std::path::Path;
use std::sync::Arc;

use fewsync_disk::PerProcess;
use fewsync_log::Durability;

use crate::engine::Engine;
use crate::{CheckReport, Index, Options, Result, Snapshot, Stats, Transaction};

/// An open database. Clones share it, and any number of threads may use it.
///
/// It closes when the last clone and transaction are dropped. [`close`](Self::close) does the same
/// at once, and reports errors.
///
/// It holds its directory, so that may be renamed and the process may change its current one. In a
/// forked child, it and all that came from it fail with [`Forked`](crate::ErrorKind::Forked), and
/// dropping them changes nothing.
#[derive(Clone)]
pub struct Database(Arc<Handle>);

struct Handle {
    engine: PerProcess<Arc<Engine>>,
    durability: Durability,
}

impl Database {
    /// Opens or creates the database in the directory `path`, with the default [`Options`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Options::new().open(path)
    }

    pub(crate) fn with_options(path: &Path, options: &Options) -> Result<Self> {
        let engine = PerProcess::new(Engine::open(path, options)?);
        Ok(Self(Arc::new(Handle { engine, durability: options.durability })))
    }

    /// The engine, unless this is a forked child.
    #[inline]
    pub(crate) fn engine(&self) -> Result<&Arc<Engine>> {
        self.0.engine.store().check_process()?;
        Ok(&self.0.engine)
    }

    /// Begins a transaction. One runs at a time, so this waits for any other to end, even one that
    /// the same thread holds. It also waits, briefly, while checkpoints lag behind the writers.
    pub fn write(&self) -> Result<Transaction> {
        Ok(Transaction::new(self.engine()?.begin()?, self.clone(), self.0.durability))
    }

    /// Like [`write`](Self::write), but both waits are awaited, under any runtime. Dropping the
    /// future changes nothing.
    pub async fn write_async(&self) -> Result<Transaction> {
        Ok(Transaction::new(self.engine()?.begin_async().await?, self.clone(), self.0.durability))
    }

    /// The database as of the last commit that returned. It never waits, and never blocks a writer.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::new(match self.engine() {
            Ok(engine) => engine.newest(),
            Err(_) => self.0.engine.pin_for_child(),
        })
    }

    /// Builds indexes on a table, within the memory budget, and commits them durably and together.
    /// Writers wait meanwhile; readers do not.
    pub fn create_indexes(
        &self,
        table: &str,
        indexes: impl IntoIterator<Item = Index>,
    ) -> Result<()> {
        crate::table::create_indexes(self.engine()?, table, indexes.into_iter().collect())
    }

    /// Makes every commit so far durable, whatever its level.
    pub fn sync(&self) -> Result<()> {
        self.engine()?.wait_for_turn().commit(Durability::Durable)
    }

    /// Like [`sync`](Self::sync), as a future. If it is dropped, the sync may or may not be done.
    pub async fn sync_async(&self) -> Result<()> {
        self.engine()?.await_turn().await?.commit_async(Durability::Durable).await
    }

    /// Merges everything, in each table's present compression, and gives all free space back to the
    /// file system, spare log segments included. Readers and writers go on meanwhile.
    ///
    /// What old snapshots can see stays. The engine gives back large amounts by itself.
    pub fn compact(&self) -> Result<()> {
        self.engine()?.compact()
    }

    /// Moves every commit so far from memory into the data file, which empties the log. The engine
    /// does this by itself as needed.
    pub fn checkpoint(&self) -> Result<()> {
        self.engine()?.checkpoint()
    }

    /// Does one piece of background work, and says whether there was any. It is needed only without
    /// [`Options::background_threads`].
    pub fn maintain(&self) -> Result<bool> {
        self.engine()?.maintain()
    }

    /// Reads everything from the device, and verifies every checksum, the order of the keys, every
    /// row, and each index against its table. The first damage is the error.
    pub fn check(&self) -> Result<CheckReport> {
        self.engine()?.check_files()?;
        crate::check::check(&self.engine()?.newest())
    }

    /// Sizes and counters.
    pub fn stats(&self) -> Stats {
        match self.engine() {
            Ok(engine) => engine.stats(),
            Err(forked) => Stats::of_failure(&forked),
        }
    }

    /// Waits for an open transaction, makes every commit durable, and ends writing for all clones.
    /// Snapshots go on working, and the directory stays locked until they and all clones are gone.
    ///
    /// It also gives the first error or panic of the background threads, other than a full disk or a
    /// passing shortage. The database is closed all the same.
    pub fn close(self) -> Result<()> {
        self.engine()?.close()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.engine.store().process.is_current()
            && let Err(error) = self.engine.close()
        {
            tracing::error!(%error, "a database was dropped, and closing it failed");
        }
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Database").field(&self.0.engine.dir).finish()
    }
}
