//! Work that no caller waits for, as a step function that a thread or a test calls.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Engine;
use super::checkpointer::Checkpointer;
use crate::checkpoint::{LeafWriter, Leaves};
use crate::ids::TreeId;
use crate::memtable::TreeChanges;
use crate::read::{Base, Pin, View};
use crate::{Error, ErrorKind, Result};

impl Engine {
    /// Does the most urgent piece of work, and says whether there was any.
    pub(crate) fn step(self: &Arc<Self>) -> Result<bool> {
        let checkpointer = &mut *self.checkpointer.lock();
        let job = {
            let state = self.state.lock();
            if state.refusal.is_some() || state.setback.is_some() {
                return Ok(false);
            }
            state.job.as_ref().map(|job| (job.view.clone(), job.log_end))
        };
        // A spill that fails leaves the snapshot as it was, and must not keep checkpoints waiting.
        if self.spill_one().unwrap_or(false) {
            return Ok(true);
        }
        if let Some((view, log_end)) = job {
            let done = self.run_checkpoint(checkpointer, view, log_end);
            self.state.lock().setback = done.clone().err();
            self.progressed.notify_all();
            return done.map(|()| true);
        }
        Ok(self.readers.sealings.run_one(self.store())
            || self.readers.merges.run_one(self.store())
            || self.freeze_for_readers()
            || self.merge_for_readers(checkpointer)?)
    }

    pub(super) fn run_thread(self: &Arc<Self>) {
        let work = || {
            while !self.state.lock().stopping {
                // Whoever waits for a checkpoint gets its error. Other work is only an economy.
                if matches!(self.step(), Ok(false)) {
                    self.readers.signal.wait();
                }
            }
        };
        if std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).is_err() {
            self.fail(Error::new(
                ErrorKind::Closed,
                "the checkpoint thread panicked; reopen the database",
            ));
        }
    }

    /// Writes out the memtable of the oldest snapshot, if snapshots hold too much.
    fn spill_one(&self) -> Result<bool> {
        let mut state = self.state.lock();
        state.spill_armed = true;
        if self.pinned_bytes(&state) <= self.budget.pinned_bytes() {
            return Ok(false);
        }
        drop(state);
        let pins: Vec<_> =
            self.published.lock().older.iter().filter_map(|pin| pin.upgrade()).collect();
        let holds_memory = |pin: &&Arc<Pin>| {
            pin.view()
                .is_ok_and(|view| view.memtable.values().any(TreeChanges::has_entries_in_memory))
        };
        let Some(pin) = pins.iter().filter(holds_memory).min_by_key(|pin| pin.seq).cloned() else {
            return Ok(false);
        };
        drop(pins);

        let view = pin.view()?;
        let mut writer = LeafWriter::new(self.store());
        let spill = |(tree, changes): (&TreeId, &TreeChanges)| {
            Ok((*tree, changes.spill(self.store(), view.seq, &mut writer)?))
        };
        let memtable = Arc::new(view.memtable.iter().map(spill).collect::<Result<_>>()?);
        pin.replace(Some(View { memtable, ..View::clone(&view) }));
        self.state.lock().spills += 1;
        Ok(true)
    }

    /// Starts a checkpoint if scans have lost more time to the memtable's layers than it will take.
    fn freeze_for_readers(self: &Arc<Self>) -> bool {
        if self.readers.memtable_heat.load(Relaxed) < self.readers.memtable_heat_limit() {
            return false;
        }
        let Some(mut turn) = self.try_turn() else { return false };
        let mut state = self.state.lock();
        let freezes = state.job.is_none() && turn.log_end > turn.log_start;
        if freezes {
            self.freeze(&mut turn, &mut state);
        }
        freezes
    }

    /// Merges one leaf that readers have made hot.
    fn merge_for_readers(self: &Arc<Self>, checkpointer: &mut Checkpointer) -> Result<bool> {
        if !self.readers.has_hot_leaf.swap(false, Relaxed) {
            return Ok(false);
        }
        let base = self.state.lock().base.get();
        let hot = base.directory.iter().find_map(|(tree, leaves)| {
            Some((*tree, leaves, leaves.iter().position(|leaf| leaf.is_hot())?))
        });
        let Some((tree, old, number)) = hot else { return Ok(false) };
        self.readers.has_hot_leaf.store(true, Relaxed);
        old[number].cool();
        let mut writer = LeafWriter::new(self.store());
        writer.set_filters(self.newest().catalog.wants_filters(tree));
        let merged = writer.rewrite(&old[number..=number])?;
        checkpointer.unrooted_bytes += old[number].bytes();
        let leaves = [&old[..number], &merged, &old[number + 1..]].concat();

        // A freeze may have made a new base meanwhile. It has the same leaves.
        let state = self.state.lock();
        let mut current = Base::clone(&state.base.get());
        Leaves::set(&mut current.directory, tree, leaves);
        let replaced = state.base.replace(current.clone());
        drop(state);
        drop((replaced, base));
        if checkpointer.unrooted_bytes
            > (self.store().file.size() / 32).max(4 * self.budget.leaf_bytes())
        {
            self.root_current_leaves(checkpointer, &current)?;
        }
        Ok(true)
    }
}
