//! Where the writer hands a frozen memtable to the checkpointer, and waits when that lags.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use fewsync_disk::Worker;
use fewsync_disk::sync::{Condvar, Mutex};
use fewsync_log::Position;

use crate::budget::Budget;
use crate::ids::TreeId;
use crate::lsm::leaves::{Leaf, Leaves};
use crate::version::{Base, BaseCell, Resources, Version};
use crate::{Error, Result};

/// A checkpoint makes no progress for milliseconds while it merges layers or syncs. Writers who are
/// close to their allowance each pause this long, so that no one of them has to wait for all of that.
const PAUSE: Duration = Duration::from_micros(200);

/// The size of a memtable that no checkpoint has written yet.
#[derive(Clone, Copy, Default)]
pub(crate) struct Backlog {
    pub(crate) memory_bytes: usize,
    /// Layers that large transactions left in the data file.
    pub(crate) spilled_bytes: u64,
    pub(crate) log_bytes: u64,
}

/// What a writer must do before it may begin.
pub(crate) enum Admission {
    Nothing,
    Freeze,
    /// Wait for the same, but only briefly, and then go on.
    Pause(Progress),
    /// Wait until the checkpoint has got further than this.
    Wait(Progress),
}

/// Counts the times that the checkpoint has advanced, ended or failed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Progress(u64);

/// A checkpoint that is asked for or under way.
struct Job {
    /// The state that it makes durable: an empty memtable over the base that holds the frozen one.
    version: Version,
    frozen: Backlog,
    /// How much of the frozen memtable is written, and how much of its memory is freed.
    done_bytes: u64,
    freed_bytes: usize,
    /// A writer has had to wait for it, so its thread leaves full heads to the writer.
    lags: bool,
}

impl Job {
    /// The memtable and log that writers may fill by now. Both grow with the checkpoint's progress,
    /// so writers wait often and briefly, and never for a whole checkpoint.
    fn allowance(&self, budget: Budget) -> (usize, u64) {
        let total = self.frozen.memory_bytes as u64 + self.frozen.spilled_bytes;
        let done = (self.done_bytes as f64 / total.max(1) as f64).min(1.0);
        let share = 0.25 + 0.75 * done;
        let headroom = budget.memtable_bytes().saturating_sub(self.frozen.memory_bytes);
        let memory = headroom as f64 * share + self.freed_bytes as f64 * done;
        // A writer who filled the next memtable early would wait for all the rest at once.
        let memory = memory.min(budget.freeze_bytes() as f64 * share);
        (memory as usize, (budget.log_bytes() as f64 * share) as u64)
    }

    fn memory_bytes(&self) -> usize {
        self.frozen.memory_bytes.saturating_sub(self.freed_bytes)
    }
}

pub(crate) struct Throttle {
    resources: Arc<Resources>,
    /// Wakes futures, since whoever announces progress may hold locks.
    worker: Arc<Worker<Error>>,
    state: Mutex<State>,
    progressed: Condvar,
    stalls: AtomicU64,
    stall_nanoseconds: AtomicU64,
}

struct State {
    /// What lies under the active memtable.
    base: Arc<BaseCell>,
    job: Option<Job>,
    /// Why the job failed last time. It is tried again only for a caller who needs it.
    job_error: Option<Error>,
    /// A checkpoint is wanted, however small the active memtable is.
    is_requested: bool,
    /// The active memtable's memory at the last commit.
    active_bytes: usize,
    /// Why nothing more can be written: a failed sync, a close, or a read-only opening.
    refusal: Option<Error>,
    /// Whether the background thread has looked at the snapshots since it was last asked to.
    has_seen_snapshots: bool,
    progress: Progress,
    /// The future that holds the write lock and waits for the checkpoint.
    stalled: Option<Waker>,
    counts: Counts,
}

#[derive(Clone, Copy)]
pub(crate) struct Counts {
    pub(crate) checkpoints: u64,
    /// Where a recovery would begin.
    pub(crate) replay_start: Position,
}

/// A writer's wait for a checkpoint. It is counted when it is dropped.
pub(crate) struct Stall<'a> {
    throttle: &'a Throttle,
    began: Instant,
    _span: tracing::Span,
}

impl Drop for Stall<'_> {
    fn drop(&mut self) {
        self.throttle.stalls.fetch_add(1, Relaxed);
        self.throttle.stall_nanoseconds.fetch_add(self.began.elapsed().as_nanos() as u64, Relaxed);
    }
}

impl State {
    fn check(&self) -> Result<()> {
        match &self.refusal {
            Some(refusal) => Err(refusal.clone()),
            None => Ok(()),
        }
    }

