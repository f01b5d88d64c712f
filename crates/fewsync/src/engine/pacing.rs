//! When the memtable is frozen, and how writers wait for a checkpoint that lags.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use fewsync_disk::sync::MutexGuard;

use super::writer::Writer;
use super::{Engine, State};
use crate::Result;
use crate::budget::Budget;
use crate::read::{Base, BaseCell, View};

/// A checkpoint that is asked for or under way.
pub(super) struct Job {
    /// The state that it makes durable: an empty memtable over the base that holds the frozen one.
    pub(super) view: View,
    /// The frozen memtable's size, how much of that is written, and how much is freed.
    pub(super) bytes: usize,
    pub(super) done_bytes: usize,
    pub(super) freed_bytes: usize,
    /// A writer has had to wait for it, so its thread leaves full heads to the writer.
    pub(super) lags: bool,
}

impl Job {
    /// The memtable and log that writers may fill by now. Both grow with the checkpoint's progress,
    /// so writers wait often and briefly, and never for a whole checkpoint.
    fn allowance(&self, budget: Budget) -> (usize, u64) {
        let done = (self.done_bytes as f64 / self.bytes.max(1) as f64).min(1.0);
        let share = 0.25 + 0.75 * done;
        let headroom = budget.memtable_bytes().saturating_sub(self.bytes);
        let memory = headroom as f64 * share + self.freed_bytes as f64 * done;
        // A writer who filled the next memtable early would wait for all the rest at once.
        let memory = memory.min(budget.freeze_bytes() as f64 * share);
        (memory as usize, (budget.log_bytes() as f64 * share) as u64)
    }
}

impl Engine {
    /// Returns once there is room for another transaction.
    pub(super) fn pace(self: &Arc<Self>, writer: &mut Writer) -> Result<()> {
        let (mut state, mut stall) = (self.state.lock(), None);
        while self.must_wait(writer, &mut state)? {
            stall.get_or_insert_with(|| self.stalls.begin());
            self.await_progress(&mut state)?;
        }
        drop(state);
        Ok(self.log.check()?)
    }

