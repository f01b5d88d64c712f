//! Gives space back while the database runs: deletes bring a checkpoint forward, and runs move from
//! the end of the file into its holes.

use std::sync::Arc;

use super::Engine;
use super::checkpointer::Checkpointer;
use crate::Result;
use crate::ids::Seq;
use crate::leaves::{Leaf, Leaves};
use crate::memtable::Layer;
use crate::range::RangeSet;
use crate::store::{Destination, PAGE, Store};

/// Less than this is not worth any work.
const MIN_WASTE_BYTES: u64 = 512 << 10;

/// Holes that this many checkpoints in a row have not filled are given back, even under load.
const PATIENT_CHECKPOINTS: u32 = 3;

/// What is known about the file's holes.
#[derive(Default)]
pub(super) struct Waste {
    checkpoints: u32,
    is_shrinking: bool,
    /// The free bytes when nothing more could be moved.
    stuck_at: Option<u64>,
    /// The last state whose deletes were not worth a checkpoint.
    weighed: Seq,
}

impl Waste {
    pub(super) fn note_checkpoint(&mut self, store: &Store) {
        self.checkpoints = if is_wasteful(store) { self.checkpoints + 1 } else { 0 };
    }
}

/// Whether the file has more holes than checkpoints need.
fn is_wasteful(store: &Store) -> bool {
    let used = store.packed_end() * PAGE;
    store.free_bytes() > (used / 2 + 6 * store.budget.leaf_bytes()).min(2 * used + MIN_WASTE_BYTES)
}

/// Roughly how much of `leaves` a tree's layers delete.
fn doomed_bytes(leaves: &Leaves, layers: &[Arc<Layer>]) -> u64 {
    let deleted = RangeSet::union(layers.iter().flat_map(|layer| layer.deleted.ranges()).cloned());
    let covered = leaves.runs().filter(|run| deleted.covers(&run.first, &run.last));
    let tombstones = layers.iter().flat_map(|layer| &layer.run).map(|run| run.tombstones);
    let entries: u64 = leaves.runs().map(|run| run.entries).sum();
    let by_key = tombstones.sum::<u64>().min(entries) * (leaves.disk_bytes() / entries.max(1));
    by_key + covered.map(|run| run.disk_bytes()).sum::<u64>()
}

impl Engine {
    /// Does a piece of that work if the writers are calm, or if they leave the holes unused.
    pub(super) fn reclaim(self: &Arc<Self>, checkpointer: &mut Checkpointer) -> Result<bool> {
        let (store, is_calm) = (self.store(), std::mem::take(&mut self.state.lock().is_calm));
        if is_calm && self.deletes_are_worth_a_checkpoint(&mut checkpointer.waste)? {
            return Ok(self.freeze_early());
        }
        let waste = &mut checkpointer.waste;
        let is_due = (is_calm || waste.checkpoints >= PATIENT_CHECKPOINTS)
            && is_wasteful(store)
            && waste.stuck_at != Some(store.free_bytes());
        if !(std::mem::take(&mut waste.is_shrinking) || is_due) {
            return Ok(false);
        }
        waste.checkpoints = 0;
        checkpointer.waste.is_shrinking = self.shrink(checkpointer)?;
        checkpointer.waste.stuck_at = Some(store.free_bytes());
        self.fit_reserve();
        Ok(true)
    }

    fn deletes_are_worth_a_checkpoint(&self, waste: &mut Waste) -> Result<bool> {
        let view = self.newest().view()?;
        if view.seq == waste.weighed {
            return Ok(false);
        }
        let (base, mut doomed) = (view.base.get(), 0);
        for (tree, changes) in view.memtable.iter() {
            if let Some(leaves) = base.directory.get(tree) {
                doomed += doomed_bytes(leaves, &changes.to_layers(self.store(), view.seq)?);
            }
        }
        let is_worth = doomed > (self.store().packed_end() * PAGE / 4).max(MIN_WASTE_BYTES);
        if !is_worth {
            waste.weighed = view.seq;
        }
        Ok(is_worth)
    }

    /// For a close, so that a small database gives space back even if it is never open for long.
    pub(super) fn shrink_if_quick(&self, checkpointer: &mut Checkpointer) -> Result<()> {
        let store = self.store();
        if is_wasteful(store) && store.packed_end() * PAGE <= self.budget.log_bytes() {
            while self.shrink(checkpointer)? {}
        }
        Ok(())
    }

    /// Moves runs into holes, and says whether there were any to move.
    fn shrink(&self, checkpointer: &mut Checkpointer) -> Result<bool> {
        let end = self.store().packed_end();
        Ok(self.move_leaves(checkpointer, end + end / 8, Destination::Below)? > 0)
    }

    /// Moves what lies from the page `limit` on, until a checkpoint is due, and cuts off the file's
    /// free end. Gives roughly the bytes that were moved.
    pub(super) fn move_leaves(
        &self,
        checkpointer: &mut Checkpointer,
        limit: u64,
        destination: Destination,
    ) -> Result<u64> {
        let _span = tracing::info_span!("shrink", limit_bytes = limit * PAGE).entered();
        let (store, mut moved_bytes) = (self.store(), 0);
        for (tree, old) in self.base().directory.clone() {
            let (mut leaves, before) = (old.to_vec(), moved_bytes);
            for leaf in &mut leaves {
                if moved_bytes > 0 && self.is_wanted_elsewhere() {
                    break;
                }
                let mut runs = leaf.runs.clone();
                for run in &mut runs {
                    if let Some(moved) = run.moved(limit, destination)? {
                        moved_bytes += moved.disk_bytes();
                        *run = moved;
                    }
                }
                if !runs.iter().zip(&leaf.runs).all(|(new, old)| Arc::ptr_eq(new, old)) {
                    *leaf = Leaf::new(&leaf.start, runs, leaf.patience);
                }
            }
            checkpointer.unrooted_bytes += moved_bytes - before;
            if moved_bytes > before {
                self.replace_leaves(tree, leaves);
            }
        }
        // Each switch writes the directory to the lowest hole that has room for it.
        let directory = checkpointer.rooted.stored.as_ref().map(|stored| &stored.space);
        if let Some(space) = directory.filter(|s| s.end() > limit && store.has_hole_before(s)) {
            moved_bytes += space.pages() * PAGE;
            checkpointer.unrooted_bytes += space.pages() * PAGE;
        }
        self.root_if_changed(checkpointer)?;
        self.trim(0).map(|()| moved_bytes)
    }

    fn is_wanted_elsewhere(&self) -> bool {
        let state = self.state.lock();
        state.has_thread && (state.job.is_some() || state.stopping)
    }
}
