//! The two threads of a busy store. They end when it is idle, and a lone commit needs neither.

use std::sync::Arc;
use std::time::Duration;

use fewsync_disk::sync::MutexGuard;
use fewsync_disk::{ErrorKind, Result};

use super::state::{Shared, State};

const IDLE_LIFE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub(super) enum Helper {
    Writer,
    /// Also makes spares.
    Syncer,
}

impl Helper {
    pub(super) fn has_work(self, state: &State) -> bool {
        state.failure.is_none()
            && match self {
                Self::Writer => state.wants_write || state.pending.is_stream(),
                Self::Syncer => state.wants_flush || state.wants_spares || !state.full.is_empty(),
            }
    }
}

impl Shared {
    /// Has what is pending written while more comes in, if that is at least `bytes`.
    pub(crate) fn write_ahead(self: &Arc<Self>, bytes: u64) -> Result<()> {
        let mut state = self.state.lock();
        state.wants_write |= state.pending.bytes() >= bytes;
        self.delegate(Helper::Writer, &mut state)
    }

    /// Asks for a flush, and does not wait for it.
    pub(crate) fn flush_soon(self: &Arc<Self>) -> Result<()> {
        let mut state = self.state.lock();
        state.wants_flush = true;
        self.delegate(Helper::Syncer, &mut state)
    }

    /// Has a helper's work done: on its thread, or else on this one, which holds no other lock.
    pub(super) fn delegate(
        self: &Arc<Self>,
        helper: Helper,
        state: &mut MutexGuard<'_, State>,
    ) -> Result<()> {
        if helper.has_work(state) && !self.wake(helper, state) {
            MutexGuard::unlocked(state, || self.step(helper))?;
        }
        Ok(())
    }

    /// Says whether the helper has a thread.
    pub(super) fn wake(self: &Arc<Self>, helper: Helper, state: &mut State) -> bool {
        let running = &mut state.running[helper as usize];
        if *running {
            self.due[helper as usize].notify_one();
        } else if self.has_threads {
            let name = ["fewsync-wal-write", "fewsync-wal-sync"][helper as usize];
            let (own, builder) = (Arc::clone(self), std::thread::Builder::new().name(name.into()));
            *running = builder.spawn(move || own.help(helper)).is_ok();
        }
        *running
    }

    fn help(self: &Arc<Self>, helper: Helper) {
        let (mut state, mut was_idle) = (self.state.lock(), false);
        while state.failure.is_none() {
            if helper.has_work(&state) {
                // A failure is kept, and reported to whoever uses the store next.
                MutexGuard::unlocked(&mut state, || match self.or_fail(|| self.step(helper)) {
                    Err(error) if error.kind() != ErrorKind::Closed => {
                        tracing::warn!(%error, "the WAL store failed");
                    }
                    _ => {}
                });
                was_idle = false;
            } else if was_idle {
                break;
            } else {
                was_idle = self.due[helper as usize].wait_for(&mut state, IDLE_LIFE);
            }
        }
        state.running[helper as usize] = false;
    }

    fn step(self: &Arc<Self>, helper: Helper) -> Result<()> {
        if let Helper::Writer = helper {
            let all = std::mem::take(&mut self.state.lock().wants_write);
            return self.write_out(all).map(drop);
        }
        let mut state = self.state.lock();
        let wanted =
            (std::mem::take(&mut state.wants_flush), std::mem::take(&mut state.wants_spares));
        drop(state);
        if wanted.0 {
            self.flush()?;
        } else {
            let turn = self.syncing.lock();
            self.sync_full_segments()?;
            self.syncing.unlock_fair(turn);
        }
        // The write that needs a spare tries again, and reports the error.
        if wanted.1
            && let Err(error) = self.make_spares()
        {
            self.check()?;
            tracing::warn!(%error, "cannot prepare the next segment");
        }
        Ok(())
    }
}
