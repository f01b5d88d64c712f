//! Makes runs out of ascending entries.

use std::sync::Arc;

use fewsync_disk::{AlignedBuf, PAGE_BYTES};

use super::block::Payload;
use super::block_builder::BlockBuilder;
use super::{Block, BlockIndex, Body, Content, KeyHash, Run, StoredRun, filter};
use crate::Result;
use crate::ids::{ObjectId, Seq};
use crate::key::{KeyBuf, KeyRef};
use crate::store::{Blob, PAGE, Seal, Space, Store};

/// Builds one run after another, with the same buffers.
pub(crate) struct RunBuilder {
    store: Arc<Store>,
    sink: Sink,
    block: BlockBuilder,
    /// Separates the open block from the one before.
    separator: Vec<u8>,
    index: BlockIndex,
    first: Box<[u8]>,
    last: KeyBuf,
    entries: u64,
    tombstones: u64,
    blobs: Vec<Arc<Blob>>,
    bytes: u64,
    /// Whether runs in the data file get a filter.
    pub(crate) filters: bool,
    hashes: Vec<KeyHash>,
}

enum Sink {
    Memory(Vec<Arc<Block>>),
    File(FileSink),
}

struct FileSink {
    id: ObjectId,
    space: Space,
    buf: AlignedBuf,
    filled: usize,
}

impl FileSink {
    /// The next `len` bytes of the run, which are whole pages.
    fn next(&mut self, len: usize) -> Result<&mut [u8]> {
        if self.filled + len > self.buf.len() {
            self.flush()?;
        }
        self.filled += len;
        Ok(&mut self.buf[self.filled - len..self.filled])
    }

    fn flush(&mut self) -> Result<()> {
        let (page, filled) = (self.space.pages(), std::mem::take(&mut self.filled));
        self.space.reserve(filled as u64 / PAGE)?;
        self.space.write_at(page, &self.buf[..filled])
    }

    fn finish(
        &mut self,
        store: &Arc<Store>,
        index: BlockIndex,
        hashes: &[KeyHash],
    ) -> Result<StoredRun> {
        let (id, blocks) = (self.id, index.len());
        let filter_pages = filter::page_count(hashes.len(), blocks);
        for page in filter::build(hashes, filter_pages, |number| id.block_seed(blocks + number)) {
            self.next(PAGE_BYTES)?.copy_from_slice(&page);
        }
        let encoded = index.encode();
        for piece in encoded.chunks(PAGE_BYTES) {
            let (used, padding) = self.next(PAGE_BYTES)?.split_at_mut(piece.len());
            used.copy_from_slice(piece);
            padding.fill(0);
        }
        self.flush()?;
        let seal = Seal::of(std::mem::replace(&mut self.id, store.new_id()), &encoded);
        let run = StoredRun::new(
            std::mem::replace(&mut self.space, Space::new(store)),
            seal,
            blocks,
            filter_pages,
        );
        run.cache_index(&index.into_pooled(&store.pool, false));
        Ok(run)
    }
}

impl RunBuilder {
    pub(crate) fn in_memory(store: &Arc<Store>) -> Self {
        Self::new(store, Sink::Memory(Vec::new()))
    }

    /// After an error the builder must be dropped.
    pub(crate) fn in_file(store: &Arc<Store>) -> Self {
        let len = (2 * store.budget.io_pages()).max(16) * PAGE_BYTES;
        let buf = if store.budget.affords_huge_pages() {
            AlignedBuf::huge().shortened(len)
        } else {
            AlignedBuf::zeroed(len)
        };
        Self::new(
            store,
            Sink::File(FileSink { id: store.new_id(), space: Space::new(store), buf, filled: 0 }),
        )
    }

    fn new(store: &Arc<Store>, sink: Sink) -> Self {
        Self {
            store: Arc::clone(store),
            sink,
            block: BlockBuilder::new(),
            separator: Vec::new(),
            index: BlockIndex::default(),
            first: Box::default(),
            last: KeyBuf::default(),
            entries: 0,
            tombstones: 0,
            blobs: Vec::new(),
            bytes: 0,
            filters: false,
            hashes: Vec::new(),
        }
    }

    /// The size of this run's finished blocks.
    #[inline]
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, key: KeyRef<'_>, content: Content<'_>) -> Result<()> {
        debug_assert!(self.entries == 0 || self.last.get().compare(key).is_lt());
        let shared = key.shared_with(self.last.get());
        let (payload, value_bytes) = match content {
            Content::Tombstone => (Payload::Tombstone, 0),
            Content::Inline(value) => (Payload::Inline(value), value.len()),
            Content::Blob(blob) => (Payload::Blob(self.adopt(blob)?), 0),
        };
        if !self.block.has_room(key.bytes.len() + value_bytes) {
            self.make_room(key.bytes, shared, key.bytes.len() + value_bytes)?;
        }
        self.block.push(key, shared, payload);
        self.last.set(key);
        if self.filters {
            self.hashes.push(KeyHash::of(key.bytes));
        }
        self.entries += 1;
        self.tombstones += u64::from(content.is_tombstone());
        Ok(())
    }

    /// The run of the entries since the last call, if there are any.
    pub(crate) fn finish(&mut self, seq: Seq) -> Result<Option<Arc<Run>>> {
        if self.entries == 0 {
            return Ok(None);
        }
        self.finish_block()?;
        let index = std::mem::take(&mut self.index);
        let body = match &mut self.sink {
            Sink::Memory(blocks) => Body::Memory {
                blocks: std::mem::take(blocks),
                index: index.into_pooled(&self.store.pool, true),
            },
            Sink::File(sink) => Body::Stored(sink.finish(&self.store, index, &self.hashes)?),
        };
        self.hashes.clear();
        Ok(Some(Arc::new(Run {
            first: std::mem::take(&mut self.first),
            last: self.last.get().bytes.into(),
            entries: std::mem::take(&mut self.entries),
            tombstones: std::mem::take(&mut self.tombstones),
            seq,
            blobs: std::mem::take(&mut self.blobs),
            bytes: std::mem::take(&mut self.bytes),
            body,
        })))
    }

    #[inline(never)]
    fn adopt(&mut self, blob: &Arc<Blob>) -> Result<usize> {
        self.blobs.push(match self.sink {
            Sink::Memory(_) => Arc::clone(blob),
            Sink::File(_) => blob.to_stored(&self.store)?,
        });
        Ok(self.blobs.len() - 1)
    }

    #[inline(never)]
    fn make_room(&mut self, key: &[u8], shared: usize, bytes: usize) -> Result<()> {
        if self.entries == 0 {
            self.first = key.into();
        }
        if !self.block.try_grow(bytes) {
            self.finish_block()?;
            self.separator.extend_from_slice(&key[..=shared]);
            self.block.try_grow(bytes);
        }
        Ok(())
    }

    fn finish_block(&mut self) -> Result<()> {
        let size = self.block.size();
        match &mut self.sink {
            Sink::Memory(blocks) => {
                let mut buffer = self.store.pool.buffer(size, true);
                self.block.finish(&mut buffer, None);
                blocks.push(Block::parse(buffer).expect("the block was just built"));
            }
            Sink::File(sink) => {
                let seed = sink.id.block_seed(self.index.len());
                self.block.finish(sink.next(size)?, Some(seed));
            }
        }
        self.index.push(&self.separator, size / PAGE_BYTES);
        self.separator.clear();
        self.bytes += size as u64;
        Ok(())
    }
}
