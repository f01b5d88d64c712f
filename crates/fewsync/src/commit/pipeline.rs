//! Puts commits in order, and holds writers back while checkpoints lag.
//!
//! Two invariants hold. Commits reach the memtable in the order of their records in the log. And a
//! version is published only once the log has reached every level that a commit in it asked for.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fewsync_disk::sync::Mutex;
use fewsync_disk::{Answer, BackgroundErrors, Volume, Worker};
use fewsync_log::{Durability, Position};

use super::pending::LogTargets;
use super::staging::EndedStages;
use super::write_lock::WriteLock;
use super::{PendingCommit, RecordKind, StageId, WriteGuard, WriteSet, Writer};
use crate::ids::TreeId;
use crate::maintenance::{Admission, Backlog, Feature, Maintenance, Parts, Progress};
use crate::version::{PinnedVersion, Version};
use crate::{Error, Result};

/// The state after the last commit that has its place in the log. It may not be durable yet.
pub(crate) struct Ordered {
    pub(crate) version: Version,
    targets: LogTargets,
}

pub(crate) struct Pipeline {
    parts: Parts,
    maintenance: Arc<Maintenance>,
    lock: WriteLock,
    /// For transactions that read while another holds the write lock.
    ordered: Mutex<Arc<Ordered>>,
    ended_stages: EndedStages,
    commits: AtomicU64,
    /// The end of the last record of this opening that is a commit.
    last_commit_end: AtomicU64,
    has_feed: bool,
    /// The source of random ids, which a simulated disk seeds.
    volume: Volume,
    /// Waits for the disk in place of futures.
    worker: Arc<Worker<Error>>,
    errors: Arc<BackgroundErrors<Error>>,
}

impl Pipeline {
    pub(crate) fn new(
        maintenance: &Arc<Maintenance>,
        changes: WriteSet,
        has_feed: bool,
        volume: &Volume,
        worker: Arc<Worker<Error>>,
        errors: &Arc<BackgroundErrors<Error>>,
    ) -> Arc<Self> {
        let ordered = Ordered { version: changes.version.clone(), targets: LogTargets::default() };
        Arc::new(Self {
            parts: maintenance.parts().clone(),
            maintenance: Arc::clone(maintenance),
            lock: WriteLock::new(Writer::new(changes), errors),
            ordered: Mutex::new(Arc::new(ordered)),
            ended_stages: EndedStages::default(),
            commits: 0.into(),
            last_commit_end: 0.into(),
            has_feed,
            volume: volume.clone(),
            worker,
            errors: Arc::clone(errors),
        })
    }

    pub(super) fn parts(&self) -> &Parts {
        &self.parts
    }

    pub(super) fn maintenance(&self) -> &Maintenance {
        &self.maintenance
    }

    pub(crate) fn worker(&self) -> &Worker<Error> {
        &self.worker
    }

    pub(super) fn has_feed(&self) -> bool {
        self.has_feed
    }

    /// Commits that changed anything, since the opening.
    pub(crate) fn commits(&self) -> u64 {
        self.commits.load(Relaxed)
    }

    pub(crate) fn ordered(&self) -> Arc<Ordered> {
        Arc::clone(&self.ordered.lock())
    }

    /// Fails if nothing more can be written.
    pub(crate) fn check_writable(&self) -> Result<()> {
        self.parts.throttle.check()?;
        Ok(self.parts.log.check()?)
    }

    /// Takes the write lock, however far checkpoints lag.
    pub(crate) fn lock(self: &Arc<Self>) -> WriteGuard {
        WriteGuard::new(self, self.lock.take(), false)
    }

    pub(crate) async fn lock_async(self: &Arc<Self>) -> Result<WriteGuard> {
        Ok(WriteGuard::new(self, self.lock.take_async().await?, false))
    }

    fn try_lock_in_background(self: &Arc<Self>) -> Option<WriteGuard> {
        Some(WriteGuard::new(self, self.lock.try_take()?, true))
    }

