//! shuttle's threads, and a clock that only counts.
//!
//! A long wait never times out, so a wake-up that is lost shows as a deadlock.
#![expect(missing_docs, reason = "each is as its namesake")]

use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub(super) use shuttle::sync as raw;
pub use shuttle::{thread, thread_local};

use super::Mutex;

/// Each look at the clock takes this long, so that flushes seem slow and leaders gather their groups.
const TICK: Duration = Duration::from_micros(500);
const SHORT_WAIT: Duration = Duration::from_millis(100);

shuttle::lazy_static! {
    static ref CLOCK: (Instant, AtomicU32) = (Instant::now(), 0.into());
}

pub fn now() -> Instant {
    CLOCK.0 + TICK * CLOCK.1.fetch_add(1, Relaxed)
}

/// Gives the guard back, and says whether the time ran out.
pub(super) fn wait_for<'a, T>(
    condvar: &raw::Condvar,
    mutex: &'a raw::Mutex<T>,
    held: raw::MutexGuard<'a, T>,
    time: Duration,
) -> (raw::MutexGuard<'a, T>, bool) {
    let is_short = time < SHORT_WAIT;
    let woken = if is_short {
        drop(held);
        thread::yield_now();
        mutex.lock()
    } else {
        condvar.wait(held)
    };
    (woken.unwrap_or_else(PoisonError::into_inner), is_short)
}

pub struct RwLockWriteGuard<'a, T>(shuttle::sync::RwLockWriteGuard<'a, T>);

pub enum RwLockReadGuard<'a, T> {
    Shared(shuttle::sync::RwLockReadGuard<'a, T>),
    /// shuttle cannot downgrade a lock, so this one stays exclusive.
    Downgraded(RwLockWriteGuard<'a, T>),
}

pub(super) fn read<T>(lock: &raw::RwLock<T>) -> RwLockReadGuard<'_, T> {
    RwLockReadGuard::Shared(lock.read().unwrap_or_else(PoisonError::into_inner))
}

pub(super) fn write<T>(lock: &raw::RwLock<T>) -> RwLockWriteGuard<'_, T> {
    RwLockWriteGuard(lock.write().unwrap_or_else(PoisonError::into_inner))
}

impl<'a, T> RwLockWriteGuard<'a, T> {
    pub fn downgrade(guard: Self) -> RwLockReadGuard<'a, T> {
        RwLockReadGuard::Downgraded(guard)
    }
}

impl<T> Deref for RwLockReadGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        match self {
            Self::Shared(guard) => guard,
            Self::Downgraded(guard) => guard,
        }
    }
}

impl<T> Deref for RwLockWriteGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for RwLockWriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

/// Whoever waits for another's initialisation must do so where shuttle sees it.
#[derive(Debug)]
pub struct OnceLock<T>(Mutex<()>, std::sync::OnceLock<T>);

impl<T> OnceLock<T> {
    #[expect(clippy::new_without_default, reason = "nothing needs it")]
    pub fn new() -> Self {
        Self(Mutex::new(()), std::sync::OnceLock::new())
    }

    pub fn get(&self) -> Option<&T> {
        self.1.get()
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        let _turn = self.0.lock();
        self.1.get_or_init(make)
    }
}
