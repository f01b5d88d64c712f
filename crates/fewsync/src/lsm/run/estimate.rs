//! Guesses how much of a run lies in a range of keys, without reading anything.

use super::{BlockIndex, Body, Run};
use crate::key::{KeyRef, prefix_of};
use crate::range::Edge;

impl Run {
    /// The share of its entries, from 0 to 1, that lie from `start` up to `end`.
    pub(crate) fn share_between(&self, start: &[u8], end: Edge<'_>) -> f64 {
        let before_end = end.map_or(1.0, |end| self.share_before(end));
        (before_end - self.share_before(start)).max(0.0)
    }

    /// With the block index at hand this is right to within a block. Otherwise it takes the keys
    /// to be spread evenly.
    fn share_before(&self, key: &[u8]) -> f64 {
        if *key <= *self.first {
            return 0.0;
        } else if *key > *self.last {
            return 1.0;
        }
        let by_blocks = |index: &BlockIndex| {
            let block = index.block_for(KeyRef::new(key));
            let low = if block == 0 { self.first.to_vec() } else { index.separator(block) };
            let is_last = block + 1 == index.len();
            let high = if is_last { self.last.to_vec() } else { index.separator(block + 1) };
            (block as f64 + position(&low, key, &high)) / index.len() as f64
        };
        let evenly = || position(&self.first, key, &self.last);
        match &self.body {
            Body::Memory { index, .. } => by_blocks(index),
            Body::Stored(stored) => stored.index_at_hand().map_or_else(evenly, |i| by_blocks(&i)),
        }
    }
}

/// Where `key` lies from `low` to `high`, going by the first bytes in which those two differ.
fn position(low: &[u8], key: &[u8], high: &[u8]) -> f64 {
    let shared = KeyRef::new(low).shared_with(KeyRef::new(high));
    let [low, key, high] = [low, key, high].map(|key| prefix_of(key.get(shared..).unwrap_or(&[])));
    (key.saturating_sub(low) as f64 / high.saturating_sub(low).max(1) as f64).min(1.0)
}
