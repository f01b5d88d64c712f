//! The Bloom filter of a run in memory. Mostly readers build it, once they have searched the run
//! in vain often enough to pay for it.
//!
//! A lookup may test dozens of these. So all the bits of a key lie in one word, which takes more
//! memory than a stored filter's lines do, and a tenth of the instructions.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::filter::{KeyHash, Probe};
use super::{Block, Run};
use crate::store::block::BlockCursor;
use crate::store::{FilterCharge, Pool};

/// About one absent key in two hundred passes.
const KEYS_PER_WORD: usize = 4;

/// Adding this many entries to a filter takes about as long as one search of a run.
const ENTRIES_PER_SEARCH: u64 = 64;

#[derive(Default)]
pub(super) struct MemoryFilter {
    misses: AtomicU64,
    built: OnceLock<Built>,
}

struct Built {
    words: Box<[u64]>,
    of_prefixes: bool,
    _charge: FilterCharge,
}

impl Built {
    fn new(pool: &Arc<Pool>, words: Box<[u64]>, of_prefixes: bool) -> Self {
        Self { _charge: FilterCharge::new(pool, size_of_val(&words[..])), words, of_prefixes }
    }
}

fn empty_words(keys: usize) -> Box<[u64]> {
    vec![0; keys.div_ceil(KEYS_PER_WORD)].into()
}

fn add_all(words: &mut [u64], hashes: &[KeyHash]) {
    for hash in hashes {
        words[hash.line(words.len())] |= hash.word_bits();
    }
}

impl MemoryFilter {
    /// One of whole keys that is ready at once, unless there are no `hashes`.
    pub(super) fn of_keys(pool: &Arc<Pool>, hashes: &[KeyHash]) -> Self {
        if hashes.is_empty() {
            return Self::default();
        }
        let mut words = empty_words(hashes.len());
        add_all(&mut words, hashes);
        Self { misses: 0.into(), built: Built::new(pool, words, false).into() }
    }

    #[inline]
    pub(super) fn passes(&self, probe: Probe<'_>) -> bool {
        let Some(Built { words, of_prefixes, .. }) = self.built.get() else { return true };
        *of_prefixes != probe.prefixes.is_some()
            || probe.hash.word_bits() & !words[probe.hash.line(words.len())] == 0
    }

    /// Counts a search of `run` that found nothing. Exactly one of them builds the filter.
    pub(super) fn note_miss(&self, run: &Run, blocks: &[Arc<Block>], probe: Probe<'_>) {
        // Runs of one size get different thresholds, so that no lookup builds all their filters.
        let price = run.entries / ENTRIES_PER_SEARCH;
        let threshold = price / 2 + run.seq.0 % (price + 1);
        if self.built.get().is_some() || self.misses.fetch_add(1, Relaxed) != threshold {
            return;
        }
        let (mut hashes, mut place) = (Vec::new(), BlockCursor::default());
        let mut words = empty_words(run.entries as usize);
        for block in blocks {
            let mut found = place.first(block);
            while found.expect("this process built the block") {
                let key = place.key.get().bytes;
                hashes.push(KeyHash::of(probe.prefixes.map_or(key, |rule| rule.prefix_of(key))));
                found = place.step_forward(block);
            }
            add_all(&mut words, &hashes);
            hashes.clear();
        }
        self.built.get_or_init(|| Built::new(blocks[0].pool(), words, probe.prefixes.is_some()));
    }
}
