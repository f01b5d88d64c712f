//! The right to write, and the commit that gives it up.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use fewsync_log::Durability;

use super::Engine;
use super::record::Op;
use super::writer::{Promises, Writer};
use crate::ids::TreeId;
use crate::read::{Pin, View};
use crate::table::Catalog;
use crate::{Error, Result};

/// Holds the writer. Dropping it rolls back and lets the next one in.
pub(crate) struct Turn {
    pub(crate) engine: Arc<Engine>,
    writer: Option<Box<Writer>>,
}

impl Engine {
    pub(crate) fn wait_for_turn(self: &Arc<Self>) -> Turn {
        let mut slot = self.writer.lock();
        self.writer_returned.wait_while(&mut slot, |slot| slot.is_none());
        Turn { engine: Arc::clone(self), writer: slot.take() }
    }

    pub(super) fn try_turn(self: &Arc<Self>) -> Option<Turn> {
        let writer = self.writer.lock().take()?;
        Some(Turn { engine: Arc::clone(self), writer: Some(writer) })
    }

    /// Waits for the turn, and then until there is room to write.
    pub(crate) fn begin(self: &Arc<Self>) -> Result<Turn> {
        let mut turn = self.wait_for_turn();
        self.pace(&mut turn)?;
        Ok(turn)
    }

    /// Shows `view` to snapshots once the log has kept every promise made up to it.
    fn reveal(&self, view: View, promises: Promises) -> Result<()> {
        self.log.commit_to(promises.durable, Durability::Durable)?;
        if promises.written > promises.durable {
            self.log.commit_to(promises.written, Durability::Written)?;
        }
        self.publish(Pin::new(&self.readers, view));
        Ok(())
    }
}

impl Turn {
    pub(crate) fn commit(mut self, level: Durability) -> Result<()> {
        let engine = Arc::clone(&self.engine);
        self.save_counters()?;
        let changed = !self.record.is_empty();
        if changed {
            engine.state.lock().check()?;
            self.install_finished()?;
            self.log_end = engine.log.append(&self.record)?.end;
        }
        self.keep_changes().for_each(|pin| engine.watch(pin));
        // Even with no changes of its own, a transaction has read those before it.
        self.promises = self.promises_at(level);
        engine.freeze_if_due(&mut self);
        let (view, promises) = (self.committed.clone(), self.promises);
        drop(self);
        engine.reveal(view, promises).map_err(|error| match changed {
            true => error.outcome_unknown(),
            false => error,
        })
    }

    /// Gives `error` once the commits that it may speak of can no longer be lost.
    pub(crate) fn confirm(&self, error: Error, level: Durability) -> Error {
        self.engine.reveal(self.committed.clone(), self.promises_at(level)).err().unwrap_or(error)
    }

    fn promises_at(&self, level: Durability) -> Promises {
        match level {
            Durability::Buffered => self.promises,
            Durability::Written => Promises { written: self.log_end, ..self.promises },
            _ => Promises { durable: self.log_end, written: self.log_end },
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

impl Deref for Turn {
    type Target = Writer;

    #[inline]
    fn deref(&self) -> &Writer {
        self.writer.as_ref().expect("only dropping takes the writer")
    }
}

impl DerefMut for Turn {
    #[inline]
    fn deref_mut(&mut self) -> &mut Writer {
        self.writer.as_mut().expect("only dropping takes the writer")
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.roll_back();
        *self.engine.writer.lock() = self.writer.take();
        self.engine.writer_returned.notify_one();
    }
}
