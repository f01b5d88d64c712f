//! A memtable that takes a transaction's changes, and the log record that says the same.
//!
//! Each change gets the next sequence number. A reader sees only those up to its own, and a rollback
//! takes out those after a mark.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use fewsync_disk::{check_memory, reserve_memory};

use super::record::Op;
use super::upkeep::Awaited;
use crate::ids::TreeId;
use crate::memtable::TreeChanges;
use crate::range::KeyRange;
use crate::read::{Pin, Readers, View};
use crate::schema::{Catalog, IndexKeys};
use crate::{Error, ErrorKind, Result};

/// A larger record's buffer is not kept for the next transaction.
const KEPT_RECORD_BYTES: usize = 1 << 20;

/// The system is asked whether it has memory to spare each time that this much has been written.
const MEMORY_CHECK_BYTES: usize = 1 << 20;

/// A record grows to this size without such a check, which spares small transactions a system call.
const SMALL_RECORD_BYTES: usize = 64 << 10;

/// The next automatic key of a table.
#[derive(Clone, Copy)]
pub(crate) struct Counter {
    /// `None` once every key has been given out.
    pub(crate) next: Option<i64>,
    pub(crate) changed: bool,
}

pub(crate) struct WriteSet {
    pub(crate) readers: Arc<Readers>,
    /// With every change so far.
    pub(crate) view: View,
    /// The size of `view`'s memtable.
    pub(crate) bytes: usize,
    /// The open transaction's operations.
    pub(crate) record: Vec<u8>,
    /// Whether any of them stores a row or an entry.
    pub(super) adds: bool,
    record_limit: usize,
    /// What may be written before the next check of memory.
    memory_credit: usize,
    /// What the open transaction's cursors read.
    pub(super) pins: Vec<Weak<Pin>>,
    pub(crate) counters: BTreeMap<TreeId, Counter>,
    pub(super) chores: Awaited,
    old_keys: IndexKeys,
    new_keys: IndexKeys,
}

/// A state that a [`WriteSet`] can go back to.
#[derive(Clone)]
pub(crate) struct Mark {
    pub(super) view: View,
    pub(super) bytes: usize,
    record_bytes: usize,
    adds: bool,
    counters: BTreeMap<TreeId, Counter>,
}

impl Mark {
    /// That of a transaction that begins at `view`, whose memtable takes `bytes`.
    pub(super) fn start(view: View, bytes: usize) -> Self {
        Self { view, bytes, record_bytes: 0, adds: false, counters: BTreeMap::new() }
    }
}

