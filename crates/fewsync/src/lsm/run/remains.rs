//! Reads what is left of a damaged run, block by block.

use std::sync::Arc;

use fewsync_disk::PAGE_BYTES;

use super::{Block, BlockIndex, Run};
use crate::store::block::{BlockCursor, Payload};
use crate::{Error, Result};

/// What a walk over a damaged run comes to.
pub(crate) enum Remnant<'a> {
    /// With no value, a tombstone.
    Entry(&'a [u8], Result<Option<Vec<u8>>>),
    /// Entries between the last and the next are unreadable.
    Gap(Error),
}

impl Run {
    /// It fails only for a shortage, since what that kept from being read is not lost.
    pub(crate) fn walk_remains(&self, mut visit: impl FnMut(Remnant<'_>)) -> Result<()> {
        let Some(stored) = self.stored() else { return Ok(()) };
        let (index, unindexed) = match stored.read_index() {
            Ok(index) => (index, None),
            Err(error) if error.is_shortage() => return Err(error),
            Err(error) => (Arc::new(stored.probe_index()?), Some(error)),
        };
        let mut number = 0;
        while number < index.len() {
            let wanted = stored.blocks_from(&index, number, stored.store().budget.io_pages());
            // A device that fails a long read may still give its first block.
            let read = |numbers| stored.read_blocks(&index, numbers);
            match read(wanted).or_else(|_| read(number..number + 1)) {
                Ok(blocks) => {
                    for block in &blocks {
                        if self.walk_block(block, &mut visit).is_none() {
                            visit(Remnant::Gap(self.damage(0, "a block is malformed")));
                        }
                    }
                    number += blocks.len();
                }
                Err(error) if error.is_shortage() => return Err(error),
                Err(error) => {
                    visit(Remnant::Gap(error));
                    number += 1;
                }
            }
        }
        unindexed.filter(|_| index.len() < stored.blocks).map(Remnant::Gap).map(visit);
        Ok(())
    }

    fn walk_block(&self, block: &Block, visit: &mut impl FnMut(Remnant<'_>)) -> Option<()> {
        let mut place = BlockCursor::default();
        while place.step_forward(block)? {
            let value = match place.payload(block) {
                Payload::Tombstone => Ok(None),
                Payload::Inline(value) => Ok(Some(value.to_vec())),
                Payload::Blob(number) => super::Content::Blob(self.blobs.get(number)?).to_value(),
            };
            visit(Remnant::Entry(place.key.get().bytes, value));
        }
        Some(())
    }
}

impl super::StoredRun {
    /// Finds the blocks by their checksums, as far as they are whole. It has no separators.
    fn probe_index(&self) -> Result<BlockIndex> {
        let (mut index, mut bytes) = (BlockIndex::default(), Vec::new());
        // A page at a time, so that one that is unreadable costs none before it.
        for page in 0..self.space.pages() {
            match self.space.append_to(page, PAGE_BYTES, &mut bytes) {
                Ok(()) => {}
                Err(error) if error.is_shortage() => return Err(error),
                // The caller reports the blocks from here on as a gap.
                Err(_) => break,
            }
        }
        let (unit, mut rest) = (self.compression.unit_bytes(), &bytes[..]);
        while index.len() < self.blocks {
            let seed = self.index_seal.id.block_seed(index.len());
            let most = self.compression.max_block_units().min(rest.len() / unit);
            let Some(units) =
                (1..=most).find(|units| Block::has_checksum(&rest[..units * unit], seed))
            else {
                break;
            };
            index.push(&[], units);
            rest = &rest[units * unit..];
        }
        Ok(index)
    }
}
