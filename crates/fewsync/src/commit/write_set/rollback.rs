//! Savepoints, and going back to them or to the start.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::{Counter, WriteSet};
use crate::commit::staging::StageReader;
use crate::ids::{Seq, TreeId};
use crate::lsm::memtable::{Head, TreeChanges};
use crate::version::{Expect, Version};
use crate::{Error, Result};

/// A point in a transaction that it can [roll back to](crate::Transaction::rollback_to). Dropping it releases it.
#[must_use = "a savepoint that is dropped is released"]
pub struct Savepoint(Arc<()>);

impl Savepoint {
    pub(crate) fn new() -> Self {
        Self(Arc::new(()))
    }
}

/// A state that a [`WriteSet`] can go back to. It shares the memtable, and copies no entries.
#[derive(Clone)]
pub(super) struct Mark {
    pub(super) version: Version,
    pub(super) bytes: usize,
    spilled_bytes: u64,
    freed_bytes: usize,
    staged_bytes: u64,
    staged_catalog_bytes: usize,
    record_bytes: usize,
    adds: bool,
    counters: BTreeMap<TreeId, Counter>,
}

/// What a savepoint stands for.
pub(super) enum Point {
    InMemory(Mark),
    /// One from before the last spill. A mark would keep that memtable in memory, so going back
    /// there makes the changes since the spill before it again.
    Spilled {
        from: Arc<Mark>,
        logged_bytes: u64,
        seq: Seq,
        counters: BTreeMap<TreeId, Counter>,
    },
}

impl Mark {
    /// The mark of a transaction that begins at `version`, with the sizes of its memtable.
    pub(super) fn start(version: Version, bytes: usize, spilled_bytes: u64) -> Self {
        Self {
            version,
            bytes,
            spilled_bytes,
            freed_bytes: 0,
            staged_bytes: 0,
            staged_catalog_bytes: 0,
            record_bytes: 0,
            adds: false,
            counters: BTreeMap::new(),
        }
    }
}

impl WriteSet {
    pub(super) fn mark(&self) -> Mark {
        Mark {
            version: self.version.clone(),
            bytes: self.bytes,
            spilled_bytes: self.spilled_bytes,
            freed_bytes: self.freed_bytes,
            staged_bytes: self.staged_bytes,
            staged_catalog_bytes: self.staged_catalog_ops.len(),
            record_bytes: self.record.len(),
            adds: self.adds,
            counters: self.counters.clone(),
        }
    }

    pub(crate) fn savepoint(&mut self) -> Savepoint {
        // Clearing out the released ones only when the list is full keeps the cost constant.
        if self.savepoints.len() == self.savepoints.capacity() {
            self.forget_released_savepoints();
            self.savepoints.reserve(self.savepoints.len());
        }
        let savepoint = Savepoint::new();
        self.savepoints.push((Arc::downgrade(&savepoint.0), Point::InMemory(self.mark())));
        savepoint
    }

    fn forget_released_savepoints(&mut self) {
        self.savepoints.retain(|(savepoint, _)| savepoint.strong_count() > 0);
    }

    /// Whether a rollback could end among the operations that are now in the record.
    pub(crate) fn has_savepoint_in_record(&self) -> bool {
        self.savepoints.iter().any(|(savepoint, point)| {
            savepoint.strong_count() > 0
                && matches!(point, Point::InMemory(mark) if (1..self.record.len()).contains(&mark.record_bytes))
        })
    }

    /// Has the savepoints let go of the memtable, which has just been spilled at `seq`.
    pub(super) fn spill_savepoints(&mut self, seq: Seq) {
        self.forget_released_savepoints();
        let mut from = self.last_spill.as_deref().unwrap_or(&self.start).clone();
        if from.staged_bytes > 0 {
            // Its heads were empty at the spill, and have filled since.
            let emptied = from.version.memtable.iter().map(|(tree, changes)| {
                let head = Head::new(&self.resources.store.pool);
                (*tree, TreeChanges { head, ..changes.clone() })
            });
            from.version.memtable = Arc::new(emptied.collect());
        }
        let (from, now) = (Arc::new(from), self.mark());
        for (_, point) in &mut self.savepoints {
            let Point::InMemory(mark) = point else { continue };
            if mark.version.seq == seq {
                *mark = Mark { counters: std::mem::take(&mut mark.counters), ..now.clone() };
            } else {
                *point = Point::Spilled {
                    from: Arc::clone(&from),
                    logged_bytes: mark.staged_bytes + mark.record_bytes as u64,
                    seq: mark.version.seq,
                    counters: std::mem::take(&mut mark.counters),
                };
            }
        }
    }

