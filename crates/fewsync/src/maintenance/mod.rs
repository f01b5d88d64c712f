//! Everything that changes the leaves or the root: checkpoints, compaction, and giving space back.
//!
//! One lock lets one such piece of work run at a time. None of them needs the write lock, so a
//! writer may wait for them while it holds that.

mod checkpointer;
mod compactor;
mod contents;
mod disk_full;
mod failure;
mod old_versions;
mod patch;
mod readers;
mod reclaim;
mod root;
mod root_switch;
mod throttle;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use fewsync_disk::sync::FairMutex;
use fewsync_log::Log;

pub(crate) use contents::Contents;
pub(crate) use disk_full::{DiskSpace, Promise};
pub(crate) use failure::Failures;
pub(crate) use root::{Feature, ROOT_FORMAT, Root, Stage};
pub(crate) use root_switch::{RootFile, kept_from};
pub(crate) use throttle::{Admission, Backlog, Progress, Throttle};

use crate::Result;
use crate::lsm::leaves::Directory;
use crate::store::{Destination, PAGE, Store};
use crate::version::{Resources, Version, Versions};
use checkpointer::Checkpointer;
use compactor::Compactor;
use reclaim::Reclaimer;
use root_switch::Holding;

/// A file that is this close to having no holes is packed.
const PACKED_SLACK_PAGES: u64 = 16;

/// Packing gives up on the holes that this many checkpoints go on making beside it.
const PACKING_CHECKPOINTS: u64 = 16;

/// The parts that both commits and maintenance use. Each guards its own state.
#[derive(Clone)]
pub(crate) struct Parts {
    /// First, so that it closes while the store still holds the directory's lock.
    pub(crate) log: Arc<Log>,
    pub(crate) disk: Arc<DiskSpace>,
    pub(crate) resources: Arc<Resources>,
    pub(crate) versions: Arc<Versions>,
    pub(crate) throttle: Arc<Throttle>,
    pub(crate) failures: Arc<Failures>,
}

impl Parts {
    pub(crate) fn store(&self) -> &Arc<Store> {
        &self.resources.store
    }
}

pub(crate) struct Maintenance {
    parts: Parts,
    work: FairMutex<Work>,
    /// Whether a thread calls [`step`](Self::step). Otherwise whoever waits for a checkpoint runs it.
    has_thread: AtomicBool,
    is_stopping: AtomicBool,
    /// For each [`Feature`], whether the durable root is known to name it.
    enabled: [AtomicBool; 2],
    spilled_snapshots: AtomicU64,
    after_checkpoint: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

/// What the maintenance lock guards.
struct Work {
    root: RootFile,
    checkpointer: Checkpointer,
    reclaimer: Reclaimer,
    /// Whether this is a good time for work that only saves space.
    is_quiet: bool,
}

impl Maintenance {
    pub(crate) fn new(parts: Parts, root: RootFile) -> Self {
        let enabled = [root.root().uses_staging.into(), root.root().uses_table_extensions.into()];
        let (checkpointer, reclaimer) = (Checkpointer::default(), Reclaimer::default());
        Self {
            parts,
            work: FairMutex::new(Work { root, checkpointer, reclaimer, is_quiet: false }),
            has_thread: false.into(),
            is_stopping: false.into(),
            enabled,
            spilled_snapshots: 0.into(),
            after_checkpoint: OnceLock::new(),
        }
    }

    pub(crate) fn parts(&self) -> &Parts {
        &self.parts
    }

    /// Has `report` called at the end of each checkpoint, within its span.
    pub(crate) fn report_checkpoints(&self, report: impl Fn() + Send + Sync + 'static) {
        assert!(self.after_checkpoint.set(Box::new(report)).is_ok(), "it is set once");
    }

    pub(crate) fn has_thread(&self) -> bool {
        self.has_thread.load(Acquire)
    }

    pub(crate) fn set_has_thread(&self, has_thread: bool) {
        self.has_thread.store(has_thread, Release);
        self.parts.throttle.wake_all();
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.is_stopping.load(Acquire)
    }

    /// Asks the thread to end.
    pub(crate) fn stop(&self) {
        self.is_stopping.store(true, Release);
        self.parts.resources.signal.raise();
    }

    /// Does the most urgent piece of work, and says whether there was any. `is_quiet` is news of how
    /// busy the writers are, if there is any. `freeze` tries to start a checkpoint, and says whether it did.
    pub(crate) fn step(&self, is_quiet: Option<bool>, freeze: &dyn Fn() -> bool) -> Result<bool> {
        if is_quiet.is_some() {
            self.parts.look_for_ended_leases();
        }
        let mut work = self.work.lock();
        work.is_quiet = is_quiet.unwrap_or(work.is_quiet);
        let stepped = self.step_holding(&mut work, freeze);
        // The thread comes straight back, and would keep a compaction out.
        self.work.unlock_fair(work);
        stepped
    }

