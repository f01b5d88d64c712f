//! A connection: how its statements read, and how its transactions begin and end.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fewsync::{Durability, ErrorKind, Isolation, Lock, Snapshot, Tree, Unsynced};

use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::server::Client;
use crate::table::{IndexTree, Table};
use crate::waits::Waits;
use crate::work::{Effects, SavepointId, Work};

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Statement {
    pub(crate) lock_timeout_seconds: u64,
    /// False under autocommit, where the statement is the whole transaction.
    pub(crate) is_in_transaction: bool,
    /// True at `READ COMMITTED`.
    pub(crate) has_own_snapshot: bool,
    pub(crate) reports_waits: bool,
    /// Whether it writes the table, or locks what it reads there.
    pub(crate) takes_locks: bool,
}

#[repr(u8)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[allow(dead_code, reason = "the C++ half makes these")]
pub(crate) enum Reads {
    /// From a snapshot, for a statement that cannot write and is its own transaction. It begins none.
    Committed,
    /// From the transaction's snapshot, with its own changes.
    #[default]
    Snapshot,
    Shared,
    Exclusive,
}

/// How one statement uses one table.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Access {
    pub(crate) reads: Reads,
    pub(crate) locks_gaps: bool,
    pub(crate) skips_locked: bool,
    /// Whether DDL is copying rows.
    pub(crate) is_copy: bool,
}

impl Access {
    fn lock(self) -> Option<Lock> {
        match self.reads {
            Reads::Committed | Reads::Snapshot => None,
            Reads::Shared => Some(Lock::shared()),
            Reads::Exclusive => Some(Lock::exclusive()),
        }
    }

    /// Whether a scan itself takes no lock, and each row that it finds must be locked and read again.
    pub(crate) fn locks_each_row(self) -> bool {
        self.lock().is_some() && (self.skips_locked || !self.locks_gaps)
    }
}

/// Who decides whether a prepared transaction commits.
#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(dead_code, reason = "the C++ half makes these")]
pub(crate) enum Coordinator {
    /// Its recovery repeats a commit that a crash has taken back, so that needs no sync.
    Binlog,
    /// The server without a binlog. The recovery of 10.11 then rolls back even what it had committed.
    Server,
    /// By XA statements, perhaps long after a restart.
    User,
}

/// It changes whenever a view that the session gave out may have become stale.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Stamp(u64);

#[derive(Default)]
enum State {
    #[default]
    Idle,
    Open(Box<Work>),
    Prepared {
        xid: Vec<u8>,
        effects: Effects,
        coordinator: Coordinator,
    },
    /// Committed in the binlog's order. It has what the server must still wait for.
    Ordered(Result<Option<Unsynced>>),
    /// Rolled back after a failure. Every call fails until the server ends it too.
    Aborted,
}

pub(crate) struct Session {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) waits: Arc<Waits>,
    statement: Statement,
    state: State,
    committed: Option<Snapshot>,
    stamp: Stamp,
    may_hold_locks: bool,
    /// Whether its transaction may keep a dropped table from being removed.
    holds_garbage: bool,
}

impl Session {
    pub(crate) fn new(catalog: Arc<Catalog>, client: Client) -> Self {
        Self {
            catalog,
            waits: Waits::new(client),
            statement: Statement::default(),
            state: State::Idle,
            committed: None,
            stamp: Stamp::default(),
            may_hold_locks: false,
            holds_garbage: false,
        }
    }

    pub(crate) fn stamp(&self) -> Stamp {
        self.stamp
    }

    /// It is called for each table of the statement.
    pub(crate) fn begin_statement(&mut self, statement: Statement) {
        self.statement = statement;
        self.may_hold_locks |= statement.takes_locks;
        if let State::Open(work) = &mut self.state {
            work.txn.set_lock_timeout(Duration::from_secs(statement.lock_timeout_seconds));
        }
    }

    /// The transaction, which begins when it is first needed.
    #[inline]
    pub(crate) fn work(&mut self) -> Result<&mut Work> {
        Ok(self.work_and_catalog()?.0)
    }

    #[inline]
    fn work_and_catalog(&mut self) -> Result<(&mut Work, &Catalog)> {
        if matches!(self.state, State::Idle) {
            self.begin()?;
        }
        match &mut self.state {
            State::Open(work) => Ok((work, &self.catalog)),
            State::Aborted => Err(Error::Aborted),
            _ => Err(Error::Refused("the transaction is prepared, and can only be ended".into())),
        }
    }

