//! A memtable that takes a transaction's changes, and the log record that says the same.
//!
//! Each change gets the next sequence number. A reader sees only those up to its own, and a rollback
//! takes out those after a mark.

mod rollback;
mod rows;
mod spill;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use fewsync_disk::{check_memory, reserve_memory};
use fewsync_log::Position;

pub use rollback::Savepoint;
pub(crate) use spill::FinishedChanges;

use super::{Op, RowChange, StageId, Staged};
use crate::catalog::{Catalog, IndexKeys, RebuiltRow};
use crate::ids::TreeId;
use crate::lsm::memtable::Insertion;
use crate::range::KeyRange;
use crate::version::{PinnedVersion, Resources, Version, remember_pin};
use crate::{Error, ErrorKind, Result};
use rollback::{Mark, Point};
use upkeep::PendingTasks;

/// A larger record's buffer is not kept for the next transaction.
const KEPT_RECORD_BYTES: usize = 1 << 20;

/// The system is asked whether it has memory to spare each time that this much has been written.
const MEMORY_CHECK_BYTES: usize = 1 << 20;

/// A record grows to this size without such a check, which spares small transactions a system call.
const SMALL_RECORD_BYTES: usize = 64 << 10;

/// The least that a record grows by.
const FIRST_RECORD_BYTES: usize = 512;

/// The next automatic key of a table.
#[derive(Clone, Copy)]
pub(crate) struct Counter {
    /// `None` once every key has been given out.
    pub(crate) next: Option<i64>,
    pub(crate) changed: bool,
}

/// The sizes at which a transaction spills, and at which it is refused.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) spill_bytes: usize,
    pub(crate) transaction_bytes: u64,
}

pub(crate) struct WriteSet {
    pub(crate) resources: Arc<Resources>,
    limits: Limits,
    /// The state with every change so far.
    pub(crate) version: Version,
    /// The memory of `version`'s memtable, and the size of its layers in the data file.
    pub(super) bytes: usize,
    pub(super) spilled_bytes: u64,
    /// The open transaction's operations, except those that are staged.
    pub(super) record: Vec<u8>,
    /// Whether any of them stores a row or an entry.
    pub(super) adds: bool,
    pub(crate) counters: BTreeMap<TreeId, Counter>,
    /// The trees whose heads it has written to, which are all that a rollback must visit.
    touched: BTreeSet<TreeId>,
    /// Set at the first spill, and kept even if a rollback leaves nothing staged.
    stage: Option<StageId>,
    staged_bytes: u64,
    /// A copy of the staged operations that change the catalog.
    staged_catalog_ops: Vec<u8>,
    /// The memory that its spills have freed, and that at which it spills next.
    freed_bytes: usize,
    spill_at: usize,
    /// Where the transaction began, and where it last spilled.
    start: Mark,
    last_spill: Option<Arc<Mark>>,
    /// Oldest first. The states stay here, so that none outlives the transaction.
    savepoints: Vec<(Weak<()>, Point)>,
    /// In a private write set, the committed catalog that its own definitions are laid over.
    base_catalog: Option<Arc<Catalog>>,
    /// What may be written before the next check of memory.
    memory_credit: usize,
    /// What the open transaction's cursors read.
    pins: Vec<Weak<PinnedVersion>>,
    tasks: PendingTasks,
    old_keys: IndexKeys,
    new_keys: IndexKeys,
    rebuilt_rows: [RebuiltRow; 2],
    /// Whether it has ever patched a row.
    has_patched: bool,
}

impl WriteSet {
    pub(crate) fn new(resources: &Arc<Resources>, version: Version, limits: Limits) -> Self {
        Self {
            resources: Arc::clone(resources),
            limits,
            start: Mark::start(version.clone(), 0, 0),
            version,
            bytes: 0,
            spilled_bytes: 0,
            record: Vec::new(),
            adds: false,
            counters: BTreeMap::new(),
            touched: BTreeSet::new(),
            stage: None,
            staged_bytes: 0,
            staged_catalog_ops: Vec::new(),
            freed_bytes: 0,
            spill_at: limits.spill_bytes,
            last_spill: None,
            savepoints: Vec::new(),
            base_catalog: None,
            memory_credit: MEMORY_CHECK_BYTES,
            pins: Vec::new(),
            tasks: PendingTasks::default(),
            old_keys: IndexKeys::default(),
            new_keys: IndexKeys::default(),
            rebuilt_rows: Default::default(),
            has_patched: false,
        }
    }

    /// The version from which the open transaction began.
    pub(super) fn committed(&self) -> &Version {
        &self.start.version
    }

