//! The changes since a checkpoint: for each tree, a head over dense immutable runs.

mod arena;
mod chores;
mod head;
mod head_cursor;
mod merge;
mod order;
mod tiers;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

pub(crate) use chores::{Chores, Sealing};
pub(crate) use head::Head;
pub(crate) use head_cursor::HeadCursor;
pub(crate) use merge::Merge;
pub(crate) use tiers::LayerMerge;

use crate::Result;
use crate::ids::{Seq, TreeId};
use crate::key::KeyRef;
use crate::range::{Direction, KeyRange, RangeSet};
use crate::run::{Reading, Run, RunBuilder, RunCursor};
use crate::store::Store;

pub(crate) type Memtable = BTreeMap<TreeId, TreeChanges>;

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
    pub(crate) run: Option<Arc<Run>>,
    /// Range deletes. They hide what older layers and the leaves hold, but not this layer's run.
    pub(crate) deleted: RangeSet,
    /// How many merges its entries have been through.
    tier: u8,
    /// The same in the data file. Snapshots that share this layer share that too.
    spilled: OnceLock<Arc<Layer>>,
}

impl Layer {
    fn new(run: Option<Arc<Run>>, deleted: RangeSet, tier: u8) -> Arc<Self> {
        Arc::new(Self { run, deleted, tier, spilled: OnceLock::new() })
    }

    fn of_head(head: &Head, store: &Arc<Store>, seq: Seq) -> Result<Option<Arc<Self>>> {
        let mut builder = RunBuilder::in_memory(store);
        head.copy_to(&mut builder, seq)?;
        Ok(builder.finish(seq)?.map(|run| Self::new(Some(run), RangeSet::default(), 0)))
    }

    fn spill(&self, write: &mut WriteRun<'_>) -> Result<Arc<Self>> {
        if let Some(spilled) = self.spilled.get() {
            return Ok(Arc::clone(spilled));
        }
        let run = self.run.as_ref().map_or(Ok(None), write)?;
        Ok(Arc::clone(self.spilled.get_or_init(|| Self::new(run, self.deleted.clone(), self.tier))))
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.run.as_ref().map_or(0, |run| run.memory_bytes()) + self.deleted.memory_bytes()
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

    /// `Some` if these changes settle what `key` holds as of `seq`.
    pub(crate) fn get(&self, key: KeyRef<'_>, seq: Seq) -> Result<Option<Option<Vec<u8>>>> {
        for head in self.heads() {
            if let Some(found) = head.get(key, seq)? {
                return Ok(Some(found));
            }
        }
        for layer in &self.layers {
            if let Some(run) = layer.run.as_deref().filter(|run| run.may_hold(key.bytes)) {
                let mut cursor = RunCursor::new(run, Reading::Cached);
                if cursor.aim(Some(key.bytes), Direction::Forward)? && cursor.land_on(key)? {
                    return cursor.content().to_value().map(Some);
                }
            }
            if layer.deleted.containing(key.bytes).is_some() {
                return Ok(Some(None));
            }
        }
        Ok(None)
    }

    /// Everything as of `seq`, in layers alone.
    pub(crate) fn to_layers(&self, store: &Arc<Store>, seq: Seq) -> Result<Vec<Arc<Layer>>> {
        let sealed = self.sealing.as_ref().map_or(Ok(None), |sealing| sealing.finish(store))?;
        let heads = [Layer::of_head(&self.head, store, seq)?, sealed];
        Ok(heads.into_iter().flatten().chain(self.layers.iter().cloned()).collect())
    }

    /// Everything as of `seq`, with the runs in the data file.
    pub(crate) fn spill(
        &self,
        store: &Arc<Store>,
        seq: Seq,
        write: &mut WriteRun<'_>,
    ) -> Result<Self> {
        let layers = self
            .to_layers(store, seq)?
            .iter()
            .map(|layer| layer.spill(write))
            .collect::<Result<_>>()?;
        Ok(Self { layers, ..Self::new(store) })
    }

    pub(crate) fn has_entries_in_memory(&self) -> bool {
        let mut runs = self.layers.iter().filter_map(|layer| layer.run.as_ref());
        self.heads().any(|head| !head.is_empty()) || runs.any(|run| run.memory_bytes() > 0)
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
        let layer = self.sealing.as_ref().map_or(Ok(None), |sealing| sealing.finish(store))?;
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
        self.layers.insert(0, Layer::new(None, RangeSet::union([range]), 0));
        Ok(())
    }
}
