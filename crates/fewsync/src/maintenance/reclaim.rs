//! Decides when to give space back while the database runs: deletes bring a checkpoint forward, and
//! runs move from the end of the file into its holes.

use std::sync::Arc;

use super::Parts;
use super::compactor::Compactor;
use crate::Result;
use crate::ids::Seq;
use crate::lsm::leaves::Leaves;
use crate::lsm::memtable::Layer;
use crate::store::{PAGE, Store};

/// Less than this is not worth any work.
const MIN_WASTE_BYTES: u64 = 512 << 10;

/// Holes that this many checkpoints in a row have not filled are given back, even under load.
const PATIENT_CHECKPOINTS: u32 = 3;

/// What is known about the file's holes.
#[derive(Default)]
pub(super) struct Reclaimer {
    /// How many checkpoints in a row have left too many holes.
    wasteful_checkpoints: u32,
    is_shrinking: bool,
    /// The free bytes when nothing more could be moved.
    stuck_at: Option<u64>,
    /// The last version whose deletes were not worth a checkpoint.
    weighed: Seq,
}

/// Whether the file has more holes than checkpoints need.
pub(super) fn is_wasteful(store: &Store) -> bool {
    let used = store.packed_end() * PAGE;
    store.free_bytes() > (used / 2 + 6 * store.budget.leaf_bytes()).min(2 * used + MIN_WASTE_BYTES)
}

/// At most how much of `leaves` a tree's layers delete, or replace with less.
fn deleted_bytes(leaves: &Leaves, layers: &[Arc<Layer>]) -> u64 {
    let deleted = Layer::deleted_by(layers);
    let by_range = leaves.runs().map(|run| {
        let ranges = deleted.overlapping(&run.first, &run.last).iter();
        let share: f64 =
            ranges.map(|gone| run.share_between(&gone.start, gone.end.as_deref())).sum();
        (share * run.disk_bytes() as f64) as u64
    });
    let entries: u64 = leaves.runs().map(|run| run.entries).sum();
    let entry_bytes = leaves.disk_bytes() / entries.max(1);
    let runs = || layers.iter().flat_map(|layer| &layer.runs);
    let [changes, tombstones] =
        [runs().map(|run| run.entries).sum::<u64>(), runs().map(|run| run.tombstones).sum()];
    let added: u64 = runs().map(|run| run.weight().max(run.memory_bytes() as u64)).sum();
    // Entries of about the old size free nothing, whether they are new or not.
    let by_overwrites = (changes.min(entries) * entry_bytes).saturating_sub(2 * added);
    (tombstones.min(entries) * entry_bytes).max(by_overwrites) + by_range.sum::<u64>()
}

impl Reclaimer {
    pub(super) fn note_checkpoint(&mut self, store: &Store) {
        self.wasteful_checkpoints =
            if is_wasteful(store) { self.wasteful_checkpoints + 1 } else { 0 };
    }

    pub(super) fn deletes_are_worth_a_checkpoint(&mut self, parts: &Parts) -> Result<bool> {
        let version = parts.versions.newest().version()?;
        if version.seq == self.weighed {
            return Ok(false);
        }
        let (base, mut deleted) = (version.base.get(), 0);
        for (tree, changes) in version.memtable.iter() {
            if let Some(leaves) = base.directory.get(tree) {
                deleted += deleted_bytes(leaves, &changes.to_layers(parts.store(), version.seq)?);
            }
        }
        let is_worth = deleted > (parts.store().packed_end() * PAGE / 4).max(MIN_WASTE_BYTES);
        if !is_worth {
            self.weighed = version.seq;
        }
        Ok(is_worth)
    }

    /// Fills some holes if the writers are quiet or leave them unused, and says whether it tried.
    pub(super) fn shrink_if_due(
        &mut self,
        compactor: &mut Compactor<'_>,
        is_quiet: bool,
    ) -> Result<bool> {
        let store = compactor.parts.store();
        let is_due = (is_quiet || self.wasteful_checkpoints >= PATIENT_CHECKPOINTS)
            && is_wasteful(store)
            && self.stuck_at != Some(store.free_bytes());
        if !(std::mem::take(&mut self.is_shrinking) || is_due) {
            return Ok(false);
        }
        self.wasteful_checkpoints = 0;
        self.is_shrinking = compactor.shrink()?;
        self.stuck_at = Some(store.free_bytes());
        compactor.parts.disk.fit_reserve();
        Ok(true)
    }
}
