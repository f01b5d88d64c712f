//! Packs entries into one block.

use fewsync_disk::codec::put_varint;
use fewsync_disk::{PAGE_BYTES, checksum};

use crate::key::{KeyRef, PREFIX_BYTES};
use crate::store::block::{BLOB, EMPTY, INLINE, Payload, TOMBSTONE, TRAILER_BYTES};

/// A search walks from a restart, and waits for memory at each large entry. So there is one after
/// this many entries, or after this many bytes if it adds no more than a small share to them.
const RESTART_ENTRIES: usize = 16;
const RESTART_BYTES: usize = 512;
const BYTES_PER_REPEATED_BYTE: usize = 64;

/// Offsets within a block are 16 bits. The largest key and inline value fit.
pub(super) const MAX_BLOCK_BYTES: usize = 60 << 10;

/// Three varints, and a restart.
const MAX_OVERHEAD_BYTES: usize = 12;

pub(super) struct BlockBuilder {
    entries: Vec<u8>,
    restarts: Vec<u16>,
    /// The entries since the last restart, and where that is.
    count: usize,
    restart: usize,
    size: usize,
    /// What `entries` may grow to.
    room: usize,
    /// The size that a block begins with.
    pub(super) least_size: usize,
}

impl BlockBuilder {
    pub(super) fn new() -> Self {
        let entries = Vec::with_capacity(PAGE_BYTES + 2 * PREFIX_BYTES);
        Self {
            entries,
            restarts: Vec::new(),
            count: 0,
            restart: 0,
            size: 0,
            room: 0,
            least_size: PAGE_BYTES,
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The size of the finished block, in whole pages.
    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// Whether an entry of `bytes` surely fits as the block is.
    #[inline]
    pub(super) fn has_room(&self, bytes: usize) -> bool {
        self.entries.len() + bytes + MAX_OVERHEAD_BYTES <= self.room
    }

    /// Adds pages for an entry of `bytes`, if ending the block here would waste too much.
    pub(super) fn try_grow(&mut self, bytes: usize) -> bool {
        let used = self.entries.len() + 2 * self.restarts.len() + TRAILER_BYTES;
        let size =
            (used + bytes + MAX_OVERHEAD_BYTES).next_multiple_of(PAGE_BYTES).max(self.least_size);
        let grows =
            self.is_empty() || (self.size - used > self.size / 8 && size <= MAX_BLOCK_BYTES);
        if grows {
            self.size = size;
            self.room = size - 2 * self.restarts.len() - TRAILER_BYTES;
        }
        grows
    }

    /// Adds an entry for which there is room. It has `shared` bytes in common with the last.
    #[inline(always)]
    pub(super) fn push(&mut self, key: KeyRef<'_>, mut shared: usize, payload: Payload<&[u8]>) {
        let bytes = self.entries.len() - self.restart;
        if self.count.is_multiple_of(RESTART_ENTRIES)
            || (bytes >= RESTART_BYTES && bytes >= shared * BYTES_PER_REPEATED_BYTE)
        {
            (self.count, self.restart) = (0, self.entries.len());
            self.restarts.push(self.entries.len() as u16);
            self.room -= 2;
            shared = 0;
        }
        self.count += 1;
        let (kind, number, value) = match payload {
            Payload::Tombstone => (TOMBSTONE, 0, &[][..]),
            Payload::Inline([]) => (EMPTY, 0, &[][..]),
            Payload::Inline(value) => (INLINE, value.len(), value),
            Payload::Blob(number) => (BLOB, number, &[][..]),
        };
        let added = key.bytes.len() - shared;
        let out = &mut self.entries;
        if key.bytes.len() <= PREFIX_BYTES && added > 0 && number < 0x80 {
            // Copies of a fixed size, cut back afterwards, need no call and no branch.
            let start = out.len();
            let header = 2 + (kind >> 1);
            out.extend_from_slice(&[shared as u8, (added << 2 | kind) as u8, number as u8]);
            out.truncate(start + header);
            out.extend_from_slice(&(key.prefix << (8 * shared)).to_be_bytes());
            out.truncate(start + header + added);
        } else {
            put_varint(out, shared as u64);
            put_varint(out, (added << 2 | kind) as u64);
            if kind >= INLINE {
                put_varint(out, number as u64);
            }
            out.extend_from_slice(&key.bytes[shared..]);
        }
        if !value.is_empty() {
            out.extend_from_slice(value);
        }
    }

    /// Lays the block out in `out`, which has its size, and starts the next. A block that stays in
    /// memory has no `seed` and gets no checksum.
    pub(super) fn finish(&mut self, out: &mut [u8], seed: Option<u64>) {
        let (body, sum) = out.split_at_mut(self.size - 4);
        let counts = [self.entries.len() as u16, self.restarts.len() as u16];
        let (front, numbers) = body.split_at_mut(body.len() - 2 * (self.restarts.len() + 2));
        front[..self.entries.len()].copy_from_slice(&self.entries);
        front[self.entries.len()..].fill(0);
        for (slot, number) in numbers.chunks_mut(2).zip(self.restarts.iter().chain(&counts)) {
            slot.copy_from_slice(&number.to_le_bytes());
        }
        if let Some(seed) = seed {
            sum.copy_from_slice(&checksum(seed, body).to_le_bytes());
        }
        self.entries.clear();
        self.restarts.clear();
        (self.count, self.restart, self.size, self.room) = (0, 0, 0, 0);
    }
}
