//! Ranges of keys, and sets of them.

use std::ops::{Bound, RangeBounds};

use crate::limits::MAX_KEY_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Forward,
    Backward,
}

/// Where a walk begins. Forward, at the first key from here on; backward, at the last key before
/// here. `None` lies beyond every key.
pub(crate) type Edge<'a> = Option<&'a [u8]>;

/// The keys from `start` up to but excluding `end`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct KeyRange {
    pub(crate) start: Vec<u8>,
    pub(crate) end: Option<Vec<u8>>,
}

/// The least key that is greater than `key`.
pub(crate) fn successor(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

/// A bound that is longer than any key divides the keys just as its first bytes do.
fn shortened(bound: &[u8]) -> &[u8] {
    &bound[..bound.len().min(MAX_KEY_BYTES + 1)]
}

pub(crate) fn is_before(key: &[u8], edge: Edge<'_>) -> bool {
    edge.is_none_or(|edge| key < edge)
}

pub(crate) fn min_edge<'a>(one: Edge<'a>, other: Edge<'a>) -> Edge<'a> {
    one.into_iter().chain(other).min()
}

impl KeyRange {
    pub(crate) fn of<K: AsRef<[u8]>>(bounds: impl RangeBounds<K>) -> Self {
        let mut range = Self::default();
        range.set(bounds);
        range
    }

    /// The same, in the memory that it has.
    pub(crate) fn set<K: AsRef<[u8]>>(&mut self, bounds: impl RangeBounds<K>) {
        let copy = |edge: &mut Vec<u8>, key: &K, is_past: bool| {
            shortened(key.as_ref()).clone_into(edge);
            edge.extend(is_past.then_some(0));
        };
        match bounds.start_bound() {
            Bound::Included(key) => copy(&mut self.start, key, false),
            Bound::Excluded(key) => copy(&mut self.start, key, true),
            Bound::Unbounded => self.start.clear(),
        }
        match bounds.end_bound() {
            Bound::Included(key) => copy(self.end.get_or_insert_default(), key, true),
            Bound::Excluded(key) => copy(self.end.get_or_insert_default(), key, false),
            Bound::Unbounded => self.end = None,
        }
    }

    pub(crate) fn with_prefix(prefix: &[u8]) -> Self {
        let prefix = shortened(prefix);
        let raisable = prefix.iter().rposition(|byte| *byte != u8::MAX);
        let end = raisable.map(|at| [&prefix[..at], &[prefix[at] + 1]].concat());
        Self { start: prefix.to_vec(), end }
    }

    pub(crate) fn is_empty(&self) -> bool {
        !is_before(&self.start, self.end.as_deref())
    }

    pub(crate) fn contains(&self, key: &[u8]) -> bool {
        *self.start <= *key && is_before(key, self.end.as_deref())
    }

    /// Whether the first key that a walk from `edge` could meet lies in the range.
    pub(crate) fn is_entered_at(&self, edge: Edge<'_>, direction: Direction) -> bool {
        match (direction, edge) {
            (Direction::Forward, edge) => edge.is_some_and(|edge| self.contains(edge)),
            (Direction::Backward, None) => self.end.is_none(),
            (Direction::Backward, Some(edge)) => {
                *self.start < *edge && self.end.as_deref().is_none_or(|end| edge <= end)
            }
        }
    }

    /// Where a walk enters the range.
    pub(crate) fn entrance(&self, direction: Direction) -> Edge<'_> {
        match direction {
            Direction::Forward => Some(&self.start),
            Direction::Backward => self.end.as_deref(),
        }
    }

    /// Where a walk goes on after the range.
    pub(crate) fn exit(&self, direction: Direction) -> Edge<'_> {
        match direction {
            Direction::Forward => self.end.as_deref(),
            Direction::Backward => Some(&self.start),
        }
    }

    /// Leaves only what a walk meets up to and including `key`.
    pub(crate) fn stop_after(&mut self, key: &[u8], direction: Direction) {
        match direction {
            Direction::Forward => self.end = Some(successor(key)),
            Direction::Backward => self.start = key.to_vec(),
        }
    }

    /// Leaves only what a walk meets after `key`.
    pub(crate) fn move_past(&mut self, key: &[u8], direction: Direction) {
        let edge = match direction {
            Direction::Forward => &mut self.start,
            Direction::Backward => self.end.get_or_insert_default(),
        };
        edge.clear();
        edge.extend_from_slice(key);
        if direction == Direction::Forward {
            edge.push(0);
        }
    }
}

/// Ranges that neither overlap nor touch, in order.
#[derive(Clone, Debug, Default)]
pub(crate) struct RangeSet {
    ranges: Vec<KeyRange>,
    memory_bytes: usize,
}

impl RangeSet {
    pub(crate) fn union(ranges: impl IntoIterator<Item = KeyRange>) -> Self {
        let mut sorted: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        sorted.sort_by(|one, other| one.start.cmp(&other.start));
        sorted.dedup_by(|later, earlier| {
            let touches = earlier.end.as_ref().is_none_or(|end| later.start <= *end);
            if touches {
                earlier.end = earlier.end.take().zip(later.end.take()).map(|(a, b)| a.max(b));
            }
            touches
        });
        let bytes =
            |range: &KeyRange| 96 + range.start.len() + range.end.as_ref().map_or(0, Vec::len);
        Self { memory_bytes: sorted.iter().map(bytes).sum(), ranges: sorted }
    }

    pub(crate) fn ranges(&self) -> &[KeyRange] {
        &self.ranges
    }

    #[inline]
    pub(crate) fn containing(&self, key: &[u8]) -> Option<&KeyRange> {
        self.starting_by(key).filter(|range| range.contains(key))
    }

    pub(crate) fn entered_at(&self, edge: Edge<'_>, direction: Direction) -> Option<&KeyRange> {
        let candidate = match (direction, edge) {
            (Direction::Forward, edge) => self.starting_by(edge?),
            (Direction::Backward, edge) => self.ranges
                [..self.ranges.partition_point(|range| is_before(&range.start, edge))]
                .last(),
        };
        candidate.filter(|range| range.is_entered_at(edge, direction))
    }

    /// Whether every key from `first` to `last` is in the set.
    pub(crate) fn covers(&self, first: &[u8], last: &[u8]) -> bool {
        self.containing(first).is_some_and(|range| range.contains(last))
    }

    /// Whether any key from `first` to `last` is in the set.
    pub(crate) fn overlaps(&self, first: &[u8], last: &[u8]) -> bool {
        self.starting_by(last).is_some_and(|range| is_before(first, range.end.as_deref()))
    }

    /// The ranges that have any key from `first` to `last`.
    pub(crate) fn overlapping(&self, first: &[u8], last: &[u8]) -> &[KeyRange] {
        let later = self.ending_after(first);
        &later[..later.partition_point(|range| *range.start <= *last)]
    }

    /// The first range that a walk meets from `key` on, which may be one that contains it.
    pub(crate) fn next_from(&self, key: &[u8], direction: Direction) -> Option<&KeyRange> {
        match direction {
            Direction::Forward => self.ending_after(key).first(),
            Direction::Backward => self.starting_by(key),
        }
    }

    fn ending_after(&self, key: &[u8]) -> &[KeyRange] {
        &self.ranges[self.ranges.partition_point(|range| !is_before(key, range.end.as_deref()))..]
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    fn starting_by(&self, key: &[u8]) -> Option<&KeyRange> {
        self.ranges[..self.ranges.partition_point(|range| *range.start <= *key)].last()
    }
}
