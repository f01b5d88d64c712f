//! A run in the data file: its blocks, any filter, and then its index.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
// Nothing is called under these mutexes, so a scheduler has no reason to switch threads there.
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use fewsync_disk::PAGE_BYTES;

use super::{Block, BlockIndex, Probe};
use crate::ids::ObjectId;
use crate::store::{Destination, Seal, Space, Store, with_scratch};
use crate::{Compression, Result};

pub(super) struct StoredRun {
    pub(super) space: Space,
    /// The checksum of the block index. Its id serves as the run's.
    pub(super) index_seal: Seal,
    pub(super) compression: Compression,
    pub(super) blocks: usize,
    /// Filter pages are numbered on from the blocks, for their checksums and in the cache.
    pub(super) filter_pages: usize,
    /// The block after the last that a scan read from the device, and how many that read took.
    next_in_sequence: AtomicUsize,
    last_window: AtomicUsize,
    /// The index, if it is kept here for good and not in the cache. Readers then need no lock for it.
    pinned_index: OnceLock<Arc<BlockIndex>>,
    /// Each cached block, once it has been looked for. See [`cached_block`](Self::cached_block).
    shortcuts: OnceLock<Box<[Mutex<Weak<Block>>]>>,
    cached: Arc<CachedParts>,
}

/// Takes a run's blocks out of the cache when it is dropped. A run that is moved shares this with its copy.
struct CachedParts {
    store: Arc<Store>,
    id: ObjectId,
    blocks: usize,
}

impl StoredRun {
    pub(super) fn new(
        space: Space,
        index_seal: Seal,
        compression: Compression,
        blocks: usize,
        filter_pages: usize,
    ) -> Self {
        let (store, id) = (Arc::clone(&space.store), index_seal.id);
        store.cache.add_run(id);
        let cached = Arc::new(CachedParts { store, id, blocks: blocks + filter_pages });
        Self::sharing(space, index_seal, compression, blocks, filter_pages, cached)
    }

    fn sharing(
        space: Space,
        index_seal: Seal,
        compression: Compression,
        blocks: usize,
        filter_pages: usize,
        cached: Arc<CachedParts>,
    ) -> Self {
        Self {
            cached,
            pinned_index: OnceLock::new(),
            shortcuts: OnceLock::new(),
            space,
            index_seal,
            compression,
            blocks,
            filter_pages,
            next_in_sequence: usize::MAX.into(),
            last_window: 0.into(),
        }
    }

    pub(super) fn store(&self) -> &Store {
        &self.space.store
    }

    #[inline]
    pub(super) fn pinned_index(&self) -> Option<&BlockIndex> {
        self.pinned_index.get().map(Arc::as_ref)
    }

    /// The index, if that takes no read.
    pub(super) fn index_at_hand(&self) -> Option<Arc<BlockIndex>> {
        let cached = || self.store().cache.indexes.get(&self.index_seal.id);
        self.pinned_index.get().cloned().or_else(cached)
    }

    /// Moves the index out of the cache if there is room to pin it, and says whether there was.
    pub(super) fn pin_index(&self, index: &Arc<BlockIndex>) -> bool {
        let cache = &self.store().cache;
        if !cache.try_pin(index) {
            return false;
        }
        if self.pinned_index.set(Arc::clone(index)).is_err() {
            cache.unpin(index);
        }
        cache.indexes.remove(&self.index_seal.id);
        self.store().rebalance();
        true
    }

    pub(super) fn cache_index(&self, index: &Arc<BlockIndex>) {
        self.store().cache.indexes.insert(self.index_seal.id, Arc::clone(index));
        self.store().rebalance();
    }

    pub(super) fn moved(&self, limit: u64, destination: Destination) -> Result<Option<Self>> {
        let Self { index_seal, compression, blocks, filter_pages, .. } = *self;
        let Some(space) = self.space.moved(limit, destination)? else { return Ok(None) };
        if let Some(index) = self.pinned_index.get() {
            self.cache_index(index);
        }
        let cached = Arc::clone(&self.cached);
        Ok(Some(Self::sharing(space, index_seal, compression, blocks, filter_pages, cached)))
    }

    fn index_page(&self) -> u64 {
        self.space.pages() - self.index_seal.pages()
    }

