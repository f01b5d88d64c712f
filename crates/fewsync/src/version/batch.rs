//! A cursor that copies entries out a batch at a time, and holds nothing of the engine in between.

use std::sync::Arc;

use super::{PinnedVersion, Request};
use crate::Result;
use crate::ids::TreeId;
use crate::lsm::run::Content;
use crate::range::{Direction, KeyRange};

const FIRST_BATCH_ENTRIES: usize = 16;
const MAX_BATCH_ENTRIES: usize = 4096;
const MAX_BATCH_BYTES: usize = 64 << 10;

/// Keys and values, packed.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    bytes: Vec<u8>,
    /// Where each key ends, and where its value does.
    ends: Vec<(usize, usize)>,
}

impl Batch {
    pub(crate) fn with_capacity(entries: usize) -> Self {
        let bytes = Vec::with_capacity((entries * 48).min(MAX_BATCH_BYTES + 1024));
        Self { bytes, ends: Vec::with_capacity(entries) }
    }

    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }

    pub(crate) fn last_key(&self) -> Option<&[u8]> {
        Some(self.entries().next_back()?.0)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes.len() >= MAX_BATCH_BYTES
    }

    #[inline]
    pub(crate) fn push(&mut self, key: &[u8], content: Content<'_>) -> Result<()> {
        self.bytes.extend_from_slice(key);
        let key_end = self.bytes.len();
        content.append_to(&mut self.bytes)?;
        self.ends.push((key_end, self.bytes.len()));
        Ok(())
    }

    #[inline]
    pub(crate) fn entry(&self, number: usize) -> (&[u8], &[u8]) {
        let start = number.checked_sub(1).map_or(0, |before| self.ends[before].1);
        let (key_end, end) = self.ends[number];
        (&self.bytes[start..key_end], &self.bytes[key_end..end])
    }

    pub(crate) fn entries(&self) -> impl DoubleEndedIterator<Item = (&[u8], &[u8])> {
        (0..self.len()).map(|number| self.entry(number))
    }
}

pub(crate) struct BatchCursor {
    pub(crate) pin: Arc<PinnedVersion>,
    tree: TreeId,
    /// What has not been read from either end. `None` once that is nothing.
    range: Option<KeyRange>,
    /// How many more entries may be read.
    limit: usize,
    batch_entries: usize,
}

impl BatchCursor {
    pub(crate) fn new(
        pin: Arc<PinnedVersion>,
        tree: TreeId,
        range: KeyRange,
        limit: Option<usize>,
    ) -> Self {
        let first = if pin.locks_reads() { 1 } else { FIRST_BATCH_ENTRIES };
        let batch_entries = limit.map_or(first, |limit| limit.min(256));
        Self { pin, tree, range: Some(range), limit: limit.unwrap_or(usize::MAX), batch_entries }
    }

    /// At least one entry, or `None` at the end. An error is the end too.
    pub(crate) fn next_batch(&mut self, direction: Direction) -> Result<Option<Batch>> {
        let wanted = self.batch_entries.min(self.limit);
        let Some(mut range) = self.range.take().filter(|range| wanted > 0 && !range.is_empty())
        else {
            return Ok(None);
        };
        let mut batch = Batch::with_capacity(wanted);
        let request = Request { tree: self.tree, range: &range, direction, wanted };
        let more = self.pin.fill(request, &mut batch)?;
        let Some((last, _)) = batch.entries().next_back() else { return Ok(None) };
        self.limit -= batch.len();
        self.batch_entries = (batch.len() * 4).min(MAX_BATCH_ENTRIES);
        if more && self.limit > 0 {
            range.move_past(last, direction);
            self.range = Some(range);
        }
        Ok(Some(batch))
    }

    /// Visits every remaining entry in ascending order.
    pub(crate) fn for_each(
        mut self,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        while let Some(batch) = self.next_batch(Direction::Forward)? {
            batch.entries().try_for_each(|(key, value)| visit(key, value))?;
        }
        Ok(())
    }
}
