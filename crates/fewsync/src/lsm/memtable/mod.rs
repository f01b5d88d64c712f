//! The changes since a checkpoint: for each tree, a head over dense immutable runs.

mod arena;
mod head;
mod head_cursor;
mod merge;
mod order;
mod pieces;
mod tasks;
mod tiers;

use std::sync::{Arc, OnceLock};

pub(crate) use head::{Head, Insertion};
pub(crate) use head_cursor::HeadCursor;
pub(crate) use merge::Merge;
pub(crate) use tasks::{Sealing, TaskQueue};
pub(crate) use tiers::{FAN_IN, LayerMerge};

use crate::Result;
use crate::ids::{Seq, TreeMap};
use crate::lsm::run::{Probe, Run, RunBuilder, Settled};
use crate::range::{Edge, KeyRange, RangeSet, is_before};
use crate::store::Store;

pub(crate) type Memtable = TreeMap<TreeChanges>;

/// The tier of a layer that a transaction has just spilled. Layers in memory stay below it.
pub(crate) const SPILLED_TIER: u8 = 128;

/// Copies a run to the data file.
type WriteRun<'a> = dyn FnMut(&Arc<Run>) -> Result<Option<Arc<Run>>> + 'a;

#[derive(Clone)]
pub(crate) struct TreeChanges {
    pub(crate) head: Arc<Head>,
    /// The head before, until it is a layer.
    pub(crate) sealing: Option<Arc<Sealing>>,
    /// Newest first.
    pub(crate) layers: Vec<Arc<Layer>>,
}

pub(crate) struct Layer {
    /// In key order, with no overlap, and all with one sequence number. In memory there is at most one.
    pub(crate) runs: Vec<Arc<Run>>,
    /// Range deletes. They hide what older layers and the leaves hold, but not this layer's runs.
    pub(crate) deleted: RangeSet,
    /// How many merges its entries have been through.
    pub(crate) tier: u8,
    /// A copy in the data file, for old snapshots. Those that share this layer share that too.
    copy: OnceLock<Arc<Layer>>,
}

impl Layer {
    pub(crate) fn new(runs: Vec<Arc<Run>>, deleted: RangeSet, tier: u8) -> Arc<Self> {
        debug_assert!(
            runs.windows(2).all(|two| two[0].last < two[1].first && two[0].seq == two[1].seq)
        );
        Arc::new(Self { runs, deleted, tier, copy: OnceLock::new() })
    }

    /// All that the range deletes of `layers` cover.
    pub(crate) fn deleted_by(layers: &[Arc<Self>]) -> RangeSet {
        RangeSet::union(layers.iter().flat_map(|layer| layer.deleted.ranges()).cloned())
    }

    fn of_head(head: &Head, store: &Arc<Store>, seq: Seq) -> Result<Option<Arc<Self>>> {
        let mut builder = RunBuilder::in_memory(store);
        head.copy_to(&mut builder, Seq::default(), seq)?;
        Ok(builder.finish(seq)?.map(|run| Self::new(vec![run], RangeSet::default(), 0)))
    }

    /// Whether a large transaction wrote it to the data file.
    pub(crate) fn is_spilled(&self) -> bool {
        self.tier >= SPILLED_TIER
    }

    /// The only run that can hold `key`, unless its filter rules that out.
    #[inline]
    fn run_for(&self, probe: Probe<'_>) -> Result<Option<&Run>> {
        let key = probe.key.bytes;
        let reaching = match &self.runs[..] {
            // In memory the filter is the cheaper test, and rules out far more.
            [run] if run.is_in_memory() => {
                return Ok((run.passes_filter(probe)? && run.may_hold(key)).then_some(run));
            }
            runs => runs.get(runs.partition_point(|run| *run.last < *key)),
        };
        let Some(run) = reaching.filter(|run| *run.first <= *key) else { return Ok(None) };
        Ok(run.passes_filter(probe)?.then_some(run))
    }

    /// The runs that have keys from `start` up to `end`, going by their first and last.
    #[inline]
    pub(crate) fn runs_between(&self, start: &[u8], end: Edge<'_>) -> &[Arc<Run>] {
        let reaching = &self.runs[self.runs.partition_point(|run| *run.last < *start)..];
        &reaching[..reaching.partition_point(|run| is_before(&run.first, end))]
    }

    fn copy_to_file(self: &Arc<Self>, write: &mut WriteRun<'_>) -> Result<Arc<Self>> {
        let Some(run) = self.runs.first().filter(|run| run.is_in_memory()) else {
            return Ok(Arc::clone(self));
        };
        if let Some(copy) = self.copy.get() {
            return Ok(Arc::clone(copy));
        }
        let runs = Vec::from_iter(write(run)?);
        Ok(Arc::clone(self.copy.get_or_init(|| Self::new(runs, self.deleted.clone(), self.tier))))
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        let in_memory = self.runs.first().map_or(0, |run| run.memory_bytes());
        in_memory + self.deleted.memory_bytes()
    }
}

impl TreeChanges {
    pub(crate) fn new(store: &Store) -> Self {
        Self { head: Head::new(&store.pool), sealing: None, layers: Vec::new() }
    }

