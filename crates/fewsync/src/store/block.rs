//! A block: prefix-compressed entries, restart points, and a checksum.

use std::ops::Range;
use std::sync::Arc;

use fewsync_disk::checksum;
use fewsync_disk::codec::Decoder;

use crate::key::{KeyBuf, KeyRef, prefix_within};
use crate::store::{Buffer, Pool};

/// The end of the entries, the number of restarts, and the checksum.
pub(crate) const TRAILER_BYTES: usize = 8;

const NEAR_RESTARTS: usize = 8;

/// About what lies between two restarts.
const WALKED_LINES: usize = 8;
const CACHE_LINE_BYTES: usize = 64;

/// The low two bits of an entry's second varint.
pub(crate) const TOMBSTONE: usize = 0;
pub(crate) const EMPTY: usize = 1;
pub(crate) const INLINE: usize = 2;
pub(crate) const BLOB: usize = 3;

/// A block that this process built, or whose checksum it verified.
pub(crate) struct Block {
    bytes: Buffer,
    entries_end: usize,
    restarts: usize,
    /// A copy of the first restarts, so that a search need not wait for the end of the block to know them.
    near_restarts: [u16; NEAR_RESTARTS],
}

impl Block {
    pub(crate) fn has_checksum(bytes: &[u8], seed: u64) -> bool {
        bytes
            .split_last_chunk()
            .is_some_and(|(body, sum)| checksum(seed, body).to_le_bytes() == *sum)
    }

    pub(crate) fn parse(bytes: Buffer) -> Option<Arc<Self>> {
        let trailer = bytes.len().checked_sub(TRAILER_BYTES)?;
        let (entries_end, restarts) = (u16_at(&bytes, trailer), u16_at(&bytes, trailer + 2));
        let fits = restarts > 0 && entries_end + 2 * restarts <= trailer;
        let near_restarts = [0; NEAR_RESTARTS];
        let mut block = fits.then_some(Self { bytes, entries_end, restarts, near_restarts })?;
        block.near_restarts = std::array::from_fn(|n| block.restart(n.min(restarts - 1)) as u16);
        Some(Arc::new(block))
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn pool(&self) -> &Arc<Pool> {
        self.bytes.pool()
    }

    /// What the entry for exactly `key` says, if there is one. `None` if the block is malformed.
    #[inline]
    pub(crate) fn find(&self, key: KeyRef<'_>) -> Option<Option<Payload<Range<usize>>>> {
        let Some((at, header, true)) = self.first_from(key)? else { return Some(None) };
        let end = at + header.entry_bytes();
        (end <= self.entries_end).then_some(Some(match header.kind {
            TOMBSTONE => Payload::Tombstone,
            BLOB => Payload::Blob(header.value),
            _ => Payload::Inline(end - header.value..end),
        }))
    }

    /// The offset and header of the first entry from `key` on, and whether it has that very key.
    #[inline(always)]
    fn first_from(&self, key: KeyRef<'_>) -> Option<Option<(usize, Header, bool)>> {
        let mut at = self.last_restart(|offset| self.restart_is_before(offset, key))?;
        // The walk would wait for memory at each entry. These loads wait for it together.
        touch(&self.bytes, (1..=WALKED_LINES).map(|line| at + line * CACHE_LINE_BYTES));
        // The last entry was before `key`, and shared this much with it. So an entry that shares
        // more with the last is before `key` too, and none has to be put together.
        let mut matched = 0;
        while at < self.entries_end {
            let bytes = &self.bytes[at..];
            let header = Header::decode(bytes)?;
            if header.shared <= matched {
                let (added, wanted) =
                    (bytes[header.len..].get(..header.added)?, &key.bytes[header.shared..]);
                let same = added.iter().zip(wanted).take_while(|(one, other)| one == other).count();
                if added.get(same) >= wanted.get(same) {
                    return Some(Some((at, header, same == added.len())));
                }
                matched = header.shared + same;
            }
            at += header.entry_bytes();
        }
        Some(None)
    }

    fn restart(&self, number: usize) -> usize {
        u16_at(&self.bytes, self.len() - TRAILER_BYTES - 2 * (self.restarts - number))
    }

    /// The last restart for which `is_before` holds, or else the first.
    #[inline]
    fn last_restart(&self, is_before: impl Fn(usize) -> Option<bool>) -> Option<usize> {
        let (mut low, mut count) = (0, self.restarts);
        // The search would wait for memory at each step. These loads wait for it together.
        if count <= NEAR_RESTARTS {
            touch(&self.bytes, self.near_restarts.into_iter().map(usize::from));
        }
        while count > 1 {
            let half = count / 2;
            let before = is_before(self.restart(low + half))?;
            low = std::hint::select_unpredictable(before, low + half, low);
            count -= half;
        }
        Some(self.restart(low))
    }

    #[inline(always)]
    fn restart_is_before(&self, offset: usize, key: KeyRef<'_>) -> Option<bool> {
        let header = Header::decode(self.bytes.get(offset..)?)?;
        let rest = self.bytes.get(offset + header.len..)?;
        let bytes = rest.get(..header.added)?;
        Some(KeyRef { bytes, prefix: prefix_within(rest, header.added) }.compare(key).is_lt())
    }
}

/// Has the processor fetch the bytes at `offsets`, as a prefetch instruction would without `unsafe`.
#[inline(always)]
fn touch(bytes: &[u8], offsets: impl Iterator<Item = usize>) {
    std::hint::black_box(offsets.filter_map(|at| bytes.get(at)).fold(0, |all, byte| all | byte));
}

fn u16_at(bytes: &[u8], at: usize) -> usize {
    u16::from_le_bytes([bytes[at], bytes[at + 1]]).into()
}

/// The varints in front of an entry's key.
struct Header {
    len: usize,
    shared: usize,
    added: usize,
    kind: usize,
    /// The length of an inline value, or the number of a large one.
    value: usize,
}

impl Header {
    #[inline(always)]
    fn decode(bytes: &[u8]) -> Option<Self> {
        let [shared, tag, value] = bytes.first_chunk()?.map(usize::from);
        let has_value = tag & 2 != 0;
        let value = if has_value { value } else { 0 };
        let (added, kind) = (tag >> 2, tag & 3);
        if (shared | tag | value) < 0x80 {
            return Some(Self { len: 2 + usize::from(has_value), shared, added, kind, value });
        }
        // A value of up to 16 KiB takes one byte more.
        match bytes.get(3) {
            Some(&high) if (shared | tag | usize::from(high)) < 0x80 => {
                let value = value & 0x7f | usize::from(high) << 7;
                Some(Self { len: 4, shared, added, kind, value })
            }
            _ => Self::decode_long(bytes),
        }
    }

