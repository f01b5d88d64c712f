//! Where each entry lies in the log, and the bytes of the newest.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use fewsync_log::Position;

/// Replication and the state machine mostly read what was just appended.
const CACHED_BYTES: usize = 8 << 20;
const OVERHEAD_BYTES: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct Entries {
    positions: BTreeMap<u64, Position>,
    /// A suffix of the entries.
    cached: BTreeMap<u64, Arc<[u8]>>,
    cached_bytes: usize,
}

/// How to get a range of entries: some from the log, and the rest from memory.
pub(crate) struct Plan {
    pub(crate) stored: Option<(Position, usize)>,
    pub(crate) cached: Vec<Arc<[u8]>>,
}

impl Entries {
    /// Adds an entry after all the others.
    pub(crate) fn push(&mut self, index: u64, position: Position, bytes: &[u8]) {
        self.positions.insert(index, position);
        self.cached.insert(index, bytes.into());
        self.cached_bytes += bytes.len() + OVERHEAD_BYTES;
        while self.cached_bytes > CACHED_BYTES
            && let Some((_, oldest)) = self.cached.pop_first()
        {
            self.cached_bytes -= oldest.len() + OVERHEAD_BYTES;
        }
    }

    pub(crate) fn last_index(&self) -> Option<u64> {
        self.positions.last_key_value().map(|(index, _)| *index)
    }

    /// Where the first entry in `range` is.
    pub(crate) fn first_position(
        &self,
        range: impl std::ops::RangeBounds<u64>,
    ) -> Option<Position> {
        self.positions.range(range).next().map(|(_, position)| *position)
    }

    pub(crate) fn remove(&mut self, range: RangeInclusive<u64>) {
        self.positions.extract_if(range.clone(), |_, _| true).for_each(drop);
        let removed = self.cached.extract_if(range, |_, _| true);
        self.cached_bytes -= removed.map(|(_, bytes)| bytes.len() + OVERHEAD_BYTES).sum::<usize>();
    }

    pub(crate) fn plan(&self, range: RangeInclusive<u64>) -> Plan {
        let cached: Vec<_> =
            self.cached.range(range.clone()).map(|(_, bytes)| Arc::clone(bytes)).collect();
        let stored = self.positions.range(range.clone()).count() - cached.len();
        Plan { stored: self.first_position(range).filter(|_| stored > 0).zip(Some(stored)), cached }
    }
}
