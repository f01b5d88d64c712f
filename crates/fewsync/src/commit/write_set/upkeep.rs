//! Keeps the writer's memtable dense: full heads become layers, and layers are merged. The work is
//! left to the background, and the writer does it only when it cannot wait.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::WriteSet;
use crate::Result;
use crate::ids::TreeId;
use crate::lsm::memtable::{LayerMerge, Sealing, TreeChanges};
use crate::range::KeyRange;
use crate::version::Resources;

/// The tasks that the writer has handed out. A rollback may leave some that no longer apply.
#[derive(Default)]
pub(super) struct PendingTasks {
    sealings: BTreeMap<TreeId, Arc<Sealing>>,
    merges: BTreeMap<TreeId, Arc<LayerMerge>>,
}

impl PendingTasks {
    fn finished(&self) -> Option<TreeId> {
        let sealed = self.sealings.iter().find_map(|(tree, task)| task.is_done().then_some(*tree));
        sealed
            .or_else(|| self.merges.iter().find_map(|(tree, task)| task.is_done().then_some(*tree)))
    }

    /// Installs a tree's merges while they are ready, and hands out the next.
    fn merge(
        &mut self,
        tree: TreeId,
        changes: &mut TreeChanges,
        resources: &Resources,
    ) -> Result<()> {
        let (store, mut asked) = (&resources.store, self.merges.remove(&tree));
        loop {
            let is_new = asked.is_none();
            let Some(merge) = asked.take().or_else(|| LayerMerge::due(changes, store)) else {
                return Ok(());
            };
            if merge.is_ready(changes, store) {
                merge.install(changes, store)?;
                continue;
            }
            if is_new {
                resources.merges.push(&merge);
                resources.signal.raise();
            }
            self.merges.insert(tree, merge);
            return Ok(());
        }
    }
}

impl WriteSet {
    #[inline(never)]
    pub(super) fn seal(&mut self, tree: TreeId) -> Result<()> {
        let seq = self.version.seq;
        self.reshape(tree, |changes, resources, pending| {
            let sealing = changes.begin_sealing(&resources.store, seq)?;
            resources.sealings.push(&sealing);
            resources.signal.raise();
            pending.sealings.insert(tree, sealing);
            Ok(())
        })
    }

    pub(super) fn delete_range(&mut self, tree: TreeId, range: KeyRange) -> Result<()> {
        let seq = self.version.seq;
        self.reshape(tree, |changes, resources, _| {
            changes.delete_range(&resources.store, seq, range)
        })
    }

    /// Takes in what other threads have finished.
    pub(crate) fn install_finished(&mut self) -> Result<()> {
        while let Some(tree) = self.tasks.finished() {
            self.reshape(tree, |changes, resources, pending| {
                if pending.sealings.get(&tree).is_some_and(|sealing| sealing.is_done()) {
                    pending.sealings.remove(&tree);
                }
                match changes.sealing.as_ref().is_some_and(|sealing| sealing.is_done()) {
                    true => changes.install_sealing(&resources.store),
                    false => Ok(()),
                }
            })?;
        }
        Ok(())
    }

    /// Keeps the open transaction's part of the shared memtable from passing for an old snapshot's.
    pub(super) fn note_uncommitted(&self) {
        if self.base_catalog.is_none() {
            let bytes = self.bytes.saturating_sub(self.start.bytes);
            self.resources.uncommitted_bytes.store(bytes, Relaxed);
        }
    }

    pub(super) fn add_tree_if_new(&mut self, tree: TreeId) {
        if !self.version.memtable.contains_key(&tree) {
            let changes = TreeChanges::new(&self.resources.store);
            Arc::make_mut(&mut self.version.memtable).insert_mut(tree, changes);
        }
    }

    pub(super) fn reshape(
        &mut self,
        tree: TreeId,
        change: impl FnOnce(&mut TreeChanges, &Resources, &mut PendingTasks) -> Result<()>,
    ) -> Result<()> {
        self.add_tree_if_new(tree);
        let changes =
            Arc::make_mut(&mut self.version.memtable).get_mut(&tree).expect("it was added");
        let before = changes.memory_bytes();
        change(changes, &self.resources, &mut self.tasks)?;
        self.tasks.merge(tree, changes, &self.resources)?;
        self.bytes = (self.bytes + changes.memory_bytes()).saturating_sub(before);
        self.note_uncommitted();
        self.resources.store.rebalance();
        Ok(())
    }
}
