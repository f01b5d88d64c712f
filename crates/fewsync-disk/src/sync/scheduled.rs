//! What the code uses of parking_lot, over shuttle's locks.
//!
//! A long wait never times out, so a wake-up that is lost shows as a deadlock.
#![expect(missing_docs, reason = "each is as its namesake")]

use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub use shuttle::thread;

/// Each look at the clock takes this long, so that flushes seem slow and leaders gather their groups.
const TICK: Duration = Duration::from_micros(500);
const SHORT_WAIT: Duration = Duration::from_millis(100);

shuttle::lazy_static! {
    static ref CLOCK: (Instant, AtomicU32) = (Instant::now(), 0.into());
}

pub fn now() -> Instant {
    CLOCK.0 + TICK * CLOCK.1.fetch_add(1, Relaxed)
}

#[derive(Debug, Default)]
pub struct Mutex<T>(shuttle::sync::Mutex<T>);

pub struct MutexGuard<'a, T> {
    mutex: &'a Mutex<T>,
    held: Option<shuttle::sync::MutexGuard<'a, T>>,
}

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(shuttle::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard {
            mutex: self,
            held: Some(self.0.lock().unwrap_or_else(PoisonError::into_inner)),
        }
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        Some(MutexGuard { mutex: self, held: Some(self.0.try_lock().ok()?) })
    }
}

impl<T> MutexGuard<'_, T> {
    pub fn unlocked<R>(guard: &mut Self, work: impl FnOnce() -> R) -> R {
        guard.held = None;
        let result = work();
        *guard = guard.mutex.lock();
        result
    }

    pub fn unlock_fair(_guard: Self) {}
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.held.as_ref().expect("it is held")
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.held.as_mut().expect("it is held")
    }
}

#[derive(Debug, Default)]
pub struct Condvar(shuttle::sync::Condvar);

pub struct WaitTimeoutResult(bool);

impl WaitTimeoutResult {
    pub fn timed_out(&self) -> bool {
        self.0
    }
}

impl Condvar {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn notify_one(&self) {
        self.0.notify_one();
    }

    pub fn notify_all(&self) {
        self.0.notify_all();
    }

    pub fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        let woken = self.0.wait(guard.held.take().expect("it is held"));
        guard.held = Some(woken.unwrap_or_else(PoisonError::into_inner));
    }

    pub fn wait_until<T>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        deadline: Instant,
    ) -> WaitTimeoutResult {
        let is_short = deadline < now() + SHORT_WAIT;
        if is_short {
            MutexGuard::unlocked(guard, thread::yield_now)
        } else {
            self.wait(guard)
        }
        WaitTimeoutResult(is_short)
    }

    pub fn wait_while_until<T>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        mut condition: impl FnMut(&mut T) -> bool,
        deadline: Instant,
    ) {
        while condition(guard) && !self.wait_until(guard, deadline).timed_out() {}
    }
}

#[derive(Debug, Default)]
pub struct RwLock<T>(shuttle::sync::RwLock<T>);

pub struct RwLockWriteGuard<'a, T>(shuttle::sync::RwLockWriteGuard<'a, T>);

pub enum RwLockReadGuard<'a, T> {
    Shared(shuttle::sync::RwLockReadGuard<'a, T>),
    /// shuttle cannot downgrade a lock, so this one stays exclusive.
    Downgraded(RwLockWriteGuard<'a, T>),
}

impl<T> RwLock<T> {
    pub fn new(value: T) -> Self {
        Self(shuttle::sync::RwLock::new(value))
    }

    pub fn read(&self) -> RwLockReadGuard<'_, T> {
        RwLockReadGuard::Shared(self.0.read().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, T> {
        RwLockWriteGuard(self.0.write().unwrap_or_else(PoisonError::into_inner))
    }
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
