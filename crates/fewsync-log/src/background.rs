//! The log's three threads. None of them is in the way of a lone committer.

use std::sync::Arc;
use std::time::Duration;

use fewsync_disk::sync::{MutexGuard, now, thread};
use fewsync_disk::{Error, ErrorKind, Result};

use crate::state::{Shared, State};
use crate::writer::{Purpose, SYNC_BEHIND_BYTES};

/// Leaves the sync itself a fifth of the promised second.
const SYNC_PERIOD: Duration = Duration::from_millis(800);

type Work = fn(&Shared, &mut MutexGuard<'_, State>);

/// Adds each thread to `threads` as it starts.
pub(crate) fn start(shared: &Arc<Shared>, threads: &mut Vec<thread::JoinHandle<()>>) -> Result<()> {
    let all: [(&str, Work); 3] = [
        ("fewsync-write", write_streams),
        ("fewsync-sync", sync_for_others),
        ("fewsync-spare", keep_spares),
    ];
    for (name, work) in all {
        let own = Arc::clone(shared);
        let spawned = thread::Builder::new().name(name.into()).spawn(move || run(&own, work));
        threads.push(spawned.map_err(|cause| Error::io("start a thread", &shared.dir, cause))?);
    }
    Ok(())
}

fn run(shared: &Shared, work: Work) {
    if let Err(panic) = shared.errors.catch("the log", || work(shared, &mut shared.state.lock())) {
        shared.errors.note(&panic);
        shared.fail(panic);
    }
    // A failure leaves the futures to these threads, which hold no locks now.
    shared.wake_all();
}

/// Runs one step without the lock. A failed write or sync ends the log's life, so every later call
/// reports it. Here it is only counted and logged.
fn step(shared: &Shared, state: &mut MutexGuard<'_, State>, work: impl FnOnce() -> Result<()>) {
    MutexGuard::unlocked(state, || match work() {
        Err(error) if error.kind() != ErrorKind::Closed => shared.errors.note(&error),
        _ => {}
    });
}

fn write_streams(shared: &Shared, state: &mut MutexGuard<'_, State>) {
    while state.is_running() {
        if state.pending.is_stream() {
            step(shared, state, || shared.write_out(Purpose::Stream));
        } else {
            shared.stream_due.wait(state);
        }
    }
}

/// Syncs for futures, behind streams, and for commits that no one waits for.
fn sync_for_others(shared: &Shared, state: &mut MutexGuard<'_, State>) {
    let mut next_sync = now() + SYNC_PERIOD;
    while state.is_running() {
        let is_late = now() >= next_sync;
        if is_late
            || state.asked > state.durable
            || state.written - state.durable >= SYNC_BEHIND_BYTES
        {
            next_sync = now() + SYNC_PERIOD;
            let end = state.pending.whole();
            if end == state.durable {
                state.pending.pool().shrink();
            }
            step(shared, state, || shared.sync(end));
        } else {
            shared.sync_due.wait_until(state, next_sync);
        }
    }
}

fn keep_spares(shared: &Shared, state: &mut MutexGuard<'_, State>) {
    while state.is_running() {
        if !shared.wants_spare(state) && !shared.has_surplus(state) {
            shared.spare_due.wait(state);
            continue;
        }
        match MutexGuard::unlocked(state, || shared.maintain()) {
            Ok(false) if state.is_running() => {
                shared.spare_due.wait_until(state, now() + SYNC_PERIOD);
            }
            Ok(_) => {}
            // An append that needs the room tries again, and reports the error.
            Err(error) => {
                MutexGuard::unlocked(state, || shared.errors.note(&error));
                let deadline = now() + SYNC_PERIOD;
                shared.spare_due.wait_while_until(state, |state| state.is_running(), deadline);
            }
        }
    }
}
