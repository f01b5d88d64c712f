//! What a lock is on, and sets of ranges that grow.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Bound::{self, Excluded, Included, Unbounded};

use crate::range::{KeyRange, is_before, successor};

/// A key, whether or not it exists, or every key of a range.
#[derive(Clone, Debug)]
pub(crate) enum Target<'a> {
    Key(Cow<'a, [u8]>),
    Range(Cow<'a, KeyRange>),
}

impl Target<'_> {
    pub(in crate::txn) fn start(&self) -> &[u8] {
        match self {
            Self::Key(key) => key,
            Self::Range(range) => &range.start,
        }
    }

    pub(in crate::txn) fn end(&self) -> Bound<&[u8]> {
        match self {
            Self::Key(key) => Included(key),
            Self::Range(range) => range.end.as_deref().map_or(Unbounded, Excluded),
        }
    }

    /// For a look into a map of keys. The target is not empty.
    pub(in crate::txn) fn bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>) {
        (Included(self.start()), self.end())
    }

    pub(in crate::txn) fn is_empty(&self) -> bool {
        matches!(self, Self::Range(range) if range.is_empty())
    }

    /// Whether its end lies at or after `key`.
    fn reaches(&self, key: &[u8]) -> bool {
        match self {
            Self::Key(own) => *key <= **own,
            Self::Range(range) => is_before(key, range.end.as_deref()),
        }
    }

    pub(in crate::txn) fn overlaps(&self, other: &Target<'_>) -> bool {
        self.reaches(other.start()) && other.reaches(self.start())
    }

    pub(in crate::txn) fn to_range(&self) -> KeyRange {
        match self {
            Self::Key(key) => KeyRange { start: key.to_vec(), end: Some(successor(key)) },
            Self::Range(range) => KeyRange::clone(range),
        }
    }

    pub(super) fn to_owned(&self) -> Target<'static> {
        match self {
            Self::Key(key) => Target::Key(key.to_vec().into()),
            Self::Range(range) => Target::Range(Cow::Owned(KeyRange::clone(range))),
        }
    }
}

/// The smallest range that holds both.
pub(in crate::txn) fn hull(one: KeyRange, other: KeyRange) -> KeyRange {
    let end = one.end.zip(other.end).map(|(one, other)| one.max(other));
    KeyRange { start: one.start.min(other.start), end }
}

/// Ranges that neither overlap nor touch. Each start maps to its end.
#[derive(Default)]
pub(super) struct Ranges(BTreeMap<Vec<u8>, Option<Vec<u8>>>);

impl Ranges {
    /// The end of the last range that starts by `bound`.
    fn last_end(&self, bound: Bound<&[u8]>) -> Option<Option<&[u8]>> {
        Some(self.0.range::<[u8], _>((Unbounded, bound)).next_back()?.1.as_deref())
    }

    pub(super) fn overlaps(&self, target: &Target<'_>) -> bool {
        self.last_end(target.end()).is_some_and(|end| is_before(target.start(), end))
    }

    pub(super) fn covers(&self, target: &Target<'_>) -> bool {
        match self.last_end(Included(target.start())) {
            None => false,
            Some(None) => true,
            Some(Some(end)) => !target.reaches(end),
        }
    }

    pub(super) fn insert(&mut self, mut new: KeyRange) {
        loop {
            let by_its_end = (Unbounded, new.end.as_deref().map_or(Unbounded, Included));
            let last = self.0.range::<[u8], _>(by_its_end).next_back();
            let touching = last.filter(|(_, end)| end.as_ref().is_none_or(|end| new.start <= *end));
            let Some(start) = touching.map(|(start, _)| start.clone()) else { break };
            let end = self.0.remove(&start).flatten();
            new = hull(new, KeyRange { start, end });
        }
        self.0.insert(new.start, new.end);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = KeyRange> {
        self.0.iter().map(|(start, end)| KeyRange { start: start.clone(), end: end.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_agree_with_a_set_of_keys() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut random = || {
                let start = rng.u8(..20);
                let end = (rng.u8(..10) > 0).then(|| start + rng.u8(1..5));
                let range = KeyRange { start: vec![start], end: end.map(|end| vec![end]) };
                (range, start..end.unwrap_or(30))
            };
            let (mut ranges, mut keys) = (Ranges::default(), [false; 30]);
            for _ in 0..6 {
                let (range, numbers) = random();
                ranges.insert(range);
                numbers.for_each(|key| keys[usize::from(key)] = true);
                let (range, mut numbers) = random();
                let (key, is_in) =
                    (Target::Key(range.start.clone().into()), |key| keys[key as usize]);
                let found = (ranges.covers(&key), ranges.overlaps(&key));
                assert_eq!(found, (is_in(numbers.start), is_in(numbers.start)));
                let target = Target::Range(Cow::Owned(range));
                assert_eq!(ranges.covers(&target), numbers.clone().all(is_in));
                assert_eq!(ranges.overlaps(&target), numbers.any(is_in));
            }
        }
    }
}
