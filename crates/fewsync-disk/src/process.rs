//! Keeps handles to the process that made them.
//!
//! After `fork` a child has copies of the parent's handles, but none of its threads. If it wrote
//! through one, or closed one, the two would overwrite each other's commits. If it took a lock that
//! one of those threads held, it would wait for ever.

use std::ops::{Deref, DerefMut};
use std::path::Path;

use crate::os::fork;
use crate::{Error, ErrorKind, Result};

/// Tells a process from the children that it forks. Checking costs one load from memory.
#[derive(Clone, Copy, Debug)]
pub struct Process {
    forks: u64,
}

impl Default for Process {
    fn default() -> Self {
        Self::current()
    }
}

impl Process {
    /// The one that is running.
    pub fn current() -> Self {
        // Taking a directory's lock tries again, and fails the opening if it must.
        if let Err(error) = fork::watch() {
            tracing::warn!(%error, "cannot watch for forks yet");
        }
        Self { forks: fork::count() }
    }

    /// False in a child.
    #[inline]
    pub fn is_current(self) -> bool {
        self.forks == fork::count()
    }

    /// Fails in a child, with an error about `path`.
    #[inline]
    pub fn check(self, path: &Path) -> Result<()> {
        if self.is_current() {
            return Ok(());
        }
        let message = "this handle was opened before a fork and belongs to the parent process; \
                       open a new one in the child";
        Err(Error::new(ErrorKind::Forked, path, message))
    }
}

/// A value that a forked child never drops, since its destructor takes locks or touches files.
#[derive(Clone, Debug)]
pub struct PerProcess<T> {
    process: Process,
    /// `None` only while it is dropped.
    value: Option<T>,
}

impl<T> PerProcess<T> {
    /// Gives `value` to the running process.
    pub fn new(value: T) -> Self {
        Self::owned_by(Process::current(), value)
    }

    /// Gives `value` to `process`, which may be the parent of the running one.
    pub fn owned_by(process: Process, value: T) -> Self {
        Self { process, value: Some(value) }
    }

    /// The process that `this` belongs to.
    #[inline]
    pub fn owner(this: &Self) -> Process {
        this.process
    }

    /// The value, or in a child an error about `path`.
    pub fn into_inner(mut this: Self, path: &Path) -> Result<T> {
        this.process.check(path)?;
        Ok(this.value.take().expect("only dropping takes the value"))
    }
}

impl<T> Deref for PerProcess<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.value.as_ref().expect("only dropping takes the value")
    }
}

impl<T> DerefMut for PerProcess<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("only dropping takes the value")
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if !self.process.is_current() {
            std::mem::forget(self.value.take());
        }
    }
}
