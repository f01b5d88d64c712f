//! Makes runs out of ascending entries.

use std::sync::Arc;

use fewsync_disk::PAGE_BYTES;

use super::block_builder::BlockBuilder;
use super::file_sink::FileSink;
use super::{Block, BlockIndex, Body, Content, Filtered, KeyHash, MemoryFilter, Run};
use crate::ids::Seq;
use crate::key::{KeyBuf, KeyRef};
use crate::store::block::Payload;
use crate::store::{Blob, PAGE, Store};
use crate::{Compression, Result};

/// How a tree's runs are laid out in the data file.
#[derive(Clone, Default)]
pub(crate) struct Style {
    pub(crate) filtered: Filtered,
    pub(crate) compression: Compression,
}

/// Builds one run after another, with the same buffers.
pub(crate) struct RunBuilder {
    pub(crate) store: Arc<Store>,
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
    blob_bytes: u64,
    style: Style,
    hashes: Vec<KeyHash>,
}

enum Sink {
    Memory(Vec<Arc<Block>>),
    File(FileSink),
}

impl RunBuilder {
    pub(crate) fn in_memory(store: &Arc<Store>) -> Self {
        Self::new(store, Sink::Memory(Vec::new()))
    }

    /// After an error the builder must be dropped.
    pub(crate) fn in_file(store: &Arc<Store>) -> Self {
        Self::new(store, Sink::File(FileSink::new(store)))
    }

    /// Between runs. Those in memory take no compression, and no filter of prefixes.
    pub(crate) fn set_style(&mut self, style: Style) {
        self.block.least_size = style.compression.block_pages() * PAGE_BYTES;
        self.style = style;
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
            blob_bytes: 0,
            style: Style::default(),
            hashes: Vec::new(),
        }
    }

    /// The size of this run's finished blocks.
    #[inline]
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The size of this run's finished blocks and large values.
    #[inline]
    pub(crate) fn weight(&self) -> u64 {
        self.bytes + self.blob_bytes
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, key: KeyRef<'_>, content: Content<'_>) -> Result<()> {
        let shared = key.shared_with(self.last.get());
        if self.entries > 0 && key.bytes.get(shared) <= self.last.get().bytes.get(shared) {
            return Err(self.store.disorder());
        }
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
        if !matches!(self.style.filtered, Filtered::Nothing) {
            self.hashes.extend(self.style.filtered.probe(key.bytes).map(|probe| probe.hash));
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
                filter: MemoryFilter::of_keys(&self.store.pool, &self.hashes),
            },
            Sink::File(sink) => {
                Body::Stored(Arc::new(sink.finish(index, &self.hashes, &self.style)?))
            }
        };
        self.hashes.clear();
        self.blob_bytes = 0;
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
        let blob = match self.sink {
            Sink::Memory(_) => Arc::clone(blob),
            Sink::File(_) => blob.to_stored(&self.store, self.style.compression)?,
        };
        self.blob_bytes += blob.stored().map_or(0, |stored| stored.space.pages() * PAGE);
        self.blobs.push(blob);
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
        let units = match &mut self.sink {
            Sink::Memory(blocks) => {
                let mut buffer = self.store.pool.buffer(size, true);
                self.block.finish(&mut buffer, None);
                blocks.push(Block::parse(buffer).expect("the block was just built"));
                size / PAGE_BYTES
            }
            Sink::File(sink) => {
                sink.add_block(&mut self.block, self.index.len(), self.style.compression)?
            }
        };
        self.index.push(&self.separator, units);
        self.separator.clear();
        self.bytes += size as u64;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use fewsync_disk::{SimDisk, Volume};

    use super::*;
    use crate::{ErrorKind, Options};

    /// A block with a right checksum may still hold such keys, and a merge passes them on.
    #[test]
    fn keys_that_do_not_ascend_are_damage() {
        let db = Options::new().volume(Volume::new(SimDisk::new(1))).open("/db").unwrap();
        for (second, ascends) in [("a", false), ("aa", false), ("ab", false), ("ab\0", true)] {
            let mut builder = RunBuilder::in_memory(db.engine().unwrap().store());
            let mut push =
                |key: &str| builder.push(KeyRef::new(key.as_bytes()), Content::Tombstone);
            push("ab").unwrap();
            let kind = push(second).err().map(|error| error.kind());
            assert_eq!(kind, (!ascends).then_some(ErrorKind::Damaged));
        }
    }
}