    pub(super) fn unlock(&self, writer: Box<Writer>, is_background: bool) {
        match self.lock.put_back(writer) {
            Some(next) if is_background => self.worker.wake(next),
            next => self.errors.wake(next),
        }
    }

    /// Takes the write lock, and then waits until there is room to write.
    pub(crate) fn begin(self: &Arc<Self>) -> Result<WriteGuard> {
        let mut guard = self.lock();
        self.free_space_if_full(&mut guard);
        self.wait_for_room(guard)
    }

    fn wait_for_room(&self, mut guard: WriteGuard) -> Result<WriteGuard> {
        let mut stall = None;
        while let Some(seen) = self.must_wait(&mut guard, self.maintenance.has_thread())? {
            stall.get_or_insert_with(|| self.parts.throttle.begin_stall());
            self.maintenance.await_progress(seen)?;
        }
        self.parts.log.check()?;
        Ok(guard)
    }

    pub(crate) async fn begin_async(self: &Arc<Self>) -> Result<WriteGuard> {
        let (throttle, mut guard) = (&self.parts.throttle, self.lock_async().await?);
        self.free_space_if_full(&mut guard);
        let mut stall = None;
        while let Some(seen) = self.must_wait(&mut guard, false)? {
            stall.get_or_insert_with(|| throttle.begin_stall());
            if !self.maintenance.has_thread() {
                self.maintenance.await_progress(seen)?;
                continue;
            }
            let seen = throttle.retry_job(seen)?;
            let progress = std::future::poll_fn(|context| {
                self.parts.store().check_process()?;
                throttle.poll(seen, context.waker().clone())
            });
            progress.await?;
        }
        self.parts.log.check()?;
        Ok(guard)
    }

    /// The write lock, with an empty memtable: all of the budget is free, and the leaves are complete.
    pub(crate) fn begin_checkpointed(self: &Arc<Self>) -> Result<WriteGuard> {
        let mut guard = self.begin()?;
        self.checkpoint_holding(&mut guard)?;
        Ok(guard)
    }

    /// `Some` if the checkpoint lags so far that the writer has nothing to do but wait for it.
    /// Short of that, a writer that `may_pause` loses a little time here.
    fn must_wait(&self, writer: &mut Writer, may_pause: bool) -> Result<Option<Progress>> {
        let throttle = &self.parts.throttle;
        let has_sealed = || self.parts.resources.sealings.run_one(self.parts.store());
        loop {
            match throttle.admit(writer.backlog())? {
                Admission::Freeze => self.freeze(writer),
                Admission::Pause(seen) if may_pause && !has_sealed() => {
                    let _stall = throttle.begin_stall();
                    throttle.pause(seen);
                    return Ok(None);
                }
                Admission::Nothing | Admission::Pause(_) => return Ok(None),
                Admission::Wait(_) if has_sealed() => {}
                Admission::Wait(seen) => return Ok(Some(seen)),
            }
        }
    }

    /// On a full disk, gives the file system all that the commits so far have freed.
    fn free_space_if_full(&self, writer: &mut Writer) {
        let (failures, log_end) = (&self.parts.failures, writer.version.log_end);
        if !self.parts.store().reserve.is_tight() || writer.freed_space_at == Some(log_end) {
            return;
        }
        let _span = tracing::warn_span!("relieve").entered();
        writer.freed_space_at = Some(log_end);
        // Whatever fails here fails the commit that needs the room, with its own error.
        failures.report(self.parts.disk.shrink_log());
        if failures.report(self.checkpoint_holding(writer)).is_some() {
            self.maintenance.release_free_space();
        }
    }

    /// Appends a record for the holder of the write lock, and gives its end.
    pub(super) fn append(
        &self,
        kind: RecordKind,
        record: &[u8],
        adds: bool,
        active: Backlog,
    ) -> Result<Position> {
        let parts = &self.parts;
        // Under write-through, a failed merge or spill is a failed sync.
        parts.store().check().map_err(|error| parts.failures.fail(error))?;
        if kind != RecordKind::Whole {
            self.maintenance.enable(Feature::Staging)?;
        }
        let end = parts.disk.append(record, adds, parts.throttle.unwritten_bytes(active)?)?;
        if kind != RecordKind::Internal {
            self.commits.fetch_add(1, Relaxed);
            self.last_commit_end.store(end.get(), Relaxed);
        }
        Ok(end)
    }