    /// Newest first.
    pub(crate) fn heads(&self) -> impl Iterator<Item = &Head> {
        [&*self.head].into_iter().chain(self.sealing.as_ref().map(|sealing| &*sealing.head))
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.heads().map(Head::memory_bytes).sum::<usize>()
            + self.layers.iter().map(|layer| layer.memory_bytes()).sum::<usize>()
    }

    /// What they say about a key as of `seq`.
    #[inline]
    pub(crate) fn find(&self, probe: Probe<'_>, seq: Seq) -> Result<Settled> {
        if let Some(settled) = self.heads().find_map(|head| head.find(probe.key, seq)) {
            return Ok(Some(settled));
        }
        for layer in &self.layers {
            if let Some(run) = layer.run_for(probe)?
                && let Some(settled) = run.find(probe)?
            {
                return Ok(Some(settled));
            }
            if layer.deleted.containing(probe.key.bytes).is_some() {
                return Ok(Some(None));
            }
        }
        Ok(None)
    }

    /// Whether any entry begins with the probe's prefix, whether or not it is alive.
    pub(crate) fn has_prefix(&self, probe: Probe<'_>, seq: Seq) -> Result<bool> {
        if self.heads().any(|head| head.has_prefix(probe.key, seq)) {
            return Ok(true);
        }
        for Layer { runs, .. } in self.layers.iter().map(Arc::as_ref) {
            // The first key from the prefix on lies in this run.
            let first = runs.partition_point(|run| runs.len() > 1 && *run.last < *probe.key.bytes);
            if runs.get(first).map_or(Ok(false), |run| run.has_prefix(probe))? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The layer that the head before makes, if there is one.
    fn sealed(&self, store: &Arc<Store>) -> Result<Option<Arc<Layer>>> {
        self.sealing.as_ref().map_or(Ok(None), |sealing| sealing.finish(store))
    }

    /// Everything as of `seq`, in layers alone.
    pub(crate) fn to_layers(&self, store: &Arc<Store>, seq: Seq) -> Result<Vec<Arc<Layer>>> {
        let sealed = self.sealed(store)?;
        let heads = [Layer::of_head(&self.head, store, seq)?, sealed];
        Ok(heads.into_iter().flatten().chain(self.layers.iter().cloned()).collect())
    }

    /// Everything as of `seq`, with each run copied to the data file.
    pub(crate) fn copy_to_file(
        &self,
        store: &Arc<Store>,
        seq: Seq,
        write: &mut WriteRun<'_>,
    ) -> Result<Self> {
        let mut layers = self.head.copy_to_file(store, seq, write)?;
        let sealed = self.sealed(store)?;
        for layer in sealed.iter().chain(&self.layers) {
            layers.push(layer.copy_to_file(write)?);
        }
        Ok(Self { layers, ..Self::new(store) })
    }

    pub(crate) fn has_entries_in_memory(&self) -> bool {
        let mut runs = self.layers.iter().flat_map(|layer| &layer.runs);
        self.heads().any(|head| !head.is_empty()) || runs.any(|run| run.is_in_memory())
    }

    /// Starts a new head. The old one stays readable until its sealing is installed.
    pub(crate) fn begin_sealing(&mut self, store: &Arc<Store>, seq: Seq) -> Result<Arc<Sealing>> {
        self.install_sealing(store)?;
        self.head.prepare_for_copy(seq);
        let successor = self.head.successor(&store.pool);
        let sealing = Sealing::new(std::mem::replace(&mut self.head, successor), seq);
        Ok(Arc::clone(self.sealing.insert(sealing)))
    }

    pub(crate) fn install_sealing(&mut self, store: &Arc<Store>) -> Result<()> {
        let layer = self.sealed(store)?;
        self.layers.splice(..0, layer);
        self.sealing = None;
        Ok(())
    }

    pub(crate) fn delete_range(
        &mut self,
        store: &Arc<Store>,
        seq: Seq,
        range: KeyRange,
    ) -> Result<()> {
        self.begin_sealing(store, seq)?;
        self.install_sealing(store)?;
        self.layers.insert(0, Layer::new(Vec::new(), RangeSet::union([range]), 0));
        Ok(())
    }

    /// Lays another transaction's spilled layers on top, as the change numbered `seq`.
    pub(crate) fn join(&mut self, store: &Arc<Store>, seq: Seq, spilled: &Self) -> Result<()> {
        assert!(!spilled.has_entries_in_memory(), "a transaction spills all before it joins");
        self.begin_sealing(store, seq)?;
        self.install_sealing(store)?;
        let renumbered = spilled.layers.iter().map(|layer| {
            let runs = layer.runs.iter().map(|run| run.with_seq(seq)).collect();
            Layer::new(runs, layer.deleted.clone(), layer.tier)
        });
        self.layers.splice(..0, renumbered);
        Ok(())
    }

    /// The size of its runs in the data file, without large values, which a checkpoint does not copy.
    pub(crate) fn spilled_bytes(&self) -> u64 {
        let spilled = self.layers.iter().filter(|layer| layer.is_spilled());
        spilled.flat_map(|layer| &layer.runs).map(|run| run.bytes).sum()
    }
}
