//! A run in the data file: its blocks, any filter, and then its index.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fewsync_disk::PAGE_BYTES;
use fewsync_disk::codec::{Decoder, put_bytes, put_varint};

use super::{Block, BlockIndex, Body, KeyHash, Run};
use crate::Result;
use crate::ids::Seq;
use crate::store::{Blob, PAGE, Seal, Space, Store, StoredBytes, with_scratch};

/// The only codec so far. Another comes with a feature name in the root.
const UNCOMPRESSED: u8 = 0;

pub(super) struct StoredRun {
    pub(super) space: Space,
    /// Its id is the run's.
    index_seal: Seal,
    blocks: usize,
    /// They are numbered on from the blocks, for their checksums and in the cache.
    pub(super) filter_pages: usize,
    /// The block after the last that a scan read from the device, and how many that read took.
    next_in_sequence: AtomicUsize,
    last_window: AtomicUsize,
}

impl StoredRun {
    pub(super) fn new(space: Space, index_seal: Seal, blocks: usize, filter_pages: usize) -> Self {
        Self {
            space,
            index_seal,
            blocks,
            filter_pages,
            next_in_sequence: usize::MAX.into(),
            last_window: 0.into(),
        }
    }

    pub(super) fn store(&self) -> &Store {
        &self.space.store
    }

    pub(super) fn cached_index(&self) -> Option<Arc<BlockIndex>> {
        self.store().cache.indexes.get(&self.index_seal.id)
    }

    pub(super) fn cache_index(&self, index: &Arc<BlockIndex>) {
        self.store().cache.indexes.insert(self.index_seal.id, Arc::clone(index));
        self.store().rebalance();
    }

    pub(super) fn read_index(&self) -> Result<Arc<BlockIndex>> {
        let page = self.space.pages() - self.index_seal.pages();
        let mut bytes = Vec::new();
        self.index_seal.read(&self.space, page, "a block index", &mut bytes)?;
        let fits = |index: &BlockIndex| {
            index.len() == self.blocks && (index.total_pages() + self.filter_pages) as u64 == page
        };
        let index = BlockIndex::decode(&bytes).filter(fits);
        let index = index.map(|index| index.into_pooled(&self.store().pool, false));
        index.ok_or_else(|| self.space.damage(page, "a block index is malformed"))
    }

    #[inline]
    pub(super) fn cached_block(&self, number: usize) -> Option<Arc<Block>> {
        self.store().cache.blocks.get(&(self.index_seal.id, number))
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
        (self.last_window.load(Relaxed) * 4).min(self.store().budget.io_pages())
    }

    pub(super) fn note_read(&self, blocks: Range<usize>) {
        self.next_in_sequence.store(blocks.end, Relaxed);
        self.last_window.store(blocks.len(), Relaxed);
    }

    /// Reads consecutive blocks in one request. A damaged block ends them, or fails if it is first.
    pub(super) fn read_blocks(
        &self,
        index: &BlockIndex,
        numbers: Range<usize>,
    ) -> Result<Vec<Arc<Block>>> {
        let pages = index.first_page(numbers.start)..index.first_page(numbers.end);
        with_scratch(pages.len() * PAGE_BYTES, |buf| {
            self.space.read_at(pages.start as u64, buf)?;
            let mut rest = &*buf;
            let mut blocks = numbers.map(|number| {
                let bytes = rest.split_off(..index.pages(number).len() * PAGE_BYTES);
                self.verify(index, number, bytes.unwrap_or_default())
            });
            let first = blocks.next().transpose()?;
            Ok(first.into_iter().chain(blocks.map_while(Result::ok)).collect())
        })
    }

    pub(super) fn verify(
        &self,
        index: &BlockIndex,
        number: usize,
        bytes: &[u8],
    ) -> Result<Arc<Block>> {
        self.verify_at(index.first_page(number) as u64, number, bytes)
    }

    pub(super) fn passes_filter(&self, hash: KeyHash) -> Result<bool> {
        if self.filter_pages == 0 {
            return Ok(true);
        }
        let number = hash.page(self.filter_pages);
        let read = || {
            self.read_filter_page(number)
                .inspect(|page| self.cache_block(self.blocks + number, page))
        };
        let page = self.cached_block(self.blocks + number).map_or_else(read, Ok)?;
        Ok(hash.is_in(page.bytes(), self.filter_pages))
    }

    pub(super) fn read_filter_page(&self, number: usize) -> Result<Arc<Block>> {
        let page =
            self.space.pages() - self.index_seal.pages() - (self.filter_pages - number) as u64;
        with_scratch(PAGE_BYTES, |buf| {
            self.space.read_at(page, buf)?;
            self.verify_at(page, self.blocks + number, buf)
        })
    }

    fn verify_at(&self, page: u64, number: usize, bytes: &[u8]) -> Result<Arc<Block>> {
        let damage = |cause| self.space.damage(page, cause);
        if !Block::has_checksum(bytes, self.index_seal.id.block_seed(number)) {
            return Err(damage("a block fails its checksum"));
        }
        let mut buffer = self.store().pool.buffer(bytes.len(), false);
        buffer.copy_from_slice(bytes);
        Block::parse(buffer).ok_or_else(|| damage("a block is malformed"))
    }
}

impl Drop for StoredRun {
    fn drop(&mut self) {
        self.store().cache.forget(self.index_seal.id, self.blocks + self.filter_pages);
    }
}

impl Run {
    /// Appends the directory's entry for a run that is in the data file.
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        let stored = self.stored().expect("leaves hold only stored runs");
        out.push(UNCOMPRESSED);
        stored.index_seal.encode(out);
        stored.space.encode(out);
        for number in
            [stored.filter_pages as u64, stored.blocks as u64, self.entries, self.tombstones]
        {
            put_varint(out, number);
        }
        put_bytes(out, &self.first);
        put_bytes(out, &self.last);
        put_varint(out, self.blobs.len() as u64);
        for blob in &self.blobs {
            blob.stored().expect("a stored run holds only stored values").encode(out);
        }
    }

    pub(crate) fn decode(store: &Arc<Store>, fields: &mut Decoder<'_>) -> Option<Self> {
        fields.u8().filter(|codec| *codec == UNCOMPRESSED)?;
        let (index_seal, space) = (Seal::decode(fields)?, Space::decode(store, fields)?);
        let filter_pages: u32 = fields.varint()?;
        let pages = space.pages().checked_sub(index_seal.pages() + u64::from(filter_pages))?;
        let blocks = fields.varint().filter(|blocks| (1..=pages).contains(&(*blocks as u64)))?;
        let blob = |fields: &mut Decoder<'_>| {
            StoredBytes::decode(store, fields).map(Blob::Stored).map(Arc::new)
        };
        Some(Self {
            entries: fields.varint()?,
            tombstones: fields.varint()?,
            first: fields.bytes()?.into(),
            last: fields.bytes()?.into(),
            blobs: fields.list(blob)?,
            seq: Seq::default(),
            bytes: pages * PAGE,
            body: Body::Stored(StoredRun::new(space, index_seal, blocks, filter_pages as usize)),
        })
    }
}
