//! Writes a run's blocks, filter and index to the data file.

use std::sync::Arc;

use fewsync_disk::{AlignedBuf, PAGE_BYTES};

use super::block_builder::BlockBuilder;
use super::{Block, BlockIndex, Filtered, KeyHash, StoredRun, Style, filter};
use crate::ids::ObjectId;
use crate::store::{PAGE, Seal, Space, Store};
use crate::{Compression, Result};

pub(super) struct FileSink {
    id: ObjectId,
    space: Space,
    buf: AlignedBuf,
    filled: usize,
    /// A block before and after compression.
    plain: Vec<u8>,
    packed: Vec<u8>,
}

impl FileSink {
    pub(super) fn new(store: &Arc<Store>) -> Self {
        let len = (2 * store.budget.io_pages()).max(16) * PAGE_BYTES;
        let buf = if store.budget.affords_huge_pages() {
            AlignedBuf::huge().shortened(len)
        } else {
            AlignedBuf::zeroed(len)
        };
        Self {
            id: store.new_id(),
            space: Space::new(store),
            buf,
            filled: 0,
            plain: Vec::new(),
            packed: Vec::new(),
        }
    }

    /// Takes the finished block, and gives its length in the run's unit.
    pub(super) fn add_block(
        &mut self,
        block: &mut BlockBuilder,
        number: usize,
        compression: Compression,
    ) -> Result<usize> {
        let (size, seed) = (block.size(), self.id.block_seed(number));
        if compression == Compression::None {
            if self.filled + size > self.buf.len() {
                self.flush()?;
            }
            block.finish(&mut self.buf[self.filled..][..size], Some(seed));
            self.cache_if_wanted(number, &self.buf[self.filled..][..size]);
            self.filled += size;
            return Ok(size / PAGE_BYTES);
        }
        self.plain.clear();
        self.plain.resize(size, 0);
        block.finish(&mut self.plain, None);
        self.cache_if_wanted(number, &self.plain);
        let mut packed = std::mem::take(&mut self.packed);
        compression.pack(&self.plain, seed, &mut packed)?;
        self.add(&packed)?;
        self.packed = packed;
        Ok(self.packed.len())
    }

    /// Where the whole database fits in the cache, readers should not have to read back what was just written.
    fn cache_if_wanted(&self, number: usize, bytes: &[u8]) {
        let store = &self.space.store;
        if store.has_readers() && store.fits_in_budget() {
            let mut buffer = store.pool.buffer(bytes.len(), false);
            buffer.copy_from_slice(bytes);
            let block = Block::parse(buffer).expect("the block was just built");
            store.cache.blocks.insert((self.id, number), block);
        }
    }

    fn add(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            if self.filled == self.buf.len() {
                self.flush()?;
            }
            let piece;
            (piece, bytes) = bytes.split_at(bytes.len().min(self.buf.len() - self.filled));
            self.buf[self.filled..][..piece.len()].copy_from_slice(piece);
            self.filled += piece.len();
        }
        Ok(())
    }

    fn end_page(&mut self) {
        let end = self.filled.next_multiple_of(PAGE_BYTES);
        self.buf[self.filled..end].fill(0);
        self.filled = end;
    }

    /// The buffer holds whole pages.
    fn flush(&mut self) -> Result<()> {
        let (page, filled) = (self.space.pages(), std::mem::take(&mut self.filled));
        self.space.reserve(filled as u64 / PAGE)?;
        self.space.write_at(page, &self.buf[..filled])
    }

    pub(super) fn finish(
        &mut self,
        index: BlockIndex,
        hashes: &[KeyHash],
        style: &Style,
    ) -> Result<StoredRun> {
        let (id, blocks, store) = (self.id, index.len(), Arc::clone(&self.space.store));
        self.end_page();
        let filter_pages = filter::page_count(hashes.len(), blocks);
        let of_prefixes = matches!(style.filtered, Filtered::Prefixes(_));
        let seed_of = |number| id.block_seed(blocks + number);
        for page in filter::build(hashes, filter_pages, of_prefixes, seed_of) {
            self.add(&page)?;
        }
        let encoded = index.encode();
        self.add(&encoded)?;
        self.end_page();
        self.flush()?;
        let seal = Seal::of(std::mem::replace(&mut self.id, store.new_id()), &encoded);
        let space = std::mem::replace(&mut self.space, Space::new(&store));
        let run = StoredRun::new(space, seal, style.compression, blocks, filter_pages);
        run.cache_index(&index.into_pooled(&store.pool, false));
        Ok(run)
    }
}
