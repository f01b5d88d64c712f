//! Transactions, on top of the engine.
//!
//! There are two kinds. An *exclusive* one holds the write lock, and changes the shared memtable
//! in place. A *concurrent* one keeps its changes in a write set of its own, locks what it touches,
//! and holds the write lock only to commit. The gate lets in either kind, but never both at once.
//!
//! Nothing in this module holds one of its mutexes while it takes another, or while it waits.
//! The exceptions are a migration's mutex and a shared session's, which are the outermost locks,
//! and `RecentCommits`, which reads the engine's ordered state under its own.

mod concurrent;
mod direct;
mod expiry_thread;
mod gate;
mod isolation;
mod locker;
mod locks;
mod numbers;
mod prepared;
mod prepared_entry;
mod reads;
mod recent;
mod retry;
mod session;
mod shared_session;
mod wait;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fewsync_disk::Worker;
use fewsync_disk::sync::{Mutex, MutexGuard};
use fewsync_log::Durability;

pub use isolation::{Isolation, Lock};
pub use locker::Canceller;
pub use locks::TransactionId;
pub(crate) use locks::{Mode, Target};
pub(crate) use prepared::Outcome;
pub(crate) use session::{Ending, Session, VacatedName};
pub(crate) use shared_session::{SessionCell, SessionRef};

use crate::catalog::Catalog;
use crate::engine::Engine;
use crate::ids::{Seq, TreeId};
use crate::{Error, ErrorKind, Options, Result, Stats};
use concurrent::Concurrent;
use expiry_thread::ExpiryThread;
use gate::{Gate, Kind, Pass};
use locks::Locks;
use numbers::Numbers;
use prepared::PreparedSet;
use recent::RecentCommits;

/// What the transactions of one database share.
pub(crate) struct Transactions {
    pub(crate) engine: Arc<Engine>,
    gate: Arc<Gate>,
    locks: Locks,
    recent: RecentCommits,
    numbers: Numbers,
    prepared: PreparedSet,
    /// Waits for the write lock and for room in the log, in place of futures. The engine's own
    /// worker cannot, since it may have to wake whoever is next in line for that lock.
    orderer: Worker<Error>,
    pub(crate) expiry: ExpiryThread,
    /// Held for the whole of a migration.
    migration: Mutex<()>,
    lock_timeout: Duration,
    durability: Durability,
}

impl Transactions {
    pub(crate) fn open(dir: &Path, options: &Options) -> Result<Arc<Self>> {
        let _span = tracing::info_span!("open", path = %dir.display()).entered();
        let engine = Engine::open(dir, options)?;
        let budget = engine.store().budget;
        let shared = Arc::new(Self {
            gate: Arc::new(Gate::new(&engine.errors)),
            locks: Locks::new(budget.lock_bytes(), &engine.errors),
            recent: RecentCommits::new(budget.recent_commit_bytes()),
            numbers: Numbers::default(),
            orderer: Worker::new("fewsync-order", options.background_threads, &engine.errors),
            expiry: ExpiryThread::new(options.has_threads() && options.draft.is_none()),
            migration: Mutex::new(()),
            lock_timeout: options.lock_timeout,
            durability: options.durability,
            prepared: PreparedSet::default(),
            engine,
        });
        shared.recover_prepared()?;
        if options.has_threads() {
            shared.engine.start_thread()?;
        }
        Ok(shared)
    }

    pub(crate) fn begin(self: &Arc<Self>, isolation: Isolation) -> Result<Session> {
        let pass = self.wait_for_pass(Kind::Concurrent, Some(self.lock_timeout))?;
        Ok(Concurrent::begin(self, pass, isolation)?.into())
    }

    /// A transaction for background work, which reads only what it has locked.
    pub(crate) fn begin_within(self: &Arc<Self>, timeout: Duration) -> Result<Session> {
        let pass = self.wait_for_pass(Kind::Concurrent, Some(timeout))?;
        Ok(Concurrent::begin(self, pass, Isolation::ReadCommitted)?.into())
    }

    /// The same for a migration, which waits as long as it takes.
    pub(crate) fn begin_for_migration(self: &Arc<Self>) -> Result<Session> {
        let pass =
            wait::block_on(self.gate.join_concurrent(), None).expect("there is no timeout")?;
        Ok(Concurrent::begin(self, pass, Isolation::ReadCommitted)?.into())
    }

    pub(crate) async fn begin_async(self: &Arc<Self>, isolation: Isolation) -> Result<Session> {
        let pass = self.gate.enter(Kind::Concurrent).await?;
        Ok(Concurrent::begin(self, pass, isolation)?.into())
    }