impl WriteSet {
    pub(crate) fn new(readers: &Arc<Readers>, view: View, record_limit: usize) -> Self {
        Self {
            readers: Arc::clone(readers),
            view,
            bytes: 0,
            record: Vec::new(),
            adds: false,
            record_limit,
            memory_credit: MEMORY_CHECK_BYTES,
            pins: Vec::new(),
            counters: BTreeMap::new(),
            chores: Awaited::default(),
            old_keys: IndexKeys::default(),
            new_keys: IndexKeys::default(),
        }
    }

    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        self.readers.store.check_process()
    }

    /// Has a rollback end the reads of `pin`, which shows this set's view as it is now.
    pub(crate) fn lend(&mut self, pin: Arc<Pin>) -> Arc<Pin> {
        debug_assert!(pin.seq == self.view.seq);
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
        if self.record.len() + bytes > self.record_limit {
            let limit = self.record_limit;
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
        let store = &self.readers.store;
        if self.record.len() + bytes < SMALL_RECORD_BYTES && bytes <= self.memory_credit {
            self.memory_credit -= bytes;
            return Ok(reserve_memory(store.file.path(), &mut self.record, bytes)?);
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

    /// Live changes and replay both pass through here.
    pub(crate) fn apply(&mut self, tree: TreeId, op: Op<'_>) -> Result<()> {
        op.check_sizes()?;
        match op {
            Op::Put { key, value } => self.set(tree, key, Some(value)),
            Op::Delete { key } => self.set(tree, key, None),
            Op::DeleteRange { start, end } => {
                self.view.seq.advance();
                self.delete_range(
                    tree,
                    KeyRange { start: start.to_vec(), end: end.map(<[u8]>::to_vec) },
                )
            }
            Op::Row { key, old, new } => {
                let table = self.view.catalog.table_by_id(tree)?;
                if table.indexes.is_empty() {
                    return self.insert(tree, key, new);
                }
                let (mut old_keys, mut new_keys) =
                    (std::mem::take(&mut self.old_keys), std::mem::take(&mut self.new_keys));
                old_keys.derive(table, key, old)?;
                new_keys.derive(table, key, new)?;
                self.insert(tree, key, new)?;
                self.update_indexes(&old_keys, &new_keys)?;
                (self.old_keys, self.new_keys) = (old_keys, new_keys);
                Ok(())
            }
        }
    }

    #[inline]
    fn set(&mut self, tree: TreeId, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        if tree == TreeId::CATALOG {
            Catalog::apply(&mut self.view.catalog, key, value)?;
        }
        self.insert(tree, key, value)
    }

    fn update_indexes(&mut self, old: &IndexKeys, new: &IndexKeys) -> Result<()> {
        for number in 0..old.len().max(new.len()) {
            let (old, new) = (old.get(number), new.get(number));
            if old != new {
                old.map_or(Ok(()), |(index, key)| self.insert(index, key, None))?;
                new.map_or(Ok(()), |(index, key)| self.insert(index, key, Some(&[])))?;
            }
        }
        Ok(())
    }

    #[inline]
    fn insert(&mut self, tree: TreeId, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let store = &self.readers.store;
        let changes = match self.view.memtable.get(&tree) {
            Some(changes) => changes,
            None => Arc::make_mut(&mut self.view.memtable)
                .entry(tree)
                .or_insert(TreeChanges::new(store)),
        };
        let (added, filled) = changes.head.insert(&store.pool, self.view.seq.advance(), key, value);
        self.bytes += added;
        if filled >= store.budget.head_bytes() { self.seal(tree) } else { Ok(()) }
    }

    /// It copies no entries, so one may be taken for every statement.
    pub(crate) fn mark(&self) -> Mark {
        Mark {
            view: self.view.clone(),
            bytes: self.bytes,
            record_bytes: self.record.len(),
            adds: self.adds,
            counters: self.counters.clone(),
        }
    }

    /// Takes out the changes after `mark`, and ends the reads that showed any of them.
    pub(crate) fn roll_back_to(&mut self, mark: &Mark) {
        let seq = mark.view.seq;
        assert!(seq <= self.view.seq, "a mark does not outlive a rollback past it");
        for pin in self.pins.iter().filter_map(Weak::upgrade).filter(|pin| pin.seq > seq) {
            pin.replace(None);
        }
        self.view = mark.view.clone();
        for changes in self.view.memtable.values() {
            changes.head.roll_back(seq);
        }
        (self.bytes, self.adds) = (mark.bytes, mark.adds);
        self.counters.clone_from(&mark.counters);
        self.record.truncate(mark.record_bytes);
    }

    /// Ends the reads of every view that was lent.
    pub(crate) fn end_reads(&mut self) {
        for pin in self.pins.drain(..).filter_map(|pin| pin.upgrade()) {
            pin.replace(None);
        }
    }

    pub(super) fn clear_record(&mut self) {
        self.adds = false;
        self.record.clear();
        self.record.shrink_to(KEPT_RECORD_BYTES);
    }
}

/// Adds to a list, which is cleared of dead pins whenever it would have to grow.
pub(super) fn remember_pin(pins: &mut Vec<Weak<Pin>>, pin: Weak<Pin>) {
    if pins.len() == pins.capacity() {
        pins.retain(|pin| pin.strong_count() > 0);
        pins.reserve(pins.len());
    }
    pins.push(pin);
}
