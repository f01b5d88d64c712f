//! Runs a checkpoint, and switches the root.

use std::sync::Arc;

use fewsync_disk::{PAGE_BYTES, SlotFile, SyncSite};
use fewsync_log::{Durability, Position};

use super::Engine;
use super::reclaim::Waste;
use crate::Result;
use crate::checkpoint::{Directory, Flush, LeafWriter, Leaves, Root, encode_directory};
use crate::feed::kept_from;
use crate::ids::TreeId;
use crate::memtable::Layer;
use crate::read::{Base, Pin, View};
use crate::store::{Layout, Space, StoredBytes};

/// Free space at the end of the file is kept up to this share, since it would soon be wanted again.
const SLACK_PERCENT: u64 = 25;

const SEALINGS_PER_STEP: usize = 2;

/// Whoever holds it is the only one to change leaves or the root.
pub(super) struct Checkpointer {
    /// `None` if the database is read-only.
    pub(super) slots: Option<SlotFile>,
    pub(super) root: Root,
    /// What the durable root points to. Holding it keeps its pages from being reused.
    pub(super) rooted: (Directory, Option<StoredBytes>),
    /// What a failed switch wrote. Its root may be the one on the device, so it is held too.
    perhaps_rooted: Vec<(Directory, StoredBytes)>,
    /// What has been rewritten since then, and so what a root switch would free.
    pub(super) unrooted_bytes: u64,
    /// The leaves hold a part of the frozen memtable.
    pub(super) is_midway: bool,
    /// The key at which the flush of a tree paused.
    paused_at: Option<Vec<u8>>,
    pub(super) waste: Waste,
}

impl Checkpointer {
    pub(super) fn new(
        slots: Option<SlotFile>,
        root: Root,
        rooted: (Directory, Option<StoredBytes>),
    ) -> Self {
        let (perhaps_rooted, unrooted_bytes, is_midway, paused_at, waste) = Default::default();
        Self { slots, root, rooted, perhaps_rooted, unrooted_bytes, is_midway, paused_at, waste }
    }
}

impl Engine {
    /// Moves the frozen memtable into the leaves. If it fails, a later call goes on from the tree
    /// at which it stopped.
    pub(super) fn run_checkpoint(&self, checkpointer: &mut Checkpointer, view: View) -> Result<()> {
        let _span = tracing::info_span!("checkpoint", log_end = view.log_end.get()).entered();
        checkpointer.is_midway = true;
        let mut writer = LeafWriter::new(self.store());
        let live_bytes: u64 = checkpointer.rooted.0.values().map(|tree| tree.disk_bytes()).sum();
        let worth_a_switch = (live_bytes / 4).max(3 * self.budget.leaf_bytes());
        let is_cramped = |unrooted_bytes| {
            unrooted_bytes >= worth_a_switch && self.store().free_bytes() < self.budget.leaf_bytes()
        };
        while let Some(tree) = next_tree(&view) {
            self.flush_frozen(checkpointer, &mut writer, &view, tree, &is_cramped)?;
        }
        drop(writer);
        let directory = view.base.get().directory.clone();
        self.switch_root(checkpointer, directory, view.log_end, view.log_end)?;
        checkpointer.is_midway = false;
        // The view that snapshots get may still be one that holds the frozen memtable.
        self.publish(Pin::new(&self.readers, view));
        self.store().rebalance();
        checkpointer.waste.note_checkpoint(self.store());
        let mut state = self.state.lock();
        state.job = None;
        state.checkpoints += 1;
        drop(state);
        self.trace_stats();
        Ok(())
    }

    /// Flushes one tree. Where the file would otherwise grow by much, it switches the root on the
    /// way, which frees the runs that it has rewritten. The log then stays, and replaying it over
    /// leaves that have a part of it gives the same state, since no operation reads.
    fn flush_frozen(
        &self,
        checkpointer: &mut Checkpointer,
        writer: &mut LeafWriter,
        view: &View,
        tree: TreeId,
        is_cramped: &dyn Fn(u64) -> bool,
    ) -> Result<()> {
        let (store, seq) = (self.store(), view.seq);
        let changes = view.base.get().frozen[&tree].clone();
        let (bytes, layers) = (changes.memory_bytes(), changes.to_layers(store, seq)?);
        writer.set_style(view.catalog.style(tree));
        loop {
            if tree != TreeId::CATALOG && is_cramped(checkpointer.unrooted_bytes) {
                let (directory, start) =
                    (view.base.get().directory.clone(), checkpointer.root.log_start);
                self.switch_root(checkpointer, directory, start, view.log_end)?;
                self.publish(Pin::new(&self.readers, view.clone()));
            }
            let (mut base, mut unrooted) =
                (Base::clone(&view.base.get()), checkpointer.unrooted_bytes);
            let pauses = &mut |superseded| {
                unrooted += superseded;
                is_cramped(unrooted)
            };
            let progress = &mut |bytes| self.between_steps(bytes);
            let from = checkpointer.paused_at.as_deref().unwrap_or_default();
            let flushed = Flush { writer, layers: &layers, seq, progress, pauses }
                .run(base.directory.get(&tree), from)?;
            Leaves::set(&mut base.directory, tree, flushed.leaves);
            (checkpointer.unrooted_bytes, checkpointer.paused_at) = (unrooted, flushed.rest);
            if checkpointer.paused_at.is_none() {
                base.frozen.remove(&tree);
                drop((view.base.replace(base), changes, layers));
                self.update_job(|job| job.freed_bytes += bytes);
                return Ok(());
            }
            drop(view.base.replace(base));
        }
    }

