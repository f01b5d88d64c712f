//! The locks, threads and clock of the log and the engine. With `--cfg fewsync_shuttle` they are
//! shuttle's, which runs the same code under schedules of its choosing.

#[cfg(fewsync_shuttle)]
mod scheduled;

#[cfg(not(fewsync_shuttle))]
pub use real::*;
#[cfg(fewsync_shuttle)]
pub use scheduled::*;

#[cfg(not(fewsync_shuttle))]
mod real {
    pub use std::sync::OnceLock;
    pub use std::thread;

    pub use parking_lot::{Condvar, Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};

    /// The time.
    #[inline]
    pub fn now() -> std::time::Instant {
        std::time::Instant::now()
    }
}
