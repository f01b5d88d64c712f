//! Work that no caller waits for, as a step function that a thread or a test calls.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fewsync_disk::sync::now;

use super::Engine;
use super::checkpointer::Checkpointer;
use crate::Result;
use crate::ids::TreeId;
use crate::leaves::LeafWriter;
use crate::memtable::{Merge, TreeChanges};
use crate::read::{Pin, View};
use crate::run::Run;

/// How often the thread looks at how busy the writers are.
const PULSE: Duration = Duration::from_secs(1);

/// They are calm if they log less than this share of a checkpoint's log in that time.
const CALM_SHARE: u64 = 64;

impl Engine {
    /// Does the most urgent piece of work, and says whether there was any.
    pub(crate) fn step(self: &Arc<Self>) -> Result<bool> {
        let mut checkpointer = self.checkpointer.lock();
        let stepped = self.step_holding(&mut checkpointer);
        // The thread comes straight back, and would keep a compaction out.
        self.checkpointer.unlock_fair(checkpointer);
        stepped
    }

    fn step_holding(self: &Arc<Self>, checkpointer: &mut Checkpointer) -> Result<bool> {
        let job = {
            let state = self.state.lock();
            if state.refusal.is_some() || state.setback.is_some() {
                return Ok(false);
            }
            state.job.as_ref().map(|job| job.view.clone())
        };
        // A spill that fails leaves the snapshot as it was, and must not keep checkpoints waiting.
        if self.report(self.store().reserve.withheld_from(|| self.spill_one())) == Some(true) {
            return Ok(true);
        }
        if let Some(view) = job {
            let done = self.run_checkpoint(checkpointer, view);
            self.state.lock().setback = done.clone().err();
            self.announce_progress();
            return done.map(|()| true);
        }
        Ok(self.readers.sealings.run_one(self.store())
            || self.readers.merges.run_one(self.store())
            || (self.readers_want_checkpoint() && self.freeze_early())
            || self.merge_for_readers(checkpointer)?
            || self.reclaim(checkpointer)?)
    }

    /// One step of the engine's or the log's background work, at a time that suits the caller.
    pub(crate) fn maintain(self: &Arc<Self>) -> Result<bool> {
        self.state.lock().is_calm = true;
        Ok(self.step()? || self.log.maintain()?)
    }

    pub(super) fn run_thread(self: &Arc<Self>) {
        let work = || {
            let (mut next_pulse, mut logged) = (now() + PULSE, self.log.stats().end);
            while !self.state.lock().stopping {
                if now() >= next_pulse {
                    let before = std::mem::replace(&mut logged, self.log.stats().end);
                    self.state.lock().is_calm =
                        logged - before < self.budget.log_bytes() / CALM_SHARE;
                    self.store().reserve.look_again();
                    next_pulse = now() + PULSE;
                }
                if self.report(self.step()) == Some(false) {
                    self.readers.signal.wait_until(next_pulse);
                }
            }
            Ok(())
        };
        // A panic has been reported, and the loop has no other way to fail.
        let _ = self.guarded("the checkpoint thread", work);
    }

    /// Writes out the memtable of the oldest snapshot, if snapshots hold too much.
    fn spill_one(&self) -> Result<bool> {
        let mut state = self.state.lock();
        state.spill_armed = true;
        if self.pinned_bytes(&state) <= self.budget.pinned_bytes() {
            return Ok(false);
        }
        drop(state);
        let pins = self.older_pins();
        let holds_memory = |pin: &&Arc<Pin>| {
            pin.view()
                .is_ok_and(|view| view.memtable.values().any(TreeChanges::has_entries_in_memory))
        };
        let Some(pin) = pins.iter().filter(holds_memory).min_by_key(|pin| pin.seq).cloned() else {
            return Ok(false);
        };
        drop(pins);

        let _span = tracing::info_span!("spill").entered();
        let view = pin.view()?;
        let mut writer = LeafWriter::new(self.store());
        let mut write = |run: &Arc<Run>| {
            writer.write_delta(&mut Merge::of_runs(slice::from_ref(run))?, run.seq, &mut |_| {})
        };
        let spill = |(tree, changes): (&TreeId, &TreeChanges)| {
            Ok((*tree, changes.spill(self.store(), view.seq, &mut write)?))
        };
        let memtable = Arc::new(view.memtable.iter().map(spill).collect::<Result<_>>()?);
        pin.replace(Some(View { memtable, ..View::clone(&view) }));
        self.state.lock().spills += 1;
        Ok(true)
    }

    /// Whether scans have lost more time to the memtable's layers than a checkpoint will take.
    fn readers_want_checkpoint(&self) -> bool {
        self.readers.memtable_heat.load(Relaxed) >= self.readers.memtable_heat_limit()
    }

    /// Starts a checkpoint, unless a transaction is open or there is no need, and says so.
    pub(super) fn freeze_early(self: &Arc<Self>) -> bool {
        let Some(mut turn) = self.try_turn() else { return false };
        let mut state = self.state.lock();
        let freezes = state.job.is_none() && turn.view.log_end > turn.log_start;
        if freezes {
            self.freeze(&mut turn, &mut state);
        }
        freezes
    }

    /// Merges one leaf that readers have made hot.
    fn merge_for_readers(&self, checkpointer: &mut Checkpointer) -> Result<bool> {
        if !self.readers.has_hot_leaf.swap(false, Relaxed) {
            return Ok(false);
        }
        let hot = self.base().directory.iter().find_map(|(tree, leaves)| {
            let number = leaves.iter().position(|leaf| leaf.is_hot())?;
            leaves[number].cool();
            Some((*tree, number))
        });
        let Some((tree, number)) = hot else { return Ok(false) };
        self.readers.has_hot_leaf.store(true, Relaxed);
        self.rewrite_leaves(checkpointer, tree, number..number + 1).map(|()| true)
    }
}
