//! The Bloom filter of a run in memory. Readers build it once they have searched the run in vain
//! often enough to pay for it, so a tree that is only written has none.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::filter::{BITS_PER_KEY, KeyHash, LINE_BYTES, Probe};
use super::{Block, Run};
use crate::store::Charge;
use crate::store::block::BlockCursor;

/// Adding this many entries to a filter takes about as long as one search of a run.
const ENTRIES_PER_SEARCH: u64 = 32;

#[derive(Default)]
pub(super) struct MemoryFilter {
    misses: AtomicU64,
    built: OnceLock<Built>,
}

struct Built {
    lines: Box<[Line]>,
    of_prefixes: bool,
    _charge: Charge,
}

#[derive(Clone)]
#[repr(align(64))]
struct Line([u8; LINE_BYTES]);

impl MemoryFilter {
    #[inline]
    pub(super) fn passes(&self, probe: Probe<'_>) -> bool {
        let Some(Built { lines, of_prefixes, .. }) = self.built.get() else { return true };
        *of_prefixes != probe.prefixes.is_some()
            || probe.hash.is_in(&lines[probe.hash.line(lines.len())].0)
    }

    /// Counts a search of `run` that found nothing. Exactly one of them builds the filter.
    pub(super) fn note_miss(&self, run: &Run, blocks: &[Arc<Block>], probe: Probe<'_>) {
        // Runs of one size get different thresholds, so that no lookup builds all their filters.
        let price = run.entries / ENTRIES_PER_SEARCH;
        let threshold = price / 2 + run.seq.0 % (price + 1);
        if self.built.get().is_some() || self.misses.fetch_add(1, Relaxed) != threshold {
            return;
        }
        let count = (run.entries as usize * BITS_PER_KEY).div_ceil(LINE_BYTES * 8);
        let mut lines = vec![Line([0; LINE_BYTES]); count].into_boxed_slice();
        let mut place = BlockCursor::default();
        for block in blocks {
            let mut found = place.first(block);
            while found.expect("this process built the block") {
                let key = place.key.get().bytes;
                let hash = KeyHash::of(probe.prefixes.map_or(key, |rule| rule.prefix_of(key)));
                hash.add_to(&mut lines[hash.line(count)].0);
                found = place.step_forward(block);
            }
        }
        let mut _charge = Charge::new(blocks[0].pool());
        _charge.set(count * LINE_BYTES);
        self.built.get_or_init(|| Built { lines, of_prefixes: probe.prefixes.is_some(), _charge });
    }
}
