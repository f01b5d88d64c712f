//! What a child must not keep from its parent: the right to use handles, and locks.
#![expect(unsafe_code, reason = "only the C library can say when the process has forked")]

use std::cell::Cell;
use std::fs;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// It is higher in a child than in its parent.
static FORKS: AtomicU64 = AtomicU64::new(0);

/// The descriptor behind each lock of this process.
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

/// A descriptor that holds locks, and that a forked child closes.
#[derive(Debug)]
pub(super) struct Descriptor {
    id: u64,
    number: RawFd,
    forks: u64,
}

impl Descriptor {
    /// Lists the file that `open` gives. No fork comes between the two steps.
    pub(super) fn open(open: impl FnOnce() -> io::Result<fs::File>) -> io::Result<Self> {
        watch()?;
        let mut locks = locks();
        let handle = open()?;
        locks.next_id += 1;
        let (id, number) = (locks.next_id, handle.as_raw_fd());
        locks.handles.push((id, handle));
        Ok(Self { id, number, forks: count() })
    }

    /// Fails in a child, where the number may be another file's by now.
    #[allow(dead_code, reason = "not every system has range locks")]
    pub(super) fn number(&self) -> io::Result<RawFd> {
        if self.forks == count() {
            Ok(self.number)
        } else {
            Err(io::Error::from_raw_os_error(libc::EBADF))
        }
    }
}

impl Drop for Descriptor {
    /// In a child the file is not on the list, so the parent keeps its locks.
    fn drop(&mut self) {
        locks().handles.retain(|(id, _)| *id != self.id);
    }
}

/// An `flock` that no child inherits.
pub(super) struct Lock(Descriptor);

impl Lock {
    /// Locks the file that `open` gives, or fails at once.
    pub(super) fn take(
        open: impl FnOnce() -> io::Result<fs::File>,
        exclusive: bool,
    ) -> io::Result<Self> {
        let open_locked = || {
            let handle = open()?;
            if exclusive { handle.try_lock() } else { handle.try_lock_shared() }?;
            Ok(handle)
        };
        Descriptor::open(open_locked).map(Self)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that is about to `exec` has a copy of the descriptor.
        if let Some((_, handle)) = locks().handles.iter().find(|(id, _)| *id == self.0.id)
            && let Err(error) = handle.unlock()
        {
            tracing::warn!(%error, "cannot unlock a directory; closing it instead");
        }
    }
}
