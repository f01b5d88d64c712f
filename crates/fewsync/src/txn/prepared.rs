//! Two-phase commit.
//!
//! A prepare is an entry of the catalog that holds the transaction's operations and locks, so the
//! log, checkpoints and backups carry it like any data. Its commit is one record that makes those
//! changes and removes the entry. A crash that loses that record leaves the transaction prepared.

use std::collections::BTreeMap;
use std::sync::Arc;

use fewsync_disk::sync::Mutex;
use fewsync_log::{Durability, Position};

use super::concurrent::Concurrent;
use super::gate::Pass;
use super::prepared_entry::{decode, encode};
use super::{TransactionId, Transactions};
use crate::catalog::Catalog;
use crate::commit::{FinishedChanges, Op, PendingCommit};
use crate::ids::TreeId;
use crate::limits::{self, MAX_PREPARED_ID_BYTES};
use crate::maintenance::{Feature, Promise};
use crate::version::{BatchCursor, Expect};
use crate::{Error, ErrorKind, Result};

/// A longer record is staged, so that the entry stays a value of ordinary size.
const MAX_INLINE_RECORD_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Commit,
    Rollback,
}

/// The prepared transactions, by the ids that their users gave them.
#[derive(Default)]
pub(super) struct PreparedSet(Mutex<State>);

#[derive(Default)]
struct State {
    /// `None` while a call is preparing or ending it.
    all: BTreeMap<Vec<u8>, Option<Prepared>>,
    is_closing: bool,
}

struct Prepared {
    /// The owner of its locks.
    txn: TransactionId,
    /// Without the record, which its entry in the catalog has.
    changes: FinishedChanges,
    /// Where its prepare ends in the log, and the level that this must reach.
    logged: (Position, Durability),
    /// Keeps disk space for its commit.
    _room: Promise,
    /// Makes exclusive transactions wait for it. One from before the opening has none: nobody may
    /// know of it, so they are refused instead.
    pass: Option<Pass>,
}

fn shown(id: &[u8]) -> String {
    format!("\"{}\"", id[..id.len().min(80)].escape_ascii())
}

impl PreparedSet {
    /// Each one's id, and how far the log must come for it.
    pub(super) fn list(&self) -> Vec<(Vec<u8>, (Position, Durability))> {
        let state = self.0.lock();
        state
            .all
            .iter()
            .filter_map(|(id, prepared)| Some((id.clone(), prepared.as_ref()?.logged)))
            .collect()
    }

    /// Fails if any is there that an exclusive transaction would not wait for.
    pub(super) fn check_none_in_doubt(&self) -> Result<()> {
        let state = self.0.lock();
        let has_no_pass =
            |prepared: &Option<Prepared>| prepared.as_ref().is_some_and(|it| it.pass.is_none());
        state
            .all
            .iter()
            .find(|(_, prepared)| has_no_pass(prepared))
            .map_or(Ok(()), |(id, _)| Err(in_doubt(id)))
    }

    /// For whoever has the database to itself.
    pub(super) fn check_empty(&self) -> Result<()> {
        self.0.lock().all.keys().next().map_or(Ok(()), |id| Err(in_doubt(id)))
    }

    /// Lets a close go ahead. They stay prepared for the next opening.
    pub(super) fn stop_holding_up(&self) {
        let mut state = self.0.lock();
        state.is_closing = true;
        let passes = Vec::from_iter(state.all.values_mut().flatten().map(|it| it.pass.take()));
        // Leaving the gate wakes others, which is done outside the mutex.
        drop((state, passes));
    }