    fn check_job(&self) -> Result<()> {
        match &self.job_error {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }
}

/// The writer's side. Only the holder of the write lock starts a job, so a throttle that it has
/// found idle stays idle.
impl Throttle {
    /// `rooted` is the version that the root holds.
    pub(crate) fn new(
        resources: &Arc<Resources>,
        worker: &Arc<Worker<Error>>,
        rooted: &Version,
    ) -> Self {
        let state = State {
            base: Arc::clone(&rooted.base),
            job: None,
            job_error: None,
            is_requested: false,
            active_bytes: 0,
            refusal: None,
            has_seen_snapshots: true,
            progress: Progress::default(),
            stalled: None,
            counts: Counts { checkpoints: 0, replay_start: rooted.log_end },
        };
        Self {
            resources: Arc::clone(resources),
            worker: Arc::clone(worker),
            state: Mutex::new(state),
            progressed: Condvar::new(),
            stalls: 0.into(),
            stall_nanoseconds: 0.into(),
        }
    }

    /// Fails if nothing more can be written.
    pub(crate) fn check(&self) -> Result<()> {
        self.state.lock().check()
    }

    /// Whether no checkpoint is asked for or under way.
    pub(crate) fn is_idle(&self) -> bool {
        self.state.lock().job.is_none()
    }

    pub(crate) fn admit(&self, active: Backlog) -> Result<Admission> {
        let state = &mut *self.state.lock();
        state.check()?;
        if self.observe(state, active) {
            return Ok(Admission::Freeze);
        }
        let Some(job) = &mut state.job else { return Ok(Admission::Nothing) };
        let (memory, log) = job.allowance(self.resources.store.budget);
        let is_within = |margin: usize| {
            active.memory_bytes + margin < memory && active.log_bytes + (margin as u64) < log
        };
        if is_within(self.resources.store.budget.pausing_bytes()) {
            return Ok(Admission::Nothing);
        }
        job.lags = true;
        Ok(if is_within(0) {
            Admission::Pause(state.progress)
        } else {
            Admission::Wait(state.progress)
        })
    }

    /// Takes the active memtable's size after a commit, and says whether to freeze it.
    pub(crate) fn note_commit(&self, active: Backlog) -> bool {
        self.observe(&mut self.state.lock(), active)
    }

    fn observe(&self, state: &mut State, active: Backlog) -> bool {
        let budget = self.resources.store.budget;
        state.active_bytes = active.memory_bytes;
        let is_due = active.memory_bytes >= budget.freeze_bytes()
            || active.log_bytes >= budget.log_bytes()
            || state.is_requested;
        if is_due && state.job.is_none() {
            return true;
        }
        if state.has_seen_snapshots && self.pinned_bytes_in(state) > budget.pinned_bytes() {
            state.has_seen_snapshots = false;
            self.resources.signal.raise();
        }
        false
    }

    /// Has the active memtable frozen as soon as may be.
    pub(crate) fn request_checkpoint(&self) {
        self.state.lock().is_requested = true;
    }

    /// Moves the memtable of `version` into a new base, and starts a checkpoint of that.
    pub(crate) fn freeze(&self, version: &mut Version, frozen: Backlog) {
        let mut state = self.state.lock();
        assert!(state.job.is_none(), "only one checkpoint runs at a time");
        let memtable = (*std::mem::take(&mut version.memtable)).clone();
        state.base =
            Base { frozen: memtable, directory: state.base.get().directory.clone() }.into_cell();
        version.base = Arc::clone(&state.base);
        version.seq.advance();
        self.resources.note_freeze(version.seq);
        let version = version.clone();
        state.job = Some(Job { version, frozen, done_bytes: 0, freed_bytes: 0, lags: false });
        (state.active_bytes, state.is_requested) = (0, false);
        self.resources.signal.raise();
    }

    /// For leaves that joined the database without a checkpoint.
    pub(crate) fn replace_base(&self, base: Arc<BaseCell>) {
        let mut state = self.state.lock();
        assert!(state.job.is_none(), "a checkpoint would write to the old base");
        let old = std::mem::replace(&mut state.base, base);
        drop((state, old));
    }

    /// What checkpoints have yet to write, with `active`. It fails if nothing more can be written.
    pub(crate) fn unwritten_bytes(&self, active: Backlog) -> Result<u64> {
        let state = self.state.lock();
        state.check()?;
        let frozen = state.job.as_ref().map_or(0, |job| {
            job.memory_bytes() as u64 + job.frozen.spilled_bytes.saturating_sub(job.done_bytes)
        });
        Ok(frozen + active.memory_bytes as u64 + active.spilled_bytes)
    }

    pub(crate) fn begin_stall(&self) -> Stall<'_> {
        Stall { throttle: self, began: Instant::now(), _span: tracing::debug_span!("stall") }
    }

    /// How many checkpoints will have ended once the one that is asked for has.
    pub(crate) fn checkpoints_once_idle(&self) -> u64 {
        let state = self.state.lock();
        state.counts.checkpoints + u64::from(state.job.is_some())
    }

    /// `None` if `count` checkpoints have ended.
    pub(super) fn progress_toward(&self, count: u64) -> Option<Progress> {
        let state = self.state.lock();
        (state.counts.checkpoints < count).then_some(state.progress)
    }

    /// A checkpoint that failed without harm, on a full disk say, is tried again for whoever needs
    /// it. Gives the progress that they must then see passed.
    pub(crate) fn retry_job(&self, seen: Progress) -> Result<Progress> {
        let mut state = self.state.lock();
        state.check()?;
        if state.job_error.take().is_none() {
            return Ok(seen);
        }
        self.resources.signal.raise();
        Ok(state.progress)
    }

