//! What trees and tables ask of a transaction, whichever kind it is.

use std::sync::Arc;
use std::time::Duration;

use fewsync_disk::{Answer, PerProcess};
use fewsync_log::Durability;

use super::concurrent::Concurrent;
use super::gate::Pass;
use super::{Canceller, Lock, Mode, Target, Transactions};
use crate::engine::{Counter, Mark, Op, PendingCommit, Turn, WriteSet};
use crate::ids::TreeId;
use crate::read::{Expect, Pin};
use crate::schema::{Catalog, TableDef};
use crate::{Error, Result};

pub(crate) struct Session(Kind);

enum Kind {
    Exclusive(Exclusive),
    Concurrent(PerProcess<Box<Concurrent>>),
}

struct Exclusive {
    turn: Turn,
    /// After the turn, so that nobody comes in before a rollback is done.
    _pass: Pass,
    shared: Arc<Transactions>,
}

impl From<Concurrent> for Session {
    fn from(concurrent: Concurrent) -> Self {
        Self(Kind::Concurrent(PerProcess::new(Box::new(concurrent))))
    }
}

impl Session {
    pub(super) fn exclusive(shared: &Arc<Transactions>, turn: Turn, pass: Pass) -> Self {
        Self(Kind::Exclusive(Exclusive { turn, _pass: pass, shared: Arc::clone(shared) }))
    }

    fn shared(&self) -> &Arc<Transactions> {
        match &self.0 {
            Kind::Exclusive(own) => &own.shared,
            Kind::Concurrent(own) => &own.locker.shared,
        }
    }

    #[inline]
    fn changes(&self) -> &WriteSet {
        match &self.0 {
            Kind::Exclusive(own) => &own.turn,
            Kind::Concurrent(own) => &own.changes,
        }
    }

    #[inline]
    fn changes_mut(&mut self) -> &mut WriteSet {
        match &mut self.0 {
            Kind::Exclusive(own) => &mut own.turn,
            Kind::Concurrent(own) => &mut own.changes,
        }
    }

    /// Fails in a forked child, and after a deadlock.
    #[inline]
    pub(crate) fn check_alive(&self) -> Result<()> {
        match &self.0 {
            Kind::Exclusive(own) => own.turn.check_process(),
            Kind::Concurrent(own) => own.locker.check_alive(),
        }
    }

    pub(crate) fn set_lock_timeout(&mut self, timeout: Duration) {
        if let Kind::Concurrent(own) = &self.0 {
            own.locker.set_timeout(timeout);
        }
    }

    pub(crate) fn canceller(&self) -> Canceller {
        let Kind::Concurrent(own) = &self.0 else { return Canceller(None) };
        Canceller(Some(PerProcess::owned_by(PerProcess::owner(own), Arc::downgrade(&own.locker))))
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        match &self.0 {
            Kind::Exclusive(own) => own.turn.transaction_bytes(),
            Kind::Concurrent(own) => own.changes.record.len() + own.changes.bytes,
        }
    }

    /// It is up to date for the names that are [locked](Self::lock_name).
    #[inline]
    pub(crate) fn catalog(&self) -> &Catalog {
        &self.changes().view.catalog
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        match &self.0 {
            Kind::Exclusive(_) => self.catalog().contains(name),
            Kind::Concurrent(own) => own.contains(name),
        }
    }

    #[inline]
    pub(crate) fn lock_name(&mut self, name: &str, mode: Mode) -> Result<()> {
        match &mut self.0 {
            Kind::Exclusive(own) => own.turn.check_process(),
            Kind::Concurrent(own) => own.lock_name(name, mode),
        }
    }

    pub(crate) async fn lock_async(
        &self,
        tree: TreeId,
        target: Target<'_>,
        lock: Lock,
    ) -> Result<()> {
        match &self.0 {
            Kind::Exclusive(own) => own.turn.check_process(),
            Kind::Concurrent(own) => own.locker.lock_async(tree, target, lock).await,
        }
    }

    pub(crate) fn new_ids(&self, count: usize) -> Result<Vec<TreeId>> {
        self.shared().numbers.new_ids(self.catalog(), count)
    }

    /// A read at the transaction's isolation level.
    pub(crate) fn get(&self, tree: TreeId, key: &[u8]) -> Result<Option<Vec<u8>>> {
        match &self.0 {
            Kind::Exclusive(own) => own.turn.get(tree, key, Expect::Present),
            Kind::Concurrent(own) => own.get(tree, key),
        }
    }

    /// The newest value, which nobody else can change from now on.
    pub(crate) fn get_to_change(
        &self,
        tree: TreeId,
        key: &[u8],
        expect: Expect,
    ) -> Result<Option<Vec<u8>>> {
        match &self.0 {
            Kind::Exclusive(own) => own.turn.get(tree, key, expect),
            Kind::Concurrent(own) => own.get_locked(tree, key, Lock::exclusive(), expect),
        }
    }