    fn step_holding(&self, work: &mut Work, freeze: &dyn Fn() -> bool) -> Result<bool> {
        let (parts, store) = (&self.parts, self.parts.store());
        if !parts.throttle.may_work() {
            return Ok(false);
        }
        // A spill that fails leaves the snapshot as it was, and must not keep checkpoints waiting.
        let spilled = old_versions::spill_oldest(parts, &self.spilled_snapshots);
        let has_spilled = parts.failures.report(spilled) == Some(true);
        if let Some(version) = parts.throttle.job() {
            return self.checkpoint(work, version).map(|()| true);
        } else if has_spilled {
            return Ok(true);
        }
        let resources = &parts.resources;
        if resources.sealings.run_one(store) || resources.merges.run_one(store) {
            return Ok(true);
        }
        if resources.memtable_is_hot() {
            parts.throttle.request_checkpoint();
        }
        if parts.throttle.is_requested() && freeze() {
            return Ok(true);
        }
        let should_yield = &|| self.should_yield();
        let mut compactor = Compactor { parts, root: &mut work.root, should_yield, turn_bytes: 0 };
        if compactor.merge_hot_leaf()? {
            return Ok(true);
        }
        let is_quiet = std::mem::take(&mut work.is_quiet);
        if is_quiet && work.reclaimer.deletes_are_worth_a_checkpoint(parts)? {
            return Ok(freeze());
        }
        work.reclaimer.shrink_if_due(&mut compactor, is_quiet)
    }

    fn checkpoint(&self, work: &mut Work, version: Version) -> Result<()> {
        let _span = tracing::info_span!("checkpoint", log_end = version.log_end.get()).entered();
        let done = work.checkpointer.run(&self.parts, &mut work.root, version);
        done.inspect_err(|error| self.parts.throttle.fail_job(error.clone()))?;
        work.reclaimer.note_checkpoint(self.parts.store());
        self.parts.throttle.finish_job();
        if let Some(report) = self.after_checkpoint.get() {
            report();
        }
        Ok(())
    }

    fn should_yield(&self) -> bool {
        self.has_thread() && (self.is_stopping() || !self.parts.throttle.is_idle())
    }

    /// Returns once the checkpoint has got further than `seen`. One that had failed is tried again,
    /// and the caller gets the error if it fails again.
    pub(crate) fn await_progress(&self, seen: Progress) -> Result<()> {
        let seen = self.parts.throttle.retry_job(seen)?;
        if self.has_thread() {
            return self.parts.throttle.wait(seen);
        }
        self.step(None, &|| false).map(drop)
    }

    /// Returns once `count` checkpoints have ended since the opening.
    pub(crate) fn await_checkpoints(&self, count: u64) -> Result<()> {
        while let Some(seen) = self.parts.throttle.progress_toward(count) {
            self.await_progress(seen)?;
        }
        Ok(())
    }

    /// Returns once the checkpoint that is asked for, if any, has ended.
    pub(crate) fn await_checkpoint(&self) -> Result<()> {
        self.await_checkpoints(self.parts.throttle.checkpoints_once_idle())
    }

