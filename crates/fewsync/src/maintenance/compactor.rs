//! Changes the form of the leaves outside a checkpoint, and never their content.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Parts;
use super::root_switch::RootFile;
use crate::Result;
use crate::ids::TreeId;
use crate::lsm::leaves::{Leaf, LeafWriter, superseded_bytes};
use crate::range::Direction;
use crate::store::{Destination, PAGE};

/// The right to change leaves. It exists only while no checkpoint is midway.
pub(super) struct Compactor<'a> {
    pub(super) parts: &'a Parts,
    pub(super) root: &'a mut RootFile,
    /// Whether long work should stop early, for a checkpoint or a close.
    pub(super) should_yield: &'a dyn Fn() -> bool,
    /// What it may do first. With less in a turn than a checkpoint does, it would never catch up with a busy writer.
    pub(super) turn_bytes: u64,
}

impl Compactor<'_> {
    /// Compacts `trees`, the last first and that one from `key` on, for one turn. It leaves
    /// in both what is still to do.
    pub(super) fn compact(&mut self, trees: &mut Vec<TreeId>, key: &mut Vec<u8>) -> Result<()> {
        let mut done_bytes = 0;
        while let Some(&tree) = trees.last() {
            let (next, bytes) = self.compact_from(tree, key)?;
            *key = next.unwrap_or_else(|| {
                trees.pop();
                Vec::new()
            });
            done_bytes += bytes;
            if done_bytes >= self.turn_bytes {
                break;
            }
        }
        Ok(())
    }

    /// Compacts the leaf that holds `key`, with its small neighbours. Gives the key after them, and the bytes that it rewrote.
    fn compact_from(&mut self, tree: TreeId, key: &[u8]) -> Result<(Option<Vec<u8>>, u64)> {
        let parts = self.parts;
        let Some(leaves) = parts.throttle.base().directory.get(&tree).cloned() else {
            return Ok((None, 0));
        };
        let (first, mut weight) = (leaves.entered_at(Some(key), Direction::Forward), 0);
        let fitting = leaves[first..].iter().take_while(|leaf| {
            weight += leaf.weight();
            weight <= parts.store().budget.leaf_bytes()
        });
        let group = first..first + fitting.count().max(1);
        let compression = parts.versions.newest().catalog.style(tree).compression;
        let is_compact = matches!(&leaves[group.clone()], [leaf]
            if matches!(&leaf.runs[..], [run] if run.tombstones == 0 && run.is_stored_as(compression)));
        let next = leaves.end_of(group.end - 1).map(<[u8]>::to_vec);
        let bytes = leaves[group.clone()].iter().map(|leaf| leaf.bytes()).sum();
        drop(leaves);
        if is_compact {
            return Ok((next, 0));
        }
        self.rewrite_leaves(tree, group).map(|()| (next, bytes))
    }

    /// Merges one leaf whose deltas have cost readers enough, and says whether there was one.
    pub(super) fn merge_hot_leaf(&mut self) -> Result<bool> {
        let has_hot_leaf = &self.parts.resources.has_hot_leaf;
        if !has_hot_leaf.swap(false, Relaxed) {
            return Ok(false);
        }
        let hot = self.parts.throttle.base().directory.iter().find_map(|(tree, leaves)| {
            let number = leaves.iter().position(|leaf| leaf.is_hot())?;
            leaves[number].cool();
            Some((*tree, number))
        });
        let Some((tree, number)) = hot else { return Ok(false) };
        has_hot_leaf.store(true, Relaxed);
        self.rewrite_leaves(tree, number..number + 1).map(|()| true)
    }

    /// Merges neighbouring leaves, or one, into bases.
    fn rewrite_leaves(&mut self, tree: TreeId, group: Range<usize>) -> Result<()> {
        let (parts, store) = (self.parts, self.parts.store());
        let old = Arc::clone(&parts.throttle.base().directory[&tree]);
        let mut writer = LeafWriter::new(store);
        writer.set_style(parts.resources.style(&parts.versions.newest().catalog, tree));
        let merged = writer.rewrite(&old[group.clone()])?;
        self.root.note_superseded(superseded_bytes(&old[group.clone()], &merged));
        parts
            .throttle
            .replace_leaves(tree, [&old[..group.start], &merged, &old[group.end..]].concat());
        drop(old);
        let worth_a_switch = (store.file.size() / 32).max(4 * store.budget.leaf_bytes());
        if self.root.superseded_bytes() > worth_a_switch {
            self.root.switch_to_current(parts)?;
        }
        Ok(())
    }

    /// Moves runs from the end of the file into holes, and says whether there were any to move.
    pub(super) fn shrink(&mut self) -> Result<bool> {
        let end = self.parts.store().packed_end();
        Ok(self.move_leaves(end + end / 8, Destination::Below)? > 0)
    }

    /// Moves what lies from the page `limit` on, until a checkpoint is due, and cuts off the file's
    /// free end. Gives roughly the bytes that were moved.
    pub(super) fn move_leaves(&mut self, limit: u64, destination: Destination) -> Result<u64> {
        let _span = tracing::info_span!("shrink", limit_bytes = limit * PAGE).entered();
        let (parts, mut moved_bytes) = (self.parts, 0);
        let trees = Vec::from_iter(parts.throttle.base().directory.keys().copied());
        for tree in trees {
            let (mut leaves, before) =
                (parts.throttle.base().directory[&tree].to_vec(), moved_bytes);
            for leaf in &mut leaves {
                if moved_bytes > self.turn_bytes && (self.should_yield)() {
                    break;
                }
                let mut runs = leaf.runs.clone();
                for run in &mut runs {
                    if let Some(moved) = run.moved(limit, destination)? {
                        moved_bytes += moved.disk_bytes();
                        *run = moved;
                    }
                }
                if !runs.iter().zip(&leaf.runs).all(|(new, old)| Arc::ptr_eq(new, old)) {
                    *leaf = Leaf::new(&leaf.start, runs, leaf.patience);
                }
            }
            if moved_bytes > before {
                self.root.note_superseded(moved_bytes - before);
                parts.throttle.replace_leaves(tree, leaves);
            }
        }
        // A switch writes the directory to the lowest hole that has room for it.
        let contents = self.root.contents();
        if contents.spaces().any(|it| it.end() > limit && parts.store().has_hole_before(it)) {
            moved_bytes += contents.stored_bytes();
            self.root.restart_chain();
        }
        self.root.switch_if_changed(parts)?;
        parts.disk.trim(0).map(|()| moved_bytes)
    }
}
