//! What trees and tables ask of a transaction, whichever kind it is.

use std::sync::Arc;
use std::time::Duration;

use fewsync_disk::{Answer, PerProcess};
use fewsync_log::{Durability, Position};

use super::concurrent::{Concurrent, NewName};
use super::gate::Pass;
use super::locker::{Locker, WaitListener};
use super::{Canceller, Lock, Mode, Target, TransactionId, Transactions};
use crate::catalog::{Catalog, TableDef};
use crate::commit::{Counter, Op, PendingCommit, Savepoint, WriteGuard, WriteSet};
use crate::ids::TreeId;
use crate::lsm::run::Probe;
use crate::range::KeyRange;
use crate::version::{Expect, Overlay, PinnedVersion, Resources};
use crate::{Error, Result};

pub(crate) struct Session {
    kind: Kind,
    pub(crate) durability: Durability,
    pub(crate) vacated: Vec<VacatedName>,
}

/// The name of a table with automatic keys that the transaction has dropped or renamed.
pub(crate) struct VacatedName {
    pub(crate) name: String,
    pub(crate) table: TreeId,
    pub(crate) next_key: Option<i64>,
    /// A table with a higher id was made later, and so is no copy of this one.
    pub(crate) last_id: TreeId,
}

enum Kind {
    Exclusive(Exclusive),
    Concurrent(PerProcess<Box<Concurrent>>),
}

struct Exclusive {
    guard: WriteGuard,
    /// After the guard, so that nobody comes in before a rollback is done.
    _pass: Pass,
    shared: Arc<Transactions>,
}

impl Exclusive {
    /// It comes before a change, so that a call that fails has changed nothing.
    #[inline]
    fn spill_if_due(&mut self) -> Result<&mut WriteGuard> {
        if self.guard.is_due_to_spill() {
            self.guard.check_process()?;
            self.guard.spill()?;
        }
        Ok(&mut self.guard)
    }
}

/// How a transaction ends, if not by a rollback.
pub(crate) enum Ending {
    Commit,
    Prepare(Vec<u8>),
}

/// What it takes to await a lock while the transaction itself is free for other calls.
pub(crate) struct LockWaiter(Option<PerProcess<Arc<Locker>>>);

impl LockWaiter {
    pub(crate) async fn lock(self, tree: TreeId, target: Target<'_>, lock: Lock) -> Result<()> {
        match &self.0 {
            Some(locker) => locker.lock_async(tree, target, lock).await,
            None => Ok(()),
        }
    }
}

impl From<Concurrent> for Session {
    fn from(concurrent: Concurrent) -> Self {
        let durability = concurrent.locker.shared.durability;
        Self {
            kind: Kind::Concurrent(PerProcess::new(Box::new(concurrent))),
            durability,
            vacated: Vec::new(),
        }
    }
}

impl Session {
    pub(super) fn exclusive(shared: &Arc<Transactions>, guard: WriteGuard, pass: Pass) -> Self {
        let own = Exclusive { guard, _pass: pass, shared: Arc::clone(shared) };
        Self { kind: Kind::Exclusive(own), durability: shared.durability, vacated: Vec::new() }
    }

    pub(super) fn resources(&self) -> &Arc<Resources> {
        &self.changes().resources
    }

    /// `None` for an exclusive transaction, which takes no locks.
    pub(crate) fn id(&self) -> Option<TransactionId> {
        let Kind::Concurrent(own) = &self.kind else { return None };
        Some(own.locker.id)
    }

    pub(crate) fn on_lock_wait(&self, listener: WaitListener) -> Result<()> {
        let Kind::Concurrent(own) = &self.kind else { return Ok(()) };
        own.locker
            .on_wait
            .set(listener)
            .map_err(|_| Error::invalid("the transaction has a listener for its waits already"))
    }

    pub(crate) fn renew_snapshot(&mut self) -> Result<()> {
        self.check_alive()?;
        match &mut self.kind {
            // It reads the newest commits as it is.
            Kind::Exclusive(_) => Ok(()),
            Kind::Concurrent(own) => own.renew_snapshot(),
        }
    }

    pub(crate) fn shared(&self) -> &Arc<Transactions> {
        match &self.kind {
            Kind::Exclusive(own) => &own.shared,
            Kind::Concurrent(own) => &own.locker.shared,
        }
    }

    #[inline]
    fn changes(&self) -> &WriteSet {
        match &self.kind {
            Kind::Exclusive(own) => &own.guard,
            Kind::Concurrent(own) => &own.changes,
        }
    }

    #[inline]
    fn changes_mut(&mut self) -> &mut WriteSet {
        match &mut self.kind {
            Kind::Exclusive(own) => &mut own.guard,
            Kind::Concurrent(own) => &mut own.changes,
        }
    }

    /// Fails in a forked child, and after a deadlock.
    #[inline]
    pub(crate) fn check_alive(&self) -> Result<()> {
        match &self.kind {
            Kind::Exclusive(own) => own.guard.check_process(),
            Kind::Concurrent(own) => own.locker.check_alive(),
        }
    }

