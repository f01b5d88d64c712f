//! A run's block index: where each block lies, and the shortest key that separates it from the last.
//!
//! Places are counted in the run's unit: pages, or bytes if it is compressed.

use std::ops::Range;
use std::sync::Arc;

use fewsync_disk::PAGE_BYTES;
use fewsync_disk::codec::{Decoder, put_bytes, put_varint};

use crate::key::{KeyRef, prefix_of};
use crate::store::{Buffer, Pool};

const HEAD_BYTES: usize = 8;
const SLOT_BYTES: usize = 16;
const SLOTS_PER_PAGE: usize = PAGE_BYTES / SLOT_BYTES;

/// A search picks one group of slots, and then reads all its cache lines at once.
const SLOTS_PER_GROUP: usize = 16;

/// What a slot has bits for.
const MAX_END: usize = (1 << 28) - 1;

/// Slots that fill less of a page than this are not worth one.
const MIN_POOLED_BYTES: usize = PAGE_BYTES / 4;

#[derive(Default)]
pub(crate) struct BlockIndex {
    len: usize,
    /// The first head of each group.
    group_heads: Vec<u64>,
    /// The first slots, in the pages that blocks use too. Were they in the allocator's own memory,
    /// a cache that turned from blocks to indexes would leave both resident.
    pooled: Vec<Buffer>,
    /// The rest of the slots.
    loose: Vec<u8>,
    /// What follows the head of each separator.
    tails: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    /// The first bytes of the separator, padded with zeros, and how many they are.
    head: u64,
    head_len: usize,
    tail_end: usize,
    end: usize,
}

impl Slot {
    fn encode(self) -> [u8; SLOT_BYTES] {
        let rest = (self.end as u64) << 36 | (self.tail_end as u64) << 4 | self.head_len as u64;
        (u128::from(rest) << 64 | u128::from(self.head)).to_le_bytes()
    }

    #[inline(always)]
    fn decode(bytes: [u8; SLOT_BYTES]) -> Self {
        let number = u128::from_le_bytes(bytes);
        let rest = (number >> 64) as u64;
        let (head_len, tail_end) = (rest as usize & 15, (rest >> 4) as u32 as usize);
        Self { head: number as u64, head_len, tail_end, end: (rest >> 36) as usize }
    }
}

fn head_of(prefix: u128) -> u64 {
    (prefix >> 64) as u64
}

impl BlockIndex {
    /// Only before it is [pooled](Self::into_pooled).
    pub(crate) fn push(&mut self, separator: &[u8], units: usize) {
        let head_len = separator.len().min(HEAD_BYTES);
        self.tails.extend_from_slice(&separator[head_len..]);
        let (tail_end, end) = (self.tails.len(), self.total_units() + units);
        let head = head_of(prefix_of(separator));
        self.loose.extend(Slot { head, head_len, tail_end, end }.encode());
        self.group_heads.extend(self.len.is_multiple_of(SLOTS_PER_GROUP).then_some(head));
        self.len += 1;
    }

    pub(crate) fn into_pooled(self, pool: &Arc<Pool>, for_memtable: bool) -> Arc<Self> {
        let worthy =
            self.loose.chunks(PAGE_BYTES).take_while(|slots| slots.len() >= MIN_POOLED_BYTES);
        let copy = |slots: &[u8]| {
            let mut page = pool.buffer(PAGE_BYTES, for_memtable);
            page[..slots.len()].copy_from_slice(slots);
            page
        };
        let pooled: Vec<_> = worthy.map(copy).collect();
        let loose = self.loose.get(pooled.len() * PAGE_BYTES..).unwrap_or_default().into();
        let (group_heads, tails) = (self.group_heads[..].into(), self.tails[..].into());
        Arc::new(Self { len: self.len, group_heads, pooled, loose, tails })
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        let slots = self.pooled.len() * PAGE_BYTES + self.loose.len();
        size_of::<Self>() + size_of_val(&self.group_heads[..]) + slots + self.tails.len()
    }

    #[inline(always)]
    fn slot(&self, block: usize) -> Slot {
        Slot::decode(self.slots_from(block)[0])
    }

    /// The slots from that of `block` to the end of its page, which may have unused ones.
    #[inline(always)]
    fn slots_from(&self, block: usize) -> &[[u8; SLOT_BYTES]] {
        let (bytes, number) = match self.pooled.get(block / SLOTS_PER_PAGE) {
            Some(page) => (&page[..], block % SLOTS_PER_PAGE),
            None => (&self.loose[..], block - self.pooled.len() * SLOTS_PER_PAGE),
        };
        &bytes.as_chunks().0[number..]
    }

