//! Short stand-ins for long keys, where only their order against other keys matters.
//!
//! The directory is always in memory, and has two bounds for each run and one for each leaf.

use super::Run;
use crate::key::KeyRef;

/// A bound keeps this many bytes after those that it shares with the key beside it.
const DISTINCT_BYTES: usize = 256;

fn kept_bytes(key: &[u8], neighbour: &[u8]) -> usize {
    KeyRef::new(key).shared_with(KeyRef::new(neighbour)) + DISTINCT_BYTES
}

/// The start of `key`, which compares with `neighbour` as all of it does.
pub(crate) fn lower_bound<'k>(key: &'k [u8], neighbour: &[u8]) -> &'k [u8] {
    &key[..key.len().min(kept_bytes(key, neighbour))]
}

/// A key that is no less than `key`, and close to it.
fn upper_bound(key: &[u8], neighbour: &[u8]) -> Box<[u8]> {
    let raisable = (kept_bytes(key, neighbour)..key.len()).find(|at| key[*at] != u8::MAX);
    match raisable {
        Some(at) => [&key[..at], &[key[at] + 1]].concat().into(),
        None => key.into(),
    }
}

/// Whether a run's bound must be one of its keys.
pub(crate) fn is_exact(bound: &[u8]) -> bool {
    bound.len() < DISTINCT_BYTES
}

impl Run {
    /// Not for the runs of a layer, whose bounds must not overlap.
    pub(crate) fn shorten_bounds(&mut self) {
        let first = lower_bound(&self.first, &self.last).into();
        self.last = upper_bound(&self.last, &self.first);
        self.first = first;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_enclose_their_keys_and_say_whether_they_may_differ() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let shared = vec![7; rng.usize(..3) * 200];
            let mut keys = [(); 2].map(|()| {
                let bytes = [[0, 255], [255, 255], [1, 254]][rng.usize(..3)];
                let rest = Vec::from_iter((0..rng.usize(..600)).map(|_| bytes[rng.usize(..2)]));
                [&shared[..], &rest].concat()
            });
            keys.sort();
            let [low, high] = &keys;
            let (below, above) = (lower_bound(low, high), upper_bound(high, low));
            assert!(*below <= **low && **high <= *above);
            assert!(
                (*below == **low || !is_exact(below)) && (*above == **high || !is_exact(&above))
            );
            assert_eq!(lower_bound(high, low).cmp(low), high.cmp(low));
        }
    }
}