    fn reserve(&self, id: &[u8]) -> Result<()> {
        limits::check("a prepared transaction's id", id.len(), MAX_PREPARED_ID_BYTES)?;
        if id.is_empty() {
            return Err(Error::invalid("a prepared transaction's id must not be empty"));
        }
        let mut state = self.0.lock();
        if state.all.contains_key(id) {
            let message = format!("another transaction is prepared as {}", shown(id));
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        state.all.insert(id.into(), None);
        Ok(())
    }

    /// Leaves the id reserved, until it is [put](Self::put) back or [removed](Self::remove).
    fn take(&self, id: &[u8]) -> Result<Prepared> {
        let cause = match self.0.lock().all.get_mut(id).map(Option::take) {
            Some(Some(prepared)) => return Ok(prepared),
            Some(None) => "another call is preparing or ending the transaction",
            None => "no transaction is prepared as",
        };
        Err(Error::new(ErrorKind::NotFound, format!("{cause} {}", shown(id))))
    }

    fn put(&self, id: &[u8], mut prepared: Prepared) {
        let mut state = self.0.lock();
        let pass = prepared.pass.take_if(|_| state.is_closing);
        state.all.insert(id.into(), Some(prepared));
        drop((state, pass));
    }

    fn remove(&self, id: &[u8]) {
        let removed = self.0.lock().all.remove(id);
        assert!(matches!(removed, Some(None)), "only a reserved id is removed");
    }
}

fn in_doubt(id: &[u8]) -> Error {
    let message = format!(
        "this needs the database to itself, but the transaction {} is prepared; \
         commit it or roll it back first",
        shown(id)
    );
    Error::new(ErrorKind::InDoubt, message)
}

impl Concurrent {
    /// Gives the prepare its place in the log. After an error the transaction is rolled back.
    pub(super) fn prepare(mut self, id: &[u8], level: Durability) -> Result<PendingCommit> {
        self.locker.seal()?;
        let shared = Arc::clone(&self.locker.shared);
        shared.prepared.reserve(id)?;
        let logged = self.log_prepare(id, level).inspect_err(|_| shared.prepared.remove(id));
        let (mut changes, room, pending) = logged?;
        changes.record = Vec::new();
        self.changes.disown_stage();
        let (logged, pass) = ((pending.end(), level), self.pass.take());
        shared
            .prepared
            .put(id, Prepared { txn: self.locker.id, changes, logged, _room: room, pass });
        Ok(pending)
    }

    fn log_prepare(
        &mut self,
        id: &[u8],
        level: Durability,
    ) -> Result<(FinishedChanges, Promise, PendingCommit)> {
        let engine = Arc::clone(self.engine());
        // Automatic keys are spent now, whatever the outcome, so that nobody gets them after a crash.
        // Those of its own new tables are the exception, since nobody else can use them.
        let (mut spent, committed) =
            (Vec::new(), Arc::clone(&engine.pipeline.ordered().version.catalog));
        for (table, counter) in std::mem::take(&mut self.changes.counters) {
            if counter.changed && committed.by_id(table).is_some() {
                spent.push((table, counter.next));
            } else if counter.changed {
                let (key, value) =
                    (Catalog::counter_key(table), Catalog::counter_value(counter.next));
                self.changes
                    .change_uncapped(TreeId::CATALOG, Op::Put { key: &key, value: &value })?;
            }
        }
        let changes = self.finish(MAX_INLINE_RECORD_BYTES)?;
        let locks = self.locker.shared.locks.held_by(self.locker.id);
        let entry = encode(&changes, self.changes.version.catalog.last_id(), &locks);

        // This may wait for a checkpoint, which is better done without the write lock.
        engine.maintenance.enable(Feature::Staging)?;
        let room = engine
            .parts()
            .disk
            .promise(self.changes.unwritten_bytes() + changes.record.len() as u64);
        let mut guard = engine.pipeline.begin()?;
        guard.change_uncapped(
            TreeId::CATALOG,
            Op::Put { key: &Catalog::prepared_key(id), value: &entry },
        )?;
        for (table, next) in spent {
            guard.raise_counter(table, next)?;
        }
        guard.set_adds(changes.adds());
        Ok((changes, room, guard.order_internal(level)?))
    }
}

impl Transactions {
    /// Ends a prepared transaction, without a sync of its own, and gives the end of that record.
    pub(crate) fn end_prepared(&self, id: &[u8], outcome: Outcome) -> Result<Position> {
        self.engine.pipeline.check_writable()?;
        let mut prepared = self.prepared.take(id)?;
        let logged = self.log_outcome(id, &mut prepared, outcome);
        prepared.changes.record = Vec::new();
        let pending = match logged {
            Ok(pending) => pending,
            Err(error) => {
                self.prepared.put(id, prepared);
                return Err(error);
            }
        };
        if outcome == Outcome::Commit {
            self.tell_snapshots_of_locks(prepared.txn, pending.seq);
        }
        self.locks.end(prepared.txn);
        self.prepared.remove(id);
        drop(prepared);
        pending.publish()
    }

