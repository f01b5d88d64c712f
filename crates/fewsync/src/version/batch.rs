//! A cursor that copies entries out a batch at a time, and holds nothing of the engine in between.

use std::ops::RangeBounds;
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
        let mut batch = Self::default();
        batch.reserve(entries);
        batch
    }

    pub(crate) fn of_one(key: &[u8], content: Content<'_>) -> Result<Self> {
        let inline_bytes = if let Content::Inline(value) = content { value.len() } else { 0 };
        let bytes = Vec::with_capacity(key.len() + inline_bytes.min(MAX_BATCH_BYTES));
        let mut batch = Self { bytes, ends: Vec::with_capacity(1) };
        batch.push(key, content).map(|()| batch)
    }

    fn reserve(&mut self, entries: usize) {
        self.bytes.reserve((entries * 48).min(MAX_BATCH_BYTES + 1024));
        self.ends.reserve(entries);
    }

    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(2 * MAX_BATCH_BYTES);
        self.ends.clear();
    }

    pub(crate) fn last_key(&self) -> Option<&[u8]> {
        Some(self.entries().next_back()?.0)
    }

    /// The size of all keys and values.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes.len()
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
    /// What has not been read from either end, unless the walk `is_over`.
    range: KeyRange,
    is_over: bool,
    /// How many more entries may be read.
    limit: usize,
    batch_entries: usize,
    keys_only: bool,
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
        let limit = limit.unwrap_or(usize::MAX);
        Self { pin, tree, range, is_over: false, limit, batch_entries, keys_only: false }
    }

    /// Has it give empty values, if `keys_only`.
    pub(crate) fn keys_only(self, keys_only: bool) -> Self {
        Self { keys_only, ..self }
    }

    /// Starts a new walk. The last one used `used` entries, and this one probably will too.
    pub(crate) fn seek<K: AsRef<[u8]>>(&mut self, bounds: impl RangeBounds<K>, used: usize) {
        self.range.set(bounds);
        self.is_over = false;
        self.batch_entries = match used {
            _ if self.pin.locks_reads() => 1,
            1..FIRST_BATCH_ENTRIES => used,
            _ => FIRST_BATCH_ENTRIES,
        };
    }

    /// Goes on in another range, within the same limit.
    pub(crate) fn go_on_in(&mut self, range: KeyRange) {
        (self.range, self.is_over) = (range, false);
    }

    /// At least one entry, or `None` at the end. An error is the end too.
    pub(crate) fn next_batch(&mut self, direction: Direction) -> Result<Option<Batch>> {
        let mut batch = Batch::default();
        Ok(self.refill(direction, &mut batch)?.then_some(batch))
    }

    /// The same into the memory of an old batch. Says whether there was any entry.
    pub(crate) fn refill(&mut self, direction: Direction, batch: &mut Batch) -> Result<bool> {
        let (tree, keys_only, wanted) =
            (self.tree, self.keys_only, self.batch_entries.min(self.limit));
        batch.clear();
        if std::mem::replace(&mut self.is_over, true) || wanted == 0 || self.range.is_empty() {
            return Ok(false);
        }
        batch.reserve(wanted);
        let request = Request { tree, range: &self.range, direction, wanted, keys_only };
        let more = self.pin.fill(request, batch)?;
        let Some(last) = batch.last_key() else { return Ok(false) };
        self.limit -= batch.len();
        self.batch_entries = (batch.len() * 4).min(MAX_BATCH_ENTRIES);
        if more && self.limit > 0 {
            self.range.move_past(last, direction);
            self.is_over = false;
        }
        Ok(true)
    }

    /// Visits every remaining entry in ascending order.
    pub(crate) fn for_each(
        mut self,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut batch = Batch::default();
        while self.refill(Direction::Forward, &mut batch)? {
            batch.entries().try_for_each(|(key, value)| visit(key, value))?;
        }
        Ok(())
    }
}
