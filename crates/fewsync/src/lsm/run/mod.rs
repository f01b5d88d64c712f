//! Runs: immutable sorted entries, in blocks, in memory or in the data file.

mod block_builder;
mod bounds;
mod builder;
mod cursor;
mod estimate;
mod file_sink;
mod filter;
mod found;
mod memory_filter;
mod objects;
mod packing;
mod remains;
mod stored;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

pub(crate) use bounds::{is_exact, lower_bound};
pub(crate) use builder::{RunBuilder, Style};
pub(crate) use cursor::{Reading, RunCursor, fetch_together};
use filter::KeyHash;
pub(crate) use filter::{Filtered, Prefixes, Probe};
pub(crate) use found::{Found, Settled};
use memory_filter::MemoryFilter;
pub(crate) use objects::Object;
pub(crate) use remains::Remnant;
use stored::StoredRun;

use crate::Result;
use crate::ids::Seq;
use crate::key::KeyRef;
use crate::range::{Direction, Edge, is_before};
use crate::store::{Blob, Block, BlockIndex, PAGE};

/// What the newest entry for a key says.
#[derive(Clone, Copy)]
pub(crate) enum Content<'a> {
    Tombstone,
    Inline(&'a [u8]),
    Blob(&'a Arc<Blob>),
}

impl Content<'_> {
    #[inline]
    pub(crate) fn is_tombstone(self) -> bool {
        matches!(self, Self::Tombstone)
    }

    #[inline]
    pub(crate) fn append_to(self, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Tombstone | Self::Inline([]) => {}
            Self::Inline(bytes) => {
                fewsync_disk::reserve_memory(Path::new(""), out, bytes.len())?;
                out.extend_from_slice(bytes);
            }
            Self::Blob(blob) => blob.append_to(out)?,
        }
        Ok(())
    }

    /// The value, or `None` for a tombstone.
    pub(crate) fn to_value(self) -> Result<Option<Vec<u8>>> {
        let mut value = Vec::new();
        self.append_to(&mut value)?;
        Ok((!self.is_tombstone()).then_some(value))
    }
}

/// At least one entry, with no key twice.
pub(crate) struct Run {
    /// Its first and last key. In a leaf, long ones are [shortened](Self::shorten_bounds) to bounds.
    pub(crate) first: Box<[u8]>,
    pub(crate) last: Box<[u8]>,
    pub(crate) entries: u64,
    pub(crate) tombstones: u64,
    /// No entry is newer.
    pub(crate) seq: Seq,
    /// Entries name large values by their place in this list.
    pub(crate) blobs: Vec<Arc<Blob>>,
    /// The size of the blocks, unpacked.
    pub(crate) bytes: u64,
    body: Body,
}

enum Body {
    Memory { blocks: Vec<Arc<Block>>, index: Arc<BlockIndex>, filter: MemoryFilter },
    Stored(Arc<StoredRun>),
}

impl Run {
    pub(crate) fn may_hold(&self, key: &[u8]) -> bool {
        *self.first <= *key && *key <= *self.last
    }

    pub(crate) fn overlaps(&self, start: &[u8], end: Edge<'_>) -> bool {
        *start <= *self.last && is_before(&self.first, end)
    }

    #[inline]
    pub(crate) fn is_in_memory(&self) -> bool {
        self.stored().is_none()
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        let blobs: usize = self.blobs.iter().map(|blob| blob.memory_bytes()).sum();
        match &self.body {
            Body::Memory { index, .. } => self.bytes as usize + index.memory_bytes() + blobs,
            Body::Stored(_) => 0,
        }
    }

