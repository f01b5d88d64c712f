//! A Bloom filter over a run's keys, which spares a lookup the runs that lack its key.
//!
//! A key's bits lie in one 64-byte line, so a test needs one page, which is cached like a block.
//! Filters that do not fit in memory therefore cost a lookup one more read at worst.

use fewsync_disk::{PAGE_BYTES, checksum};

use crate::store::block::TRAILER_BYTES;

const BITS_PER_KEY: usize = 10;
const PROBES: u32 = 6;
const LINE_BYTES: usize = 64;
const LINES_PER_PAGE: usize = (PAGE_BYTES - TRAILER_BYTES - 2) / LINE_BYTES;

/// Runs of fewer blocks than this are as cheap to cache as a filter would be.
const MIN_BLOCKS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub(crate) struct KeyHash(u64);

impl KeyHash {
    #[inline]
    pub(crate) fn of(key: &[u8]) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(key))
    }

    /// Counting through all pages.
    fn line(self, pages: usize) -> usize {
        (((self.0 >> 32) * (pages * LINES_PER_PAGE) as u64) >> 32) as usize
    }

    pub(super) fn page(self, pages: usize) -> usize {
        self.line(pages) / LINES_PER_PAGE
    }

    /// The bytes of its page, and a bit of each.
    fn bits(self, pages: usize) -> impl Iterator<Item = (usize, u8)> {
        let line = self.line(pages) % LINES_PER_PAGE * LINE_BYTES;
        (1..=PROBES).scan(self.0 as u32, move |state, _| {
            *state = state.wrapping_mul(0x9e37_79b9);
            let bit = (*state >> 23) as usize;
            Some((line + bit / 8, 1 << (bit % 8)))
        })
    }

    pub(super) fn is_in(self, page: &[u8], pages: usize) -> bool {
        self.bits(pages).all(|(byte, bit)| page[byte] & bit != 0)
    }
}

pub(super) fn page_count(keys: usize, blocks: usize) -> usize {
    if blocks < MIN_BLOCKS {
        0
    } else {
        (keys * BITS_PER_KEY).div_ceil(LINES_PER_PAGE * LINE_BYTES * 8)
    }
}

/// The filter's pages. Each has a block's trailer, with the seed that `seed_of` gives its number.
pub(super) fn build(
    hashes: &[KeyHash],
    pages: usize,
    seed_of: impl Fn(usize) -> u64,
) -> Vec<[u8; PAGE_BYTES]> {
    let mut filter = vec![[0; PAGE_BYTES]; pages];
    for hash in hashes.iter().filter(|_| pages > 0) {
        let page = &mut filter[hash.page(pages)];
        hash.bits(pages).for_each(|(byte, bit)| page[byte] |= bit);
    }
    for (number, page) in filter.iter_mut().enumerate() {
        // No entries, and one restart.
        page[PAGE_BYTES - TRAILER_BYTES + 2] = 1;
        let (body, sum) = page.split_at_mut(PAGE_BYTES - 4);
        sum.copy_from_slice(&checksum(seed_of(number), body).to_le_bytes());
    }
    filter
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_is_in_and_few_others_are() {
        let hashes: Vec<_> = (0..200_000u32).map(|key| KeyHash::of(&key.to_be_bytes())).collect();
        let (inside, outside) = hashes.split_at(100_000);
        let pages = page_count(inside.len(), MIN_BLOCKS);
        let filter = build(inside, pages, |_| 0);
        let count = |hashes: &[KeyHash]| {
            hashes.iter().filter(|hash| hash.is_in(&filter[hash.page(pages)], pages)).count()
        };
        assert_eq!(count(inside), 100_000);
        assert!(count(outside) < 1500, "{}", count(outside));
    }
}
