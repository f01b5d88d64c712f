//! Runs a checkpoint, and switches the root.

use std::sync::Arc;

use fewsync_disk::{PAGE_BYTES, SlotFile, SyncSite};
use fewsync_log::{Durability, Position};

use super::Engine;
use crate::Result;
use crate::checkpoint::{Directory, Flush, LeafWriter, Leaves, Root, encode_directory};
use crate::ids::{Seq, TreeId};
use crate::memtable::TreeChanges;
use crate::read::{Base, Pin, View};
use crate::store::{Space, StoredBytes};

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
    pub(super) perhaps_rooted: Vec<(Directory, StoredBytes)>,
    /// Leaves that were merged for readers since then, whose old runs a root switch would free.
    pub(super) unrooted_bytes: u64,
}

impl Engine {
    /// Moves the frozen memtable into the leaves. If it fails, a later call goes on from the tree
    /// at which it stopped.
    pub(super) fn run_checkpoint(
        &self,
        checkpointer: &mut Checkpointer,
        view: View,
        log_end: Position,
    ) -> Result<()> {
        let mut writer = LeafWriter::new(self.store());
        loop {
            let mut base = Base::clone(&view.base.get());
            let Some((tree, changes)) = base.frozen.pop_first() else { break };
            let bytes = changes.memory_bytes();
            writer.set_filters(view.catalog.wants_filters(tree));
            let mut progress = |bytes: u64| {
                let mut lags = false;
                self.update_job(|job| {
                    job.done_bytes += bytes as usize;
                    lags = job.lags;
                });
                // A few at most, or a busy writer could keep the checkpoint from going on.
                for _ in (0..SEALINGS_PER_STEP).filter(|_| !lags) {
                    self.readers.sealings.run_one(self.store());
                }
                self.readers.merges.run_one(self.store());
            };
            self.flush_tree(
                &mut writer,
                &mut base.directory,
                (tree, &changes),
                view.seq,
                &mut progress,
            )?;
            drop((view.base.replace(base), changes));
            self.update_job(|job| job.freed_bytes += bytes);
        }
        drop(writer);
        self.switch_root(checkpointer, view.base.get().directory.clone(), log_end)?;
        // The view that snapshots get may still be one that holds the frozen memtable.
        self.publish(Pin::new(&self.readers, view));
        self.store().rebalance();
        let mut state = self.state.lock();
        state.job = None;
        state.checkpoints += 1;
        Ok(())
    }

    pub(super) fn flush_tree(
        &self,
        writer: &mut LeafWriter,
        directory: &mut Directory,
        (tree, changes): (TreeId, &TreeChanges),
        seq: Seq,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        let layers = &changes.to_layers(self.store(), seq)?;
        let leaves = Flush { writer, layers, seq, progress }.run(directory.get(&tree))?;
        Leaves::set(directory, tree, leaves);
        Ok(())
    }

    /// Makes `directory`, which holds every commit before `log_start`, what recovery begins from.
    pub(super) fn switch_root(
        &self,
        checkpointer: &mut Checkpointer,
        directory: Directory,
        log_start: Position,
    ) -> Result<()> {
        let store = self.store();
        let Some(slots) = &mut checkpointer.slots else { return self.state.lock().check() };
        let encoded = encode_directory(&directory);
        let mut space = Space::new(store);
        space.reserve_whole(encoded.len().div_ceil(PAGE_BYTES) as u64)?;
        let stored = StoredBytes::write(space, &encoded)?;
        let mut root = Root { log_start, directory: Vec::new(), ..checkpointer.root };
        stored.encode(&mut root.directory);

        let switched = store
            .file
            .sync(SyncSite("checkpoint.data"))
            .and_then(|()| self.log.commit_to(log_start, Durability::Durable))
            .and_then(|()| slots.update(&root.encode(), SyncSite("checkpoint.root")));
        if let Err(error) = switched {
            checkpointer.perhaps_rooted.push((directory, stored));
            return Err(self.fail(error.into()));
        }
        checkpointer.root = root;
        checkpointer.rooted = (directory, Some(stored));
        checkpointer.unrooted_bytes = 0;
        self.log.release(log_start);
        // The checkpoint stands whether or not the file shrinks.
        let _ = store.trim(SLACK_PERCENT);
        Ok(())
    }

    /// Makes the leaves that were merged for readers durable. No checkpoint is half done.
    pub(super) fn root_current_leaves(
        self: &Arc<Self>,
        checkpointer: &mut Checkpointer,
        base: &Base,
    ) -> Result<()> {
        self.switch_root(checkpointer, base.directory.clone(), checkpointer.root.log_start)
    }

    fn update_job(&self, update: impl FnOnce(&mut super::pacing::Job)) {
        self.state.lock().job.as_mut().map(update);
        self.progressed.notify_all();
    }
}
