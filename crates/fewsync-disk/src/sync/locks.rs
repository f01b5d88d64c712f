//! Locks that ignore poisoning, and guards that can wait and let go in place.
#![expect(missing_docs, reason = "each is as its namesake in the standard library")]

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{PoisonError, TryLockError};
use std::time::{Duration, Instant};

use super::runtime::{self, RwLockReadGuard, RwLockWriteGuard, now, raw};

#[derive(Debug, Default)]
pub struct Mutex<T>(raw::Mutex<T>);

pub struct MutexGuard<'a, T> {
    mutex: &'a Mutex<T>,
    /// `None` only while it waits or is [`unlocked`](Self::unlocked).
    held: Option<raw::MutexGuard<'a, T>>,
}

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(raw::Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        let held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        MutexGuard { mutex: self, held: Some(held) }
    }

    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        let held = match self.0.try_lock() {
            Ok(held) => held,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        Some(MutexGuard { mutex: self, held: Some(held) })
    }
}

impl<T> MutexGuard<'_, T> {
    /// Runs `work` without the lock. If that panics, the guard must not be used again.
    pub fn unlocked<R>(guard: &mut Self, work: impl FnOnce() -> R) -> R {
        guard.held = None;
        let result = work();
        *guard = guard.mutex.lock();
        result
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.held.as_ref().expect("the lock is held")
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.held.as_mut().expect("the lock is held")
    }
}

/// A mutex for a thread that comes straight back for it, and would keep the others out for ever.
#[derive(Debug, Default)]
pub struct FairMutex<T> {
    value: Mutex<T>,
    /// Held by the next in line until it has the value.
    line: Mutex<()>,
}

impl<T> FairMutex<T> {
    pub fn new(value: T) -> Self {
        Self { value: Mutex::new(value), line: Mutex::new(()) }
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.value.try_lock().unwrap_or_else(|| {
            let _next_in_line = self.line.lock();
            self.value.lock()
        })
    }

    /// Unlocks, and returns once the next in line, if there is one, has taken the lock.
    pub fn unlock_fair(&self, guard: MutexGuard<'_, T>) {
        drop(guard);
        drop(self.line.lock());
    }
}

/// A wait may end without a notification.
#[derive(Debug, Default)]
pub struct Condvar {
    raw: raw::Condvar,
    /// Spares a notification its system call while nobody waits. The mutex orders the accesses.
    waiters: AtomicUsize,
}

impl Condvar {
    pub fn new() -> Self {
        Self::default()
    }

    #[inline]
    pub fn notify_one(&self) {
        if self.waiters.load(Relaxed) > 0 {
            self.raw.notify_one();
        }
    }

    #[inline]
    pub fn notify_all(&self) {
        if self.waiters.load(Relaxed) > 0 {
            self.raw.notify_all();
        }
    }

    pub fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        self.waiters.fetch_add(1, Relaxed);
        let woken = self.raw.wait(guard.held.take().expect("the lock is held"));
        guard.held = Some(woken.unwrap_or_else(PoisonError::into_inner));
        self.waiters.fetch_sub(1, Relaxed);
    }

    /// Says whether the time ran out.
    pub fn wait_until<T>(&self, guard: &mut MutexGuard<'_, T>, deadline: Instant) -> bool {
        self.wait_for(guard, deadline.saturating_duration_since(now()))
    }

    /// Says whether the time ran out.
    pub fn wait_for<T>(&self, guard: &mut MutexGuard<'_, T>, time: Duration) -> bool {
        self.waiters.fetch_add(1, Relaxed);
        let held = guard.held.take().expect("the lock is held");
        let (held, timed_out) = runtime::wait_for(&self.raw, &guard.mutex.0, held, time);
        guard.held = Some(held);
        self.waiters.fetch_sub(1, Relaxed);
        timed_out
    }

    pub fn wait_while_until<T>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        mut condition: impl FnMut(&mut T) -> bool,
        deadline: Instant,
    ) {
        while condition(guard) && !self.wait_until(guard, deadline) {}
    }
}

#[derive(Debug, Default)]
pub struct RwLock<T>(raw::RwLock<T>);

impl<T> RwLock<T> {
    pub fn new(value: T) -> Self {
        Self(raw::RwLock::new(value))
    }

    #[inline]
    pub fn read(&self) -> RwLockReadGuard<'_, T> {
        runtime::read(&self.0)
    }

    #[inline]
    pub fn write(&self) -> RwLockWriteGuard<'_, T> {
        runtime::write(&self.0)
    }
}
