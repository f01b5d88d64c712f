//! A commit: append to the log, give up the turn, wait for the level, and only then show it.

use std::sync::Arc;

use fewsync_disk::Answer;
use fewsync_log::Durability;

use super::record::Op;
use super::writer::Promises;
use super::{Counter, Engine, Ordered, Turn};
use crate::ids::{Seq, TreeId};
use crate::read::{Expect, Pin, View};
use crate::schema::Catalog;
use crate::{Error, Result};

/// A state that is in the log, and that snapshots do not see yet.
pub(crate) struct PendingCommit {
    engine: Arc<Engine>,
    view: View,
    promises: Promises,
    changed: bool,
    /// That of its last change.
    pub(crate) seq: Seq,
}

impl PendingCommit {
    /// Shows it once the log has kept every promise made up to it.
    pub(crate) fn reveal(self) -> Result<()> {
        let (log, Promises { durable, written }) = (&self.engine.log, self.promises);
        let mut kept = log.commit_to(durable, Durability::Durable);
        if written > durable {
            kept = kept.and_then(|()| log.commit_to(written, Durability::Written));
        }
        let kept = kept.map_err(Error::from).inspect_err(|error| self.engine.abandon(error));
        kept.map_err(|error| if self.changed { error.outcome_unknown() } else { error })?;
        self.engine.publish(Pin::new(&self.engine.readers, self.view));
        Ok(())
    }

    /// The same, but leaves any wait to the worker thread.
    pub(crate) fn reveal_async(self) -> Answer<(), Error> {
        let engine = Arc::clone(&self.engine);
        if engine.log.has_reached(self.promises.durable, self.promises.written) {
            return Answer::known(self.reveal());
        }
        engine.worker.ask(move || Arc::clone(&self.engine).guard_commit(|| self.reveal()))
    }
}

impl Engine {
    /// Runs a part of an awaited commit on one of the engine's threads.
    pub(crate) fn guard_commit<T>(&self, part: impl FnOnce() -> Result<T>) -> Result<T> {
        self.guarded("an awaited commit", || Ok(part())).map_err(|panic| panic.outcome_unknown())?
    }

    /// A commit of nothing. Revealing it waits for the commits that a transaction may have read.
    pub(crate) fn empty_commit(self: &Arc<Self>, level: Durability) -> PendingCommit {
        let Ordered { view, promises } = &*self.ordered();
        let promises = promises.and(level, view.log_end);
        let (engine, seq) = (Arc::clone(self), view.seq);
        PendingCommit { engine, view: view.clone(), promises, changed: false, seq }
    }

    /// What snapshots see, if that has reached `level`.
    pub(crate) fn newest_at(&self, level: Durability) -> Option<Arc<Pin>> {
        let newest = self.newest();
        let wanted = Promises::default().and(level, newest.log_end);
        self.log.has_reached(wanted.durable, wanted.written).then_some(newest)
    }
}

impl Turn {
    /// Whether [`order`](Self::order) would not wait for room in the log.
    pub(crate) fn has_room_in_log(&self) -> bool {
        self.record.is_empty() || self.engine.log.has_room(self.record.len())
    }

    /// Gives the changes their place in the log, and lets the next writer in.
    pub(crate) fn order(mut self, level: Durability) -> Result<PendingCommit> {
        self.check_process()?;
        let engine = Arc::clone(&self.engine);
        self.save_counters()?;
        let changed = !self.record.is_empty();
        if changed {
            // Under write-through, a failed merge or spill is a failed sync.
            engine.store().check().map_err(|error| engine.fail(error))?;
            let state = engine.state.lock();
            let need = state.check().map(|()| engine.need_now(&self, &state))?;
            drop(state);
            self.install_finished()?;
            engine.remember_schemas(&mut self)?;
            self.view.log_end = engine.append(&self, need)?;
            self.commits += 1;
        }
        // Even with no changes of its own, a transaction has read those before it.
        self.promises = self.promises.and(level, self.view.log_end);
        self.keep_changes().for_each(|pin| engine.watch(pin));
        let seq = self.view.seq;
        engine.freeze_if_due(&mut self);
        let (view, promises) = (self.committed.view.clone(), self.promises);
        Ok(PendingCommit { engine, view, promises, changed, seq })
    }

    /// Makes sure that a table's next automatic key is no lower than `next`.
    pub(crate) fn raise_counter(&mut self, table: TreeId, next: Option<i64>) -> Result<()> {
        let known = self.counter(table)?;
        if known.is_some_and(|known| next.is_none_or(|next| next > known)) {
            self.counters.insert(table, Counter { next, changed: true });
        }
        Ok(())
    }

    /// A table's next automatic key, if it has any left.
    #[inline]
    pub(crate) fn counter(&mut self, table: TreeId) -> Result<Option<i64>> {
        if let Some(counter) = self.counters.get(&table) {
            return Ok(counter.next);
        }
        let stored = self.get(TreeId::CATALOG, &Catalog::counter_key(table), Expect::Present)?;
        let next = Catalog::decode_counter(stored.as_deref());
        self.counters.insert(table, Counter { next, changed: false });
        Ok(next)
    }

    fn save_counters(&mut self) -> Result<()> {
        let mut counters = std::mem::take(&mut self.counters);
        for (table, counter) in counters.iter_mut().filter(|(_, counter)| counter.changed) {
            let (key, value) = (Catalog::counter_key(*table), Catalog::counter_value(counter.next));
            self.change_uncapped(TreeId::CATALOG, Op::Put { key: &key, value: &value })?;
            counter.changed = false;
        }
        self.counters = counters;
        Ok(())
    }
}
