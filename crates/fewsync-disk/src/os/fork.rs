//! What a child must not keep from its parent: the right to use handles, and directory locks.
#![expect(unsafe_code, reason = "only the C library can say when the process has forked")]

use std::cell::Cell;
use std::fs;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// It is higher in a child than in its parent.
static FORKS: AtomicU64 = AtomicU64::new(0);

/// The descriptor behind each directory lock of this process.
static LOCKS: Mutex<Locks> = Mutex::new(Locks { handles: Vec::new(), next_id: 0 });

struct Locks {
    handles: Vec<(u64, fs::File)>,
    next_id: u64,
}

thread_local! {
    /// Held across a fork, so that the child finds the list whole and unlocked.
    static FORKING: Cell<Option<MutexGuard<'static, Locks>>> = const { Cell::new(None) };
}

fn locks() -> MutexGuard<'static, Locks> {
    LOCKS.lock().unwrap_or_else(PoisonError::into_inner)
}

// A thread that forks while it exits has no thread-locals left, hence `try_with`.

extern "C" fn before_fork() {
    let _ = FORKING.try_with(|held| held.set(Some(held.take().unwrap_or_else(locks))));
}

extern "C" fn in_parent() {
    let _ = FORKING.try_with(Cell::take);
}

/// The child closes its copies of the locks. They would keep a directory locked after the parent died.
extern "C" fn in_child() {
    FORKS.fetch_add(1, Relaxed);
    if let Ok(Some(mut locks)) = FORKING.try_with(Cell::take) {
        locks.handles.clear();
    }
}

/// Starts counting forks, unless it has. A `Once` would hang a child that was forked during its run.
/// So two threads may both register the handlers, which bear being called twice.
pub(crate) fn watch() -> io::Result<()> {
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if IS_WATCHING.load(Acquire) {
        return Ok(());
    }
    // SAFETY: the handlers take no arguments, do not unwind, and live as long as the program.
    // The child's handler only closes descriptors and unlocks a mutex that its own thread holds.
    let code = unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    if code != 0 {
        return Err(io::Error::from_raw_os_error(code));
    }
    IS_WATCHING.store(true, Release);
    Ok(())
}

#[inline]
pub(crate) fn count() -> u64 {
    FORKS.load(Relaxed)
}

/// An `flock` that no child inherits.
pub(super) struct Lock(u64);

impl Lock {
    /// Locks the file that `open` gives, or fails at once. No fork comes between the two steps.
    pub(super) fn take(
        open: impl FnOnce() -> io::Result<fs::File>,
        exclusive: bool,
    ) -> io::Result<Self> {
        watch()?;
        let mut locks = locks();
        let handle = open()?;
        if exclusive { handle.try_lock() } else { handle.try_lock_shared() }?;
        locks.next_id += 1;
        let id = locks.next_id;
        locks.handles.push((id, handle));
        Ok(Self(id))
    }
}

impl Drop for Lock {
    /// In a child the lock is not on the list, so the parent keeps it.
    fn drop(&mut self) {
        for (_, handle) in locks().handles.extract_if(.., |(id, _)| *id == self.0) {
            // Closing is not enough while a child that is about to `exec` has a copy of the descriptor.
            if let Err(error) = handle.unlock() {
                tracing::warn!(%error, "cannot unlock a directory; closing it instead");
            }
        }
    }
}
