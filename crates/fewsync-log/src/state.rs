//! What the threads of one log share.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use fewsync_disk::sync::{Condvar, FairMutex, Mutex};
use fewsync_disk::{BackgroundErrors, Error, ErrorKind, File, Process, Result};

use crate::commit::Group;
use crate::control::ControlFile;
use crate::frames::Identity;
use crate::position::Epoch;
use crate::published::Publisher;
use crate::recovery::Recovered;
use crate::segment::{Segment, SegmentFile};
use crate::segments::{Pending, Pool};
use crate::trim::Cut;
use crate::wait::Wakers;
use crate::writer::Writer;
use crate::{LogOptions, Position};

/// `state` is taken last and never held across I/O. It is the only lock that an append needs.
#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) dir: PathBuf,
    /// Its volume holds `dir`.
    pub(crate) options: LogOptions,
    pub(crate) process: Process,
    pub(crate) errors: BackgroundErrors<Error>,
    pub(crate) log_id: u64,
    /// Unlike that of any other opening in this process.
    pub(crate) opening: u64,
    /// Held while segment files are made or removed, and across a drop or a cut. `None` if the log is
    /// read-only or closed.
    pub(crate) control: Mutex<Option<ControlFile>>,
    /// `None` unless the log is hosted and open for writing, on a system with range locks.
    pub(crate) publisher: Mutex<Option<Publisher>>,
    /// Held across a write.
    pub(crate) writer: FairMutex<Writer>,
    pub(crate) state: Mutex<State>,
    /// For readers: a sync has ended.
    pub(crate) synced: Condvar,
    /// For committers: one holds those of the sync in progress, and one those of the next.
    pub(crate) members: [Condvar; 2],
    /// The group that a leader waits for is complete.
    pub(crate) gathered: Condvar,
    /// The log's end is no longer held, or its pending bytes are on their way.
    pub(crate) admitting: Condvar,
    /// Each background thread has work, or must stop.
    pub(crate) stream_due: Condvar,
    pub(crate) sync_due: Condvar,
    pub(crate) spare_due: Condvar,
}

#[derive(Debug)]
pub(crate) struct OpenSpare {
    pub(crate) file: SegmentFile,
    pub(crate) handle: File,
}

#[derive(Debug)]
pub(crate) struct State {
    pub(crate) identity: Identity,
    pub(crate) pending: Pending,
    /// A large batch, a cut or a close keeps other appenders out.
    pub(crate) is_held: bool,
    /// Those who wait to be admitted, and whether a large batch waits for one of them to go first.
    pub(crate) waiting: usize,
    pub(crate) has_given_way: bool,
    /// The files have room up to here, which is the end once a large batch is all in.
    pub(crate) reserved: Position,
    /// What has reached the files, and the last batch in that.
    pub(crate) filed: Position,
    pub(crate) written: Position,
    pub(crate) durable: Position,
    /// What futures wait to see durable.
    pub(crate) asked: Position,
    pub(crate) wakers: Wakers,
    pub(crate) cuts: Vec<Cut>,
    /// The epoch that began with the last cut that is no longer listed.
    pub(crate) forgotten: Epoch,
    /// Records before this are no longer wanted.
    pub(crate) start: Position,
    pub(crate) live: VecDeque<Segment>,
    /// The spares that come next, in order. An append is admitted only once its files are open, so
    /// a shortage of descriptors refuses that append and cannot fail a write.
    pub(crate) ready: VecDeque<OpenSpare>,
    /// The other spares, smallest first.
    pub(crate) spares: Vec<SegmentFile>,
    /// Files with writes that no sync has begun to cover, oldest first.
    pub(crate) dirty: Vec<Arc<File>>,
    pub(crate) group: Group,
    /// Why nothing more can be appended or made durable.
    pub(crate) failure: Option<Error>,
    pub(crate) has_threads: bool,
    /// The log is read-only, and ends with records of a dead writer that may never have been synced.
    pub(crate) has_unconfirmed_tail: bool,
    /// The log is read-only, and had a writer when it was last looked at.
    pub(crate) has_other_writer: bool,
}