    /// Waits for progress beyond `seen`, and gives the checkpoint's error if that is what came.
    pub(super) fn wait(&self, seen: Progress) -> Result<()> {
        let mut state = self.state.lock();
        while state.progress == seen {
            self.progressed.wait(&mut state);
        }
        state.check_job()
    }

    /// Waits a short while at most for progress beyond `seen`.
    pub(crate) fn pause(&self, seen: Progress) {
        let mut state = self.state.lock();
        if state.progress == seen && state.job_error.is_none() {
            self.progressed.wait_for(&mut state, PAUSE);
        }
    }

    /// The same as [`wait`](Self::wait) for the future that holds the write lock.
    pub(crate) fn poll(&self, seen: Progress, waker: Waker) -> Poll<Result<()>> {
        let mut state = self.state.lock();
        if state.progress != seen || state.job_error.is_some() {
            return Poll::Ready(state.check_job());
        }
        // The old waker is dropped after the mutex, since that may drop a task.
        let old = state.stalled.replace(waker);
        drop((state, old));
        Poll::Pending
    }
}

/// The checkpointer's side.
impl Throttle {
    /// Whether there may be background work: writes are not refused, and no job waits for a retry.
    pub(super) fn may_work(&self) -> bool {
        let state = self.state.lock();
        state.refusal.is_none() && state.job_error.is_none()
    }

    pub(super) fn job(&self) -> Option<Version> {
        Some(self.state.lock().job.as_ref()?.version.clone())
    }

    pub(super) fn is_requested(&self) -> bool {
        self.state.lock().is_requested
    }

    /// Notes how much more of the frozen memtable is written or freed, and says whether the job lags.
    pub(super) fn advance(&self, done_bytes: u64, freed_bytes: usize) -> bool {
        self.announce(|state| {
            let job = state.job.as_mut().expect("only a job advances");
            job.done_bytes += done_bytes;
            job.freed_bytes += freed_bytes;
            job.lags
        })
    }

    pub(super) fn finish_job(&self) {
        self.announce(|state| {
            state.counts.checkpoints += 1;
            state.job.take()
        });
    }

    pub(super) fn fail_job(&self, error: Error) {
        self.announce(|state| state.job_error = Some(error));
    }

    /// Refuses all further writes, and gives the first cause.
    pub(crate) fn refuse(&self, error: Error) -> Error {
        self.announce(|state| state.refusal.get_or_insert(error).clone())
    }

    /// Refuses all further writes with `closed`, even if an earlier cause did.
    pub(crate) fn close(&self, closed: Error) {
        self.announce(|state| state.refusal = Some(closed));
    }

    /// Has every waiter look again.
    pub(super) fn wake_all(&self) {
        self.announce(|_| ());
    }

    fn announce<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let outcome = change(&mut state);
        state.progress.0 += 1;
        let stalled = state.stalled.take();
        drop(state);
        self.progressed.notify_all();
        if let Some(waker) = stalled {
            self.worker.wake(waker);
        }
        outcome
    }

    pub(super) fn note_root(&self, replay_start: Position) {
        self.state.lock().counts.replay_start = replay_start;
    }

    /// What lies under the active memtable.
    pub(crate) fn base(&self) -> Arc<Base> {
        self.state.lock().base.get()
    }

    /// Gives a tree leaves of another form and the same content.
    pub(super) fn replace_leaves(&self, tree: TreeId, leaves: Vec<Arc<Leaf>>) {
        // A freeze may have made a new base meanwhile. It has the same leaves.
        let state = self.state.lock();
        let mut base = Base::clone(&state.base.get());
        Leaves::set(&mut base.directory, tree, leaves);
        let replaced = state.base.replace(base);
        drop((state, replaced));
    }

    /// Whether old snapshots hold more than their share of memory. Writers signal when that is so again.
    pub(super) fn snapshots_hold_too_much(&self) -> bool {
        let mut state = self.state.lock();
        state.has_seen_snapshots = true;
        self.pinned_bytes_in(&state) > self.resources.store.budget.pinned_bytes()
    }

    /// The memory of memtables that only snapshots still need.
    pub(crate) fn pinned_bytes(&self) -> usize {
        self.pinned_bytes_in(&self.state.lock())
    }

    fn pinned_bytes_in(&self, state: &State) -> usize {
        let frozen = state.job.as_ref().map_or(0, Job::memory_bytes);
        let Resources { store, private_bytes, uncommitted_bytes, .. } = &*self.resources;
        let open = private_bytes.load(Relaxed) + uncommitted_bytes.load(Relaxed);
        let in_use = state.active_bytes + frozen + open + store.pool.filter_bytes();
        store.pool.memtable_bytes().saturating_sub(in_use)
    }

    pub(crate) fn counts(&self) -> Counts {
        self.state.lock().counts
    }

    /// How often writers have waited, and for how long in all.
    pub(crate) fn stalls(&self) -> (u64, Duration) {
        (self.stalls.load(Relaxed), Duration::from_nanos(self.stall_nanoseconds.load(Relaxed)))
    }
}
