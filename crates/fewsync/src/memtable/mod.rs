//! The changes since a checkpoint: for each tree, a head over dense immutable runs.

mod arena;
mod head;
mod head_cursor;
mod order;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

pub(crate) use head::Head;
pub(crate) use head_cursor::HeadCursor;

use crate::Result;
use crate::checkpoint::LeafWriter;
use crate::ids::{Seq, TreeId};
use crate::key::KeyRef;
use crate::range::{Direction, KeyRange, RangeSet};
use crate::read::Merge;
use crate::run::{Reading, Run, RunBuilder, RunCursor};
use crate::store::Store;

/// Layers of one tier are merged this many at a time.
const FAN_IN: usize = 6;

pub(crate) type Memtable = BTreeMap<TreeId, TreeChanges>;

#[derive(Clone)]
pub(crate) struct TreeChanges {
    pub(crate) head: Arc<Head>,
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

    fn spill(&self, writer: &mut LeafWriter) -> Result<Arc<Self>> {
        if let Some(spilled) = self.spilled.get() {
            return Ok(Arc::clone(spilled));
        }
        let seq = self.run.as_ref().map_or_else(Seq::default, |run| run.seq);
        let run =
            writer.write_delta(&mut Merge::of_runs(self.run.as_slice())?, seq, &mut |_| {})?;
        Ok(Arc::clone(self.spilled.get_or_init(|| Self::new(run, self.deleted.clone(), self.tier))))
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.run.as_ref().map_or(0, |run| run.memory_bytes()) + self.deleted.memory_bytes()
    }
}

impl TreeChanges {
    pub(crate) fn new(store: &Store) -> Self {
        Self { head: Head::new(&store.pool), layers: Vec::new() }
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.head.memory_bytes()
            + self.layers.iter().map(|layer| layer.memory_bytes()).sum::<usize>()
    }

    /// `Some` if these changes settle what `key` holds as of `seq`.
    pub(crate) fn get(&self, key: KeyRef<'_>, seq: Seq) -> Result<Option<Option<Vec<u8>>>> {
        if let Some(found) = self.head.get(key, seq)? {
            return Ok(Some(found));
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
        let mut builder = RunBuilder::in_memory(store);
        self.head.copy_to(&mut builder, seq)?;
        let head = builder.finish(seq)?.map(|run| Layer::new(Some(run), RangeSet::default(), 0));
        Ok(head.into_iter().chain(self.layers.iter().cloned()).collect())
    }

    /// Everything as of `seq`, with the runs in the data file.
    pub(crate) fn spill(
        &self,
        store: &Arc<Store>,
        seq: Seq,
        writer: &mut LeafWriter,
    ) -> Result<Self> {
        let layers = self
            .to_layers(store, seq)?
            .iter()
            .map(|layer| layer.spill(writer))
            .collect::<Result<_>>()?;
        Ok(Self { layers, ..Self::new(store) })
    }

    pub(crate) fn has_entries_in_memory(&self) -> bool {
        let mut runs = self.layers.iter().filter_map(|layer| layer.run.as_ref());
        !self.head.is_empty() || runs.any(|run| run.memory_bytes() > 0)
    }

    /// Turns the head into a layer, and then deletes `range` if there is one.
    pub(crate) fn seal(
        &mut self,
        store: &Arc<Store>,
        seq: Seq,
        range: Option<KeyRange>,
    ) -> Result<()> {
        self.layers = self.to_layers(store, seq)?;
        self.head = self.head.successor(&store.pool);
        self.merge_tiers(store, seq)?;
        if range.is_some() {
            self.layers.insert(0, Layer::new(None, RangeSet::union(range), 0));
            self.merge_tiers(store, seq)?;
        }
        Ok(())
    }

    fn merge_tiers(&mut self, store: &Arc<Store>, seq: Seq) -> Result<()> {
        while let Some(group) = self.layers.get(..FAN_IN)
            && group.iter().all(|layer| layer.tier == group[0].tier)
        {
            let ascending: Vec<_> =
                group.iter().rev().filter_map(|layer| layer.run.as_deref()).collect();
            let deleted = group.iter().flat_map(|layer| layer.deleted.ranges()).cloned();
            let deleted = RangeSet::union(deleted);
            let bytes: u64 = ascending.iter().map(|run| run.bytes).sum();
            let run = match Run::concatenate(&ascending).filter(|_| deleted.ranges().is_empty()) {
                Some(run) => Some(Arc::new(run)),
                None if bytes > store.budget.memtable_merge_bytes() as u64 => break,
                None => merge_layers(store, group, seq)?,
            };
            let merged = Layer::new(run, deleted, group[0].tier + 1);
            self.layers.splice(..FAN_IN, [merged]);
        }
        Ok(())
    }
}

fn merge_layers(store: &Arc<Store>, layers: &[Arc<Layer>], seq: Seq) -> Result<Option<Arc<Run>>> {
    let mut merge = Merge::new(Direction::Forward, &[], None);
    merge.add_layers(layers);
    merge.start(None)?;
    let mut builder = RunBuilder::in_memory(store);
    merge.drain(|key, content| builder.push(key, content).map(|()| true))?;
    builder.finish(seq)
}
