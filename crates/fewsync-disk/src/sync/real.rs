//! The system's threads and clock.

pub(super) use std::sync as raw;
use std::sync::PoisonError;
pub use std::sync::{OnceLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::{Duration, Instant};
pub use std::{thread, thread_local};

/// The time.
#[inline]
pub fn now() -> Instant {
    Instant::now()
}

/// Gives the guard back, and says whether the time ran out.
pub(super) fn wait_for<'a, T>(
    condvar: &raw::Condvar,
    _mutex: &'a raw::Mutex<T>,
    held: raw::MutexGuard<'a, T>,
    time: Duration,
) -> (raw::MutexGuard<'a, T>, bool) {
    let (held, outcome) = condvar.wait_timeout(held, time).unwrap_or_else(PoisonError::into_inner);
    (held, outcome.timed_out())
}

#[inline]
pub(super) fn read<T>(lock: &raw::RwLock<T>) -> RwLockReadGuard<'_, T> {
    lock.read().unwrap_or_else(PoisonError::into_inner)
}

#[inline]
pub(super) fn write<T>(lock: &raw::RwLock<T>) -> RwLockWriteGuard<'_, T> {
    lock.write().unwrap_or_else(PoisonError::into_inner)
}
