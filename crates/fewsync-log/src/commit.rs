//! Group commit: one waiter leads, on its own thread, and its sync serves them all.

use std::time::{Duration, Instant};

use fewsync_disk::sync::{Condvar, MutexGuard, now};
use fewsync_disk::{Result, SyncSite};

use crate::Position;
use crate::state::{Shared, State};
use crate::writer::Purpose;

/// Below this a timed wait costs more than the flush that it might save.
const SLOW_SYNC: Duration = Duration::from_micros(400);

#[derive(Debug, Default)]
pub(crate) struct Group {
    has_leader: bool,
    /// What the sync in progress, or else the last one, covers.
    covered: Position,
    /// Which of `Shared::members` waits for that sync. The other waits for the next.
    side: bool,
    /// Waiters who need the next sync.
    joined: usize,
    /// Waiters when the last sync ended, counting those that it released.
    expected: usize,
    /// Until when the next leader may wait for them.
    gather_until: Option<Instant>,
    /// What the last sync covered.
    pub(crate) last_bytes: u64,
}

impl Shared {
    /// Returns once the log has been durable up to `wanted`, or to its end if that is less.
    pub(crate) fn sync(&self, wanted: Position) -> Result<()> {
        let mut state = self.state.lock();
        let (wanted, epoch) = (wanted.min(state.pending.whole()), state.identity.epoch);
        if wanted > state.group.covered.max(state.durable) {
            state.group.joined += 1;
            if state.group.joined >= state.group.expected {
                self.gathered.notify_one();
            }
        }
        // A cut makes everything durable before it begins a new epoch.
        while state.durable < wanted && state.identity.epoch == epoch {
            state.check()?;
            if state.group.has_leader {
                let side = state.group.side ^ (wanted > state.group.covered);
                self.members[usize::from(side)].wait(&mut state);
            } else {
                state.group.has_leader = true;
                let led = self.lead(&mut state);
                state.group.has_leader = false;
                let (durable, side) = (state.durable, state.group.side);
                let wakers = state.wakers.take_through(durable);
                drop(state);
                // One is enough to lead the next sync, and it comes first so that the disk is not idle.
                self.members[usize::from(!side)].notify_one();
                self.members[usize::from(side)].notify_all();
                self.synced.notify_all();
                self.errors.wake(wakers);
                return led;
            }
        }
        // A sync may cover more than its group, so this thread may have been woken to lead in vain.
        if !state.group.has_leader {
            self.members.iter().for_each(Condvar::notify_one);
        }
        Ok(())
    }

    fn lead(&self, state: &mut MutexGuard<'_, State>) -> Result<()> {
        // Those whom the last sync released are about to commit again. Leaving without them would
        // split the writers into two groups that take turns, and double the flushes.
        while let Some(deadline) = state.group.gather_until
            && state.group.joined < state.group.expected
            && !self.gathered.wait_until(state, deadline)
        {}

        let began = now();
        let end = state.pending.whole();
        let members = std::mem::take(&mut state.group.joined);
        (state.group.covered, state.group.side) = (end, !state.group.side);
        MutexGuard::unlocked(state, || self.write_out(Purpose::Sync(end)))?;

        let (written, dirty) = (state.written, std::mem::take(&mut state.dirty));
        MutexGuard::unlocked(state, || {
            let sync = || dirty.iter().try_for_each(|file| file.sync(SyncSite("log.commit")));
            self.guarded(sync).map_err(|error| self.fail(error)).map(|()| self.publish(written))
        })?;

        let ended = now();
        let took = ended - began;
        state.group.last_bytes = written - state.durable;
        state.group.expected = members + state.group.joined;
        state.group.gather_until = (took >= SLOW_SYNC).then(|| ended + took / 4);
        state.durable = written;
        Ok(())
    }
}
