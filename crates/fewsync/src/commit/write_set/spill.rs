//! Keeps a large transaction within its memory: the record is staged, and the memtable spilled.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::{PendingTasks, WriteSet};
use crate::commit::{Op, StageId, Staged};
use crate::ids::TreeId;
use crate::lsm::leaves::LeafWriter;
use crate::lsm::memtable::{Memtable, TreeChanges};
use crate::version::Expect;
use crate::{ErrorKind, Result};

/// Among many, a transaction spills at this share of the size at which it would alone.
const CROWDED_SHARE: usize = 16;

/// All that a commit needs of a private write set.
pub(crate) struct FinishedChanges {
    /// The operations that are not staged.
    pub(crate) record: Vec<u8>,
    pub(crate) staged: Option<Staged>,
    /// What the staged operations made. Without it the commit makes their changes again.
    spilled: Option<Spilled>,
    adds: bool,
}

struct Spilled {
    memtable: Arc<Memtable>,
    catalog_ops: Vec<u8>,
}

impl FinishedChanges {
    pub(crate) fn adds(&self) -> bool {
        self.adds
    }

    /// For a transaction that recovery found.
    pub(crate) fn recovered(staged: Option<Staged>, record: Vec<u8>) -> Self {
        Self { record, staged, spilled: None, adds: true }
    }
}

impl WriteSet {
    #[inline]
    pub(crate) fn is_due_to_spill(&self) -> bool {
        self.transaction_bytes() >= self.spill_at
    }

    /// The same for a private write set, which spills sooner once all of them together take as much.
    pub(crate) fn is_due_to_spill_among_others(&self) -> bool {
        let limit = self.limits.spill_bytes;
        let is_crowded =
            || self.spill_at == limit && self.resources.private_bytes.load(Relaxed) >= limit;
        self.is_due_to_spill()
            || (self.transaction_bytes() >= limit.div_ceil(CROWDED_SHARE) && is_crowded())
    }

