//! Hands each leaf its slice of a memtable, and decides how much of the leaf to rewrite for it.

use std::sync::Arc;

use crate::Result;
use crate::ids::Seq;
use crate::lsm::leaves::{Leaf, LeafWriter, Leaves, superseded_bytes};
use crate::lsm::memtable::{Layer, Merge};
use crate::lsm::run::{Content, Reading, Run, RunBuilder, lower_bound};
use crate::range::{Direction, Edge, RangeSet, is_before, min_edge};
use crate::store::PAGE;

/// Deltas together stay under this fraction of their base.
const BASE_PER_DELTA: u64 = 3;
const MAX_DELTAS: usize = 3;

/// Where the base is this many slices or more, few deltas would be rewritten too often.
const DISTANT_RATIO: u64 = 128;
const MAX_DISTANT_DELTAS: usize = 6;

/// Range deletes that reach no more than this fraction of a leaf become tombstones, and spare it a merge.
const LEAF_PER_DELETED: u64 = 16;

/// The flush of one tree.
pub(crate) struct Flush<'a> {
    pub(crate) writer: &'a mut LeafWriter,
    /// Newest first.
    pub(crate) layers: &'a [Arc<Layer>],
    pub(crate) seq: Seq,
    /// Hears of the layers' bytes as they are dealt with.
    pub(crate) progress: &'a mut dyn FnMut(u64),
    /// Hears how much of the data file each leaf's change will free, and says whether to stop there.
    pub(crate) pauses: &'a mut dyn FnMut(u64) -> bool,
}

/// A tree's new leaves.
pub(crate) struct Flushed {
    pub(crate) leaves: Vec<Arc<Leaf>>,
    /// After a pause, the leaves from this key on are still the old ones.
    pub(crate) rest: Option<Vec<u8>>,
}

/// One leaf's share of the layers.
#[derive(Clone, Copy)]
struct Slice<'a> {
    start: &'a [u8],
    end: Edge<'a>,
    first: Option<&'a [u8]>,
    bytes: u64,
}

enum Plan {
    /// The slice lies beyond the leaf's last key, and becomes new leaves.
    Append,
    /// The slice and this many of the newest deltas become one delta.
    Delta(usize),
    /// The slice and every run become new bases.
    Merge,
}

