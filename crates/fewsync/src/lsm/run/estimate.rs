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
    let rests = [low, key, high].map(|key| key.get(shared..).unwrap_or(&[]));
    let Some(alphabet) = Alphabet::of(rests[0], rests[2]) else {
        let [low, key, high] = rests.map(prefix_of);
        return (key.saturating_sub(low) as f64 / high.saturating_sub(low).max(1) as f64).min(1.0);
    };
    let [low, key, high] = rests.map(|rest| alphabet.fraction(rest));
    ((key - low) / (high - low).max(f64::MIN_POSITIVE)).clamp(0.0, 1.0)
}

/// The ASCII characters that some keys seem to be made of, a bit for each. Keys of digits would
/// otherwise seem crowded into a twenty-fifth of the room at each byte.
#[derive(Clone, Copy)]
struct Alphabet(u128);

impl Alphabet {
    /// More would be lost in the rounding.
    const CHARACTERS: usize = 12;

    fn of(low: &[u8], high: &[u8]) -> Option<Self> {
        let seen = low.iter().take(Self::CHARACTERS).chain(high.iter().take(Self::CHARACTERS));
        let mut bits = 0;
        for &byte in seen {
            let (first, last) = match byte {
                b'0'..=b'9' => (b'0', b'9'),
                b'a'..=b'f' => (b'a', b'f'),
                b'g'..=b'z' => (b'a', b'z'),
                b'A'..=b'F' => (b'A', b'F'),
                b'G'..=b'Z' => (b'A', b'Z'),
                b' '..=b'~' => (byte, byte),
                _ => return None,
            };
            bits |= (2 << last) - (1 << first);
        }
        Some(Self(bits))
    }

    /// Reads `text` as the digits after a point, which keeps the order of keys.
    fn fraction(self, text: &[u8]) -> f64 {
        let (mut sum, mut unit) = (0.0, 1.0);
        for &byte in text.iter().take(Self::CHARACTERS) {
            let bit = 1 << byte.min(127);
            unit /= f64::from(self.0.count_ones().max(1));
            sum += unit * f64::from((self.0 & (bit - 1)).count_ones());
            if self.0 & bit == 0 {
                break;
            }
        }
        sum
    }
}