    /// For cursors. They read at the isolation level, or under the lock that is `asked` for, on the rows of a table if one is given.
    pub(crate) fn view(&mut self, asked: Option<(Lock, Option<Arc<TableDef>>)>) -> Arc<Pin> {
        match &mut self.0 {
            Kind::Exclusive(own) => own.turn.pin(),
            Kind::Concurrent(own) => own.view(asked),
        }
    }

    /// After an error nothing has changed.
    #[inline]
    pub(crate) fn change(&mut self, tree: TreeId, op: Op<'_>) -> Result<()> {
        match &mut self.0 {
            Kind::Exclusive(own) => own.turn.change(tree, op),
            Kind::Concurrent(own) => own.change_all(&[(tree, op)]),
        }
    }

    /// Makes all of the changes or none. Only the first may be refused for more than its size or its lock.
    pub(crate) fn change_all(&mut self, ops: &[(TreeId, Op<'_>)]) -> Result<()> {
        match &mut self.0 {
            Kind::Exclusive(own) => own.turn.change_all(ops),
            Kind::Concurrent(own) => own.change_all(ops),
        }
    }

    /// A change that a restore or a salvage copies, which the transaction's limit does not refuse.
    pub(crate) fn restore(&mut self, tree: TreeId, op: Op<'_>) -> Result<()> {
        assert!(matches!(self.0, Kind::Exclusive(_)), "a restore has its database to itself");
        self.changes_mut().change_uncapped(tree, op)
    }

    /// Takes `given` as a row's automatic key, or else the next one if any is left. Also says whether no row can have it.
    #[inline]
    pub(crate) fn claim_key(
        &mut self,
        table: TreeId,
        given: Option<i64>,
    ) -> Result<Option<(i64, bool)>> {
        match &mut self.0 {
            Kind::Exclusive(own) => {
                let next = own.turn.counter(table)?;
                Ok(given.or(next).map(|key| (key, next.is_some_and(|next| key >= next))))
            }
            Kind::Concurrent(own) => own.claim_key(table, given),
        }
    }

    /// A row was written under a [claimed](Self::claim_key) key, so the commit must move the table's counter past it.
    #[inline]
    pub(crate) fn note_key_used(&mut self, table: TreeId, key: i64) {
        let counter = self.changes_mut().counters.get_mut(&table).expect("the key was claimed");
        if counter.next.is_some_and(|next| key >= next) {
            *counter = Counter { next: key.checked_add(1), changed: true };
        }
    }

    pub(crate) fn forget_counter(&mut self, table: TreeId) {
        self.changes_mut().counters.remove(&table);
    }

    /// Gives `error`, which says that something exists, once that can no longer be lost. If a state
    /// that has reached `level` has it already, there is nothing to wait for.
    pub(crate) fn confirm(
        &self,
        error: Error,
        level: Durability,
        exists_in: impl FnOnce(&Arc<Pin>) -> Result<bool>,
    ) -> Error {
        let engine = &self.shared().engine;
        let confirmed = self.check_alive().and_then(|()| match engine.newest_at(level) {
            Some(safe) if exists_in(&safe)? => Ok(()),
            _ => engine.empty_commit(level).reveal(),
        });
        confirmed.err().unwrap_or(error)
    }

    pub(crate) fn mark(&self) -> Mark {
        self.changes().mark()
    }

    pub(crate) fn roll_back_to(&mut self, mark: &Mark) {
        match &mut self.0 {
            Kind::Exclusive(own) => own.turn.roll_back_to(mark),
            Kind::Concurrent(own) => own.roll_back_to(mark),
        }
    }

    /// Lets the next transactions go on when it returns, before the sync.
    fn order(self, level: Durability) -> Result<PendingCommit> {
        match self.0 {
            Kind::Exclusive(own) => own.turn.order(level),
            Kind::Concurrent(own) => PerProcess::into_inner(own, "".as_ref())?.order(level),
        }
    }

    pub(crate) fn commit(self, level: Durability) -> Result<()> {
        let bytes = self.changes().record.len();
        let _span = tracing::trace_span!("commit", bytes, %level).entered();
        self.order(level)?.reveal()
    }

    /// The first answer comes once the commit is in the log, and the second once snapshots see it.
    pub(crate) fn commit_async(self, level: Durability) -> Answer<Answer<(), Error>, Error> {
        if let Err(error) = self.check_alive() {
            return Answer::known(Err(error));
        }
        let bytes = self.changes().record.len();
        let _span = tracing::trace_span!("commit", bytes, %level).entered();
        let may_wait = match &self.0 {
            Kind::Exclusive(own) => !own.turn.has_room_in_log(),
            Kind::Concurrent(_) => bytes > 0,
        };
        let shared = Arc::clone(self.shared());
        let order = move || self.order(level).map(PendingCommit::reveal_async);
        if !may_wait {
            return Answer::known(order());
        }
        let engine = Arc::clone(&shared.engine);
        shared.orderer.ask(move || engine.guard_commit(order))
    }
}