    pub(crate) fn memtable_bytes(&self) -> usize {
        self.bytes
    }

    /// The size of the open transaction's operations, staged ones included.
    #[inline]
    pub(crate) fn logged_bytes(&self) -> u64 {
        self.staged_bytes + self.record.len() as u64
    }

    /// The memory that the open transaction takes.
    #[inline]
    pub(crate) fn transaction_bytes(&self) -> usize {
        let before = self.last_spill.as_deref().unwrap_or(&self.start).bytes;
        self.record.len() + self.bytes.saturating_sub(before)
    }

    /// The memory that it would take if it had never spilled.
    pub(crate) fn total_bytes(&self) -> usize {
        self.freed_bytes.saturating_add(self.transaction_bytes())
    }

    /// What a checkpoint will have to write of a private write set.
    pub(crate) fn unwritten_bytes(&self) -> u64 {
        self.bytes as u64 + self.spilled_bytes
    }

    pub(crate) fn staged(&self) -> Option<Staged> {
        Some(Staged { id: self.stage?, bytes: self.staged_bytes })
    }

    /// Moves the version to a later end of the log, after records that change nothing in it.
    pub(super) fn pass_log_to(&mut self, log_end: Position) {
        (self.version.log_end, self.start.version.log_end) = (log_end, log_end);
    }

    /// Follows a freeze, which has emptied the memtable. No transaction is open.
    pub(super) fn forget_memtable(&mut self) {
        assert!(self.version.memtable.is_empty() && self.logged_bytes() == 0);
        (self.bytes, self.spilled_bytes, self.tasks) = (0, 0, PendingTasks::default());
    }

    /// Ends the transaction with its changes kept. Gives the cursors that outlive it.
    pub(super) fn keep_changes(&mut self) -> impl Iterator<Item = Weak<PinnedVersion>> {
        self.start = Mark::start(self.version.clone(), self.bytes, self.spilled_bytes);
        self.end_transaction();
        self.pins.drain(..).filter(|pin| pin.strong_count() > 0)
    }

    fn end_transaction(&mut self) {
        self.note_uncommitted();
        self.adds = false;
        self.record.clear();
        self.record.shrink_to(KEPT_RECORD_BYTES);
        self.savepoints.clear();
        // Unlike clearing, this keeps a node for the next transaction.
        while self.touched.pop_last().is_some() {}
        (self.freed_bytes, self.spill_at) = (0, self.limits.spill_bytes);
        if self.stage.take().is_some() {
            (self.staged_bytes, self.staged_catalog_ops, self.last_spill) = (0, Vec::new(), None);
        }
    }

    /// Makes the catalog `base` with this transaction's own definitions.
    pub(crate) fn rebase_catalog(&mut self, base: Arc<Catalog>) -> Result<()> {
        let mut catalog = Arc::clone(&base);
        if self.version.memtable.contains_key(&TreeId::CATALOG) {
            for op in Op::all_in(&self.staged_catalog_ops).chain(Op::all_in(&self.record)) {
                match op? {
                    (TreeId::CATALOG, Op::Put { key, value }) => {
                        Catalog::apply(&mut catalog, key, Some(value))?
                    }
                    (TreeId::CATALOG, Op::Delete { key }) => {
                        Catalog::apply(&mut catalog, key, None)?
                    }
                    _ => {}
                }
            }
        }
        (self.version.catalog, self.base_catalog) = (catalog, Some(base));
        Ok(())
    }

