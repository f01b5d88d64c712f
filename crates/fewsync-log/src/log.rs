use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fewsync_disk::{Error, ErrorKind, Result, SyncSite, checksum};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::frame::{Frame, HEADER_BYTES};
use crate::pending::Pending;
use crate::state::{Shared, State};
use crate::stream::Stream;
use crate::{Durability, LogOptions, MAX_RECORD_BYTES, Position, Reader, recovery};

/// An appender who finds this much pending writes it out first.
const MAX_PENDING_BYTES: u64 = 1 << 20;

/// A log that closes with no wanted record keeps its segments only if they are this small.
const MAX_IDLE_BYTES: u64 = 320 << 10;

/// Leaves the sync itself a fifth of the promised second.
const SYNC_PERIOD: Duration = Duration::from_millis(800);

/// An open log. Any number of threads may append and commit at once.
///
/// Dropping it closes it as [`close`](Self::close) does, but hides any error.
#[derive(Debug)]
pub struct Log {
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

/// Where a [`Log`] stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogStats {
    /// Where the records that are still wanted begin.
    pub start: Position,
    /// Everything before this is durable.
    pub durable: Position,
    /// Where the next record will begin.
    pub end: Position,
    /// The size of all segment files, spares included.
    pub file_bytes: u64,
}

impl Log {
    pub(crate) fn open(dir: &Path, options: LogOptions) -> Result<Self> {
        let recovered = recovery::recover(dir, &options)?;
        let mut state = State {
            pending: Pending::new(recovered.end, &recovered.last_page),
            written: recovered.end,
            durable: recovered.end,
            start: options.start,
            live: recovered.live.into(),
            spares: Vec::new(),
            dirty: Vec::new(),
            group: Default::default(),
            failure: None,
            stopping: false,
        };
        recovered.spares.into_iter().for_each(|spare| state.add_spare(spare));
        let shared = Arc::new(Shared {
            dir: dir.into(),
            options,
            identity: recovered.identity,
            control: Mutex::new(recovered.control_file),
            writer: Mutex::default(),
            state: Mutex::new(state),
            synced: Condvar::new(),
            gathered: Condvar::new(),
            wanted: Condvar::new(),
        });
        let mut thread = None;
        if shared.options.read_only {
            shared.fail(shared.read_only_error());
        } else if shared.options.background_thread {
            let shared = Arc::clone(&shared);
            let builder = std::thread::Builder::new().name("fewsync-log".into());
            thread = Some(builder.spawn(move || run_background(&shared)).map_err(|cause| {
                Error::new(ErrorKind::Io, dir, format!("cannot start a thread: {cause}"))
            })?);
        }
        Ok(Self { shared, thread: Mutex::new(thread) })
    }

    /// Adds a record in memory, and gives the position after it. On an error nothing was added.
    pub fn append(&self, record: &[u8]) -> Result<Position> {
        let shared = &*self.shared;
        if record.len() > MAX_RECORD_BYTES {
            let len = record.len();
            let message =
                format!("a record of {len} bytes is over the limit of {MAX_RECORD_BYTES}");
            return Err(Error::new(ErrorKind::Limit, &shared.dir, message));
        }
        let payload_checksum = checksum(0, record);
        let bytes = (HEADER_BYTES + record.len()) as u64;
        let mut state = shared.state.lock();
        loop {
            state.check()?;
            let end = state.pending.end();
            if state.pending.bytes() >= MAX_PENDING_BYTES {
                MutexGuard::unlocked(&mut state, || shared.write_out(end, false))?;
            } else if state.shortfall(end + bytes) > 0 {
                MutexGuard::unlocked(&mut state, || shared.make_room(bytes))?;
            } else {
                break;
            }
        }
        let frame = Frame {
            position: state.pending.end(),
            epoch: shared.identity.epoch,
            len: record.len() as u32,
            durable: state.durable,
            payload_checksum,
        };
        state.pending.push(&frame.encode(shared.identity.log_id));
        state.pending.push(record);
        Ok(frame.end())
    }

