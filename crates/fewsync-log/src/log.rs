use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fewsync_disk::sync::{Condvar, FairMutex, Mutex, join_unless_current, thread};
use fewsync_disk::{
    BackgroundErrors, DirLock, Error, ErrorKind, IoCounts, PerProcess, Process, Result, SyncSite,
};

use crate::published::Publisher;
use crate::state::{Shared, State};
use crate::writer::Writer;
use crate::{Appended, Durability, LogOptions, Position, Reader, Wait, background, recovery};

/// A log that closes with no wanted record keeps its segments only if they are this small.
const MAX_IDLE_BYTES: u64 = 320 << 10;

static OPENINGS: AtomicU64 = AtomicU64::new(0);

/// An open log. Any number of threads may use it at once.
///
/// Dropping it closes it as [`close`](Self::close) does, but only logs any error. In a forked child
/// every call fails with [`ErrorKind::Forked`], and dropping it changes nothing.
#[derive(Debug)]
pub struct Log {
    pub(crate) shared: PerProcess<Arc<Shared>>,
    /// Held while the log closes.
    resources: PerProcess<Mutex<Resources>>,
}

#[derive(Debug, Default)]
struct Resources {
    threads: Vec<thread::JoinHandle<()>>,
    lock: Option<DirLock>,
}

/// Where a [`Log`] stands.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LogStats {
    /// Where the first record begins.
    pub start: Position,
    /// Everything before this is durable.
    pub durable: Position,
    /// Where the next record will begin.
    pub end: Position,
    /// The size of all segment files, spares included.
    pub file_bytes: u64,
    /// The syncs, reads and writes of its files.
    pub io: IoCounts,
    /// Errors and panics on the log's threads.
    pub background_errors: u64,
    /// The message of the last of those.
    pub last_background_error: Option<String>,
}

impl LogStats {
    fn of_failure(error: &Error) -> Self {
        Self {
            start: Position::START,
            durable: Position::START,
            end: Position::START,
            file_bytes: 0,
            io: IoCounts::default(),
            background_errors: 1,
            last_background_error: Some(error.to_string()),
        }
    }
}

