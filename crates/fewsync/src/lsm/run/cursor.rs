//! Walks one run.

use std::ops::Range;
use std::sync::Arc;

use fewsync_disk::PAGE_BYTES;

use super::{Block, BlockIndex, Body, Content, Found, Run, Settled, StoredRun};
use crate::Result;
use crate::key::KeyRef;
use crate::range::{Direction, Edge};
use crate::store::block::{BlockCursor, Payload};
use crate::store::with_scratch;

/// A walk that ends within this many pages reads them in one request, which costs little more than one page.
const SHORT_WALK_PAGES: usize = 12;

/// How blocks come from the data file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reading {
    /// Through the cache.
    Cached,
    /// In large requests and past the cache, for a walk over the whole run.
    Bulk,
}

/// A seek has two steps, [`aim`](Self::aim) and [`land`](Self::land), so that several cursors can
/// [`fetch_together`] in between. Each move says whether there is an entry to stand on.
pub(crate) struct RunCursor<'a> {
    pub(crate) run: &'a Run,
    pub(crate) reading: Reading,
    /// Where a forward walk will end, if that is known.
    pub(crate) until: Edge<'a>,
    /// A stored run's index, unless that is pinned.
    index: Option<Arc<BlockIndex>>,
    is_aimed: bool,
    number: usize,
    block: Option<Arc<Block>>,
    place: BlockCursor,
    /// The blocks after `number` that a bulk read brought, last first.
    ahead: Vec<Arc<Block>>,
    pub(crate) device_reads: u32,
}

impl<'a> RunCursor<'a> {
    pub(crate) fn new(run: &'a Run, reading: Reading) -> Self {
        let place = BlockCursor::default();
        Self {
            run,
            reading,
            until: None,
            index: None,
            is_aimed: false,
            number: 0,
            block: None,
            place,
            ahead: Vec::new(),
            device_reads: 0,
        }
    }