    /// Returns once every record before `end` has reached `level`.
    ///
    /// After an error those records may or may not survive, and the log accepts nothing more.
    pub fn commit(&self, end: Position, level: Durability) -> Result<()> {
        let end = {
            let state = self.shared.state.lock();
            let end = end.min(state.pending.end());
            match level {
                _ if end <= state.durable => return Ok(()),
                Durability::Buffered => return state.check(),
                Durability::Written if end <= state.written => return state.check(),
                _ => end,
            }
        };
        match level {
            Durability::Durable => self.shared.sync(end),
            _ => self.shared.write_out(end, false),
        }
    }

    /// Reads the durable records from `position`, which must be a boundary between records.
    pub fn read_from(&self, position: Position) -> Result<Reader> {
        let (shared, state) = (&*self.shared, self.shared.state.lock());
        if position < state.start {
            let message = format!("position {position} is before the log's start, {}", state.start);
            return Err(Error::new(ErrorKind::Limit, &shared.dir, message));
        }
        let segments = state.live.iter().copied().collect();
        let stream = Stream::new(&shared.options.volume, &shared.dir, segments);
        Ok(Reader::new(stream, shared.identity, position, state.durable))
    }

    /// Lets the space of the durable records before `start` be reused. It costs no I/O: the caller
    /// has stored `start` durably, and gives it to [`LogOptions::start`] at every later opening.
    pub fn release(&self, start: Position) {
        self.shared.release(start);
    }

    /// Prepares or removes one segment file if one is due, and says whether it did.
    pub fn maintain(&self) -> Result<bool> {
        self.shared.maintain()
    }

    /// Why the log accepts nothing more, if it does not.
    pub fn check(&self) -> Result<()> {
        self.shared.state.lock().check()
    }

    /// Positions and sizes.
    pub fn stats(&self) -> LogStats {
        let state = self.shared.state.lock();
        LogStats {
            start: state.start,
            durable: state.durable,
            end: state.pending.end(),
            file_bytes: state.files().map(|file| file.size).sum(),
        }
    }

    /// Makes everything durable and records where the log ends, so that any damage to it will be
    /// seen as damage. Later appends fail. Closing again does nothing.
    pub fn close(&self) -> Result<()> {
        let shared = &*self.shared;
        shared.state.lock().stopping = true;
        shared.wanted.notify_all();
        if let Some(thread) = self.thread.lock().take() {
            let _ = thread.join();
        }
        let Some(mut control) = shared.control.lock().take() else { return Ok(()) };
        let mut state = shared.state.lock();
        while state.durable < state.pending.end() {
            let end = state.pending.end();
            MutexGuard::unlocked(&mut state, || shared.sync(end))?;
        }
        state.check()?;
        state.failure = Some(Error::new(ErrorKind::ReadOnly, &shared.dir, "the log is closed"));
        let end = state.durable;
        let is_wasteful =
            state.start == end && state.files().map(|file| file.size).sum::<u64>() > MAX_IDLE_BYTES;
        if is_wasteful {
            state.live.clear();
            state.spares.clear();
        }
        drop(state);
        let mut unwanted = Default::default();
        control.update(SyncSite("log.close"), |control| {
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
        let _ = self.close();
    }
}

fn run_background(shared: &Shared) {
    let mut next_sync = Instant::now() + SYNC_PERIOD;
    // After a failure an append that needs the room tries again, and reports the error.
    let mut may_maintain = true;
    let mut state = shared.state.lock();
    while !state.stopping && state.failure.is_none() {
        let has_work = may_maintain && (shared.wants_spare(&state) || shared.has_surplus(&state));
        // Preparing a segment takes a while, so a sync that is nearly due goes first.
        let margin = if has_work { SYNC_PERIOD / 2 } else { Duration::ZERO };
        if Instant::now() + margin >= next_sync {
            (next_sync, may_maintain) = (Instant::now() + SYNC_PERIOD, true);
            let end = state.pending.end();
            // A failure is kept, and reported to every later commit.
            let _ = MutexGuard::unlocked(&mut state, || shared.sync(end));
        } else if has_work {
            may_maintain =
                matches!(MutexGuard::unlocked(&mut state, || shared.maintain()), Ok(true));
        } else {
            shared.wanted.wait_until(&mut state, next_sync);
        }
    }
}
