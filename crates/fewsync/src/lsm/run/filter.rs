//! A Bloom filter over a run's keys, which spares a lookup the runs that lack its key.
//!
//! A key's bits lie in one 64-byte line, so a test needs one page, which is cached like a block.
//! Filters that do not fit in memory therefore cost a lookup one more read at worst.

use std::sync::Arc;

use fewsync_disk::{PAGE_BYTES, checksum};

use crate::key::KeyRef;
use crate::store::block::TRAILER_BYTES;

const BITS_PER_KEY: usize = 10;
const PROBES: u32 = 6;
const LINE_BYTES: usize = 64;
const LINES_PER_PAGE: usize = (PAGE_BYTES - TRAILER_BYTES - 2) / LINE_BYTES;

/// The byte after a page's lines is 1 if the filter holds prefixes, and 0 if it holds whole keys.
const KIND_BYTE: usize = LINES_PER_PAGE * LINE_BYTES;

/// Runs of fewer blocks than this are as cheap to cache as a filter would be.
const MIN_BLOCKS: usize = 3;

/// Finds the leading part of a key that a tree is searched by, such as a unique index's values.
pub(crate) trait Prefixes: Send + Sync {
    /// No prefix may begin with another.
    fn prefix_of<'k>(&self, key: &'k [u8]) -> &'k [u8];
}

/// What the filters of a tree's runs hold.
#[derive(Clone, Default)]
pub(crate) enum Filtered {
    #[default]
    Nothing,
    Keys,
    Prefixes(Arc<dyn Prefixes>),
}

impl Filtered {
    /// The search that must find `key`.
    #[inline]
    pub(crate) fn probe<'a>(&'a self, key: &'a [u8]) -> Option<Probe<'a>> {
        match self {
            Self::Nothing => None,
            Self::Keys => Some(Probe::for_key(key)),
            Self::Prefixes(rule) => Some(Probe::for_prefix(rule.prefix_of(key), &**rule)),
        }
    }
}

/// A key or a prefix that is searched for. A filter of the other kind lets it through.
#[derive(Clone, Copy)]
pub(crate) struct Probe<'a> {
    pub(crate) key: KeyRef<'a>,
    pub(super) hash: KeyHash,
    pub(super) prefixes: Option<&'a dyn Prefixes>,
}

impl<'a> Probe<'a> {
    #[inline]
    pub(crate) fn for_key(key: &'a [u8]) -> Self {
        Self { key: KeyRef::new(key), hash: KeyHash::of(key), prefixes: None }
    }

    pub(crate) fn for_prefix(prefix: &'a [u8], rule: &'a dyn Prefixes) -> Self {
        Self { prefixes: Some(rule), ..Self::for_key(prefix) }
    }

    /// The page of a filter of `pages` that it must be tested against.
    pub(super) fn page(self, pages: usize) -> usize {
        self.hash.page(pages)
    }

    pub(super) fn passes(self, page: &[u8], pages: usize) -> bool {
        let line = self.hash.line(pages * LINES_PER_PAGE) % LINES_PER_PAGE;
        page[KIND_BYTE] != u8::from(self.prefixes.is_some())
            || self.hash.is_in(&page.as_chunks().0[line])
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct KeyHash(u64);

impl KeyHash {
    #[inline]
    pub(super) fn of(key: &[u8]) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(key))
    }

    /// Which of a filter's `lines` has its bits.
    #[inline]
    pub(super) fn line(self, lines: usize) -> usize {
        (((self.0 >> 32) * lines as u64) >> 32) as usize
    }

    fn page(self, pages: usize) -> usize {
        self.line(pages * LINES_PER_PAGE) / LINES_PER_PAGE
    }

    /// Its bits in a filter whose lines are single words.
    #[inline]
    pub(super) fn word_bits(self) -> u64 {
        (0..5).fold(0, |bits, number| bits | 1 << (self.0 >> (6 * number) & 63))
    }

    /// The bytes of its line, and a bit of each.
    #[inline]
    fn bits(self) -> impl Iterator<Item = (usize, u8)> {
        (1..=PROBES).scan(self.0 as u32, move |state, _| {
            *state = state.wrapping_mul(0x9e37_79b9);
            let bit = (*state >> 23) as usize;
            Some((bit / 8, 1 << (bit % 8)))
        })
    }

    #[inline]
    fn add_to(self, line: &mut [u8; LINE_BYTES]) {
        self.bits().for_each(|(byte, bit)| line[byte] |= bit);
    }

    /// It tests every bit, because a branch on each would mostly be mispredicted.
    #[inline]
    fn is_in(self, line: &[u8; LINE_BYTES]) -> bool {
        self.bits().fold(0, |missing, (byte, bit)| missing | (bit & !line[byte])) == 0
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
    of_prefixes: bool,
    seed_of: impl Fn(usize) -> u64,
) -> Vec<[u8; PAGE_BYTES]> {
    let mut filter = vec![[0; PAGE_BYTES]; pages];
    for hash in hashes.iter().filter(|_| pages > 0) {
        let line = hash.line(pages * LINES_PER_PAGE);
        hash.add_to(&mut filter[line / LINES_PER_PAGE].as_chunks_mut().0[line % LINES_PER_PAGE]);
    }
    for (number, page) in filter.iter_mut().enumerate() {
        page[KIND_BYTE] = of_prefixes.into();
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
        let keys = Vec::from_iter((0..200_000u32).map(u32::to_be_bytes));
        let (inside, outside) = keys.split_at(100_000);
        let hashes = Vec::from_iter(inside.iter().map(|key| KeyHash::of(key)));
        let pages = page_count(inside.len(), MIN_BLOCKS);
        let count_in = |filter: &[[u8; PAGE_BYTES]], keys: &[[u8; 4]]| {
            let probes = keys.iter().map(|key| Probe::for_key(key));
            probes.filter(|probe| probe.passes(&filter[probe.page(pages)], pages)).count()
        };
        assert_eq!(count_in(&build(&hashes, pages, true, |_| 0), outside), 100_000);
        let filter = build(&hashes, pages, false, |_| 0);
        let count = |keys| count_in(&filter, keys);
        assert_eq!(count(inside), 100_000);
        assert!(count(outside) < 1500, "{}", count(outside));
    }
}
