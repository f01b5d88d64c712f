//! Compressed blocks. They lie end to end, whatever the page boundaries.

use std::sync::Arc;

use fewsync_disk::{PAGE_BYTES, checksum};

use super::block_builder::MAX_BLOCK_BYTES;
use crate::store::{Buffer, Pool};
use crate::{Compression, Result};

/// A codec finds little to share within one page, and a lookup must unpack the whole block.
const PACKED_BLOCK_PAGES: usize = 4;

impl Compression {
    /// The pages of a usual block, unpacked.
    pub(super) fn block_pages(self) -> usize {
        if self == Self::None { 1 } else { PACKED_BLOCK_PAGES }
    }

    /// What a block index counts in.
    pub(super) fn unit_bytes(self) -> usize {
        if self == Self::None { PAGE_BYTES } else { 1 }
    }

    pub(super) fn max_block_units(self) -> usize {
        if self == Self::None { MAX_BLOCK_BYTES / PAGE_BYTES } else { 2 * MAX_BLOCK_BYTES }
    }

    /// Replaces `out` with the block's size in pages, its compressed form, and a checksum of both.
    pub(super) fn pack(self, block: &[u8], seed: u64, out: &mut Vec<u8>) -> Result<()> {
        out.clear();
        out.push((block.len() / PAGE_BYTES) as u8);
        self.compress(block, out)?;
        out.extend(checksum(seed, out).to_le_bytes());
        Ok(())
    }

    /// The block whose stored form has passed its checksum, unless it is malformed.
    pub(super) fn unpack(self, stored: &[u8], pool: &Arc<Pool>) -> Result<Option<Buffer>> {
        let (len, packed) = match stored {
            _ if self == Self::None => (stored.len(), stored),
            [pages, packed @ .., _, _, _, _] => (usize::from(*pages) * PAGE_BYTES, packed),
            _ => return Ok(None),
        };
        let mut buffer = pool.buffer(len.min(MAX_BLOCK_BYTES), false);
        Ok(self.decompress(packed, &mut buffer)?.then_some(buffer))
    }
}