    fn begin(&mut self) -> Result<()> {
        // Each SQL level is built from this one, by renewing its snapshot or by locking.
        let mut txn = self.catalog.db.begin_at(Isolation::RepeatableRead)?;
        txn.set_lock_timeout(Duration::from_secs(self.statement.lock_timeout_seconds));
        let holders = self.statement.reports_waits.then_some(&self.catalog.holders);
        let holder = self.waits.watch(&mut txn, holders)?;
        self.state = State::Open(Box::new(Work::new(txn, holder)));
        Ok(())
    }

    /// The transaction, for a change that is about to be made.
    pub(crate) fn work_to_change(&mut self) -> Result<&mut Work> {
        self.stamp.0 += 1;
        let is_in_transaction = self.statement.is_in_transaction;
        let work = self.work()?;
        if is_in_transaction {
            work.mark_statement();
        }
        Ok(work)
    }

    pub(crate) fn take_snapshot(&mut self) -> Result<()> {
        let (work, catalog) = self.work_and_catalog()?;
        work.take_snapshot(catalog).map(drop)
    }

    fn committed(&mut self, tree: &IndexTree) -> Result<Tree> {
        Ok(self.committed.get_or_insert_with(|| self.catalog.db.snapshot()).tree(&tree.name)?)
    }

    /// Gives nothing for a key that is skipped because it is locked.
    pub(crate) fn get(
        &mut self,
        tree: &IndexTree,
        key: &[u8],
        access: Access,
    ) -> Result<Option<Vec<u8>>> {
        if access.reads == Reads::Committed {
            return Ok(self.committed(tree)?.get(key)?);
        }
        let (work, catalog) = self.work_and_catalog()?;
        let Some(lock) = access.lock() else {
            return Ok(work.in_snapshot(catalog, tree)?.get(key)?);
        };
        let token = work.token(tree)?;
        if !access.skips_locked {
            return Ok(work.txn.get_locked(token, key, lock)?);
        }
        match work.txn.get_locked(token, key, lock.no_wait()) {
            Err(error) if error.kind() == ErrorKind::LockTimeout => Ok(None),
            found => Ok(found?),
        }
    }

    pub(crate) fn view(&mut self, tree: &IndexTree, access: Access) -> Result<Tree> {
        if access.reads == Reads::Committed {
            return self.committed(tree);
        }
        let (work, catalog) = self.work_and_catalog()?;
        match access.lock() {
            None => Ok(work.in_snapshot(catalog, tree)?.view()),
            Some(_) if access.locks_each_row() => {
                let token = work.token(tree)?;
                Ok(work.txn.view_of_newest(token)?)
            }
            Some(lock) => Ok(work.tree(tree)?.locking(lock)),
        }
    }

    pub(crate) fn added_rows(&self, table: &Table) -> i64 {
        if let State::Open(work) = &self.state { work.added_rows(table) } else { 0 }
    }

    pub(crate) fn drop_table(&mut self, path: &[u8]) -> Result<()> {
        let table = self.catalog.table(path)?;
        let is_used = matches!(&self.state, State::Open(work) if work.has_used(&table));
        self.holds_garbage |= is_used;
        self.catalog.drop_table(path, is_used)
    }

    pub(crate) fn rollback_to(&mut self, savepoint: SavepointId) -> Result<()> {
        self.stamp.0 += 1;
        self.work()?.rollback_to(savepoint)
    }

    /// Whether DDL may change the tables that the transaction has used, which it may if that has locked no row.
    pub(crate) fn lets_tables_go(&mut self) -> bool {
        let lets_go = !self.may_hold_locks && !self.has_changes();
        self.holds_garbage |= lets_go;
        lets_go
    }

    pub(crate) fn release_savepoint(&mut self, savepoint: SavepointId) {
        if let State::Open(work) = &mut self.state {
            work.release_savepoint(savepoint);
        }
    }

    /// Ends a statement within a transaction. If it cannot be undone alone, all is.
    pub(crate) fn end_statement(&mut self, keeps_changes: bool) -> Result<()> {
        self.stamp.0 += 1;
        self.committed = None;
        let State::Open(work) = &mut self.state else { return Ok(()) };
        if self.statement.has_own_snapshot {
            work.snapshot = None;
        }
        work.end_statement(keeps_changes).inspect_err(|_| self.abort())
    }