    pub(super) fn read_index(&self) -> Result<Arc<BlockIndex>> {
        let mut bytes = Vec::new();
        self.index_seal.read(&self.space, self.index_page(), "a block index", &mut bytes)?;
        Ok(self.parse_index(&bytes)?.into_pooled(&self.store().pool, false))
    }

    fn parse_index(&self, bytes: &[u8]) -> Result<BlockIndex> {
        let page = self.index_page();
        let fits = |index: &BlockIndex| {
            index.len() == self.blocks
                && (self.pages_of(index, 0..self.blocks).end + self.filter_pages) as u64 == page
        };
        let index = BlockIndex::decode(bytes, self.compression.max_block_units()).filter(fits);
        index.ok_or_else(|| self.space.damage(page, "a block index is malformed"))
    }

    /// Verifies every checksum in a copy of all its pages.
    pub(super) fn verify_whole(&self, pages: &[u8]) -> Result<()> {
        let (front, index) = pages.split_at(self.index_page() as usize * PAGE_BYTES);
        let damage = || self.space.damage(self.index_page(), "a block index fails its checksum");
        let index = self.parse_index(self.index_seal.open(index).ok_or_else(damage)?)?;
        let blocks = (0..self.blocks).map(|number| self.bytes_of(&index, number..number + 1));
        let filter_start = front.len() - self.filter_pages * PAGE_BYTES;
        let filter = (filter_start..front.len()).step_by(PAGE_BYTES).map(|at| at..at + PAGE_BYTES);
        blocks.chain(filter).enumerate().try_for_each(|(number, bytes)| {
            self.check_sum((bytes.start / PAGE_BYTES) as u64, number, &front[bytes])
        })
    }

    #[inline]
    fn bytes_of(&self, index: &BlockIndex, numbers: Range<usize>) -> Range<usize> {
        let unit = self.compression.unit_bytes();
        index.start_of(numbers.start) * unit..index.start_of(numbers.end) * unit
    }

    /// The pages that hold consecutive blocks.
    #[inline]
    pub(super) fn pages_of(&self, index: &BlockIndex, numbers: Range<usize>) -> Range<usize> {
        let bytes = self.bytes_of(index, numbers);
        bytes.start / PAGE_BYTES..bytes.end.div_ceil(PAGE_BYTES)
    }

    /// The block `first`, and those after it that fit with it in about `pages` of memory.
    pub(super) fn blocks_from(
        &self,
        index: &BlockIndex,
        first: usize,
        pages: usize,
    ) -> Range<usize> {
        let more = (first + 1..index.len().min(first + pages / self.compression.block_pages()))
            .take_while(|last| self.pages_of(index, first..last + 1).len() <= pages);
        first..first + 1 + more.count()
    }

    /// While all the data fits, the cache need not hear which blocks are in use. A shortcut then
    /// spares its hash table, which is three misses of the processor's cache and a lock that readers share.
    #[inline]
    pub(super) fn cached_block(&self, number: usize) -> Option<Arc<Block>> {
        let (store, key) = (self.store(), (self.index_seal.id, number));
        if !store.fits_in_budget() {
            return store.cache.blocks.get(&key);
        }
        let empty = || (0..self.blocks + self.filter_pages).map(|_| Mutex::default()).collect();
        let shortcut = &self.shortcuts.get_or_init(empty)[number];
        let lock = || shortcut.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(block) = lock().upgrade() {
            store.cache.shortcut_hits.add(1);
            return Some(block);
        }
        store.cache.blocks.get(&key).inspect(|block| *lock() = Arc::downgrade(block))
    }

    #[inline]
    pub(super) fn prefetch_shortcuts(&self, numbers: Range<usize>) {
        let Some(near) = self.shortcuts.get().and_then(|all| all.get(numbers)) else { return };
        // It is the one way to load from a mutex without taking it.
        let lines = near.iter().step_by(4).chain(near.last());
        std::hint::black_box(lines.fold(false, |any, shortcut| any | shortcut.is_poisoned()));
    }

    pub(super) fn cache_block(&self, number: usize, block: &Arc<Block>) {
        self.store().cache.blocks.insert((self.index_seal.id, number), Arc::clone(block));
    }