    /// Runs `compact` at a moment when no checkpoint is midway.
    fn with_compactor<T>(
        &self,
        compact: impl FnOnce(&mut Compactor<'_>) -> Result<T>,
    ) -> Result<T> {
        loop {
            let mut work = self.work.lock();
            self.parts.throttle.check()?;
            if !work.checkpointer.is_midway() {
                let turn_bytes = work.checkpointer.last_bytes();
                let should_yield = &|| self.should_yield();
                let done = compact(&mut Compactor {
                    parts: &self.parts,
                    root: &mut work.root,
                    should_yield,
                    turn_bytes,
                });
                self.work.unlock_fair(work);
                return done;
            }
            drop(work);
            self.await_checkpoint()?;
        }
    }

    /// Merges every leaf, packs the data file, and removes the log's spare files.
    pub(crate) fn compact(&self) -> Result<()> {
        let (parts, store) = (&self.parts, self.parts.store());
        // These come first too, since the merges may need the room.
        parts.look_for_ended_leases();
        parts.disk.shrink_log()?;
        let mut trees = Vec::from_iter(parts.throttle.base().directory.keys().rev().copied());
        let mut key = Vec::new();
        while !trees.is_empty() {
            self.with_compactor(|compactor| compactor.compact(&mut trees, &mut key))?;
        }
        self.with_compactor(|compactor| {
            if compactor.root.contents().spaces().count() > 1 {
                compactor.root.restart_chain();
            }
            compactor.root.switch_if_changed(parts)
        })?;
        self.pack(Destination::Below)?;
        // What is left may be larger than all the holes before it.
        if store.free_bytes() > store.file.size() / 16 + PACKED_SLACK_PAGES * PAGE
            && self.pinned_disk_bytes() == 0
            && !store.has_leases()
        {
            self.pack(Destination::End)?;
            self.pack(Destination::Below)?;
        }
        parts.disk.fit_reserve();
        parts.disk.shrink_log()
    }

    fn pack(&self, destination: Destination) -> Result<()> {
        let store = self.parts.store();
        // Busy writers could go on making holes for ever.
        let mut allowance = 2 * store.file.size();
        let last_checkpoint = self.parts.throttle.counts().checkpoints + PACKING_CHECKPOINTS;
        loop {
            let moved = self.with_compactor(|compactor| {
                compactor.move_leaves(store.packed_end() + PACKED_SLACK_PAGES, destination)
            })?;
            allowance = allowance.saturating_sub(moved);
            let is_late = self.parts.throttle.counts().checkpoints >= last_checkpoint;
            if moved == 0 || allowance == 0 || is_late || destination == Destination::End {
                return Ok(());
            }
        }
    }

    /// On a full disk and after a checkpoint, gives the file system all that is free.
    pub(crate) fn release_free_space(&self) {
        self.parts.look_for_ended_leases();
        self.parts.failures.report(self.parts.disk.shrink_log());
        self.parts.failures.report(self.pack(Destination::Below));
        self.parts.disk.refill_reserve();
    }

    /// After the last checkpoint of an opening, makes the leaves' form durable and trims the files.
    pub(crate) fn finish(&self) -> Result<()> {
        let (parts, store) = (&self.parts, self.parts.store());
        self.with_compactor(|compactor| {
            parts.look_for_ended_leases();
            compactor.root.switch_if_changed(parts)?;
            // So that a small database gives space back even if it is never open for long.
            if reclaim::is_wasteful(store) && store.packed_end() * PAGE <= store.budget.log_bytes()
            {
                while compactor.shrink()? {}
            }
            parts.disk.trim(0)?;
            parts.disk.fit_reserve();
            Ok(())
        })
    }

    /// Makes `version` durable without the log. Its memtable holds only changes to the catalog, and
    /// `add_trees` adds the leaves that they define. `adopt` gets the new directory before any other
    /// work can look at the old one.
    pub(crate) fn attach(
        &self,
        version: &Version,
        add_trees: impl FnOnce(&mut Directory),
        adopt: impl FnOnce(Directory),
    ) -> Result<()> {
        self.with_compactor(|compactor| {
            let mut directory = version.base.get().directory.clone();
            checkpointer::flush_catalog(self.parts.store(), &mut directory, version)?;
            add_trees(&mut directory);
            let switched =
                compactor.root.switch(&self.parts, directory.clone(), Holding::All(version));
            switched.map_err(|error| match self.parts.throttle.check() {
                Ok(()) => error,
                Err(_) => error.outcome_unknown(),
            })?;
            adopt(directory);
            Ok(())
        })
    }

    /// Must have returned before the log or the catalog gets anything that needs `feature`.
    /// It costs one sync in the life of a database.
    pub(crate) fn enable(&self, feature: Feature) -> Result<()> {
        let is_enabled = &self.enabled[feature as usize];
        if !is_enabled.load(Acquire) {
            let mut work = self.work.lock();
            self.parts.throttle.check()?;
            work.root.enable(&self.parts, feature)?;
            is_enabled.store(true, Release);
        }
        Ok(())
    }

    /// Turns a draft, which is checkpointed, into a database that opens.
    pub(crate) fn finish_draft(&self, feed_bytes: u64) -> Result<()> {
        self.with_compactor(|compactor| compactor.root.finish_draft(&self.parts, feed_bytes))
    }

    /// Runs `work` while no maintenance does.
    pub(crate) fn paused<T>(&self, work: impl FnOnce() -> T) -> T {
        let _lock = self.work.lock();
        work()
    }

    /// Verifies both copies of the durable directory. If one is damaged, the next root replaces both.
    pub(crate) fn verify_directory(&self) -> Result<()> {
        let root = &mut self.work.lock().root;
        root.contents().verify().inspect_err(|_| root.restart_chain())
    }

    /// How many old snapshots have had their memtable moved to disk.
    pub(crate) fn spilled_snapshots(&self) -> u64 {
        self.spilled_snapshots.load(Relaxed)
    }

    /// What only old snapshots and read-only openings keep of the data file.
    pub(crate) fn pinned_disk_bytes(&self) -> u64 {
        old_versions::pinned_disk_bytes(&self.parts) + self.parts.store().withheld_bytes()
    }
}