    /// Takes out the changes after `savepoint`, and forgets the later savepoints. `staged_in` has the
    /// transaction's staged pieces. After an error nothing has changed.
    pub(crate) fn rollback_to(&mut self, savepoint: &Savepoint, staged_in: &Version) -> Result<()> {
        let is_it = |(known, _): &(Weak<()>, Point)| known.as_ptr() == Arc::as_ptr(&savepoint.0);
        let at = self.savepoints.iter().rposition(is_it).ok_or_else(|| {
            Error::invalid(
                "the savepoint is another transaction's, or a rollback to an earlier one has undone it",
            )
        })?;
        match &self.savepoints[at].1 {
            Point::InMemory(mark) => {
                let mark = mark.clone();
                self.savepoints.truncate(at + 1);
                self.end_reads_after(mark.version.seq);
                self.restore(&mark)
            }
            &Point::Spilled { ref from, logged_bytes, seq, .. } => {
                let stage = self.stage.expect("a transaction that has spilled has a stage");
                let mut reader = StageReader::new(stage, from.staged_bytes..logged_bytes);
                let get = |key: &[u8]| {
                    staged_in.get(&self.resources, TreeId::CATALOG, key, Expect::Present)
                };
                let (from, mut ops) = (Arc::clone(from), Vec::new());
                while let Some(more) = reader.next_ops(get)? {
                    ops.extend(more);
                }
                self.savepoints.truncate(at + 1);
                self.end_reads_after(seq);
                self.redo(from, &ops)
            }
        }
    }

    /// Goes back to the spill `from`, and makes `ops` again. The savepoints among them get marks again.
    fn redo(&mut self, from: Arc<Mark>, ops: &[u8]) -> Result<()> {
        self.restore(&from)?;
        let is_among = |point: &Point| matches!(point, Point::Spilled { from: its, .. } if Arc::ptr_eq(its, &from));
        let first = self.savepoints.partition_point(|(_, point)| !is_among(point));
        for at in first..self.savepoints.len() {
            let Point::Spilled { logged_bytes, seq, ref mut counters, .. } = self.savepoints[at].1
            else {
                unreachable!("savepoints in memory come after the spilled ones, and are gone");
            };
            self.counters = std::mem::take(counters);
            self.change_each(&ops[self.record.len()..(logged_bytes - self.staged_bytes) as usize])?;
            assert_eq!(self.version.seq, seq, "the same operations get the same numbers");
            self.savepoints[at].1 = Point::InMemory(self.mark());
        }
        self.last_spill = Some(from);
        // Otherwise each statement that crosses the limit and is undone would spill and redo all this.
        if self.transaction_bytes() >= self.limits.spill_bytes / 2 {
            self.spill_at = self.spill_at.min(self.transaction_bytes());
        }
        Ok(())
    }

    /// Takes out the changes after `mark`.
    pub(super) fn restore(&mut self, mark: &Mark) -> Result<()> {
        let (seq, catalog) = (mark.version.seq, Arc::clone(&self.version.catalog));
        assert!(seq <= self.version.seq, "a mark does not outlive a rollback past it");
        self.version = Version { log_end: self.version.log_end, ..mark.version.clone() };
        for changes in self.touched.iter().filter_map(|tree| self.version.memtable.get(tree)) {
            changes.head.roll_back(seq);
        }
        (self.bytes, self.spilled_bytes, self.adds) = (mark.bytes, mark.spilled_bytes, mark.adds);
        self.counters.clone_from(&mark.counters);
        (self.freed_bytes, self.staged_bytes) = (mark.freed_bytes, mark.staged_bytes);
        self.staged_catalog_ops.truncate(mark.staged_catalog_bytes);
        self.record.truncate(mark.record_bytes);
        // Since the mark, the transaction may have opened tables that the mark's catalog lacks.
        match self.base_catalog.clone() {
            Some(base) if !Arc::ptr_eq(&catalog, &self.version.catalog) => {
                self.rebase_catalog(base)
            }
            _ => Ok(()),
        }
    }

    /// Ends the shared write set's transaction with its changes undone, and says whether it had any.
    pub(in crate::commit) fn roll_back(&mut self) -> bool {
        self.end_reads();
        let has_changes = self.version.seq != self.start.version.seq;
        if has_changes {
            self.restore(&self.start.clone()).expect("only a private catalog is built again");
        }
        self.end_transaction();
        has_changes
    }

    /// Ends the reads that show any change after `seq`.
    fn end_reads_after(&mut self, seq: Seq) {
        for pin in self.pins.iter().filter_map(Weak::upgrade).filter(|pin| pin.seq > seq) {
            pin.end();
        }
    }

    /// Ends the reads of every version that was lent.
    pub(crate) fn end_reads(&mut self) {
        for pin in self.pins.drain(..).filter_map(|pin| pin.upgrade()) {
            pin.end();
        }
    }
}

crate::opaque_debug!(Savepoint);