    fn between_steps(&self, done_bytes: u64) {
        let mut lags = false;
        self.update_job(|job| {
            job.done_bytes += done_bytes as usize;
            lags = job.lags;
        });
        // A few at most, or a busy writer could keep the checkpoint from going on.
        for _ in (0..SEALINGS_PER_STEP).filter(|_| !lags) {
            self.readers.sealings.run_one(self.store());
        }
        self.readers.merges.run_one(self.store());
    }

    /// Flushes the catalog's layers in one go.
    pub(super) fn flush_catalog(
        &self,
        directory: &mut Directory,
        layers: &[Arc<Layer>],
        view: &View,
    ) -> Result<()> {
        let (writer, seq) = (&mut LeafWriter::new(self.store()), view.seq);
        let mut flush =
            Flush { writer, layers, seq, progress: &mut |_| {}, pauses: &mut |_| false };
        let flushed = flush.run(directory.get(&TreeId::CATALOG), &[])?;
        Leaves::set(directory, TreeId::CATALOG, flushed.leaves);
        Ok(())
    }

    /// Makes `directory` what recovery begins from. It holds every commit before `log_start`, and
    /// nothing of those from `log_floor` on.
    pub(super) fn switch_root(
        &self,
        checkpointer: &mut Checkpointer,
        directory: Directory,
        log_start: Position,
        log_floor: Position,
    ) -> Result<()> {
        let store = self.store();
        let Some(slots) = &mut checkpointer.slots else { return self.state.lock().check() };
        let encoded = encode_directory(&directory, &mut Layout::Actual);
        let mut space = Space::new(store);
        space.reserve_whole(encoded.len().div_ceil(PAGE_BYTES) as u64)?;
        let stored = StoredBytes::write(space, &encoded)?;
        let mut root = Root {
            log_start,
            log_floor: log_floor.max(checkpointer.root.log_floor),
            feed_start: kept_from(&self.log, log_start, self.feed_bytes),
            directory: Vec::new(),
            ..checkpointer.root
        };
        stored.encode(&mut Layout::Actual, &mut root.directory);

        let switched = store
            .file
            .sync(SyncSite("checkpoint.data"))
            .and_then(|()| self.log.commit_to(root.log_floor, Durability::Durable))
            .and_then(|()| slots.update(&root.encode(), SyncSite("checkpoint.root")));
        if let Err(error) = switched {
            checkpointer.perhaps_rooted.push((directory, stored));
            return Err(self.fail(error.into()));
        }
        self.log.release(root.feed_start);
        self.state.lock().log_start = log_start;
        checkpointer.root = root;
        checkpointer.rooted = (directory, Some(stored));
        checkpointer.unrooted_bytes = 0;
        if log_start == log_floor {
            // The checkpoint stands whether or not the file shrinks.
            let _ = store.trim(SLACK_PERCENT);
        }
        Ok(())
    }

    /// Makes the leaves durable in the form that they have now. No checkpoint is midway.
    pub(super) fn root_current_leaves(&self, checkpointer: &mut Checkpointer) -> Result<()> {
        let (directory, start) = (self.base().directory.clone(), checkpointer.root.log_start);
        self.switch_root(checkpointer, directory, start, start)
    }

    fn update_job(&self, update: impl FnOnce(&mut super::pacing::Job)) {
        self.state.lock().job.as_mut().map(update);
        self.announce_progress();
    }
}

/// The catalog comes last, because replaying needs the schemas as they were where the log starts.
fn next_tree(view: &View) -> Option<TreeId> {
    let base = view.base.get();
    let mut trees = base.frozen.keys().copied();
    trees.clone().find(|tree| *tree != TreeId::CATALOG).or_else(|| trees.next())
}
