//! Keeps the writer's memtable dense: full heads become layers, and layers are merged. The work is
//! left to the background, and the writer does it only when it cannot wait.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::write_set::WriteSet;
use crate::Result;
use crate::ids::TreeId;
use crate::memtable::{LayerMerge, Sealing, TreeChanges};
use crate::range::KeyRange;
use crate::read::Readers;

/// The chores that the writer has handed out. A rollback may leave some that no longer apply.
#[derive(Default)]
pub(super) struct Awaited {
    sealings: BTreeMap<TreeId, Arc<Sealing>>,
    merges: BTreeMap<TreeId, Arc<LayerMerge>>,
}

impl Awaited {
    fn finished(&self) -> Option<TreeId> {
        let sealed =
            self.sealings.iter().find_map(|(tree, chore)| chore.is_done().then_some(*tree));
        sealed.or_else(|| {
            self.merges.iter().find_map(|(tree, chore)| chore.is_done().then_some(*tree))
        })
    }

    /// Installs a tree's merges while they are ripe, and hands out the next.
    fn merge(&mut self, tree: TreeId, changes: &mut TreeChanges, readers: &Readers) -> Result<()> {
        let (store, mut asked) = (&readers.store, self.merges.remove(&tree));
        loop {
            let is_new = asked.is_none();
            let Some(merge) = asked.take().or_else(|| LayerMerge::due(changes, store)) else {
                return Ok(());
            };
            if merge.is_ripe(changes, store) {
                merge.install(changes, store)?;
                continue;
            }
            if is_new {
                readers.merges.push(&merge);
                readers.signal.raise();
            }
            self.merges.insert(tree, merge);
            return Ok(());
        }
    }
}

impl WriteSet {
    #[inline(never)]
    pub(super) fn seal(&mut self, tree: TreeId) -> Result<()> {
        let seq = self.view.seq;
        self.reshape(tree, |changes, readers, awaited| {
            let sealing = changes.begin_sealing(&readers.store, seq)?;
            readers.sealings.push(&sealing);
            readers.signal.raise();
            awaited.sealings.insert(tree, sealing);
            Ok(())
        })
    }

    pub(super) fn delete_range(&mut self, tree: TreeId, range: KeyRange) -> Result<()> {
        let seq = self.view.seq;
        self.reshape(tree, |changes, readers, _| changes.delete_range(&readers.store, seq, range))
    }

    /// Takes in what other threads have finished.
    pub(super) fn install_finished(&mut self) -> Result<()> {
        while let Some(tree) = self.chores.finished() {
            self.reshape(tree, |changes, readers, awaited| {
                if awaited.sealings.get(&tree).is_some_and(|sealing| sealing.is_done()) {
                    awaited.sealings.remove(&tree);
                }
                match changes.sealing.as_ref().is_some_and(|sealing| sealing.is_done()) {
                    true => changes.install_sealing(&readers.store),
                    false => Ok(()),
                }
            })?;
        }
        Ok(())
    }

    fn reshape(
        &mut self,
        tree: TreeId,
        change: impl FnOnce(&mut TreeChanges, &Readers, &mut Awaited) -> Result<()>,
    ) -> Result<()> {
        let changes = Arc::make_mut(&mut self.view.memtable).entry(tree);
        let changes = changes.or_insert_with(|| TreeChanges::new(&self.readers.store));
        let before = changes.memory_bytes();
        change(changes, &self.readers, &mut self.chores)?;
        self.chores.merge(tree, changes, &self.readers)?;
        self.bytes = (self.bytes + changes.memory_bytes()).saturating_sub(before);
        self.readers.store.rebalance();
        Ok(())
    }
}