    /// Frees the memory of the changes so far. `stage` must put each piece of the record in the log,
    /// under its key. After an error the transaction is as it was.
    ///
    /// Deletes are the way out of a full disk. So there, a transaction that only deletes stays in memory.
    pub(in crate::commit) fn spill(
        &mut self,
        new_id: impl FnOnce() -> StageId,
        stage: impl FnMut(&mut Self, Op<'_>) -> Result<()>,
    ) -> Result<()> {
        if self.adds || !self.resources.store.reserve.is_tight() {
            match self.try_to_spill(new_id, stage) {
                Err(error) if error.kind() == ErrorKind::Full && !self.adds => {}
                spilled => return spilled,
            }
        }
        self.spill_at = self.transaction_bytes().saturating_add(self.limits.spill_bytes);
        Ok(())
    }

    fn try_to_spill(
        &mut self,
        new_id: impl FnOnce() -> StageId,
        mut stage: impl FnMut(&mut Self, Op<'_>) -> Result<()>,
    ) -> Result<()> {
        let _span = tracing::info_span!("spill_transaction", bytes = self.record.len()).entered();
        let (id, before) = (*self.stage.get_or_insert_with(new_id), self.mark());
        let (total_bytes, record) = (self.total_bytes(), std::mem::take(&mut self.record));
        let mut work = || {
            for piece in record.chunks(self.resources.store.budget.piece_bytes()) {
                stage(self, Op::Put { key: &id.piece_key(self.staged_bytes), value: piece })?;
                self.staged_bytes += piece.len() as u64;
            }
            for op in Op::all_in(&record) {
                if let (TreeId::CATALOG, op) = op? {
                    op.encode(TreeId::CATALOG, &mut self.staged_catalog_ops);
                }
            }
            self.spill_lent_versions()?;
            self.spill_memtable()
        };
        let spilled = work();
        self.record = record;
        if let Err(error) = spilled {
            return self.restore(&before).and(Err(error));
        }
        self.record.clear();
        (self.freed_bytes, self.spill_at) = (total_bytes, self.limits.spill_bytes);
        self.spill_savepoints(before.version.seq);
        self.last_spill = Some(Arc::new(self.mark()));
        Ok(())
    }

    /// Cursors would keep in memory what they show.
    fn spill_lent_versions(&self) -> Result<()> {
        for pin in self.pins.iter().filter_map(Weak::upgrade) {
            // One that a rollback has ended holds nothing.
            if let Ok(version) = pin.version()
                && version.memtable.values().any(TreeChanges::has_entries_in_memory)
            {
                pin.move_to_file(&mut LeafWriter::new(&self.resources.store))?;
            }
        }
        Ok(())
    }

    fn spill_memtable(&mut self) -> Result<()> {
        let (version, store) = (&self.version, &self.resources.store);
        let (mut writer, mut memtable) = (LeafWriter::new(store), Memtable::default());
        for (tree, changes) in version.memtable.iter() {
            writer.set_style(self.resources.style(&version.catalog, *tree));
            let spilled = store
                .reserve
                .withheld_from(|| crate::lsm::spill(changes, &mut writer, version.seq));
            memtable.insert_mut(*tree, spilled?);
        }
        self.version.memtable = Arc::new(memtable);
        self.bytes = self.version.memtable.values().map(TreeChanges::memory_bytes).sum();
        self.spilled_bytes = self.version.memtable.values().map(TreeChanges::spilled_bytes).sum();
        self.tasks = PendingTasks::default();
        self.note_uncommitted();
        self.resources.store.rebalance();
        Ok(())
    }

    /// Takes a private write set's operations for its commit. Its layers can join only if they have all its changes.
    pub(crate) fn finish(&mut self) -> FinishedChanges {
        let staged = self.staged();
        let spilled = staged.filter(|_| self.record.is_empty()).map(|_| Spilled {
            memtable: Arc::clone(&self.version.memtable),
            catalog_ops: std::mem::take(&mut self.staged_catalog_ops),
        });
        FinishedChanges {
            record: std::mem::take(&mut self.record),
            staged,
            spilled,
            adds: self.adds,
        }
    }

    /// Gives up the duty to have its stage removed, which a commit or a prepare has taken over.
    pub(crate) fn disown_stage(&mut self) {
        self.stage = None;
    }

    /// Makes another transaction's changes the first of this one. Spilled layers join as they are.
    pub(crate) fn take_in(&mut self, changes: &FinishedChanges) -> Result<()> {
        assert_eq!(self.logged_bytes(), 0, "staged operations come first in a commit");
        if let Some(staged) = changes.staged {
            match &changes.spilled {
                Some(spilled) => self.join(spilled)?,
                // On a full disk the changes stay in memory, as they would have before the commit.
                None => self.apply_staged(staged, |spill| match spill() {
                    Err(error) if error.kind() == ErrorKind::Full => Ok(()),
                    spilled => spilled,
                })?,
            }
            (self.stage, self.staged_bytes, self.adds) =
                (Some(staged.id), staged.bytes, changes.adds);
        }
        self.change_each(&changes.record)
    }

    fn join(&mut self, spilled: &Spilled) -> Result<()> {
        self.apply_each(&spilled.catalog_ops)?;
        // Dead spans hide runs that are no newer than they are, so the layers need this commit's number.
        let seq = self.version.seq.advance();
        for (tree, theirs) in spilled.memtable.iter().filter(|(tree, _)| **tree != TreeId::CATALOG)
        {
            self.reshape(*tree, |changes, resources, _| {
                changes.join(&resources.store, seq, theirs)
            })?;
            self.spilled_bytes += theirs.spilled_bytes();
        }
        Ok(())
    }

    /// Makes the changes of staged operations that are in this version's catalog. Whenever memory
    /// fills, `try_spill` gets the call that frees it.
    pub(in crate::commit) fn apply_staged(
        &mut self,
        staged: Staged,
        mut try_spill: impl FnMut(&mut dyn FnMut() -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let (mut reader, mut kept_bytes) = (staged.reader(), self.bytes);
        while let Some(ops) = reader.next_ops(|key| {
            self.version.get(&self.resources, TreeId::CATALOG, key, Expect::Present)
        })? {
            self.apply_each(&ops)?;
            if self.bytes >= kept_bytes.saturating_add(self.limits.spill_bytes) {
                try_spill(&mut || self.spill_memtable())?;
                kept_bytes = self.bytes;
            }
        }
        Ok(())
    }
}
