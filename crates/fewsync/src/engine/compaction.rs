//! Changes the form of the leaves outside a checkpoint, and never their content.

use std::ops::Range;
use std::sync::Arc;

use super::Engine;
use super::checkpointer::Checkpointer;
use crate::Result;
use crate::ids::TreeId;
use crate::leaves::{Leaf, LeafWriter, Leaves, superseded_bytes};
use crate::range::Direction;
use crate::read::Base;
use crate::store::{Destination, PAGE};

/// A file that is this close to having no holes is packed.
const PACKED_SLACK_PAGES: u64 = 16;

impl Engine {
    /// Merges every leaf, packs the data file, and removes the log's spare files.
    pub(crate) fn compact(self: &Arc<Self>) -> Result<()> {
        let _span = tracing::info_span!("compact").entered();
        self.checkpoint()?;
        // This comes first too, since the merges may need the room.
        self.log.shrink()?;
        let trees: Vec<_> = self.base().directory.keys().copied().collect();
        for tree in trees {
            let mut next = Some(Vec::new());
            while let Some(key) = next {
                next = self.between_checkpoints(|own| self.compact_from(own, tree, &key))?;
            }
        }
        self.between_checkpoints(|checkpointer| self.root_if_changed(checkpointer))?;
        self.pack(Destination::Below)?;
        // What is left may be larger than all the holes before it.
        let store = self.store();
        if store.free_bytes() > store.file.size() / 16 + PACKED_SLACK_PAGES * PAGE
            && self.pinned_disk_bytes() == 0
        {
            self.pack(Destination::End)?;
            self.pack(Destination::Below)?;
        }
        self.fit_reserve();
        Ok(self.log.shrink()?)
    }

    pub(super) fn pack(self: &Arc<Self>, destination: Destination) -> Result<()> {
        // Busy writers could go on making holes for ever.
        let mut allowance = 2 * self.store().file.size();
        loop {
            let limit = || self.store().packed_end() + PACKED_SLACK_PAGES;
            let moved =
                self.between_checkpoints(|own| self.move_leaves(own, limit(), destination))?;
            allowance = allowance.saturating_sub(moved);
            if moved == 0 || allowance == 0 || destination == Destination::End {
                return Ok(());
            }
        }
    }

    fn between_checkpoints<T>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Checkpointer) -> Result<T>,
    ) -> Result<T> {
        loop {
            let mut checkpointer = self.checkpointer.lock();
            self.state.lock().check()?;
            if !checkpointer.is_midway {
                let done = work(&mut checkpointer);
                self.checkpointer.unlock_fair(checkpointer);
                return done;
            }
            drop(checkpointer);
            self.checkpoint()?;
        }
    }

    /// Compacts the leaf that holds `key`, with its small neighbours. Gives the key after them.
    fn compact_from(
        &self,
        checkpointer: &mut Checkpointer,
        tree: TreeId,
        key: &[u8],
    ) -> Result<Option<Vec<u8>>> {
        let Some(leaves) = self.base().directory.get(&tree).cloned() else { return Ok(None) };
        let (first, mut weight) = (leaves.entered_at(Some(key), Direction::Forward), 0);
        let fitting = leaves[first..].iter().take_while(|leaf| {
            weight += leaf.weight();
            weight <= self.budget.leaf_bytes()
        });
        let group = first..first + fitting.count().max(1);
        let compression = self.newest().catalog.style(tree).compression;
        let is_compact = matches!(&leaves[group.clone()], [leaf]
            if matches!(&leaf.runs[..], [run] if run.tombstones == 0 && run.is_stored_as(compression)));
        let next = leaves.end_of(group.end - 1).map(<[u8]>::to_vec);
        drop(leaves);
        if !is_compact {
            self.rewrite_leaves(checkpointer, tree, group)?;
        }
        Ok(next)
    }

    /// Merges neighbouring leaves, or one, into bases.
    pub(super) fn rewrite_leaves(
        &self,
        checkpointer: &mut Checkpointer,
        tree: TreeId,
        group: Range<usize>,
    ) -> Result<()> {
        let old = Arc::clone(&self.base().directory[&tree]);
        let mut writer = LeafWriter::new(self.store());
        writer.set_style(self.newest().catalog.style(tree));
        let merged = writer.rewrite(&old[group.clone()])?;
        checkpointer.unrooted_bytes += superseded_bytes(&old[group.clone()], &merged);
        self.replace_leaves(tree, [&old[..group.start], &merged, &old[group.end..]].concat());
        drop(old);
        let worth_a_switch = (self.store().file.size() / 32).max(4 * self.budget.leaf_bytes());
        if checkpointer.unrooted_bytes > worth_a_switch {
            self.root_current_leaves(checkpointer)?;
        }
        Ok(())
    }

    pub(super) fn replace_leaves(&self, tree: TreeId, leaves: Vec<Arc<Leaf>>) {
        // A freeze may have made a new base meanwhile. It has the same leaves.
        let state = self.state.lock();
        let mut base = Base::clone(&state.base.get());
        Leaves::set(&mut base.directory, tree, leaves);
        let replaced = state.base.replace(base);
        drop((state, replaced));
    }

    pub(super) fn root_if_changed(&self, checkpointer: &mut Checkpointer) -> Result<()> {
        if checkpointer.unrooted_bytes > 0 {
            self.root_current_leaves(checkpointer)
        } else {
            Ok(())
        }
    }
}
