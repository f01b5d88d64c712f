//! The shared memtable, as the holder of the writer's turn sees it.
//!
//! Its changes go straight in, under sequence numbers that no reader has yet.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};

use fewsync_disk::sync::Mutex;
use fewsync_log::{Durability, Position};

use super::write_set::{Mark, WriteSet};
use crate::Result;
use crate::ids::TreeId;
use crate::read::{Expect, Pin, Readers, View};

/// How far the log must have come before the newest commit may be seen.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Promises {
    pub(crate) durable: Position,
    pub(crate) written: Position,
}

impl Promises {
    /// With one more: that the log up to `end` reaches `level`.
    pub(super) fn and(self, level: Durability, end: Position) -> Self {
        match level {
            Durability::Buffered => self,
            Durability::Written => Self { written: end, ..self },
            _ => Self { durable: end, written: end },
        }
    }
}

/// The state after the last commit that has its place in the log. It may not be durable yet.
pub(crate) struct Ordered {
    pub(crate) view: View,
    pub(super) promises: Promises,
}

/// Where the writer leaves the ordered state for transactions that run beside it.
pub(super) type OrderedCell = Mutex<Arc<Ordered>>;

pub(crate) struct Writer {
    changes: WriteSet,
    /// Where the open transaction began.
    pub(super) committed: Mark,
    pub(super) ordered: Arc<OrderedCell>,
    /// The log's end when a full disk was last relieved.
    pub(super) relieved_at: Option<Position>,
    pub(super) promises: Promises,
    pub(super) commits: u64,
    /// The schemas from before this are no longer in the catalog.
    pub(crate) schemas_kept_from: Position,
    /// Where the memtable's first commit begins.
    pub(super) log_start: Position,
}

impl Writer {
    pub(super) fn new(readers: &Arc<Readers>, view: View, record_limit: usize) -> Self {
        let ordered = Ordered { view: view.clone(), promises: Promises::default() };
        Self {
            log_start: view.log_end,
            committed: Mark::start(view.clone(), 0),
            ordered: Arc::new(Mutex::new(Arc::new(ordered))),
            changes: WriteSet::new(readers, view, record_limit),
            relieved_at: None,
            promises: Promises::default(),
            commits: 0,
            schemas_kept_from: Position::START,
        }
    }

    pub(crate) fn get(&self, tree: TreeId, key: &[u8], expect: Expect) -> Result<Option<Vec<u8>>> {
        self.check_process()?;
        self.view.get(&self.readers, tree, key, expect)
    }

    /// The transaction's state now, for a cursor.
    pub(crate) fn pin(&mut self) -> Arc<Pin> {
        let pin = Pin::new(&self.readers, self.view.clone());
        self.lend(pin)
    }

    pub(super) fn pin_committed(&self) -> Arc<Pin> {
        Pin::new(&self.readers, self.committed.view.clone())
    }

    /// The memory that the open transaction takes.
    pub(crate) fn transaction_bytes(&self) -> usize {
        self.record.len() + self.bytes.saturating_sub(self.committed.bytes)
    }

    /// Ends the transaction with its changes kept. Gives the cursors that outlive it.
    pub(super) fn keep_changes(&mut self) -> impl Iterator<Item = Weak<Pin>> {
        self.committed = Mark::start(self.view.clone(), self.bytes);
        let ordered = Arc::new(Ordered { view: self.view.clone(), promises: self.promises });
        // The old state may be the last to hold a memtable, so it is dropped outside the lock.
        let old = std::mem::replace(&mut *self.ordered.lock(), ordered);
        drop(old);
        self.clear_record();
        self.pins.drain(..).filter(|pin| pin.strong_count() > 0)
    }

    pub(crate) fn roll_back_to(&mut self, mark: &Mark) {
        self.changes.roll_back_to(mark);
        self.readers.dead_spans.roll_back(mark.view.seq);
    }

    pub(super) fn roll_back(&mut self) {
        self.end_reads();
        if self.view.seq != self.committed.view.seq {
            self.roll_back_to(&self.committed.clone());
            self.clear_record();
        }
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
