//! Moves a frozen memtable into the leaves.

use std::sync::Arc;

use super::Parts;
use super::root_switch::{Holding, RootFile};
use crate::Result;
use crate::ids::TreeId;
use crate::lsm::Flush;
use crate::lsm::leaves::{Directory, LeafWriter, Leaves};
use crate::store::Store;
use crate::version::{Base, PinnedVersion, Version};

const SEALINGS_PER_STEP: usize = 2;

/// How far a checkpoint has come. It lasts from one try to the next.
#[derive(Default)]
pub(super) struct Checkpointer {
    /// The leaves hold a part of the frozen memtable.
    is_midway: bool,
    /// The key at which the flush of a tree paused.
    paused_at: Option<Vec<u8>>,
    /// About what the last checkpoint wrote.
    last_bytes: u64,
}

/// One try at a checkpoint.
struct Attempt<'a> {
    parts: &'a Parts,
    root: &'a mut RootFile,
    version: &'a Version,
    writer: LeafWriter,
    /// A root switch on the way pays once it would free this much.
    worth_a_switch: u64,
    written_bytes: u64,
}

impl Checkpointer {
    /// Whether the leaves must be left alone until the checkpoint has ended.
    pub(super) fn is_midway(&self) -> bool {
        self.is_midway
    }

    pub(super) fn last_bytes(&self) -> u64 {
        self.last_bytes
    }

    /// Makes `version` durable in the leaves. If it fails, a later call goes on from where it stopped.
    pub(super) fn run(
        &mut self,
        parts: &Parts,
        root: &mut RootFile,
        version: Version,
    ) -> Result<()> {
        self.is_midway = true;
        let store = parts.store();
        // On a full disk, the pages of a reader that has ended may be the only room.
        parts.look_for_ended_leases();
        let live_bytes: u64 = root.directory().values().map(|tree| tree.disk_bytes()).sum();
        let worth_a_switch = (live_bytes / 4).max(3 * store.budget.leaf_bytes());
        let writer = LeafWriter::new(store);
        let mut attempt =
            Attempt { parts, root, version: &version, writer, worth_a_switch, written_bytes: 0 };
        while let Some(tree) = next_tree(&version) {
            attempt.flush_tree(tree, &mut self.paused_at)?;
        }
        // A drop supersedes any amount, and writes nothing.
        self.last_bytes = attempt.written_bytes.min(4 * store.budget.log_bytes());
        drop(attempt);
        root.switch(parts, version.base.get().directory.clone(), Holding::All(&version))?;
        self.is_midway = false;
        // The version that snapshots get may still be one that holds the frozen memtable.
        parts.versions.publish(PinnedVersion::new(&parts.resources, version.clone()));
        parts.versions.older().iter().for_each(|pin| pin.catch_up_with(&version));
        store.rebalance();
        Ok(())
    }
}

impl Attempt<'_> {
    /// Where the file would otherwise grow by much, it switches the root on the way, which frees the
    /// runs that it has rewritten. The log then stays. Replaying that over leaves that have a part
    /// of it gives the same state, since replay reads nothing but the log and the catalog.
    fn flush_tree(&mut self, tree: TreeId, paused_at: &mut Option<Vec<u8>>) -> Result<()> {
        let Self { parts, version, worth_a_switch, .. } = *self;
        let (store, seq) = (parts.store(), version.seq);
        let changes = version.base.get().frozen[&tree].clone();
        let (bytes, layers) = (changes.memory_bytes(), changes.to_layers(store, seq)?);
        self.writer.set_style(parts.resources.style(&version.catalog, tree));
        loop {
            if tree != TreeId::CATALOG
                && needs_room(store, self.root.superseded_bytes(), worth_a_switch)
            {
                let directory = version.base.get().directory.clone();
                self.root.switch(parts, directory, Holding::Part(version))?;
                parts.versions.publish(PinnedVersion::new(&parts.resources, version.clone()));
            }
            let mut base = Base::clone(&version.base.get());
            let (earlier, mut superseded) = (self.root.superseded_bytes(), 0);
            let pauses = &mut |bytes| {
                superseded += bytes;
                needs_room(store, earlier + superseded, worth_a_switch)
            };
            let progress = &mut |bytes| between_steps(parts, bytes);
            let flushed =
                Flush { writer: &mut self.writer, layers: &layers, seq, progress, pauses }
                    .run(base.directory.get(&tree), paused_at.as_deref().unwrap_or_default())?;
            Leaves::set(&mut base.directory, tree, flushed.leaves);
            self.root.note_superseded(superseded);
            self.written_bytes += superseded;
            *paused_at = flushed.rest;
            if paused_at.is_none() {
                base.frozen.remove_mut(&tree);
                drop((version.base.replace(base), changes, layers));
                parts.throttle.advance(0, bytes);
                self.written_bytes += bytes as u64;
                return Ok(());
            }
            drop(version.base.replace(base));
        }
    }
}

/// Whether free space has run out, and a root switch would give enough back.
fn needs_room(store: &Store, superseded_bytes: u64, worth_a_switch: u64) -> bool {
    // On a full disk the next leaf must fit for certain, and it may be of twice the size.
    let (least, leaves) = if store.reserve.is_tight() { (1, 3) } else { (worth_a_switch, 1) };
    superseded_bytes >= least && store.free_bytes() < leaves * store.budget.leaf_bytes()
}

/// Lets writers go a little further, and does some of the work that they have left.
fn between_steps(parts: &Parts, done_bytes: u64) {
    let lags = parts.throttle.advance(done_bytes, 0);
    if !lags {
        // A few at most, or a busy writer could keep the checkpoint from going on.
        for _ in 0..SEALINGS_PER_STEP {
            parts.resources.sealings.run_one(parts.store());
        }
    }
    parts.resources.merges.run_one(parts.store());
}

/// The catalog comes last, because replay needs the schemas and the staged transactions as they
/// were where the log starts.
fn next_tree(version: &Version) -> Option<TreeId> {
    let base = version.base.get();
    let mut trees = base.frozen.keys().copied();
    let first = trees.next()?;
    Some(if first == TreeId::CATALOG { trees.next().unwrap_or(first) } else { first })
}

/// Writes the catalog's changes in the active memtable of `version` to `directory`, in one go.
pub(super) fn flush_catalog(
    store: &Arc<Store>,
    directory: &mut Directory,
    version: &Version,
) -> Result<()> {
    let (writer, seq) = (&mut LeafWriter::new(store), version.seq);
    let Some(changes) = version.memtable.get(&TreeId::CATALOG) else { return Ok(()) };
    let layers = &changes.to_layers(store, seq)?;
    let mut flush = Flush { writer, layers, seq, progress: &mut |_| {}, pauses: &mut |_| false };
    let flushed = flush.run(directory.get(&TreeId::CATALOG), &[])?;
    Leaves::set(directory, TreeId::CATALOG, flushed.leaves);
    Ok(())
}