    /// The pages to read for a scan that misses `number`. They grow while misses are consecutive,
    /// across scans too, which is how a queue's head is read.
    pub(super) fn read_ahead_pages(&self, number: usize) -> usize {
        if self.next_in_sequence.load(Relaxed) != number {
            return 1;
        }
        (self.last_window.load(Relaxed) * 4 * self.compression.block_pages())
            .min(self.store().budget.io_pages())
    }

    /// The block `first`, and those after it up to one that is cached. Where all will end up in the
    /// cache, a few large reads get them there sooner than many small ones.
    pub(super) fn uncached_from(&self, index: &BlockIndex, first: usize) -> Range<usize> {
        let (store, id) = (self.store(), self.index_seal.id);
        let near = self.blocks_from(index, first, store.budget.io_pages());
        let cached = near.clone().skip(1).find(|n| store.cache.blocks.contains_key(&(id, *n)));
        first..cached.unwrap_or(near.end)
    }

    pub(super) fn note_read(&self, blocks: Range<usize>) {
        self.store().note_reader();
        self.next_in_sequence.store(blocks.end, Relaxed);
        self.last_window.store(blocks.len(), Relaxed);
    }

    /// Reads consecutive blocks in one request.
    pub(super) fn read_blocks(
        &self,
        index: &BlockIndex,
        numbers: Range<usize>,
    ) -> Result<Vec<Arc<Block>>> {
        let pages = self.pages_of(index, numbers.clone());
        with_scratch(pages.len() * PAGE_BYTES, |buf| {
            self.space.read_at(pages.start as u64, buf)?;
            self.verify_all(index, numbers, pages.start, buf)
        })
    }

    /// A damaged block ends them, or fails if it is first. Whoever needs it then reads it again.
    pub(super) fn verify_all(
        &self,
        index: &BlockIndex,
        numbers: Range<usize>,
        first_page: usize,
        buf: &[u8],
    ) -> Result<Vec<Arc<Block>>> {
        let mut blocks = numbers.map(|number| self.verify(index, number, first_page, buf));
        let first = blocks.next().transpose()?;
        Ok(first.into_iter().chain(blocks.map_while(Result::ok)).collect())
    }

    /// The block `number`, out of `buf`, which holds the run from `first_page` on.
    fn verify(
        &self,
        index: &BlockIndex,
        number: usize,
        first_page: usize,
        buf: &[u8],
    ) -> Result<Arc<Block>> {
        let bytes = self.bytes_of(index, number..number + 1);
        let stored = &buf[bytes.start - first_page * PAGE_BYTES..][..bytes.len()];
        self.parse((bytes.start / PAGE_BYTES) as u64, number, stored, self.compression)
    }

    pub(super) fn passes_filter(&self, probe: Probe<'_>) -> Result<bool> {
        if self.filter_pages == 0 {
            return Ok(true);
        }
        let number = probe.page(self.filter_pages);
        let read = || {
            self.read_filter_page(number)
                .inspect(|page| self.cache_block(self.blocks + number, page))
        };
        let page = self.cached_block(self.blocks + number).map_or_else(read, Ok)?;
        Ok(probe.passes(page.bytes(), self.filter_pages))
    }

    pub(super) fn read_filter_page(&self, number: usize) -> Result<Arc<Block>> {
        let page = self.index_page() - (self.filter_pages - number) as u64;
        with_scratch(PAGE_BYTES, |buf| {
            self.space.read_at(page, buf)?;
            self.parse(page, self.blocks + number, buf, Compression::None)
        })
    }

    fn check_sum(&self, page: u64, number: usize, stored: &[u8]) -> Result<()> {
        match Block::has_checksum(stored, self.index_seal.id.block_seed(number)) {
            true => Ok(()),
            false => Err(self.space.damage(page, "a block fails its checksum")),
        }
    }

    fn parse(
        &self,
        page: u64,
        number: usize,
        stored: &[u8],
        compression: Compression,
    ) -> Result<Arc<Block>> {
        self.check_sum(page, number, stored)?;
        let block = compression.unpack(stored, &self.store().pool)?.and_then(Block::parse);
        block.ok_or_else(|| self.space.damage(page, "a block is malformed"))
    }
}

impl Drop for StoredRun {
    fn drop(&mut self) {
        if let Some(index) = self.pinned_index.get() {
            self.store().cache.unpin(index);
        }
    }
}

impl Drop for CachedParts {
    fn drop(&mut self) {
        self.store.cache.forget(self.id, self.blocks);
    }
}