    #[inline]
    pub(crate) fn key(&self) -> KeyRef<'_> {
        self.place.key.get()
    }

    #[inline]
    pub(crate) fn prefix(&self) -> u128 {
        self.place.key.prefix()
    }

    #[inline]
    pub(crate) fn content(&self) -> Content<'_> {
        match self.block.as_deref().map(|block| self.place.payload(block)) {
            Some(Payload::Inline(bytes)) => Content::Inline(bytes),
            Some(Payload::Blob(number)) => Content::Blob(&self.run.blobs[number]),
            Some(Payload::Tombstone) | None => Content::Tombstone,
        }
    }

    /// Whether the index would lead a search for the current key to its block.
    pub(crate) fn agrees_with_index(&self) -> bool {
        self.index().block_for(self.key()) == self.number
    }

    pub(crate) fn seek(&mut self, edge: Edge<'_>, direction: Direction) -> Result<bool> {
        Ok(self.aim(edge, direction)? && self.land(edge, direction)?)
    }

    /// Whether a walk from `edge` finds any entry in the run.
    #[inline]
    pub(crate) fn reaches(&self, edge: Edge<'_>, direction: Direction) -> bool {
        match direction {
            Direction::Forward => edge.is_some_and(|edge| *edge <= *self.run.last),
            Direction::Backward => edge.is_none_or(|edge| *self.run.first < *edge),
        }
    }

    /// Picks the block for a seek, and takes it if it is in memory.
    pub(crate) fn aim(&mut self, edge: Edge<'_>, direction: Direction) -> Result<bool> {
        if !self.reaches(edge, direction) {
            return Ok(false);
        }
        if let (None, Some(stored)) = (&self.index, self.run.stored())
            && stored.pinned_index().is_none()
        {
            self.index = Some(self.load_index(stored)?);
        }
        self.is_aimed = true;
        let index = self.index();
        let number = edge.map_or(index.len() - 1, |edge| {
            index.block_for_with(KeyRef::new(edge), |numbers| self.run.prefetch_pointers(numbers))
        });
        if self.block.is_none() || number != self.number {
            self.ahead.clear();
            self.turn_to(number);
        }
        Ok(true)
    }

    /// Ends a seek that [`aim`](Self::aim) began with the same arguments.
    pub(crate) fn land(&mut self, edge: Edge<'_>, direction: Direction) -> Result<bool> {
        let block = self.take_block(direction == Direction::Forward)?;
        let found = match (edge.map(KeyRef::new), direction) {
            (Some(key), Direction::Forward) => self.place.seek_from(&block, key),
            (Some(key), Direction::Backward) => self.place.seek_before(&block, key),
            (None, _) => self.place.last(&block),
        };
        self.block = Some(block);
        self.settle(found, direction)
    }

    /// Ends a forward seek for exactly `key`, which never needs the next block.
    #[inline]
    pub(crate) fn find(&mut self, key: KeyRef<'_>) -> Result<Settled> {
        let block = self.take_block(false)?;
        let malformed = || self.damage("a block is malformed");
        Ok(match block.find(key).ok_or_else(malformed)? {
            None => None,
            Some(Payload::Tombstone) => Some(None),
            Some(Payload::Inline(value)) => Some(Some(Found::InBlock(block, value))),
            Some(Payload::Blob(number)) => {
                let blob = self.run.blobs.get(number).ok_or_else(malformed)?;
                Some(Some(Found::Large(Arc::clone(blob))))
            }
        })
    }

    #[inline(always)]
    pub(crate) fn step(&mut self, direction: Direction) -> Result<bool> {
        let Some(block) = &self.block else { return Ok(false) };
        let found = match direction {
            Direction::Forward => self.place.step_forward(block),
            Direction::Backward => self.place.step_backward(block),
        };
        if found == Some(true) && self.place.blob_number().is_none() {
            return Ok(true);
        }
        self.settle(found, direction)
    }

    /// Goes on into the next block if this one had no entry, and checks what it stands on.
    #[inline(never)]
    fn settle(&mut self, mut found: Option<bool>, direction: Direction) -> Result<bool> {
        if found == Some(false) {
            let number = match direction {
                Direction::Forward => self.number + 1,
                Direction::Backward => self.number.wrapping_sub(1),
            };
            if number >= self.index().len() {
                return Ok(false);
            }
            self.turn_to(number);
            let block = self.take_block(direction == Direction::Forward)?;
            found = match direction {
                Direction::Forward => self.place.first(&block),
                Direction::Backward => self.place.last(&block),
            };
            self.block = Some(block);
        }
        if found != Some(true)
            || self.place.blob_number().is_some_and(|n| n >= self.run.blobs.len())
        {
            return Err(self.damage("a block is malformed"));
        }
        Ok(true)
    }

    pub(crate) fn damage(&self, cause: &str) -> crate::Error {
        let pages =
            self.run.stored().map(|run| run.pages_of(self.index(), self.number..self.number));
        self.run.damage(pages.map_or(0, |pages| pages.start), cause)
    }

    fn index(&self) -> &BlockIndex {
        match &self.run.body {
            Body::Memory { index, .. } => index,
            Body::Stored(stored) => {
                self.index.as_deref().or(stored.pinned_index()).expect("aiming loads the index")
            }
        }
    }

    fn load_index(&mut self, stored: &StoredRun) -> Result<Arc<BlockIndex>> {
        let (index, was_at_hand) = match stored.index_at_hand() {
            Some(index) => (index, true),
            None => (stored.read_index()?, false),
        };
        self.device_reads += u32::from(!was_at_hand);
        if self.reading == Reading::Cached && !stored.pin_index(&index) && !was_at_hand {
            stored.cache_index(&index);
        }
        Ok(index)
    }

    fn turn_to(&mut self, number: usize) {
        self.number = number;
        self.block = match (&self.run.body, self.reading) {
            (Body::Memory { blocks, .. }, _) => Some(Arc::clone(&blocks[number])),
            (Body::Stored(stored), Reading::Cached) => stored.cached_block(number),
            (Body::Stored(_), Reading::Bulk) => self.ahead.pop(),
        };
    }

    /// The current block, from the device if need be.
    #[inline]
    fn take_block(&mut self, walks_forward: bool) -> Result<Arc<Block>> {
        self.block.take().map_or_else(|| self.read_block(walks_forward), Ok)
    }

    fn read_block(&mut self, walks_forward: bool) -> Result<Arc<Block>> {
        let stored = self.run.stored().expect("blocks in memory are always at hand");
        let (index, number, store) = (self.index(), self.number, stored.store());
        let numbers = match (self.reading, walks_forward) {
            (Reading::Cached, _) if store.fits_in_budget() => stored.uncached_from(index, number),
            (Reading::Cached, true) => self.rest_of_short_walk(stored).unwrap_or_else(|| {
                stored.blocks_from(index, number, stored.read_ahead_pages(number))
            }),
            (Reading::Bulk, true) => stored.blocks_from(index, number, store.budget.io_pages()),
            (_, false) => number..number + 1,
        };
        let mut blocks = stored.read_blocks(index, numbers)?;
        self.device_reads += 1;
        if self.reading == Reading::Cached {
            stored.note_read(number..number + blocks.len());
            (number..).zip(&blocks).for_each(|(number, block)| stored.cache_block(number, block));
            return Ok(blocks.swap_remove(0));
        }
        blocks.reverse();
        self.ahead = blocks;
        Ok(self.ahead.pop().expect("a read gives a block or an error"))
    }

    /// The blocks from the current one to the end of the walk, if they are few.
    fn rest_of_short_walk(&self, stored: &StoredRun) -> Option<Range<usize>> {
        let (index, until) = (self.index(), self.until?);
        let rest = self.number..index.block_for(KeyRef::new(until)).max(self.number) + 1;
        let most_pages = SHORT_WALK_PAGES.min(stored.store().budget.io_pages());
        (rest.end <= stored.blocks_from(index, self.number, most_pages).end).then_some(rest)
    }

    /// The run and the blocks to read, if the one that was aimed at is not in memory.
    fn missing(&self) -> Option<(&'a StoredRun, Range<usize>)> {
        let lacks = self.is_aimed && self.block.is_none() && self.reading == Reading::Cached;
        let stored = self.run.stored().filter(|_| lacks)?;
        Some((stored, self.rest_of_short_walk(stored).unwrap_or(self.number..self.number + 1)))
    }
}