    pub(crate) fn set_lock_timeout(&mut self, timeout: Duration) {
        if let Kind::Concurrent(own) = &self.kind {
            own.locker.set_timeout(timeout);
        }
    }

    pub(crate) fn canceller(&self) -> Canceller {
        let Kind::Concurrent(own) = &self.kind else { return Canceller::NONE };
        Canceller(Some(PerProcess::owned_by(PerProcess::owner(own), Arc::downgrade(&own.locker))))
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.changes().total_bytes()
    }

    /// It is up to date for the names that are [locked](Self::lock_name).
    #[inline]
    pub(crate) fn catalog(&self) -> &Catalog {
        &self.changes().version.catalog
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        match &self.kind {
            Kind::Exclusive(_) => self.catalog().contains(name),
            Kind::Concurrent(own) => own.contains(name),
        }
    }

    #[inline]
    pub(crate) fn lock_name(&mut self, name: &str, mode: Mode) -> Result<()> {
        match &mut self.kind {
            Kind::Exclusive(own) => own.guard.check_process(),
            Kind::Concurrent(own) => own.lock_name(name, mode, NewName::Conflicts),
        }
    }

    /// For what only a transaction that runs beside others can do.
    pub(super) fn concurrent(&mut self) -> Result<&mut Concurrent> {
        self.check_alive()?;
        match &mut self.kind {
            Kind::Exclusive(_) => Err(Error::invalid("this needs a transaction from begin")),
            Kind::Concurrent(own) => Ok(own),
        }
    }

    pub(crate) fn lock_waiter(&self) -> Result<LockWaiter> {
        self.check_alive()?;
        let Kind::Concurrent(own) = &self.kind else { return Ok(LockWaiter(None)) };
        Ok(LockWaiter(Some(PerProcess::new(Arc::clone(&own.locker)))))
    }

    pub(crate) fn new_ids(&self, count: usize) -> Result<Vec<TreeId>> {
        self.shared().numbers.new_ids(self.catalog(), count)
    }