impl State {
    pub(crate) fn new(recovered: &Recovered) -> Self {
        let end = recovered.end;
        let mut state = Self {
            identity: recovered.identity,
            // Commits take turns with two buffers, and admission bounds the huge ones.
            pending: Pending::new(&Pool::new(2, usize::MAX), end, &recovered.last_page),
            is_held: false,
            waiting: 0,
            has_given_way: false,
            reserved: end,
            filed: end,
            written: end,
            durable: end,
            asked: end,
            wakers: Wakers::default(),
            cuts: Vec::new(),
            forgotten: Epoch::NONE,
            start: recovered.start,
            live: recovered.live.iter().copied().collect(),
            ready: VecDeque::new(),
            spares: Vec::new(),
            dirty: Vec::new(),
            group: Group::default(),
            failure: None,
            has_threads: false,
            has_unconfirmed_tail: recovered.has_unconfirmed_tail,
            has_other_writer: recovered.has_other_writer,
        };
        recovered.spares.iter().for_each(|spare| state.add_spare(*spare));
        state
    }

    pub(crate) fn is_running(&self) -> bool {
        self.has_threads && self.failure.is_none()
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &SegmentFile> {
        self.live.iter().map(|segment| &segment.file).chain(self.all_spares())
    }

    pub(crate) fn file_bytes(&self) -> u64 {
        self.files().map(|file| file.size).sum()
    }

    pub(crate) fn all_spares(&self) -> impl Iterator<Item = &SegmentFile> {
        self.ready.iter().map(|spare| &spare.file).chain(&self.spares)
    }

    pub(crate) fn take_all_spares(&mut self) -> Vec<SegmentFile> {
        self.ready.drain(..).map(|spare| spare.file).chain(self.spares.drain(..)).collect()
    }

    /// For a closed log, which readers may keep alive for long.
    pub(crate) fn close_files(&mut self) {
        self.dirty.clear();
        for spare in std::mem::take(&mut self.ready) {
            self.add_spare(spare.file);
        }
    }

    /// Closes the ready spares that no admitted append needs, but for one.
    pub(crate) fn close_unneeded_spares(&mut self) {
        while self.ready.len() > 1
            && let Some(last) = self.ready.pop_back()
        {
            if self.shortfall(self.reserved) > 0 {
                return self.ready.push_back(last);
            }
            self.add_spare(last.file);
        }
    }

    pub(crate) fn ready_room(&self) -> u64 {
        self.ready.iter().map(|spare| spare.file.sure_room()).sum()
    }

    /// The bytes by which the open files fall short of holding the stream up to `end`.
    pub(crate) fn shortfall(&self, end: Position) -> u64 {
        match end - self.live.back().map_or(self.filed, Segment::limit) {
            0 => 0,
            beyond => beyond.saturating_sub(self.ready_room()),
        }
    }

    pub(crate) fn add_spare(&mut self, file: SegmentFile) {
        let at = self.spares.partition_point(|spare| spare.size < file.size);
        self.spares.insert(at, file);
    }
}

impl Shared {
    /// Fails in a forked child, which must not even take a lock.
    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        self.process.check(&self.dir)
    }

    /// Runs `work`, which holds none of the log's locks when it begins. A panic in it may leave
    /// bytes half written, and so ends the log's life.
    pub(crate) fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.errors.catch("the log", work).map_err(|panic| self.fail(panic))?
    }

    /// Ends the log's life, and gives the first cause.
    pub(crate) fn fail(&self, error: Error) -> Error {
        let mut state = self.state.lock();
        let (first, has_threads) = (state.failure.get_or_insert(error).clone(), state.has_threads);
        drop(state);
        // The caller may hold locks, and a waker may close the log. The syncing thread holds none.
        if has_threads {
            self.wake_threads()
        } else {
            self.wake_all()
        }
        first
    }

    fn wake_threads(&self) {
        let all =
            [&self.synced, &self.admitting, &self.stream_due, &self.sync_due, &self.spare_due];
        for waiters in all.into_iter().chain(&self.members) {
            waiters.notify_all();
        }
    }

    /// Makes everyone who waits look again.
    pub(crate) fn wake_all(&self) {
        self.wake_threads();
        let wakers = self.state.lock().wakers.take_through(Position::new(u64::MAX));
        self.errors.wake(wakers);
    }

    pub(crate) fn closed_error(&self) -> Error {
        Error::new(ErrorKind::Closed, &self.dir, "the log is closed")
    }
}
