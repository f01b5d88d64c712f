//! Keeps a large transaction within its memory: the record is staged, and the memtable spilled.

use std::sync::{Arc, Weak};

use super::{PendingTasks, WriteSet};
use crate::Result;
use crate::commit::{Op, StageId, Staged};
use crate::ids::TreeId;
use crate::lsm::leaves::LeafWriter;
use crate::lsm::memtable::{Memtable, TreeChanges};
use crate::version::{Expect, Version};

/// All that a commit needs of a private write set.
pub(crate) struct FinishedChanges {
    /// The operations that are not staged.
    pub(crate) record: Vec<u8>,
    pub(crate) staged: Option<Staged>,
    /// What the staged operations made. A transaction that was prepared before the opening has none.
    spilled: Option<Spilled>,
}

struct Spilled {
    memtable: Arc<Memtable>,
    catalog_ops: Vec<u8>,
}

impl FinishedChanges {
    /// For a transaction that recovery found.
    pub(crate) fn recovered(staged: Option<Staged>, record: Vec<u8>) -> Self {
        Self { record, staged, spilled: None }
    }
}

impl WriteSet {
    pub(crate) fn spill_bytes(&self) -> usize {
        self.limits.spill_bytes
    }

    #[inline]
    pub(crate) fn is_due_to_spill(&self) -> bool {
        self.transaction_bytes() >= self.limits.spill_bytes
    }

    /// Frees the memory of the changes so far. `stage` must put each piece of the record in the log,
    /// under its key. After an error the transaction is as it was.
    pub(in crate::commit) fn spill(
        &mut self,
        new_id: impl FnOnce() -> StageId,
        mut stage: impl FnMut(&mut Self, Op<'_>) -> Result<()>,
    ) -> Result<()> {
        let _span = tracing::info_span!("spill_transaction", bytes = self.record.len()).entered();
        let (id, before) = (*self.stage.get_or_insert_with(new_id), self.mark());
        let record = std::mem::take(&mut self.record);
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
        self.spill_savepoints();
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
                pin.replace(Some(Version {
                    memtable: self.spilled(&version)?,
                    ..Version::clone(&version)
                }));
            }
        }
        Ok(())
    }

    fn spill_memtable(&mut self) -> Result<()> {
        self.version.memtable = self.spilled(&self.version)?;
        self.bytes = self.version.memtable.values().map(TreeChanges::memory_bytes).sum();
        self.spilled_bytes = self.version.memtable.values().map(TreeChanges::spilled_bytes).sum();
        self.tasks = PendingTasks::default();
        self.resources.store.rebalance();
        Ok(())
    }

    fn spilled(&self, version: &Version) -> Result<Arc<Memtable>> {
        let (mut writer, mut memtable) = (LeafWriter::new(&self.resources.store), Memtable::new());
        for (tree, changes) in version.memtable.iter() {
            writer.set_style(version.catalog.style(*tree));
            memtable.insert(*tree, crate::lsm::spill(changes, &mut writer, version.seq)?);
        }
        Ok(Arc::new(memtable))
    }

    /// Takes a private write set's operations for its commit. If it has ever spilled, it has just done so.
    pub(crate) fn finish(&mut self) -> FinishedChanges {
        let staged = self.staged();
        assert!(staged.is_none() || self.record.is_empty());
        let spilled = staged.map(|_| Spilled {
            memtable: Arc::clone(&self.version.memtable),
            catalog_ops: std::mem::take(&mut self.staged_catalog_ops),
        });
        FinishedChanges { record: std::mem::take(&mut self.record), staged, spilled }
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
                None => self.apply_staged(staged, |spill| spill())?,
            }
            (self.stage, self.staged_bytes, self.adds) = (Some(staged.id), staged.bytes, true);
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
            if self.bytes >= kept_bytes + self.limits.spill_bytes {
                try_spill(&mut || self.spill_memtable())?;
                kept_bytes = self.bytes;
            }
        }
        Ok(())
    }
}
