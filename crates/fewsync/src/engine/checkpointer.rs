//! Runs a checkpoint, and switches the root.

use std::sync::Arc;

use fewsync_disk::{SlotFile, SyncSite};
use fewsync_log::{Durability, Position};

use super::Engine;
use super::reclaim::Waste;
use super::retention::kept_from;
use crate::checkpoint::{Contents, Flush, Root};
use crate::ids::TreeId;
use crate::leaves::{Directory, LeafWriter, Leaves};
use crate::memtable::Layer;
use crate::read::{Base, Pin, View};
use crate::store::StoredTwice;
use crate::{ErrorKind, Result};

/// Free space at the end of the file is kept up to this share, since it would soon be wanted again.
const SLACK_PERCENT: u64 = 25;

const SEALINGS_PER_STEP: usize = 2;

/// Which commits the leaves of a new root hold.
#[derive(Clone, Copy)]
pub(super) enum Holding<'a> {
    /// Those of this state.
    All(&'a View),
    /// Those of the last root, and a part of the rest up to here.
    Part(Position),
    /// Those of the last root.
    Same,
}

/// Whoever holds it is the only one to change leaves or the root.
pub(super) struct Checkpointer {
    /// `None` if the database is read-only.
    pub(super) slots: Option<SlotFile>,
    pub(super) root: Root,
    /// What the durable root points to.
    pub(super) rooted: Contents,
    /// What a failed switch wrote. Its root may be the one on the device, so it is held too.
    perhaps_rooted: Vec<Contents>,
    /// What has been rewritten since then, and so what a root switch would free.
    pub(super) unrooted_bytes: u64,
    /// The leaves hold a part of the frozen memtable.
    pub(super) is_midway: bool,
    /// The key at which the flush of a tree paused.
    paused_at: Option<Vec<u8>>,
    pub(super) waste: Waste,
}

impl Checkpointer {
    pub(super) fn new(slots: Option<SlotFile>, root: Root, rooted: Contents) -> Self {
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
        let live_bytes: u64 =
            checkpointer.rooted.directory.values().map(|tree| tree.disk_bytes()).sum();
        let worth_a_switch = (live_bytes / 4).max(3 * self.budget.leaf_bytes());
        let is_cramped = |unrooted_bytes| {
            // On a full disk the next leaf must fit for certain, and it may be of twice the size.
            let (least, leaves) =
                if self.store().reserve.is_tight() { (1, 3) } else { (worth_a_switch, 1) };
            unrooted_bytes >= least && self.store().free_bytes() < leaves * self.budget.leaf_bytes()
        };
        while let Some(tree) = next_tree(&view) {
            self.flush_frozen(checkpointer, &mut writer, &view, tree, &is_cramped)?;
        }
        drop(writer);
        let directory = view.base.get().directory.clone();
        self.switch_root(checkpointer, directory, Holding::All(&view))?;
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
                let directory = view.base.get().directory.clone();
                self.switch_root(checkpointer, directory, Holding::Part(view.log_end))?;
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

    /// Makes `directory` what recovery begins from.
    pub(super) fn switch_root(
        &self,
        checkpointer: &mut Checkpointer,
        directory: Directory,
        holding: Holding<'_>,
    ) -> Result<()> {
        let store = self.store();
        let Some(slots) = &mut checkpointer.slots else { return self.state.lock().check() };
        let (mut root, mut schemas) =
            (checkpointer.root.clone(), Arc::clone(&checkpointer.rooted.schemas));
        match holding {
            Holding::All(view) => {
                (root.log_start, schemas) = (view.log_end, Contents::encode_schemas(&view.catalog));
                root.log_floor = root.log_floor.max(view.log_end);
            }
            Holding::Part(log_end) => root.log_floor = root.log_floor.max(log_end),
            Holding::Same => {}
        }
        root.feed_start = kept_from(&self.log, root.log_start, self.feed_bytes);
        let contents = Contents::write(store, directory, schemas, &mut root)?;

        store
            .sync(SyncSite("checkpoint.data"))
            .and_then(|()| self.log.commit_to(root.log_floor, Durability::Durable))
            .map_err(|error| self.fail(error.into()))?;
        if let Err(error) = slots.update(&root.encode(), SyncSite("checkpoint.root")) {
            if !slots.has_failed() {
                return Err(error.into());
            }
            checkpointer.perhaps_rooted.push(contents);
            return Err(self.fail(error.into()));
        }
        self.log.release(root.feed_start);
        self.state.lock().log_start = root.log_start;
        checkpointer.root = root;
        checkpointer.rooted = contents;
        checkpointer.unrooted_bytes = 0;
        store.reserve.look_again();
        if matches!(holding, Holding::Part(_)) { Ok(()) } else { self.trim(SLACK_PERCENT) }
    }

    /// Nothing depends on whether the file shrinks, but a failed sync is final.
    pub(super) fn trim(&self, slack_percent: u64) -> Result<()> {
        let trimmed = self.store().trim(slack_percent);
        self.store().note_free_bytes();
        match trimmed {
            Err(error) if error.kind() == ErrorKind::SyncFailed => Err(self.fail(error)),
            _ => {
                self.report(trimmed);
                Ok(())
            }
        }
    }

    /// Makes the leaves durable in the form that they have now. No checkpoint is midway.
    pub(super) fn root_current_leaves(&self, checkpointer: &mut Checkpointer) -> Result<()> {
        self.switch_root(checkpointer, self.base().directory.clone(), Holding::Same)
    }

    /// Verifies both copies of the directory, and the log that is kept.
    pub(crate) fn check_files(&self) -> Result<()> {
        self.checkpointer.lock().rooted.stored.as_ref().map_or(Ok(()), StoredTwice::verify)?;
        self.check_feed()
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
