//! What the threads of one store share.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use fewsync_disk::sync::{Condvar, FairMutex, Mutex};
use fewsync_disk::{Error, ErrorKind, File, Result, catch_panic};
use fewsync_log::segments::Pending;

use super::control::ControlFile;
use super::folder::Folder;
use super::spares::Spare;
use super::writer::Tail;
use crate::Lsn;
use crate::wal::Boundary;

/// The part of a store that any thread may use. Its locks are taken in the order of its fields.
#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) folder: Folder,
    pub(super) has_threads: bool,
    pub(super) control: Mutex<ControlFile>,
    /// Held across a sync of segments, so that they become durable in order.
    pub(super) syncing: FairMutex<()>,
    /// Held across a write.
    pub(super) tail: FairMutex<Option<Tail>>,
    /// Held while spares are made or removed. It counts them.
    pub(super) naming: Mutex<u64>,
    /// Never held across I/O.
    pub(super) state: Mutex<State>,
    pub(super) room: Condvar,
    /// For each helper: it has work, or must stop.
    pub(super) due: [Condvar; 2],
}

/// A segment that is written to its end.
#[derive(Debug)]
pub(super) struct Full {
    pub(super) segment: Lsn,
    pub(super) file: Arc<File>,
    /// What is durable once it is.
    pub(super) whole: Boundary,
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) start: Lsn,
    pub(super) pending: Pending,
    /// The last whole record that was appended, and the last that is durable.
    pub(super) whole: Boundary,
    pub(super) durable: Boundary,
    /// What `whole` was at each end of a segment that is not yet written.
    pub(super) segment_ends: VecDeque<Boundary>,
    /// Those that await their sync, oldest first.
    pub(super) full: VecDeque<Full>,
    /// The best one last.
    pub(super) spares: Vec<Spare>,
    pub(super) wants_write: bool,
    pub(super) wants_flush: bool,
    pub(super) wants_spares: bool,
    /// What was written since the store last rested, and when.
    pub(super) busy_bytes: u64,
    pub(super) last_write: Instant,
    pub(super) cuts: u64,
    /// For each helper, whether its thread exists.
    pub(super) running: [bool; 2],
    /// Why nothing more can be appended or made durable.
    pub(super) failure: Option<Error>,
}

impl State {
    pub(super) fn new(start: Lsn, end: Boundary, pending: Pending) -> Self {
        Self {
            start,
            pending,
            whole: end,
            durable: end,
            segment_ends: VecDeque::new(),
            full: VecDeque::new(),
            spares: Vec::new(),
            wants_write: false,
            wants_flush: false,
            wants_spares: false,
            busy_bytes: 0,
            last_write: Instant::now(),
            cuts: 0,
            running: [false; 2],
            failure: None,
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }
}

impl Shared {
    pub(crate) fn check(&self) -> Result<()> {
        self.state.lock().check()
    }

    /// The end of the last whole record that is durable.
    pub(crate) fn durable(&self) -> Lsn {
        self.state.lock().durable.end
    }

    pub(crate) fn start(&self) -> Lsn {
        self.state.lock().start
    }

    /// Ends the store's life, and gives the first cause.
    pub(super) fn fail(&self, error: Error) -> Error {
        let first = self.state.lock().failure.get_or_insert(error).clone();
        self.due.iter().chain([&self.room]).for_each(Condvar::notify_all);
        first
    }

    /// Runs a write or a sync, under the lock that orders those. A panic in it has lost the bytes
    /// that it took, so the store fails before anyone else can go on from there.
    pub(super) fn or_fail<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let done = catch_panic(&self.folder.place.dir, "the WAL store", work);
        done.flatten().map_err(|error| self.fail(error))
    }

    /// Once this returns, the store touches no file again, and another may open them.
    pub(crate) fn stop(&self) {
        self.fail(Error::new(ErrorKind::Closed, &self.folder.place.dir, "the store is closed"));
        drop((self.control.lock(), self.syncing.lock(), self.tail.lock(), self.naming.lock()));
    }
}