    /// Ends the writer's transaction with its changes kept, and makes them the ordered state.
    pub(super) fn keep_changes(&self, writer: &mut Writer) {
        for pin in writer.keep_changes() {
            self.parts.versions.watch(pin);
        }
        self.parts.resources.dead_spans.note_commit(writer.version.seq);
        let ordered =
            Arc::new(Ordered { version: writer.version.clone(), targets: writer.targets });
        // The old state may be the last to hold a memtable, so it is dropped outside the lock.
        let old = std::mem::replace(&mut *self.ordered.lock(), ordered);
        drop(old);
    }

    /// A commit of nothing. Publishing it waits for the commits that a transaction may have read.
    pub(crate) fn empty_commit(self: &Arc<Self>, level: Durability) -> PendingCommit {
        let Ordered { version, targets } = &*self.ordered();
        let (pipeline, targets) = (Arc::clone(self), targets.and(level, version.log_end));
        PendingCommit {
            pipeline,
            version: version.clone(),
            targets,
            has_record: false,
            seq: version.seq,
        }
    }

    /// Returns once snapshots see every commit before `end`, which is durable.
    pub(crate) fn await_visible(&self, end: Position) -> Result<()> {
        // Internal records after the last commit may never be published.
        self.parts
            .versions
            .await_visible(end.min(Position::new(self.last_commit_end.load(Relaxed))))
    }

    /// In a read-only opening, makes [`await_visible`](Self::await_visible) wait for the commits before `end`.
    pub(super) fn expect_replayed(&self, end: Position) {
        self.last_commit_end.store(end.get(), Relaxed);
    }

    /// What snapshots see, if that has reached `level`.
    pub(crate) fn newest_at(&self, level: Durability) -> Option<Arc<PinnedVersion>> {
        let newest = self.parts.versions.newest();
        let wanted = LogTargets::default().and(level, newest.log_end);
        self.parts.log.has_reached(wanted.durable, wanted.written).then_some(newest)
    }

    /// Has the worker make the log durable up to `end`.
    pub(crate) fn sync_async(self: &Arc<Self>, end: Position) -> Answer<(), Error> {
        let pipeline = Arc::clone(self);
        self.worker.ask(move || {
            let synced = pipeline.parts.log.commit_to(end, Durability::Durable);
            synced.map_err(|error| Error::from(error).outcome_unknown())
        })
    }

    /// Runs a part of an awaited commit on one of the engine's threads.
    pub(crate) fn guard_commit<T>(&self, part: impl FnOnce() -> Result<T>) -> Result<T> {
        let guarded = self.parts.failures.guarded("an awaited commit", || Ok(part()));
        guarded.map_err(|panic| panic.outcome_unknown())?
    }

    /// Starts a checkpoint of every commit so far.
    pub(super) fn freeze(&self, writer: &mut Writer) {
        assert_eq!(writer.version.seq, writer.committed().seq, "no transaction may be open");
        let backlog = writer.backlog();
        self.parts.throttle.freeze(&mut writer.version, backlog);
        writer.log_start = writer.version.log_end;
        writer.forget_memtable();
        self.keep_changes(writer);
    }

    /// Starts a checkpoint unless one is running or there is nothing to write, and says whether it did.
    fn freeze_if_idle(&self, writer: &mut Writer) -> bool {
        let freezes = writer.version.log_end > writer.log_start && self.parts.throttle.is_idle();
        if freezes {
            self.freeze(writer);
        }
        freezes
    }

    /// The same for background work, which does not wait for an open transaction.
    pub(crate) fn try_freeze(self: &Arc<Self>) -> bool {
        self.try_lock_in_background().is_some_and(|mut guard| self.freeze_if_idle(&mut guard))
    }