    pub(crate) fn write(self: &Arc<Self>) -> Result<Session> {
        let pass = self.wait_to_be_alone()?;
        Ok(Session::exclusive(self, self.engine.pipeline.begin()?, pass))
    }

    pub(crate) fn write_within(self: &Arc<Self>, timeout: Duration) -> Result<Session> {
        retry::check_not_inside(self)?;
        wait::block_on(self.write_async(), Some(timeout)).ok_or_else(|| still_busy(timeout))?
    }

    pub(crate) async fn write_async(self: &Arc<Self>) -> Result<Session> {
        self.prepared.check_none_in_doubt()?;
        let pass = self.gate.enter(Kind::Exclusive).await?;
        self.prepared.check_empty()?;
        Ok(Session::exclusive(self, self.engine.pipeline.begin_async().await?, pass))
    }

    /// Keeps concurrent transactions out for as long as the result lives.
    fn wait_to_be_alone(&self) -> Result<Pass> {
        retry::check_not_inside(self)?;
        self.prepared.check_none_in_doubt()?;
        let pass = self.wait_for_pass(Kind::Exclusive, None)?;
        self.prepared.check_empty()?;
        Ok(pass)
    }

    /// The same if it takes no longer than `timeout`.
    pub(crate) fn try_to_be_alone(&self, timeout: Duration) -> Option<Pass> {
        let pass = self.wait_for_pass(Kind::Exclusive, Some(timeout)).ok();
        pass.filter(|_| self.prepared.list().is_empty() && self.gate.open_transactions().0 == 1)
    }

    pub(crate) fn has_open_transactions(&self) -> bool {
        self.gate.open_transactions().0 > 0
    }

    /// Waits for any other migration to end.
    pub(crate) fn begin_migration(&self) -> Result<MutexGuard<'_, ()>> {
        retry::check_not_inside(self)?;
        self.catch_up()?;
        Ok(self.migration.lock())
    }

    pub(crate) fn check_none_in_doubt(&self) -> Result<()> {
        self.prepared.check_none_in_doubt()
    }

    pub(crate) fn new_ids(&self, catalog: &Catalog, count: usize) -> Result<Vec<TreeId>> {
        self.numbers.new_ids(catalog, count)
    }

    fn wait_for_pass(&self, kind: Kind, timeout: Option<Duration>) -> Result<Pass> {
        let entered = wait::block_on(self.gate.enter(kind), timeout);
        entered.ok_or_else(|| still_busy(timeout.unwrap_or_default()))?
    }

    /// Counts all that `txn` has locked exclusively as changed by the commit at `seq`.
    fn tell_snapshots_of_locks(&self, txn: TransactionId, seq: Seq) {
        if !self.recent.wants(seq) {
            return;
        }
        for lock in self.locks.held_by(txn) {
            // Definitions are compared when their names are locked.
            if lock.mode == Mode::Exclusive && lock.tree != TreeId::CATALOG {
                self.recent.add(lock.tree, lock.target, seq);
            }
        }
    }

    pub(crate) fn stats(&self) -> Stats {
        let mut stats = self.engine.stats();
        (stats.open_transactions, stats.oldest_transaction) = self.gate.open_transactions();
        let followed = self.engine.report(self.engine.followed_prepared_ids()).flatten();
        stats.prepared_transactions =
            followed.map_or_else(|| self.prepared.list().len(), |ids| ids.len()) as u64;
        let counts = self.locks.counts();
        (stats.lock_waits, stats.deadlocks) = (counts.waits, counts.deadlocks);
        stats.lock_bytes = counts.bytes as u64;
        stats
    }

    /// Ends once each awaited commit so far has its place in the log. One whose future was dropped
    /// goes on, and its caller has no other way to wait for it.
    pub(crate) async fn catch_up_async(&self) -> Result<()> {
        self.orderer.catch_up().await
    }

    pub(crate) fn catch_up(&self) -> Result<()> {
        wait::block_on(self.catch_up_async(), None).expect("there is no timeout")
    }

    pub(crate) fn close(&self) -> Result<()> {
        retry::check_not_inside(self)?;
        self.expiry.stop();
        self.orderer.stop();
        self.prepared.stop_holding_up();
        let _no_migration = self.migration.lock();
        let _alone = self.wait_for_pass(Kind::Exclusive, None)?;
        self.engine.close()
    }
}

fn still_busy(timeout: Duration) -> Error {
    let message = format!(
        "the transaction could not begin within {timeout:?}, because others had the database; \
         one from Database::write runs alone"
    );
    Error::new(ErrorKind::LockTimeout, message)
}