    pub(super) async fn pace_async(self: &Arc<Self>, writer: &mut Writer) -> Result<()> {
        if !self.state.lock().has_thread {
            return self.pace(writer);
        }
        let mut stall = None;
        let poll = |context: &mut Context<'_>| {
            self.store().check_process()?;
            let (waker, mut state) = (context.waker().clone(), self.state.lock());
            if !self.must_wait(writer, &mut state)? {
                return Poll::Ready(Ok(()));
            }
            match (&stall, &state.setback) {
                (None, _) => self.retry_after_setback(&mut state),
                (Some(_), Some(setback)) => return Poll::Ready(Err(setback.clone())),
                (Some(_), None) => {}
            }
            stall.get_or_insert_with(|| self.stalls.begin());
            let old = state.stalled.replace(waker);
            drop((state, old));
            Poll::Pending
        };
        std::future::poll_fn(poll).await.and_then(|()| Ok(self.log.check()?))
    }

    /// Whether the checkpoint lags so far that the writer has nothing to do but wait for it.
    fn must_wait(&self, writer: &mut Writer, state: &mut MutexGuard<'_, State>) -> Result<bool> {
        loop {
            state.check()?;
            self.freeze_if_due_locked(writer, state);
            let Some(job) = &mut state.job else { return Ok(false) };
            let (memory, log) = job.allowance(self.budget);
            if writer.bytes < memory && writer.view.log_end - writer.log_start < log {
                return Ok(false);
            }
            job.lags = true;
            if self.readers.sealings.is_empty() {
                return Ok(true);
            }
            MutexGuard::unlocked(state, || self.readers.sealings.run_one(self.store()));
        }
    }

    /// Tells those who wait that the checkpoint has advanced, ended or failed.
    pub(super) fn announce_progress(&self) {
        self.progressed.notify_all();
        let stalled = self.state.lock().stalled.take();
        // The caller may hold locks, and a waker may do anything.
        if let Some(waker) = stalled {
            self.worker.wake(waker);
        }
    }

    pub(super) fn freeze_if_due(&self, writer: &mut Writer) {
        self.freeze_if_due_locked(writer, &mut self.state.lock());
    }

    fn freeze_if_due_locked(&self, writer: &mut Writer, state: &mut State) {
        (state.active_bytes, state.commits) = (writer.bytes, writer.commits);
        let due = writer.bytes >= self.budget.freeze_bytes()
            || writer.view.log_end - writer.log_start >= self.budget.log_bytes();
        if due && state.job.is_none() {
            self.freeze(writer, state);
        } else if state.spill_armed && self.pinned_bytes(state) > self.budget.pinned_bytes() {
            state.spill_armed = false;
            self.readers.signal.raise();
        }
    }

    /// Starts a checkpoint of every commit so far. None is running, and no transaction is open.
    pub(super) fn freeze(&self, writer: &mut Writer, state: &mut State) {
        let frozen = (*std::mem::take(&mut writer.view.memtable)).clone();
        state.base = BaseCell::new(Base { frozen, directory: state.base.get().directory.clone() });
        writer.view.base = Arc::clone(&state.base);
        writer.view.seq.advance();
        writer.log_start = writer.view.log_end;
        writer.chores = Default::default();
        state.job = Some(Job {
            view: writer.view.clone(),
            bytes: std::mem::take(&mut writer.bytes),
            done_bytes: 0,
            freed_bytes: 0,
            lags: false,
        });
        state.active_bytes = 0;
        writer.keep_changes().for_each(drop);
        self.readers.memtable_heat.store(0, Relaxed);
        self.readers.signal.raise();
    }

    /// Returns once every commit so far is in the leaves, durably.
    pub(super) fn checkpoint_holding(self: &Arc<Self>, writer: &mut Writer) -> Result<()> {
        let target = self.start_checkpoint(writer)?;
        self.await_checkpoint(target)
    }

    /// Like [`checkpoint_holding`](Self::checkpoint_holding), but lets writers go on meanwhile.
    pub(crate) fn checkpoint(self: &Arc<Self>) -> Result<()> {
        let mut wanted = None;
        loop {
            let (mut turn, mut state) = (self.wait_for_turn(), self.state.lock());
            state.check()?;
            let wanted = *wanted.get_or_insert(turn.view.log_end);
            if state.job.is_none() && turn.log_start < wanted {
                self.freeze(&mut turn, &mut state);
            }
            let (is_last, target) =
                (turn.log_start >= wanted, state.checkpoints + u64::from(state.job.is_some()));
            drop((state, turn));
            self.await_checkpoint(target)?;
            if is_last {
                return Ok(());
            }
        }
    }

    /// Gives the number of checkpoints that will have ended once this one has.
    fn start_checkpoint(self: &Arc<Self>, writer: &mut Writer) -> Result<u64> {
        let mut state = self.state.lock();
        while state.job.is_some() {
            self.await_progress(&mut state)?;
        }
        state.check()?;
        if writer.view.log_end > writer.log_start {
            self.freeze(writer, &mut state);
        }
        Ok(state.checkpoints + u64::from(state.job.is_some()))
    }

    fn await_checkpoint(self: &Arc<Self>, target: u64) -> Result<()> {
        let mut state = self.state.lock();
        while state.checkpoints < target {
            self.await_progress(&mut state)?;
        }
        Ok(())
    }

    /// A checkpoint that failed without harm, on a full disk say, is tried again for whoever needs
    /// it, and they get the error if it fails again.
    fn await_progress(self: &Arc<Self>, state: &mut MutexGuard<'_, State>) -> Result<()> {
        state.check()?;
        self.retry_after_setback(state);
        if state.has_thread {
            self.progressed.wait(state);
        } else {
            MutexGuard::unlocked(state, || self.step())?;
        }
        state.setback.clone().map_or(Ok(()), Err)
    }

    fn retry_after_setback(&self, state: &mut State) {
        if state.setback.take().is_some() {
            self.readers.signal.raise();
        }
    }

    /// The memory of memtables that only snapshots still need.
    pub(super) fn pinned_bytes(&self, state: &State) -> usize {
        let frozen = state.job.as_ref().map_or(0, |job| job.bytes.saturating_sub(job.freed_bytes));
        let private = self.readers.private_bytes.load(std::sync::atomic::Ordering::Relaxed);
        self.store().pool.memtable_bytes().saturating_sub(state.active_bytes + frozen + private)
    }
}
