//! A run's block index: where each block lies, and the shortest key that separates it from the last.

use std::ops::Range;

use fewsync_disk::codec::{Decoder, put_bytes, put_varint};

use crate::key::{KeyRef, count_before, prefix_of};

#[derive(Debug, Default)]
pub(crate) struct BlockIndex {
    /// The first eight bytes of each separator.
    heads: Vec<u64>,
    separators: Vec<u8>,
    /// For each block, where its separator ends, and where its pages do.
    ends: Vec<(u32, u32)>,
}

fn head_of(prefix: u128) -> u64 {
    (prefix >> 64) as u64
}

impl BlockIndex {
    pub(super) fn push(&mut self, separator: &[u8], pages: usize) {
        self.heads.push(head_of(prefix_of(separator)));
        self.separators.extend_from_slice(separator);
        self.ends.push((self.separators.len() as u32, self.total_pages() as u32 + pages as u32));
    }

    pub(super) fn shrink(&mut self) {
        self.heads.shrink_to_fit();
        self.separators.shrink_to_fit();
        self.ends.shrink_to_fit();
    }

    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        size_of::<Self>() + 16 * self.len() + self.separators.len()
    }

    pub(super) fn total_pages(&self) -> usize {
        self.first_page(self.len())
    }

    pub(super) fn first_page(&self, block: usize) -> usize {
        block.checked_sub(1).map_or(0, |before| self.ends[before].1 as usize)
    }

    pub(super) fn pages(&self, block: usize) -> Range<usize> {
        self.first_page(block)..self.ends[block].1 as usize
    }

    pub(crate) fn separator(&self, block: usize) -> &[u8] {
        let start = block.checked_sub(1).map_or(0, |before| self.ends[before].0);
        &self.separators[start as usize..self.ends[block].0 as usize]
    }

    /// The only block that can hold `key`.
    pub(super) fn block_for(&self, key: KeyRef<'_>) -> usize {
        let is_before = |block| self.separator(block) <= key.bytes;
        count_before(&self.heads, head_of(key.prefix), is_before).saturating_sub(1)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for block in 0..self.len() {
            put_varint(&mut out, self.pages(block).len() as u64);
            put_bytes(&mut out, self.separator(block));
        }
        out
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (mut index, mut fields) = (Self::default(), Decoder::new(bytes));
        while !fields.rest().is_empty() {
            let pages = fields.varint::<u8>().filter(|pages| (1..16).contains(pages))?;
            index.push(fields.bytes()?, pages.into());
        }
        index.shrink();
        Some(index)
    }
}
