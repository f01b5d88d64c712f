//! A commit: append to the log, give up the turn, wait for the level, and only then show it.

use std::sync::Arc;

use fewsync_disk::Answer;
use fewsync_log::Durability;

use super::record::Op;
use super::writer::Promises;
use super::{Engine, Turn};
use crate::ids::TreeId;
use crate::read::{Pin, View};
use crate::schema::Catalog;
use crate::{Error, Result};

/// A state that is in the log, and that snapshots do not see yet.
struct Unseen {
    engine: Arc<Engine>,
    view: View,
    promises: Promises,
    changed: bool,
}

impl Unseen {
    /// Shows it once the log has kept every promise made up to it.
    fn reveal(self) -> Result<()> {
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
}

impl Engine {
    fn finish_commit(
        self: &Arc<Self>,
        rest: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Answer<(), Error> {
        let engine = Arc::clone(self);
        self.worker.ask(move || {
            let finished = engine.guarded("an awaited commit", || Ok(rest()));
            finished.map_err(|panic| panic.outcome_unknown())?
        })
    }
}

impl Turn {
    pub(crate) fn commit(self, level: Durability) -> Result<()> {
        let _span = tracing::trace_span!("commit", bytes = self.record.len(), %level).entered();
        self.submit(level)?.reveal()
    }

    /// Leaves whatever would wait to the worker thread.
    pub(crate) fn commit_async(self, level: Durability) -> Answer<(), Error> {
        if let Err(forked) = self.check_process() {
            return Answer::known(Err(forked));
        }
        let engine = Arc::clone(&self.engine);
        if !self.record.is_empty() && !engine.log.has_room(self.record.len()) {
            return engine.finish_commit(move || self.commit(level));
        }
        let _span = tracing::trace_span!("commit", bytes = self.record.len(), %level).entered();
        let is_kept =
            |promises: Promises| engine.log.has_reached(promises.durable, promises.written);
        match self.submit(level) {
            Ok(unseen) if !is_kept(unseen.promises) => {
                engine.finish_commit(move || unseen.reveal())
            }
            submitted => Answer::known(submitted.and_then(Unseen::reveal)),
        }
    }

    fn submit(mut self, level: Durability) -> Result<Unseen> {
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
        self.keep_changes().for_each(|pin| engine.watch(pin));
        // Even with no changes of its own, a transaction has read those before it.
        self.promises = self.promises_at(level);
        engine.freeze_if_due(&mut self);
        Ok(Unseen { engine, view: self.committed.clone(), promises: self.promises, changed })
    }

    /// Gives `error` once the commits that it may speak of can no longer be lost.
    pub(crate) fn confirm(&self, error: Error, level: Durability) -> Error {
        if let Err(forked) = self.check_process() {
            return forked;
        }
        let (engine, view) = (Arc::clone(&self.engine), self.committed.clone());
        let read = Unseen { engine, view, promises: self.promises_at(level), changed: false };
        read.reveal().err().unwrap_or(error)
    }

    fn promises_at(&self, level: Durability) -> Promises {
        let end = self.view.log_end;
        match level {
            Durability::Buffered => self.promises,
            Durability::Written => Promises { written: end, ..self.promises },
            _ => Promises { durable: end, written: end },
        }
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
