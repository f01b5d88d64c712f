//! An external sort of distinct keys into leaves, within the memory budget.
//!
//! Small chunks are sorted into dense runs in memory, those are merged into runs on disk, and
//! those into leaves. Each stage is shared among several threads.

mod chunk;
mod derived;
mod pairs;
mod tournament;
mod workers;

use std::sync::Arc;

use chunk::Chunk;
pub(crate) use derived::{Sorters, sort_derived};
use fewsync_disk::PAGE_BYTES;
pub(crate) use pairs::{Items, MAX_SORTED_VALUE_BYTES, join_pair};
use pairs::{Pairs, split_pair};
use tournament::Tournament;
pub(crate) use workers::Workers;

use crate::Result;
use crate::ids::Seq;
use crate::lsm::leaves::{Leaf, LeafWriter};
use crate::lsm::run::{Run, RunBuilder, Style};
use crate::store::{Charge, Store};

/// How much more than one chunk waits in memory, as runs.
const CHUNKS_IN_MEMORY: usize = 6;

/// One thread's share of one sort.
struct Sorter<'a> {
    store: &'a Arc<Store>,
    memory_bytes: usize,
    chunk: Chunk,
    /// Makes the cache give way to the chunk.
    _charge: Charge,
    in_memory: Vec<Arc<Run>>,
    sorted: Sorted,
}

/// Runs that together hold some keys.
#[derive(Default)]
pub(crate) struct Sorted {
    runs: Vec<Arc<Run>>,
    /// The prefixes of evenly spread keys.
    samples: Vec<u128>,
}

impl<'a> Sorter<'a> {
    fn new(store: &'a Arc<Store>, memory_bytes: usize) -> Self {
        let chunk_bytes = memory_bytes / CHUNKS_IN_MEMORY;
        let (chunk, _charge) = (Chunk::new(chunk_bytes), store.borrow_from_cache(chunk_bytes));
        Self {
            store,
            memory_bytes,
            chunk,
            _charge,
            in_memory: Vec::new(),
            sorted: Sorted::default(),
        }
    }

    #[inline]
    fn push(&mut self, key: &[u8], writer: &mut LeafWriter) -> Result<()> {
        self.chunk.push(key);
        if self.chunk.is_full() { self.make_room(writer) } else { Ok(()) }
    }

    #[inline(never)]
    fn make_room(&mut self, writer: &mut LeafWriter) -> Result<()> {
        self.sort_chunk()?;
        if self.in_memory.iter().map(|run| run.memory_bytes()).sum::<usize>() >= self.memory_bytes {
            let runs = std::mem::take(&mut self.in_memory);
            self.sorted.runs.extend(merge(&runs, writer)?);
        }
        Ok(())
    }

    fn sort_chunk(&mut self) -> Result<()> {
        let mut builder = RunBuilder::in_memory(self.store);
        self.chunk.drain_into(&mut builder, &mut self.sorted.samples)?;
        self.in_memory.extend(builder.finish(Seq::default())?);
        self.store.rebalance();
        Ok(())
    }

    fn finish(mut self) -> Result<Sorted> {
        self.sort_chunk()?;
        self.sorted.runs.append(&mut self.in_memory);
        Ok(self.sorted)
    }
}

fn merge(runs: &[Arc<Run>], writer: &mut LeafWriter) -> Result<Option<Arc<Run>>> {
    writer.write_delta(&mut Tournament::new(runs, &[], None)?, Seq::default(), &mut |_| {})
}

impl Sorted {
    fn absorb(&mut self, other: Self) {
        self.runs.extend(other.runs);
        self.samples.extend(other.samples);
    }

    pub(crate) fn into_leaves(
        mut self,
        store: &Arc<Store>,
        workers: Workers,
        style: &Style,
        items: Items,
    ) -> Result<Vec<Arc<Leaf>>> {
        let stored = self.runs.iter().filter(|run| !run.is_in_memory()).count();
        let read_at_once = stored.min(store.budget.sort_fan_in(workers.size())) * workers.size();
        let _charge = store.borrow_from_cache(read_at_once * store.budget.io_pages() * PAGE_BYTES);
        self.reduce(store, workers)?;
        let bytes: u64 = self.runs.iter().map(|run| run.bytes).sum();
        let parts = workers.size().min((bytes / store.budget.leaf_bytes() / 2) as usize).max(1);
        let starts = self.starts(parts, items)?;
        let leaves = workers.map(starts.len(), |part| {
            let (start, end) = (&starts[part], starts.get(part + 1).map(Vec::as_slice));
            let mut keys = Tournament::new(&self.runs, start, end)?;
            let mut writer = LeafWriter::new(store);
            writer.set_style(style.clone());
            let (seq, bytes, progress) = (Seq::default(), bytes / parts as u64, &mut |_| {});
            match items {
                Items::Keys => writer.write_bases(&mut keys, start, seq, bytes, progress),
                Items::Pairs => writer.write_bases(&mut Pairs(keys), start, seq, bytes, progress),
            }
        })?;
        Ok(leaves.concat())
    }

    /// Keys that cut the entries into about `parts` of equal size.
    fn starts(&mut self, parts: usize, items: Items) -> Result<Vec<Vec<u8>>> {
        self.samples.sort_unstable();
        let cuts =
            (1..parts).filter_map(|part| self.samples.get(part * self.samples.len() / parts));
        let mut starts = vec![Vec::new()];
        for cut in cuts.map(|cut| cut.to_be_bytes()) {
            starts.extend(match items {
                Items::Keys => Some(cut.to_vec()),
                // The cut may end within a pair's value, and would then lie after that pair's key.
                Items::Pairs => Tournament::new(&self.runs, &cut, None)?
                    .winner()
                    .map(|pair| split_pair(pair.bytes).0.to_vec()),
            });
        }
        Ok(starts)
    }

    /// Merges runs on disk until there is memory to read all the rest at once.
    fn reduce(&mut self, store: &Arc<Store>, workers: Workers) -> Result<()> {
        let fan_in = store.budget.sort_fan_in(workers.size());
        let mut stored: Vec<_> = self.runs.extract_if(.., |run| !run.is_in_memory()).collect();
        while stored.len() > fan_in {
            stored.sort_by_key(|run| std::cmp::Reverse(run.bytes));
            let excess = (stored.len() - fan_in).div_ceil(workers.size());
            let group = (excess + 1).min(fan_in);
            let smallest = stored.split_off(stored.len().saturating_sub(group * workers.size()));
            let groups: Vec<_> = smallest.chunks(group).collect();
            let merged =
                workers.map(groups.len(), |n| merge(groups[n], &mut LeafWriter::new(store)))?;
            stored.extend(merged.into_iter().flatten());
        }
        self.runs.append(&mut stored);
        Ok(())
    }
}
