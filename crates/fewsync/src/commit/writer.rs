//! The shared memtable, as the holder of the write lock sees it.
//!
//! Its changes go straight in, under sequence numbers that no reader has yet.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use fewsync_log::Position;

use super::pending::LogTargets;
use super::{Counter, Op, Savepoint, WriteSet};
use crate::Result;
use crate::catalog::Catalog;
use crate::ids::TreeId;
use crate::maintenance::Backlog;
use crate::version::{Expect, PinnedVersion};

/// Each commit looks at every counter that is kept, so more than these are read again instead.
const KEPT_COUNTERS: usize = 64;

pub(crate) struct Writer {
    changes: WriteSet,
    /// Where the memtable's first commit begins.
    pub(super) log_start: Position,
    /// What the commits so far have asked of the log.
    pub(super) targets: LogTargets,
    /// The log's end when space was last freed on a full disk.
    pub(super) freed_space_at: Option<Position>,
    /// The schemas from before this are no longer in the catalog.
    pub(super) schemas_kept_from: Position,
}

impl Writer {
    pub(super) fn new(changes: WriteSet) -> Self {
        Self {
            log_start: changes.version.log_end,
            changes,
            targets: LogTargets::default(),
            freed_space_at: None,
            schemas_kept_from: Position::START,
        }
    }

    pub(super) fn backlog(&self) -> Backlog {
        let log_bytes = self.version.log_end - self.log_start;
        Backlog { memory_bytes: self.bytes, spilled_bytes: self.spilled_bytes, log_bytes }
    }

    pub(crate) fn get(&self, tree: TreeId, key: &[u8], expect: Expect) -> Result<Option<Vec<u8>>> {
        self.check_process()?;
        self.version.get(&self.resources, tree, key, expect)
    }

    /// The transaction's state now, for a cursor.
    pub(crate) fn pin(&mut self) -> Arc<PinnedVersion> {
        let pin = PinnedVersion::new(&self.resources, self.version.clone());
        self.lend(pin)
    }

    pub(crate) fn rollback_to(&mut self, savepoint: &Savepoint) -> Result<()> {
        self.changes.rollback_to(savepoint, &self.version.clone())?;
        self.resources.dead_spans.roll_back(self.version.seq);
        Ok(())
    }

    pub(super) fn roll_back(&mut self) {
        if self.changes.roll_back() {
            self.resources.dead_spans.roll_back(self.version.seq);
        }
    }

    /// Makes sure that a table's next automatic key is no lower than `next`.
    pub(crate) fn raise_counter(&mut self, table: TreeId, next: Option<i64>) -> Result<()> {
        let known = self.counter(table)?;
        if known.is_some_and(|known| next.is_none_or(|next| next > known)) {
            self.counters.insert(table, Counter { next, changed: true });
        }
        Ok(())
    }

    /// A table's next automatic key, if it has any left.
    #[inline]
    pub(crate) fn counter(&mut self, table: TreeId) -> Result<Option<i64>> {
        if let Some(counter) = self.counters.get(&table) {
            return Ok(counter.next);
        }
        let stored = self.get(TreeId::CATALOG, &Catalog::counter_key(table), Expect::Present)?;
        let next = Catalog::decode_counter(stored.as_deref());
        self.counters.insert(table, Counter { next, changed: false });
        Ok(next)
    }

    pub(super) fn save_counters(&mut self) -> Result<()> {
        let mut counters = std::mem::take(&mut self.counters);
        for (table, counter) in counters.iter_mut().filter(|(_, counter)| counter.changed) {
            let (key, value) = (Catalog::counter_key(*table), Catalog::counter_value(counter.next));
            self.change_uncapped(TreeId::CATALOG, Op::Put { key: &key, value: &value })?;
            counter.changed = false;
        }
        if counters.len() <= KEPT_COUNTERS {
            self.counters = counters;
        }
        Ok(())
    }
}

impl Deref for Writer {
    type Target = WriteSet;

    #[inline]
    fn deref(&self) -> &WriteSet {
        &self.changes
    }
}

impl DerefMut for Writer {
    #[inline]
    fn deref_mut(&mut self) -> &mut WriteSet {
        &mut self.changes
    }
}
