//! Merges a tree's layers a few at a time.

use std::sync::Arc;

use fewsync_disk::sync::OnceLock;

use super::tasks::Task;
use super::{Layer, Merge, TreeChanges};
use crate::Result;
use crate::lsm::run::{Filtered, Reading, Run, RunBuilder, Style};
use crate::store::Store;

/// Layers of one tier are merged this many at a time.
pub(crate) const FAN_IN: usize = 8;

/// Once this many layers have come after a merge was asked for, the writer sees to it.
const MAX_BACKLOG: usize = 2 * FAN_IN;

/// Beside copying entries this large, hashing their keys is nearly free, and a reader who built the
/// filter later would wait for memory at each. Index entries, which may need another kind, are mostly smaller.
const FILTERED_ENTRY_BYTES: u64 = 128;

/// Neighbouring layers, and in time the one layer that says the same.
pub(crate) struct LayerMerge {
    /// Newest first.
    layers: Vec<Arc<Layer>>,
    /// How many layers the tree had.
    tree_layers: usize,
    merged: OnceLock<Result<Arc<Layer>>>,
}

impl Task for LayerMerge {
    fn run(&self, store: &Arc<Store>) {
        let _ = self.finish(store);
    }
}

fn runs_ascending(layers: &[Arc<Layer>]) -> Vec<&Run> {
    layers.iter().rev().flat_map(|layer| &layer.runs).map(|run| &**run).collect()
}

fn bytes_to_copy(layers: &[Arc<Layer>]) -> usize {
    let runs = runs_ascending(layers);
    let is_chain =
        layers.iter().all(|layer| layer.deleted.ranges().is_empty()) && Run::is_chain(&runs);
    if is_chain { 0 } else { runs.iter().map(|run| run.bytes as usize).sum() }
}

impl LayerMerge {
    /// The next merge that `changes` needs.
    pub(crate) fn due(changes: &TreeChanges, store: &Store) -> Option<Arc<Self>> {
        let layers = changes.layers.windows(FAN_IN).rev().find(|group| {
            group.iter().all(|layer| layer.tier == group[0].tier)
                && !group[0].is_spilled()
                && bytes_to_copy(group) <= store.budget.memtable_merge_bytes()
        })?;
        Some(Arc::new(Self {
            layers: layers.into(),
            tree_layers: changes.layers.len(),
            merged: OnceLock::new(),
        }))
    }

    /// Whether it is done, or is not worth leaving to another thread any longer.
    pub(crate) fn is_ready(&self, changes: &TreeChanges, store: &Store) -> bool {
        self.is_done()
            || changes.layers.len() >= self.tree_layers + MAX_BACKLOG
            || bytes_to_copy(&self.layers) < store.budget.head_bytes() / 4
    }

    pub(crate) fn is_done(&self) -> bool {
        self.merged.get().is_some()
    }

    /// Puts the merged layer in its parts' place, unless a rollback has taken any of them away.
    pub(crate) fn install(&self, changes: &mut TreeChanges, store: &Arc<Store>) -> Result<()> {
        let is_own =
            |group: &[Arc<Layer>]| group.iter().zip(&self.layers).all(|(a, b)| Arc::ptr_eq(a, b));
        if let Some(first) = changes.layers.windows(FAN_IN).position(is_own) {
            changes.layers.splice(first..first + FAN_IN, [self.finish(store)?]);
        }
        Ok(())
    }

    /// Does the merge, or waits for the thread that is doing it.
    fn finish(&self, store: &Arc<Store>) -> Result<Arc<Layer>> {
        self.merged.get_or_init(|| self.merge(store)).clone()
    }

    fn merge(&self, store: &Arc<Store>) -> Result<Arc<Layer>> {
        let deleted = Layer::deleted_by(&self.layers);
        let (runs, tier) = (runs_ascending(&self.layers), self.layers[0].tier + 1);
        if let Some(chained) = Run::concatenate(&runs).filter(|_| deleted.ranges().is_empty()) {
            return Ok(Layer::new(vec![Arc::new(chained)], deleted, tier));
        }
        let mut merge = Merge::of_layers(&self.layers, &[], Reading::Cached)?;
        let mut builder = RunBuilder::in_memory(store);
        let (bytes, entries) = runs
            .iter()
            .fold((0, 0), |(bytes, entries), run| (bytes + run.bytes, entries + run.entries));
        if bytes >= entries * FILTERED_ENTRY_BYTES {
            builder.set_style(Style { filtered: Filtered::Keys, ..Style::default() });
        }
        merge.drain(
            #[inline(always)]
            |key, content| builder.push(key, content).map(|()| true),
        )?;
        let seq = runs.iter().map(|run| run.seq).max().unwrap_or_default();
        Ok(Layer::new(Vec::from_iter(builder.finish(seq)?), deleted, tier))
    }
}