impl Log {
    /// Opens the log in `dir`, or makes both. [`LogOptions`] has other ways.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        LogOptions::new().open(dir)
    }

    pub(crate) fn open_with(dir: &Path, mut options: LogOptions) -> Result<Self> {
        let mut lock = None;
        if options.host.is_none() {
            if options.create && !options.read_only {
                options.volume.create_dirs(dir)?;
            }
            options.volume = options.volume.hold(dir)?;
            lock = Some(options.volume.lock(dir, !options.read_only)?);
        }
        let recovered = recovery::recover(dir, &options)?;
        let mut state = State::new(&recovered);
        state.failure = options
            .read_only
            .then(|| Error::new(ErrorKind::ReadOnly, dir, "the log is open read-only"));
        state.has_threads = options.background_threads && !options.read_only;
        let last = recovered.live.last().filter(|_| !options.read_only);
        let writer = Writer::resume(dir, &options, last)?;
        let publisher = Publisher::start(dir, &options, recovered.end)?;
        let shared = Arc::new(Shared {
            dir: dir.into(),
            options,
            process: Process::current(),
            errors: BackgroundErrors::new(dir),
            opening: OPENINGS.fetch_add(1, Relaxed),
            log_id: recovered.identity.log_id,
            control: Mutex::new(recovered.control_file),
            publisher: Mutex::new(publisher),
            writer: FairMutex::new(writer),
            state: Mutex::new(state),
            synced: Condvar::new(),
            members: Default::default(),
            gathered: Condvar::new(),
            admitting: Condvar::new(),
            stream_due: Condvar::new(),
            sync_due: Condvar::new(),
            spare_due: Condvar::new(),
        });
        let resources = PerProcess::new(Mutex::new(Resources { threads: Vec::new(), lock }));
        let log = Self { shared: PerProcess::new(shared), resources };
        if log.shared.state.lock().has_threads {
            background::start(&log.shared, &mut log.resources.lock().threads)?;
        }
        Ok(log)
    }

    /// What the log's threads share, unless this is a forked child.
    #[inline]
    pub(crate) fn own(&self) -> Result<&Arc<Shared>> {
        self.shared.check_process()?;
        Ok(&self.shared)
    }

    /// Adds a record. It is durable after a [`commit`](Self::commit), or else within a second.
    ///
    /// This blocks while the disk lags by some MiB, or a file must be made. After an error the
    /// record is not in the log.
    pub fn append(&self, record: impl AsRef<[u8]>) -> Result<Appended> {
        let mut appended = None;
        self.own()?
            .append(&[self.shared.sum(record.as_ref())?], |placed| appended = Some(placed))?;
        Ok(appended.expect("each record is placed"))
    }

    /// Adds records next to each other. A crash keeps all of them or none.
    pub fn append_batch(&self, records: &[impl AsRef<[u8]>]) -> Result<Vec<Appended>> {
        let summed = records.iter().map(|record| self.shared.sum(record.as_ref()));
        let mut appended = Vec::with_capacity(records.len());
        self.own()?.append(&summed.collect::<Result<Vec<_>>>()?, |placed| appended.push(placed))?;
        Ok(appended)
    }

    /// Returns once a record, its batch and all before them have reached `level`.
    ///
    /// After an I/O error they may or may not survive, and the log accepts nothing more.
    pub fn commit(&self, record: Appended, level: Durability) -> Result<()> {
        let goal = self.shared.goal_of(record)?;
        self.commit_to(goal.known, level)?;
        self.shared.check_not_cut(&self.shared.state.lock(), goal.known, goal.epoch)
    }

    /// A durable [`commit`](Self::commit) as a future. The log's own thread does the I/O.
    pub fn durable(&self, record: Appended) -> Wait {
        Wait::new(&self.shared, self.shared.goal_of(record))
    }

    /// Makes every record so far durable.
    pub fn sync(&self) -> Result<()> {
        self.own()?.sync(Position::new(u64::MAX))
    }

    /// A reader of the durable records from `position`, where one begins or the log ends.
    pub fn read_from(&self, position: Position) -> Result<Reader> {
        Reader::new(self.own()?, position)
    }

    /// Removes the records before `position`, durably, and reuses their space. It costs a sync.
    pub fn drop_before(&self, position: Position) -> Result<()> {
        self.own()?.drop_before(position)
    }

    /// Removes the record at `position` and all after it. Once this returns they never come back,
    /// and the rest are durable. It costs a sync. New records take over their positions, so forget those.
    pub fn cut_from(&self, position: Position) -> Result<()> {
        self.own()?.cut_from(position)
    }

    /// Prepares or removes one segment file if one is due, and says whether it did. Only a log
    /// without [threads](LogOptions::background_threads) needs this.
    pub fn maintain(&self) -> Result<bool> {
        self.own()?.maintain()
    }

    /// Why the log accepts nothing more, if it does not.
    pub fn check(&self) -> Result<()> {
        self.own()?.state.lock().check()
    }

    /// Positions, sizes and counts. A forked child gets zeros, and its error as the last.
    pub fn stats(&self) -> LogStats {
        if let Err(forked) = self.own() {
            return LogStats::of_failure(&forked);
        }
        let (background_errors, last_background_error) = self.shared.errors.summary();
        let state = self.shared.state.lock();
        LogStats {
            start: state.start,
            durable: state.durable,
            end: state.pending.whole(),
            file_bytes: state.file_bytes(),
            io: self.shared.options.volume.counts(),
            background_errors,
            last_background_error,
        }
    }

    /// Makes everything durable and records where the log ends, so that any damage to it will be
    /// seen as damage. It lets go of the directory. Closing again does nothing.
    ///
    /// It also gives the first failure of the log's threads that no other call has a reason to report.
    pub fn close(&self) -> Result<()> {
        self.own()?;
        let mut resources = self.resources.lock();
        self.shared.state.lock().has_threads = false;
        self.shared.wake_all();
        // A future's waker may drop the log on one of these threads.
        resources.threads.drain(..).for_each(join_unless_current);
        let closed = self.record_end();
        self.shared.state.lock().has_other_writer = false;
        self.shared.fail(self.shared.closed_error());
        // After a failure a write may still be in flight, and must land before anyone reopens.
        *self.shared.writer.lock() = Writer::default();
        self.shared.state.lock().close_files();
        *self.shared.publisher.lock() = None;
        resources.lock = None;
        closed.and(self.shared.errors.take_kept())
    }

    fn record_end(&self) -> Result<()> {
        let shared = &*self.shared;
        let mut control = shared.control.lock();
        let Some(mut file) = control.take() else { return Ok(()) };
        let _held = shared.hold_durable_end()?;
        let mut state = shared.state.lock();
        state.failure = Some(shared.closed_error());
        let end = state.durable;
        let is_wasteful = state.start == end && state.file_bytes() > MAX_IDLE_BYTES;
        if is_wasteful {
            state.live.clear();
            state.take_all_spares();
        }
        drop(state);
        let mut unwanted = Default::default();
        file.update(SyncSite("log.close"), |control| {
            control.confirmed = end;
            control.closed = true;
            if is_wasteful {
                unwanted = std::mem::take(&mut control.files);
            }
        })?;
        unwanted
            .iter()
            .try_for_each(|number| shared.options.volume.remove(&number.path(&shared.dir)))
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if self.own().is_ok()
            && let Err(error) = self.close()
        {
            tracing::error!(%error, "a log was dropped, and closing it failed");
        }
    }
}