    #[inline]
    fn slot_before(&self, block: usize) -> Slot {
        block.checked_sub(1).map_or_else(Slot::default, |before| self.slot(before))
    }

    fn total_units(&self) -> usize {
        self.start_of(self.len)
    }

    pub(crate) fn start_of(&self, block: usize) -> usize {
        self.slot_before(block).end
    }

    pub(crate) fn span(&self, block: usize) -> Range<usize> {
        self.start_of(block)..self.slot(block).end
    }

    fn tail(&self, block: usize) -> &[u8] {
        &self.tails[self.slot_before(block).tail_end..self.slot(block).tail_end]
    }

    pub(crate) fn separator(&self, block: usize) -> Vec<u8> {
        let slot = self.slot(block);
        [&slot.head.to_be_bytes()[..slot.head_len], self.tail(block)].concat()
    }

    /// The only block that can hold `key`.
    #[inline]
    pub(crate) fn block_for(&self, key: KeyRef<'_>) -> usize {
        self.block_for_with(key, |_| {})
    }

    /// The same. `prefetch` hears early of a few blocks among which it most likely is.
    #[inline]
    pub(crate) fn block_for_with(
        &self,
        key: KeyRef<'_>,
        prefetch: impl FnOnce(Range<usize>),
    ) -> usize {
        let head = head_of(key.prefix);
        let groups_below = self.group_heads.partition_point(|other| *other < head);
        let first = groups_below.saturating_sub(1) * SLOTS_PER_GROUP;
        let group = &self.slots_from(first)[..SLOTS_PER_GROUP.min(self.len - first)];
        prefetch(first..first + group.len());
        let below = first + group.iter().filter(|slot| Slot::decode(**slot).head < head).count();
        let mut low = below.saturating_sub(1);
        if below == self.len || self.slot(below).head != head {
            return low;
        }
        // Some separators begin as the key does.
        let groups = self.group_heads.partition_point(|other| *other <= head);
        let mut count = self.len.min(groups * SLOTS_PER_GROUP) - low;
        while count > 1 {
            let (half, slot) = (count / 2, self.slot(low + count / 2));
            let is_before = if slot.head == head {
                self.ties_before(low + half, key.bytes)
            } else {
                slot.head < head
            };
            low = std::hint::select_unpredictable(is_before, low + half, low);
            count -= half;
        }
        low
    }

    /// Whether a separator with the same head as `key` is at or before it.
    #[inline(never)]
    fn ties_before(&self, block: usize, key: &[u8]) -> bool {
        key.get(self.slot(block).head_len..).is_some_and(|rest| self.tail(block) <= rest)
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for block in 0..self.len {
            put_varint(&mut out, self.span(block).len() as u64);
            put_bytes(&mut out, &self.separator(block));
        }
        out
    }

    /// No block is longer than `max_units`.
    pub(crate) fn decode(bytes: &[u8], max_units: usize) -> Option<Self> {
        let (mut index, mut fields) = (Self::default(), Decoder::new(bytes));
        while !fields.rest().is_empty() {
            let most = max_units.min(MAX_END - index.total_units());
            let units = fields.varint().filter(|units| (1..=most).contains(units))?;
            index.push(fields.bytes()?, units);
        }
        Some(index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_agrees_with_plain_bytes_across_pages() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut key =
            || (0..rng.usize(..12)).map(|_| [0, 0, 1, 255][rng.usize(..4)]).collect::<Vec<u8>>();
        for count in [1, 70, 600, 1500] {
            let separators: std::collections::BTreeSet<_> =
                (1..count).map(|_| key()).chain([Vec::new()]).collect();
            let mut index = BlockIndex::default();
            separators.iter().for_each(|separator| index.push(separator, 2));
            let index =
                BlockIndex::decode(&index.encode(), 2).unwrap().into_pooled(&Pool::new(0), false);
            for key in std::iter::repeat_with(&mut key).take(2000) {
                let block = separators.range(..=key.clone()).count() - 1;
                assert_eq!(index.block_for(KeyRef::new(&key)), block);
                assert_eq!(index.span(block), 2 * block..2 * block + 2);
            }
        }
    }
}
