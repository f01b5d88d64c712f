//! The locks, threads and clock of the libraries. With `--cfg fewsync_shuttle` they are shuttle's,
//! which runs the same code under schedules of its choosing.
//!
//! The locks are the standard library's, which keep all their state in themselves. parking_lot
//! keeps waiting threads in one table for the whole process. A forked child inherits entries for
//! threads that it does not have, and then loses wake-ups even on locks of its own.

mod locks;
#[cfg(not(fewsync_shuttle))]
#[path = "real.rs"]
mod runtime;
#[cfg(fewsync_shuttle)]
#[path = "scheduled.rs"]
mod runtime;

pub use locks::{Condvar, FairMutex, Mutex, MutexGuard, RwLock};
pub use runtime::{OnceLock, RwLockReadGuard, RwLockWriteGuard, now, thread, thread_local};

/// Waits for a thread that catches its own panics, unless it is the one that is running.
pub fn join_unless_current(handle: thread::JoinHandle<()>) {
    if handle.thread().id() != thread::current().id() && handle.join().is_err() {
        tracing::error!("a thread panicked while it reported an earlier failure");
    }
}