    #[inline(always)]
    fn entry_bytes(&self) -> usize {
        self.len + self.added + if self.kind == BLOB { 0 } else { self.value }
    }

    #[inline(never)]
    fn decode_long(bytes: &[u8]) -> Option<Self> {
        let mut fields = Decoder::new(bytes);
        let shared = fields.varint::<u16>()?.into();
        let tag = fields.varint::<u32>()? as usize;
        let value = if tag & 2 != 0 { fields.varint::<u32>()? as usize } else { 0 };
        let (len, added) = (bytes.len() - fields.rest().len(), tag >> 2);
        (added <= bytes.len()).then_some(Self { len, shared, added, kind: tag & 3, value })
    }
}

/// What an entry says about its key.
pub(crate) enum Payload<Value> {
    Tombstone,
    Inline(Value),
    Blob(usize),
}

/// A place in a block. Each move gives `None` if the block is malformed, and otherwise whether
/// there is an entry to stand on.
#[derive(Default)]
pub(crate) struct BlockCursor {
    pub(crate) key: KeyBuf,
    at: usize,
    next: usize,
    kind: usize,
    value: usize,
}

impl BlockCursor {
    #[inline]
    pub(crate) fn payload<'a>(&self, block: &'a Block) -> Payload<&'a [u8]> {
        match self.kind {
            TOMBSTONE => Payload::Tombstone,
            BLOB => Payload::Blob(self.value),
            _ => Payload::Inline(&block.bytes[self.next - self.value..self.next]),
        }
    }

    pub(crate) fn blob_number(&self) -> Option<usize> {
        (self.kind == BLOB).then_some(self.value)
    }

    #[inline(always)]
    pub(crate) fn step_forward(&mut self, block: &Block) -> Option<bool> {
        if self.next >= block.entries_end {
            return Some(false);
        }
        let bytes = &block.bytes[self.next..];
        let header = Header::decode(bytes)?;
        self.key.splice(header.shared, &bytes[header.len..], header.added)?;
        self.at = self.next;
        self.next += header.entry_bytes();
        (self.kind, self.value) = (header.kind, header.value);
        (self.next <= block.entries_end).then_some(true)
    }

    pub(crate) fn step_backward(&mut self, block: &Block) -> Option<bool> {
        self.land_before(block, self.at)
    }

    pub(crate) fn first(&mut self, block: &Block) -> Option<bool> {
        self.next = 0;
        self.step_forward(block)
    }

    pub(crate) fn last(&mut self, block: &Block) -> Option<bool> {
        self.land_before(block, block.entries_end)
    }

    /// Moves to the first entry from `key` on.
    pub(crate) fn seek_from(&mut self, block: &Block, key: KeyRef<'_>) -> Option<bool> {
        let Some((at, ..)) = block.first_from(key)? else { return Some(false) };
        // The entry shares no more with the one before than `key` does.
        self.key.set(key);
        self.next = at;
        self.step_forward(block)
    }

    /// Moves to the last entry before `key`.
    pub(crate) fn seek_before(&mut self, block: &Block, key: KeyRef<'_>) -> Option<bool> {
        if self.seek_from(block, key)? { self.step_backward(block) } else { self.last(block) }
    }

    /// Moves to the entry that ends at `end`.
    fn land_before(&mut self, block: &Block, end: usize) -> Option<bool> {
        if end == 0 {
            return Some(false);
        }
        self.next = block.last_restart(|offset| Some(offset < end))?;
        while self.step_forward(block)? && self.next < end {}
        (self.next == end && self.at < end).then_some(true)
    }
}