    fn log_outcome(
        &self,
        id: &[u8],
        prepared: &mut Prepared,
        outcome: Outcome,
    ) -> Result<PendingCommit> {
        let Prepared { changes, txn, logged: (end, level), .. } = prepared;
        // This waits only if the prepare has yet to return, on another thread.
        self.engine.log().commit_to(*end, *level)?;
        if outcome == Outcome::Commit {
            let version = &self.engine.pipeline.ordered().version;
            let entry = version.get(
                self.engine.resources(),
                TreeId::CATALOG,
                &Catalog::prepared_key(id),
                Expect::Present,
            )?;
            changes.record = entry
                .and_then(|entry| decode(&entry, *txn))
                .ok_or_else(|| self.malformed(id))?
                .0
                .record;
        }
        // The prepare has waited for room. This must neither wait again nor fail with a checkpoint.
        let mut guard = self.engine.pipeline.lock();
        match (outcome, changes.staged) {
            (Outcome::Commit, _) => guard.take_in(changes)?,
            (Outcome::Rollback, Some(staged)) => guard.remove_stage(staged.id)?,
            (Outcome::Rollback, None) => {}
        }
        guard.change_uncapped(TreeId::CATALOG, Op::Delete { key: &Catalog::prepared_key(id) })?;
        guard.set_adds(false);
        match outcome {
            Outcome::Commit => guard.order(Durability::Buffered),
            Outcome::Rollback => guard.order_internal(Durability::Buffered),
        }
    }

    /// The ids of those whose prepare has reached its level, or now does.
    pub(crate) fn prepared_ids(&self) -> Result<Vec<Vec<u8>>> {
        if let Some(ids) = self.engine.followed_prepared_ids()? {
            return Ok(ids);
        }
        let mut ids = Vec::new();
        for (id, (end, level)) in self.prepared.list() {
            self.engine.log().commit_to(end, level)?;
            ids.push(id);
        }
        Ok(ids)
    }

    fn malformed(&self, id: &[u8]) -> Error {
        let message = format!("damaged: the prepared transaction {} is malformed", shown(id));
        fewsync_disk::Error::new(fewsync_disk::ErrorKind::Damaged, &self.engine.dir, message).into()
    }

    /// At an opening, lists the transactions that the catalog holds and gives them their locks back.
    pub(super) fn recover_prepared(&self) -> Result<()> {
        let (pin, mut stages) = (self.engine.newest(), Vec::new());
        BatchCursor::new(pin, TreeId::CATALOG, Catalog::prepared_keys(), None).for_each(
            |key, entry| {
                let id = Catalog::prepared_id_in(key).expect("the scan is of these keys");
                let txn = self.locks.begin();
                let (mut changes, last_id, locks) =
                    decode(entry, txn).ok_or_else(|| self.malformed(id))?;
                // They were all held at once, so none is in another's way.
                if !self.locks.restore(&locks) {
                    return Err(self.malformed(id));
                }
                self.locks.seal(txn);
                self.numbers.reserve_ids(last_id);
                stages.extend(changes.staged.map(|staged| staged.id));
                let logged_bytes = std::mem::take(&mut changes.record).len() as u64
                    + changes.staged.map_or(0, |staged| staged.bytes);
                // Index entries are not logged, and may take as much again.
                let room = self.engine.parts().disk.promise(2 * logged_bytes);
                let logged = (Position::START, Durability::Durable);
                self.prepared.put(id, Prepared { txn, changes, logged, _room: room, pass: None });
                Ok(())
            },
        )?;
        // A restored database has a root of its own.
        if !self.prepared.list().is_empty() && self.engine.pipeline.check_writable().is_ok() {
            self.engine.maintenance.enable(Feature::Staging)?;
        }
        // All that depends on this is that their space comes back.
        self.engine.report(self.engine.pipeline.find_ended_stages(&stages));
        Ok(())
    }
}