/// Reads in one batch the blocks that these cursors aimed at and lack.
pub(crate) fn fetch_together<'a: 'b, 'b>(
    cursors: impl Iterator<Item = &'b mut RunCursor<'a>>,
) -> Result<()> {
    let mut wanted = Vec::from_iter(cursors.filter_map(|cursor| {
        let (stored, numbers) = cursor.missing()?;
        Some((stored, stored.pages_of(cursor.index(), numbers.clone()), numbers, cursor))
    }));
    let [(first, ..), _, ..] = wanted[..] else { return Ok(()) };
    with_scratch(wanted.iter().map(|(_, pages, ..)| pages.len() * PAGE_BYTES).sum(), |buf| {
        let (mut requests, mut rest) = (Vec::new(), &mut *buf);
        for (stored, pages, ..) in &wanted {
            let own = rest.split_off_mut(..pages.len() * PAGE_BYTES).unwrap_or_default();
            stored.space.plan_read(pages.start as u64, own, &mut requests)?;
        }
        first.store().file.read_batch(&mut requests)?;
        let mut rest = &*buf;
        for (stored, pages, numbers, cursor) in wanted.drain(..) {
            let own = rest.split_off(..pages.len() * PAGE_BYTES).unwrap_or_default();
            let blocks = stored.verify_all(cursor.index(), numbers.clone(), pages.start, own)?;
            numbers.zip(&blocks).for_each(|(number, block)| stored.cache_block(number, block));
            cursor.block = blocks.into_iter().next();
            cursor.device_reads += 1;
        }
        Ok(())
    })
}