    /// Returns once every commit so far is in the leaves, durably.
    pub(crate) fn checkpoint_holding(&self, writer: &mut Writer) -> Result<()> {
        self.maintenance.await_checkpoint()?;
        self.parts.throttle.check()?;
        self.freeze_if_idle(writer);
        self.maintenance.await_checkpoint()
    }

    /// Returns once every commit so far is in the leaves, and lets writers go on meanwhile.
    pub(crate) fn checkpoint(self: &Arc<Self>) -> Result<()> {
        self.parts.failures.report(self.remove_ended_stages(|| Some(self.lock())));
        let mut wanted = None;
        loop {
            let mut guard = self.lock();
            self.parts.throttle.check()?;
            let wanted = *wanted.get_or_insert(guard.version.log_end);
            if guard.log_start < wanted {
                self.freeze_if_idle(&mut guard);
            }
            let is_last = guard.log_start >= wanted;
            let count = self.parts.throttle.checkpoints_once_idle();
            drop(guard);
            self.maintenance.await_checkpoints(count)?;
            if is_last {
                return Ok(());
            }
        }
    }
}

/// Large transactions.
impl Pipeline {
    pub(super) fn new_stage_id(&self) -> StageId {
        StageId(self.volume.nonce())
    }

    /// Frees the memory of a private write set. Each piece takes the write lock for itself, so other
    /// commits go on in between.
    pub(crate) fn spill(self: &Arc<Self>, changes: &mut WriteSet) -> Result<()> {
        self.remove_ended_stages(|| Some(self.lock()))?;
        if changes.adds {
            self.free_space_if_full(&mut self.lock());
        }
        changes.spill(
            || self.new_stage_id(),
            |_, piece| {
                // This may wait for a checkpoint, which is better done without the write lock.
                self.maintenance.enable(Feature::Staging)?;
                let mut guard = self.wait_for_room(self.lock())?;
                guard.change_uncapped(TreeId::CATALOG, piece)?;
                guard.set_adds(true);
                guard.order_internal(Durability::Buffered).map(drop)
            },
        )?;
        // Nobody reads the pieces soon, so they should not take the cache's memory for long.
        self.parts.throttle.request_checkpoint();
        Ok(())
    }

    /// Has the pieces of a transaction that was rolled back removed, in the background.
    pub(crate) fn discard_stage(&self, id: StageId) {
        self.ended_stages.add(id, None);
        self.parts.resources.signal.raise();
    }

    pub(super) fn keep_stage_for_feed(&self, id: StageId, committed_at: Position) {
        self.ended_stages.add(id, Some(committed_at));
    }

    /// At an opening, finds the stages that ended before it. Those `in_use` are of prepared transactions.
    pub(crate) fn find_ended_stages(&self, in_use: &[StageId]) -> Result<()> {
        self.ended_stages.add_all_in(&self.parts.versions.newest(), in_use)
    }

    /// Removes the pieces that nothing needs any longer if `lock` gives the write lock, and says whether it did.
    pub(crate) fn remove_ended_stages(
        &self,
        lock: impl FnOnce() -> Option<WriteGuard>,
    ) -> Result<bool> {
        let unneeded =
            self.ended_stages.unneeded(|| self.has_feed.then(|| self.parts.log.stats().start));
        // A database that refuses writes leaves them to its next opening.
        if unneeded.is_empty() || self.check_writable().is_err() {
            return Ok(false);
        }
        let Some(mut guard) = lock() else { return Ok(false) };
        for id in &unneeded {
            guard.remove_stage(*id)?;
        }
        drop(guard.order_internal(Durability::Buffered)?);
        self.ended_stages.remove(&unneeded);
        self.parts.throttle.request_checkpoint();
        Ok(true)
    }

    /// The same for background work.
    pub(crate) fn try_remove_ended_stages(self: &Arc<Self>) -> Result<bool> {
        self.remove_ended_stages(|| self.try_lock_in_background())
    }
}