    /// A read at the transaction's isolation level.
    pub(crate) fn get(&self, tree: TreeId, key: &[u8]) -> Result<Option<Vec<u8>>> {
        match &self.kind {
            Kind::Exclusive(own) => own.guard.get(tree, key, Expect::Present),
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
        match &self.kind {
            Kind::Exclusive(own) => own.guard.get(tree, key, expect),
            Kind::Concurrent(own) => own.get_locked(tree, key, Lock::exclusive(), expect),
        }
    }

    /// The patch of a row that the transaction has locked.
    pub(crate) fn patch_of(&self, table: TreeId, key: &[u8]) -> Result<Option<Vec<u8>>> {
        match &self.kind {
            Kind::Exclusive(own) => own.guard.get(table.patches(), key, Expect::Absent),
            Kind::Concurrent(own) => own.get_covered(table.patches(), key),
        }
    }

    pub(crate) fn may_patch_rows(&self) -> bool {
        match &self.kind {
            Kind::Exclusive(_) => true,
            Kind::Concurrent(own) => own.may_patch_rows(),
        }
    }

    pub(crate) fn has_feed(&self) -> bool {
        self.shared().engine.feed_bytes > 0
    }

    /// Keeps others from adding keys in `range`, which are those with the probe's prefix. False if there are none.
    pub(crate) fn claim_prefix(
        &self,
        tree: TreeId,
        range: &KeyRange,
        probe: Probe<'_>,
    ) -> Result<bool> {
        match &self.kind {
            Kind::Exclusive(own) => {
                own.guard.check_process()?;
                Overlay::of(&own.guard.resources, &own.guard.version).may_have_prefix(tree, probe)
            }
            Kind::Concurrent(own) => own.claim_prefix(tree, range, probe),
        }
    }

    /// For cursors. They read at the isolation level, or under the lock that is `asked` for, on the rows of a table if one is given.
    pub(crate) fn view(
        &mut self,
        asked: Option<(Lock, Option<Arc<TableDef>>)>,
    ) -> Arc<PinnedVersion> {
        match &mut self.kind {
            Kind::Exclusive(own) => own.guard.pin(),
            Kind::Concurrent(own) => own.view(asked),
        }
    }

    /// After an error nothing has changed.
    #[inline]
    pub(crate) fn change(&mut self, tree: TreeId, op: Op<'_>) -> Result<()> {
        match &mut self.kind {
            Kind::Exclusive(own) => own.spill_if_due()?.change(tree, op),
            Kind::Concurrent(own) => own.change_all(&[(tree, op)]),
        }
    }

    /// Makes all of the changes or none. Only the first may be refused for more than its size or its lock.
    pub(crate) fn change_all(&mut self, ops: &[(TreeId, Op<'_>)]) -> Result<()> {
        match &mut self.kind {
            Kind::Exclusive(own) => own.spill_if_due()?.change_all(ops),
            Kind::Concurrent(own) => own.change_all(ops),
        }
    }

    /// A change that a restore or a salvage copies, which the transaction's limit does not refuse.
    pub(crate) fn restore(&mut self, tree: TreeId, op: Op<'_>) -> Result<()> {
        assert!(matches!(self.kind, Kind::Exclusive(_)), "a restore has its database to itself");
        self.changes_mut().change_uncapped(tree, op)
    }

    /// Takes `given` as a row's automatic key, or else the next one if any is left. Also says whether no row can have it.
    #[inline]
    pub(crate) fn claim_key(
        &mut self,
        table: TreeId,
        given: Option<i64>,
    ) -> Result<Option<(i64, bool)>> {
        match &mut self.kind {
            Kind::Exclusive(own) => {
                let next = own.guard.counter(table)?;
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

    /// The next automatic key of a table that no other transaction uses, if it has any left.
    pub(crate) fn next_key(&mut self, table: TreeId) -> Result<Option<i64>> {
        let stored = match &mut self.kind {
            Kind::Exclusive(own) => own.guard.counter(table)?,
            Kind::Concurrent(own) => own.stored_counter(table)?,
        };
        Ok(self.shared().numbers.next_key(table, stored))
    }

    /// Makes sure that such a table gives out no key below `next`.
    pub(crate) fn raise_next_key(&mut self, table: TreeId, next: Option<i64>) -> Result<()> {
        let next = self.next_key(table)?.zip(next).map(|(own, next)| own.max(next));
        self.changes_mut().counters.insert(table, Counter { next, changed: true });
        Ok(())
    }

    pub(crate) fn forget_counter(&mut self, table: TreeId) {
        self.changes_mut().counters.remove(&table);
    }

    /// Gives `error`, which says that something exists, once that can no longer be lost. If a state
    /// that has reached the transaction's level has it already, there is nothing to wait for.
    pub(crate) fn confirm(
        &self,
        error: Error,
        exists_in: impl FnOnce(&Arc<PinnedVersion>) -> Result<bool>,
    ) -> Error {
        let (pipeline, level) = (&self.shared().engine.pipeline, self.durability);
        let confirmed = self.check_alive().and_then(|()| match pipeline.newest_at(level) {
            Some(safe) if exists_in(&safe)? => Ok(()),
            _ => pipeline.empty_commit(level).publish().map(drop),
        });
        confirmed.err().unwrap_or(error)
    }

    pub(crate) fn savepoint(&mut self) -> Result<Savepoint> {
        self.changes().check_process()?;
        Ok(self.changes_mut().savepoint())
    }

    pub(crate) fn rollback_to(&mut self, savepoint: &Savepoint) -> Result<()> {
        self.check_alive()?;
        match &mut self.kind {
            Kind::Exclusive(own) => own.guard.rollback_to(savepoint),
            Kind::Concurrent(own) => own.rollback_to(savepoint),
        }
    }

    /// Lets the next transactions go on when it returns, before the sync.
    fn order(self, ending: Ending) -> Result<PendingCommit> {
        let level = self.durability;
        match (self.kind, ending) {
            (Kind::Exclusive(own), Ending::Commit) => own.guard.order(level),
            (Kind::Exclusive(_), Ending::Prepare(_)) => Err(Error::invalid(
                "a transaction from Database::write has no locks to keep, and cannot be prepared; use Database::begin",
            )),
            (Kind::Concurrent(own), ending) => {
                let own = PerProcess::into_inner(own, "".as_ref())?;
                match ending {
                    Ending::Commit => own.order(level),
                    Ending::Prepare(id) => own.prepare(&id, level),
                }
            }
        }
    }

    fn span(&self) -> tracing::span::EnteredSpan {
        let (bytes, level) = (self.changes().logged_bytes(), self.durability);
        tracing::trace_span!("commit", bytes, %level).entered()
    }

    /// Returns once the log has reached the transaction's level, and gives its end there.
    pub(crate) fn end(self, ending: Ending) -> Result<Position> {
        let _span = self.span();
        self.order(ending)?.publish()
    }

    pub(crate) fn commit(self) -> Result<()> {
        self.end(Ending::Commit).map(drop)
    }

    /// The first answer comes once the record is in the log, and the second once that has reached the level.
    pub(crate) fn end_async(self, ending: Ending) -> Answer<Answer<(), Error>, Error> {
        if let Err(error) = self.check_alive() {
            return Answer::known(Err(error));
        }
        let _span = self.span();
        let may_wait = match &self.kind {
            Kind::Exclusive(own) => !own.guard.can_order_at_once(),
            Kind::Concurrent(own) => {
                own.changes.logged_bytes() > 0 || matches!(ending, Ending::Prepare(_))
            }
        };
        let shared = Arc::clone(self.shared());
        let order = move || self.order(ending).map(PendingCommit::publish_async);
        if !may_wait {
            return Answer::known(order());
        }
        let pipeline = Arc::clone(&shared.engine.pipeline);
        shared.orderer.ask(move || pipeline.guard_commit(order))
    }
}
