//! A head's entries, packed in the order in which they were written.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::ids::Seq;
use crate::key::{KeyRef, PREFIX_BYTES, prefix_of};
use crate::lsm::run::Content;
use crate::store::Blob;

/// An entry begins with its sequence number, key length, kind, and value length or number.
const HEADER_BYTES: usize = 15;
const TOMBSTONE: u8 = 0;
const INLINE: u8 = 1;
const BLOB: u8 = 2;

#[derive(Default)]
pub(super) struct Arena {
    bytes: Vec<u8>,
    blobs: Vec<Arc<Blob>>,
    blob_bytes: usize,
}

/// Refers to an entry, and has its key's prefix at hand. It is packed, to be cheap to sort.
#[derive(Clone, Copy, Default)]
#[repr(Rust, packed(4))]
pub(super) struct Slot {
    pub(super) prefix: u128,
    pub(super) offset: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub(super) seq: Seq,
    pub(super) key: KeyRef<'a>,
    pub(super) content: Content<'a>,
}

impl Arena {
    pub(super) fn successor(&self) -> Self {
        Self {
            bytes: Vec::with_capacity(self.bytes.len() + self.bytes.len() / 16),
            ..Self::default()
        }
    }

    pub(super) fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve(bytes);
    }

    /// The size of the entries, large values included.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.bytes.len() + self.blob_bytes
    }

    #[inline]
    pub(super) fn unused_bytes(&self) -> usize {
        self.bytes.capacity() - self.bytes.len()
    }

    /// Without its large values, which count themselves.
    #[inline]
    pub(super) fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    #[inline]
    pub(super) fn push(
        &mut self,
        seq: Seq,
        key: &[u8],
        value: Option<&[u8]>,
        blob: Option<Arc<Blob>>,
    ) -> Slot {
        let slot = Slot { prefix: prefix_of(key), offset: self.bytes.len() as u32 };
        let (kind, number, inline) = match (blob, value) {
            (Some(blob), _) => {
                self.blob_bytes += blob.memory_bytes();
                self.blobs.push(blob);
                (BLOB, self.blobs.len() - 1, &[][..])
            }
            (None, Some(value)) => (INLINE, value.len(), value),
            (None, None) => (TOMBSTONE, 0, &[][..]),
        };
        let rest = key.len() as u64 | u64::from(kind) << 16 | (number as u64) << 24;
        self.bytes.extend_from_slice(&seq.0.to_le_bytes());
        self.bytes.extend_from_slice(&rest.to_le_bytes());
        self.bytes.pop();
        if key.len() <= PREFIX_BYTES {
            // A copy of a fixed size, cut back afterwards, needs no call.
            let end = self.bytes.len() + key.len();
            self.bytes.extend_from_slice(&{ slot.prefix }.to_be_bytes());
            self.bytes.truncate(end);
        } else {
            self.bytes.extend_from_slice(key);
        }
        if !inline.is_empty() {
            self.bytes.extend_from_slice(inline);
        }
        slot
    }

    #[inline(always)]
    pub(super) fn entry(&self, slot: Slot) -> Entry<'_> {
        let stored = self.bytes[slot.offset as usize..].split_first_chunk::<HEADER_BYTES>();
        let (&[ref seq @ .., k0, k1, kind, n0, n1, n2, n3], rest) =
            stored.expect("slots point at entries");
        let (key, rest) = rest.split_at(u16::from_le_bytes([k0, k1]).into());
        let number = u32::from_le_bytes([n0, n1, n2, n3]) as usize;
        let content = match kind {
            TOMBSTONE => Content::Tombstone,
            INLINE => Content::Inline(&rest[..number]),
            _ => Content::Blob(&self.blobs[number]),
        };
        Entry {
            seq: Seq(u64::from_le_bytes(*seq)),
            key: KeyRef { bytes: key, prefix: slot.prefix },
            content,
        }
    }

    /// Orders slots by key, and versions of one key newest first.
    pub(super) fn sort(&self, slots: &mut [Slot]) {
        slots.sort_unstable_by_key(|slot| slot.prefix);
        for tied in slots.chunk_by_mut(|one, other| { one.prefix } == { other.prefix }) {
            if tied.len() > 1 {
                tied.sort_unstable_by_key(|slot| {
                    (self.entry(*slot).key.bytes, Reverse(slot.offset))
                });
            }
        }
    }

    /// Removes the newest entries, which `slots` are, in any order.
    pub(super) fn remove(&mut self, slots: &[Slot]) {
        let blobs = slots
            .iter()
            .filter(|slot| matches!(self.entry(**slot).content, Content::Blob(_)))
            .count();
        let removed = self.blobs.drain(self.blobs.len() - blobs..);
        self.blob_bytes -= removed.map(|blob| blob.memory_bytes()).sum::<usize>();
        self.bytes
            .truncate(slots.iter().map(|slot| slot.offset as usize).min().unwrap_or(usize::MAX));
    }
}