impl Flush<'_> {
    /// Flushes to the leaves from the key `from` on.
    pub(crate) fn run(&mut self, old: Option<&Arc<Leaves>>, from: &[u8]) -> Result<Flushed> {
        let deleted = Layer::deleted_by(self.layers);
        let empty = Leaves::new(vec![Leaf::new(&[], Vec::new(), u8::MAX)]);
        let old = old.or(empty.as_ref()).expect("one leaf is enough");
        let mut number = old.entered_at(Some(from), Direction::Forward);
        let (mut new, mut rest) = (old[..number].to_vec(), None);
        let mut next_key = self.first_key_from(old.start_of(number))?;
        while let (Some(leaf), None) = (old.get(number), &rest) {
            let (start, end) = (old.start_of(number), old.end_of(number));
            number += 1;
            let first = next_key.as_deref().filter(|key| is_before(key, end));
            if first.is_none()
                && !leaf.runs.iter().any(|run| deleted.overlaps(&run.first, &run.last))
            {
                new.push(Arc::clone(leaf));
                continue;
            }
            let runs = self.layers.iter().flat_map(|layer| layer.runs_between(start, end));
            let bytes = runs.map(|run| run.bytes_between(start, end)).sum::<Result<u64>>()?;
            let flushed = self.flush_leaf(leaf, &Slice { start, end, first, bytes }, &deleted)?;
            let pauses = (self.pauses)(superseded_bytes(std::slice::from_ref(leaf), &flushed));
            new.extend(flushed);
            if let Some(end) = end {
                next_key = self.first_key_from(end)?;
                rest = pauses.then(|| end.to_vec());
            }
        }
        new.retain(|leaf| !leaf.runs.is_empty());
        let mut leaves = self.join_small(&new)?;
        leaves.extend_from_slice(&old[number..]);
        Ok(Flushed { leaves, rest })
    }

    fn first_key_from(&self, start: &[u8]) -> Result<Option<Vec<u8>>> {
        let merge = Merge::of_layers(self.layers, start, Reading::Cached)?;
        Ok(merge.current().map(|(key, _)| key.bytes.to_vec()))
    }

    fn flush_leaf(
        &mut self,
        leaf: &Leaf,
        slice: &Slice<'_>,
        deleted: &RangeSet,
    ) -> Result<Vec<Arc<Leaf>>> {
        let mut runs = leaf.runs.clone();
        runs.retain(|run| !deleted.covers(&run.first, &run.last));
        let is_cut = runs.iter().any(|run| deleted.overlaps(&run.first, &run.last));
        let must_merge = is_cut && !self.is_little_of(&runs, deleted);
        let tombstones = match is_cut && !must_merge {
            true => self.tombstones_for(&runs, slice, deleted)?,
            false => None,
        };
        let slice = &match &tombstones {
            Some(run) => Slice {
                first: slice.first.into_iter().chain([&*run.first]).min(),
                bytes: slice.bytes + run.bytes,
                ..*slice
            },
            None => *slice,
        };
        let plan = match slice.first {
            _ if must_merge => Plan::Merge,
            Some(_) if self.must_free_space() => Plan::Merge,
            Some(first) => self.plan(&runs, leaf.patience, slice, first),
            None => return Ok(vec![Leaf::new(slice.start, runs, leaf.patience)]),
        };
        let (absorbed, kept) = runs.split_at(match plan {
            Plan::Append => 0,
            Plan::Delta(count) => count,
            Plan::Merge => runs.len(),
        });
        let mut merge = Merge::new(Direction::Forward, slice.start, slice.end);
        merge.add_layers(self.layers, Reading::Cached);
        if let Some(run) = &tombstones {
            merge.add_past_deletes(run);
        }
        merge.add_runs(absorbed, Reading::Bulk);
        merge.start(None)?;

        let expected = slice.bytes + absorbed.iter().map(|run| run.bytes).sum::<u64>();
        let report = &mut *self.progress;
        let mut unreported = slice.bytes;
        let mut progress = |written: u64| {
            let share = (written * slice.bytes / expected.max(1)).min(unreported);
            unreported -= share;
            report(share);
        };
        let mut leaves = vec![Leaf::new(slice.start, kept.to_vec(), leaf.patience)];
        if let Plan::Delta(_) = plan {
            let delta = self.writer.write_delta(&mut merge, self.seq, &mut progress)?;
            let runs = delta.into_iter().chain(kept.iter().cloned()).collect();
            leaves[0] = Leaf::new(slice.start, runs, leaf.patience);
            if leaves[0].may_be_wasteful() {
                leaves = self.writer.rewrite(&leaves)?;
            }
        } else {
            let start = match (slice.first, kept.iter().map(|run| &run.last).max()) {
                (Some(first), Some(last_kept)) => lower_bound(first, last_kept),
                _ => slice.start,
            };
            leaves.extend(self.writer.write_bases(
                &mut merge,
                start,
                self.seq,
                expected,
                &mut progress,
            )?);
        }
        (self.progress)(unreported);
        Ok(leaves)
    }

    /// Whether listing the keys that are `deleted` from `runs` is much cheaper than merging those.
    fn is_little_of(&self, runs: &[Arc<Run>], deleted: &RangeSet) -> bool {
        let (mut reached, mut whole) = (0, 0);
        for run in runs {
            whole += run.bytes;
            for range in deleted.overlapping(&run.first, &run.last) {
                let share = run.share_between(&range.start, range.end.as_deref());
                reached += (share * run.bytes as f64) as u64 + PAGE;
            }
        }
        // Only a merge frees a large value, which may be most of its leaf.
        reached * LEAF_PER_DELETED <= whole
            && runs.iter().all(|run| run.blobs.is_empty())
            && !self.writer.store().reserve.is_tight()
    }

    /// A tombstone for each key that is `deleted` from `runs`. That includes the keys that have one
    /// already, because the range hides those from a merge that absorbs their delta.
    fn tombstones_for(
        &self,
        runs: &[Arc<Run>],
        slice: &Slice<'_>,
        deleted: &RangeSet,
    ) -> Result<Option<Arc<Run>>> {
        let Some(last) = runs.iter().map(|run| &run.last).max() else { return Ok(None) };
        let mut builder = RunBuilder::in_memory(self.writer.store());
        for range in deleted.overlapping(slice.start, last) {
            let (start, end) = (slice.start.max(&range.start), range.end.as_deref());
            let mut merge = Merge::new(Direction::Forward, start, min_edge(end, slice.end));
            merge.add_runs(runs, Reading::Cached);
            merge.start(None)?;
            merge.drain(|key, _| builder.push(key, Content::Tombstone).map(|()| true))?;
        }
        builder.finish(self.seq)
    }

    /// On a full disk, a delta of tombstones would take space and free none.
    fn must_free_space(&self) -> bool {
        let mut runs = self.layers.iter().flat_map(|layer| &layer.runs);
        self.writer.store().reserve.is_tight() && runs.any(|run| run.tombstones > 0)
    }

    fn plan(&self, runs: &[Arc<Run>], patience: u8, slice: &Slice<'_>, first: &[u8]) -> Plan {
        let Some((base, deltas)) = runs.split_last() else { return Plan::Merge };
        let small = self.writer.leaf_bytes / 4;
        if base.bytes >= small
            && (slice.end.is_none() || slice.bytes >= small)
            && runs.iter().all(|run| *run.last < *first)
        {
            return Plan::Append;
        }
        let delta_bytes = slice.bytes.max(PAGE) + deltas.iter().map(|run| run.bytes).sum::<u64>();
        if delta_bytes * BASE_PER_DELTA * u64::from(u8::MAX) >= base.bytes * u64::from(patience) {
            return Plan::Merge;
        }
        let distant = slice.bytes * DISTANT_RATIO < base.bytes;
        let most = if distant { MAX_DISTANT_DELTAS } else { MAX_DELTAS };
        let (mut count, mut bytes) = (0, slice.bytes);
        while let Some(next) = deltas.get(count)
            && (deltas.len() - count >= most || (count > 0 && next.bytes <= bytes))
        {
            bytes += next.bytes;
            count += 1;
        }
        Plan::Delta(count)
    }

    fn join_small(&mut self, mut leaves: &[Arc<Leaf>]) -> Result<Vec<Arc<Leaf>>> {
        const MAX_JOINED: usize = 8;
        let mut joined = Vec::with_capacity(leaves.len());
        while !leaves.is_empty() {
            let mut bytes = 0;
            let small = leaves.iter().take(MAX_JOINED).take_while(|leaf| {
                bytes += leaf.weight();
                bytes < self.writer.leaf_bytes / 2
            });
            let group;
            (group, leaves) = leaves.split_at(small.count().max(1));
            match group {
                [alone] => joined.push(Arc::clone(alone)),
                _ => joined.extend(self.writer.rewrite(group)?),
            }
        }
        Ok(joined)
    }
}
