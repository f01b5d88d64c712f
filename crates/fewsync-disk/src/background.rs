//! Errors and panics that happen where no caller is waiting for them.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::task::Waker;

use crate::sync::Mutex;
use crate::{Error, ErrorKind, Result};

/// Runs `work`, and turns a panic into an error that says `who` panicked while serving `path`.
pub fn catch_panic<T>(path: &Path, who: &str, work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let owned = panic.downcast_ref::<String>().map(String::as_str);
        let text = owned.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Error::new(ErrorKind::Panicked, path, format!("{who} panicked: {text}"))
    })
}

/// The failures of one handle's background work: for statistics, for `tracing`, and for its close.
#[derive(Debug)]
pub struct BackgroundErrors<E> {
    dir: PathBuf,
    tally: Mutex<Tally<E>>,
}

#[derive(Debug)]
struct Tally<E> {
    count: u64,
    last_message: Option<String>,
    /// The first error that no other call will report.
    kept: Option<E>,
}

impl<E: Display + From<Error>> BackgroundErrors<E> {
    /// For the handle of `dir`.
    pub fn new(dir: &Path) -> Self {
        let tally = Mutex::new(Tally { count: 0, last_message: None, kept: None });
        Self { dir: dir.into(), tally }
    }

    /// Counts and logs an error that will either pass or reach the call that it affects.
    pub fn note(&self, error: &E) {
        let message = error.to_string();
        let mut tally = self.tally.lock();
        tally.count += 1;
        let is_repeat = tally.last_message.as_ref() == Some(&message);
        tally.last_message = Some(message);
        drop(tally);
        if !is_repeat {
            tracing::warn!(%error, "background work failed");
        }
    }

    /// Notes an error that no call waits for, and keeps it for [`take_kept`](Self::take_kept).
    pub fn keep(&self, error: E) {
        self.note(&error);
        self.tally.lock().kept.get_or_insert(error);
    }

    /// Fails with the first error that was kept since the last call.
    pub fn take_kept(&self) -> std::result::Result<(), E> {
        match self.tally.lock().kept.take() {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    /// The number of errors so far, and the message of the last.
    pub fn summary(&self) -> (u64, Option<String>) {
        let tally = self.tally.lock();
        (tally.count, tally.last_message.clone())
    }

    /// Like [`catch_panic`], for this handle's directory.
    pub fn catch<T>(&self, who: &str, work: impl FnOnce() -> T) -> std::result::Result<T, E> {
        Ok(catch_panic(&self.dir, who, work)?)
    }

    /// Wakes futures. A waker is the program's code, and one that panics must not stop the others.
    pub fn wake(&self, wakers: impl IntoIterator<Item = Waker>) {
        for waker in wakers {
            if let Err(panic) = self.catch("the waker of a future", || waker.wake()) {
                self.keep(panic);
            }
        }
    }
}