    /// The size of the entries from `start` to `end`, to within a block.
    pub(crate) fn bytes_between(&self, start: &[u8], end: Edge<'_>) -> Result<u64> {
        let blocks = |index: &BlockIndex| {
            let count_before = |edge: Edge<'_>| match edge.filter(|edge| **edge <= *self.last) {
                Some(edge) => index.block_for(KeyRef::new(edge)),
                None => index.len(),
            };
            count_before(Some(start))..count_before(end)
        };
        match &self.body {
            Body::Memory { index, .. } => {
                let blocks = blocks(index);
                Ok(index.start_of(blocks.end).saturating_sub(index.start_of(blocks.start)) as u64
                    * PAGE)
            }
            Body::Stored(_) if !self.overlaps(start, end) => Ok(0),
            Body::Stored(_) if *start <= *self.first && is_before(&self.last, end) => {
                Ok(self.bytes)
            }
            Body::Stored(stored) => {
                let index = stored.index_at_hand().map_or_else(|| stored.read_index(), Ok)?;
                Ok(self.bytes * blocks(&index).len() as u64 / index.len() as u64)
            }
        }
    }

    /// The same stored run, as if it had been written at `seq`.
    pub(crate) fn with_seq(&self, seq: Seq) -> Arc<Self> {
        let Body::Stored(stored) = &self.body else {
            unreachable!("only runs in the data file are renumbered");
        };
        let (first, last, blobs) = (self.first.clone(), self.last.clone(), self.blobs.clone());
        Arc::new(Self { first, last, blobs, seq, body: Body::Stored(Arc::clone(stored)), ..*self })
    }

    /// Whether each ends before the next begins, and none has a large value.
    pub(crate) fn is_chain(runs: &[&Self]) -> bool {
        runs.windows(2).all(|pair| pair[0].last < pair[1].first)
            && runs.iter().all(|run| run.blobs.is_empty())
    }

    /// Joins a [chain](Self::is_chain) of runs in memory without copying them.
    pub(crate) fn concatenate(ascending: &[&Self]) -> Option<Self> {
        let (oldest, newest) = (ascending.first()?, ascending.last()?);
        if !Self::is_chain(ascending) {
            return None;
        }
        let (mut all_blocks, mut joined) = (Vec::new(), BlockIndex::default());
        for run in ascending {
            let Body::Memory { blocks, index, .. } = &run.body else { return None };
            for number in 0..blocks.len() {
                let separator =
                    if number == 0 { run.first.to_vec() } else { index.separator(number) };
                joined.push(&separator, index.span(number).len());
            }
            all_blocks.extend_from_slice(blocks);
        }
        Some(Self {
            first: oldest.first.clone(),
            last: newest.last.clone(),
            entries: ascending.iter().map(|run| run.entries).sum(),
            tombstones: ascending.iter().map(|run| run.tombstones).sum(),
            seq: newest.seq,
            blobs: Vec::new(),
            bytes: ascending.iter().map(|run| run.bytes).sum(),
            body: Body::Memory {
                blocks: all_blocks,
                index: Arc::new(joined),
                filter: MemoryFilter::default(),
            },
        })
    }

    /// Whether its filter, if it has one, lets the probe through.
    #[inline]
    pub(crate) fn passes_filter(&self, probe: Probe<'_>) -> Result<bool> {
        match &self.body {
            Body::Memory { filter, .. } => Ok(filter.passes(probe)),
            Body::Stored(stored) => stored.passes_filter(probe),
        }
    }

    /// Its entry for a key that has passed its filter.
    pub(crate) fn find(&self, probe: Probe<'_>) -> Result<Settled> {
        let mut cursor = RunCursor::new(self, Reading::Cached);
        let is_aimed = cursor.aim(Some(probe.key.bytes), Direction::Forward)?;
        let settled = if is_aimed { cursor.find(probe.key)? } else { None };
        if settled.is_none() {
            self.note_miss(probe);
        }
        Ok(settled)
    }

    /// Whether any entry begins with the probe's prefix, even a tombstone.
    pub(crate) fn has_prefix(&self, probe: Probe<'_>) -> Result<bool> {
        let prefix = probe.key.bytes;
        let reaches =
            *prefix <= *self.last && (*self.first < *prefix || self.first.starts_with(prefix));
        if !reaches || !self.passes_filter(probe)? {
            return Ok(false);
        }
        let mut cursor = RunCursor::new(self, Reading::Cached);
        let has = cursor.seek(Some(prefix), Direction::Forward)?
            && cursor.key().bytes.starts_with(prefix);
        if !has {
            self.note_miss(probe);
        }
        Ok(has)
    }

    /// Has the processor fetch the pointers to some blocks, while a search waits for the index.
    #[inline]
    fn prefetch_pointers(&self, numbers: Range<usize>) {
        match &self.body {
            Body::Memory { blocks, .. } => {
                let near = &blocks[numbers];
                let lines = near.iter().step_by(8).chain(near.last());
                std::hint::black_box(lines.fold(0, |all, block| all | Arc::as_ptr(block).addr()));
            }
            Body::Stored(stored) => stored.prefetch_shortcuts(numbers),
        }
    }

    fn note_miss(&self, probe: Probe<'_>) {
        if let Body::Memory { blocks, filter, .. } = &self.body {
            filter.note_miss(self, blocks, probe);
        }
    }

    /// Reads the block index and the filter from the device, even if they are cached.
    pub(crate) fn verify_index_and_filter(&self) -> Result<()> {
        let Some(stored) = self.stored() else { return Ok(()) };
        (0..stored.filter_pages).try_for_each(|page| stored.read_filter_page(page).map(drop))?;
        stored.read_index().map(drop)
    }

    fn stored(&self) -> Option<&StoredRun> {
        match &self.body {
            Body::Memory { .. } => None,
            Body::Stored(stored) => Some(stored),
        }
    }

    #[cold]
    pub(crate) fn damage(&self, page: usize, cause: &str) -> crate::Error {
        match self.stored() {
            Some(stored) => stored.space.damage(page as u64, cause),
            None => unreachable!("a run that this process built in memory is malformed: {cause}"),
        }
    }
}