    /// Rolls an open transaction back, ahead of the server.
    pub(crate) fn abort(&mut self) {
        if matches!(self.state, State::Open(_)) {
            self.state = State::Aborted;
        }
    }

    pub(crate) fn is_aborted(&self) -> bool {
        matches!(self.state, State::Aborted)
    }

    pub(crate) fn has_changes(&self) -> bool {
        matches!(&self.state, State::Open(work) if work.has_changes())
    }

    fn take_state(&mut self) -> State {
        self.stamp.0 += 1;
        self.committed = None;
        std::mem::take(&mut self.state)
    }

    pub(crate) fn prepare(
        &mut self,
        xid: &[u8],
        coordinator: Coordinator,
        level: Durability,
    ) -> Result<()> {
        match self.take_state() {
            State::Open(work) if work.has_changes() => {
                let Work { mut txn, effects, .. } = *work;
                if coordinator == Coordinator::User {
                    effects
                        .tables()
                        .try_for_each(|table| table.counters.keep_all(&self.catalog))?;
                }
                txn.set_durability(level);
                txn.prepare(xid)?;
                self.state = State::Prepared { xid: xid.into(), effects, coordinator };
            }
            State::Aborted => return Err(Error::Aborted),
            // A crash can take nothing from it, so it only keeps its locks.
            unchanged => self.state = unchanged,
        }
        Ok(())
    }

    /// Makes a prepared transaction visible. It may run on another thread, and keeps any error for `commit`.
    pub(crate) fn commit_ordered(&mut self) {
        self.state = match self.take_state() {
            State::Prepared { xid, effects, coordinator } => {
                let committed = self.commit_prepared(&xid, effects);
                State::Ordered(
                    committed
                        .map(|unsynced| (coordinator != Coordinator::Binlog).then_some(unsynced)),
                )
            }
            other => other,
        };
    }

    /// Follows a [`commit_ordered`](Self::commit_ordered) that did not return.
    pub(crate) fn fail_commit(&mut self, error: Error) {
        self.catalog.lags_binlog.store(true, SeqCst);
        self.state = State::Ordered(Err(error));
    }

    fn commit_prepared(&self, xid: &[u8], effects: Effects) -> Result<Unsynced> {
        let committed = self.catalog.db.commit_prepared(xid);
        let unsynced = committed.inspect_err(|_| self.catalog.lags_binlog.store(true, SeqCst))?;
        effects.apply(&self.catalog);
        Ok(unsynced)
    }

    pub(crate) fn commit(&mut self, level: Durability) -> Result<()> {
        let unsynced = match self.take_state() {
            State::Idle => None,
            State::Aborted => return Err(Error::Aborted),
            State::Open(work) => {
                let Work { mut txn, effects, .. } = *work;
                // One with nothing to keep needs no sync, but still waits for the commits that it may have read.
                let keeps_nothing = effects.tables().all(|table| table.is_temporary);
                txn.set_durability(if keeps_nothing { Durability::Buffered } else { level });
                txn.commit()?;
                effects.apply(&self.catalog);
                None
            }
            State::Prepared { xid, effects, .. } => Some(self.commit_prepared(&xid, effects)?),
            State::Ordered(outcome) => outcome?,
        };
        self.follow_end();
        // No log of the server's would settle this outcome again, so it is synced at every level.
        unsynced.map_or(Ok(()), |unsynced| Ok(unsynced.sync()?))
    }

    pub(crate) fn roll_back(&mut self) -> Result<()> {
        if let State::Prepared { xid, .. } = self.take_state() {
            self.catalog.db.rollback_prepared(xid)?.sync()?;
        }
        self.follow_end();
        Ok(())
    }

    /// Follows the end of a transaction.
    fn follow_end(&mut self) {
        self.may_hold_locks = false;
        if std::mem::take(&mut self.holds_garbage) {
            self.catalog.collect_garbage();
        }
    }
}

/// A prepared transaction outlives its connection, and an open one does not.
impl Drop for Session {
    fn drop(&mut self) {
        drop(self.take_state());
        self.follow_end();
    }
}