    pub(crate) fn is_based_on(&self, catalog: &Arc<Catalog>) -> bool {
        self.base_catalog.as_ref().is_some_and(|base| Arc::ptr_eq(base, catalog))
    }

    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        self.resources.store.check_process()
    }

    /// Has a rollback end the reads of `pin`, which shows this set's version as it is now.
    pub(crate) fn lend(&mut self, pin: Arc<PinnedVersion>) -> Arc<PinnedVersion> {
        debug_assert!(pin.seq == self.version.seq);
        remember_pin(&mut self.pins, Arc::downgrade(&pin));
        pin
    }

    /// Makes a change and adds it to the record. After an error nothing has changed.
    #[inline]
    pub(crate) fn change(&mut self, tree: TreeId, op: Op<'_>) -> Result<()> {
        self.check_room(op.size())?;
        self.change_uncapped(tree, op)
    }

    /// Makes all of the changes or none. Only the first may be refused for more than its size.
    pub(crate) fn change_all(&mut self, ops: &[(TreeId, Op<'_>)]) -> Result<()> {
        self.check_room(ops.iter().map(|(_, op)| op.size()).sum())?;
        ops.iter().try_for_each(|(tree, op)| self.change_uncapped(*tree, *op))
    }

    /// Fails unless `bytes` more of operations fit in the transaction and in memory.
    #[inline]
    pub(crate) fn check_room(&mut self, bytes: usize) -> Result<()> {
        self.check_process()?;
        let limit = self.limits.transaction_bytes;
        if self.logged_bytes() + bytes as u64 > limit {
            let message = format!(
                "the transaction would pass its limit of {limit} bytes; \
                 commit it in parts, or raise Options::transaction_bytes"
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }
        if bytes > self.memory_credit || bytes > self.record.capacity() - self.record.len() {
            return self.find_memory(bytes);
        }
        self.memory_credit -= bytes;
        Ok(())
    }

    /// An allocation that fails aborts the process, so a change is refused while there is still
    /// enough left for the checkpoint and the log.
    #[cold]
    fn find_memory(&mut self, bytes: usize) -> Result<()> {
        let store = &self.resources.store;
        if self.record.len() + bytes < SMALL_RECORD_BYTES && bytes <= self.memory_credit {
            self.memory_credit -= bytes;
            let room = bytes.max(FIRST_RECORD_BYTES);
            return Ok(reserve_memory(store.file.path(), &mut self.record, room)?);
        }
        self.memory_credit = 0;
        // The change is copied twice: into the record, and into the memtable.
        let wanted = bytes.saturating_mul(2).saturating_add(store.budget.spare_bytes());
        check_memory(store.file.path(), wanted)?;
        reserve_memory(store.file.path(), &mut self.record, bytes)?;
        // The record may have doubled.
        check_memory(store.file.path(), wanted - bytes)
            .inspect_err(|_| self.record.shrink_to_fit())?;
        self.memory_credit = MEMORY_CHECK_BYTES;
        Ok(())
    }

    #[inline]
    pub(crate) fn change_uncapped(&mut self, tree: TreeId, op: Op<'_>) -> Result<()> {
        self.apply(tree, op)?;
        op.encode(tree, &mut self.record);
        self.adds |=
            tree != TreeId::CATALOG && matches!(op, Op::Put { .. } | Op::Row { new: Some(_), .. });
        Ok(())
    }

    /// Makes the changes of `ops`, and adds them to the record.
    pub(super) fn change_each(&mut self, ops: &[u8]) -> Result<()> {
        Op::all_in(ops).try_for_each(|op| op.and_then(|(tree, op)| self.change_uncapped(tree, op)))
    }

    /// Makes the changes of `ops`, which are in the log already.
    pub(super) fn apply_each(&mut self, ops: &[u8]) -> Result<()> {
        Op::all_in(ops).try_for_each(|op| op.and_then(|(tree, op)| self.apply(tree, op)))
    }

    /// Live changes and replay both pass through here.
    pub(crate) fn apply(&mut self, tree: TreeId, op: Op<'_>) -> Result<()> {
        op.check_sizes()?;
        match op {
            Op::Put { key, value } => self.set(tree, key, Some(value)),
            Op::Delete { key } => self.set(tree, key, None),
            Op::DeleteRange { start, end } => {
                self.version.seq.advance();
                self.delete_range(
                    tree,
                    KeyRange { start: start.to_vec(), end: end.map(<[u8]>::to_vec) },
                )
            }
            Op::Row { key, old, new } => self.change_row(tree, RowChange { key, old, new }, true),
            Op::Patched { key, old, new, .. } => {
                self.has_patched = true;
                self.change_row(tree, RowChange { key, old: Some(old), new: Some(new) }, false)
            }
        }
    }

    pub(super) fn needs_table_extensions(&self) -> bool {
        self.has_patched || self.version.catalog.was_extended()
    }

    #[inline]
    fn set(&mut self, tree: TreeId, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        if tree == TreeId::CATALOG {
            Catalog::apply(&mut self.version.catalog, key, value)?;
        }
        self.insert(tree, key, value)
    }

    #[inline]
    fn insert(&mut self, tree: TreeId, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let Some(changes) = self.version.memtable.get(&tree) else {
            self.add_tree_if_new(tree);
            return self.insert(tree, key, value);
        };
        let store = &self.resources.store;
        let Insertion { added_bytes, filled_bytes, previous } =
            changes.head.insert(&store.pool, self.version.seq.advance(), key, value);
        if previous <= self.start.version.seq {
            self.touched.insert(tree);
        }
        self.bytes += added_bytes;
        if filled_bytes >= store.budget.head_bytes() { self.seal(tree) } else { Ok(()) }
    }
}
