//! Transactions, on top of the engine.
//!
//! There are two kinds. An *exclusive* one holds the writer's turn, and changes the shared memtable
//! in place. A *concurrent* one keeps its changes in a write set of its own, locks what it touches,
//! and holds the turn only to commit. The gate lets in either kind, but never both at once.
//!
//! Nothing in this module holds one of its mutexes while it takes another, or while it waits.
//! The exception is that `RecentCommits` reads the engine's ordered state under its own.

mod concurrent;
mod gate;
mod isolation;
mod locker;
mod locks;
mod numbers;
mod reads;
mod recent;
mod retry;
mod savepoint;
mod session;
mod wait;

use std::sync::Arc;
use std::time::Duration;

use fewsync_disk::Worker;

pub use isolation::{Isolation, Lock};
pub use locker::Canceller;
pub(crate) use locks::{Mode, Target};
pub use savepoint::Savepoint;
pub(crate) use savepoint::Savepoints;
pub(crate) use session::Session;

use crate::engine::Engine;
use crate::{Error, ErrorKind, Options, Result, Stats};
use concurrent::Concurrent;
use gate::{Gate, Kind, Pass};
use locks::Locks;
use numbers::Numbers;
use recent::RecentCommits;

/// What the transactions of one database share.
pub(crate) struct Transactions {
    pub(crate) engine: Arc<Engine>,
    gate: Arc<Gate>,
    locks: Locks,
    recent: RecentCommits,
    numbers: Numbers,
    /// Waits for the writer's turn and for room in the log, in place of futures. The engine's own
    /// worker cannot, since it may have to wake whoever is next in line for the turn.
    orderer: Worker<Error>,
    lock_timeout: Duration,
    transaction_bytes: usize,
}

impl Transactions {
    pub(crate) fn new(engine: Arc<Engine>, options: &Options) -> Arc<Self> {
        let budget = engine.store().budget;
        Arc::new(Self {
            gate: Arc::new(Gate::new(&engine.errors)),
            locks: Locks::new(budget.lock_bytes(), &engine.errors),
            recent: RecentCommits::new(budget.recent_commit_bytes()),
            numbers: Numbers::default(),
            orderer: Worker::new("fewsync-order", options.background_threads, &engine.errors),
            lock_timeout: options.lock_timeout,
            transaction_bytes: options.transaction_bytes,
            engine,
        })
    }

    pub(crate) fn begin(self: &Arc<Self>, isolation: Isolation) -> Result<Session> {
        let pass = self.wait_for_pass(Kind::Concurrent, Some(self.lock_timeout))?;
        Ok(Concurrent::begin(self, pass, isolation)?.into())
    }

    pub(crate) async fn begin_async(self: &Arc<Self>, isolation: Isolation) -> Result<Session> {
        let pass = self.gate.enter(Kind::Concurrent).await?;
        Ok(Concurrent::begin(self, pass, isolation)?.into())
    }

    pub(crate) fn write(self: &Arc<Self>) -> Result<Session> {
        let pass = self.wait_to_be_alone()?;
        Ok(Session::exclusive(self, self.engine.begin()?, pass))
    }

    pub(crate) fn write_within(self: &Arc<Self>, timeout: Duration) -> Result<Session> {
        retry::check_not_inside(self)?;
        wait::block_on(self.write_async(), Some(timeout)).ok_or_else(|| still_busy(timeout))?
    }

    pub(crate) async fn write_async(self: &Arc<Self>) -> Result<Session> {
        let pass = self.gate.enter(Kind::Exclusive).await?;
        Ok(Session::exclusive(self, self.engine.begin_async().await?, pass))
    }

    /// Keeps concurrent transactions out for as long as the result lives.
    pub(crate) fn wait_to_be_alone(&self) -> Result<Pass> {
        retry::check_not_inside(self)?;
        self.wait_for_pass(Kind::Exclusive, None)
    }

    fn wait_for_pass(&self, kind: Kind, timeout: Option<Duration>) -> Result<Pass> {
        let entered = wait::block_on(self.gate.enter(kind), timeout);
        entered.ok_or_else(|| still_busy(timeout.unwrap_or_default()))?
    }

    pub(crate) fn stats(&self) -> Stats {
        let mut stats = self.engine.stats();
        (stats.open_transactions, stats.oldest_transaction) = self.gate.open_transactions();
        let counts = self.locks.counts();
        (stats.lock_waits, stats.deadlocks) = (counts.waits, counts.deadlocks);
        stats.lock_bytes = counts.bytes as u64;
        stats
    }

    pub(crate) fn close(&self) -> Result<()> {
        retry::check_not_inside(self)?;
        self.orderer.stop();
        let _alone = self.wait_to_be_alone()?;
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
