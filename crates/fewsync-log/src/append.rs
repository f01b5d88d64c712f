//! Copies records into the pending buffers, and holds appenders back while those are full.

use fewsync_disk::sync::MutexGuard;
use fewsync_disk::{AlignedBuf, Error, ErrorKind, Result, check_memory, checksum};

use crate::frame::{Frame, HEADER_BYTES};
use crate::segments::{MAX_PENDING_BYTES, STREAM_BYTES};
use crate::state::{Shared, State};
use crate::wait::Goal;
use crate::writer::Purpose;
use crate::{MAX_RECORD_BYTES, Position};

/// Less may be pending for a while after each sync. So where someone commits often beside a stream,
/// little is ever in their way.
const PENDING_BYTES_AFTER_SYNC: u64 = AlignedBuf::HUGE_BYTES as u64;
const AFTER_SYNC_BYTES: u64 = 24 << 20;

/// Enough for all the buffers that one append can fill, in small ones.
const APPEND_MEMORY_BYTES: usize = 2 * MAX_PENDING_BYTES as usize;

/// Where a record was put. Only the [`Log`](crate::Log) value that gave it can commit it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    /// Where it begins.
    pub position: Position,
    /// Where the next one begins.
    pub end: Position,
    /// What a commit waits for. It is apart from `end`, which the caller can change.
    pub(crate) goal: Goal,
    pub(crate) opening: u64,
}

/// A record with its checksum, which is worked out before any lock is taken.
pub(crate) struct Summed<'a>(&'a [u8], u32);

impl State {
    fn pending_limit(&self) -> u64 {
        if self.filed - self.durable < AFTER_SYNC_BYTES {
            PENDING_BYTES_AFTER_SYNC
        } else {
            MAX_PENDING_BYTES
        }
    }

    pub(crate) fn has_room(&self, record_bytes: usize) -> bool {
        let bytes = (HEADER_BYTES + record_bytes) as u64;
        bytes <= STREAM_BYTES
            && !self.is_held
            && self.pending.bytes() < self.pending_limit()
            && self.shortfall(self.pending.end() + bytes) == 0
    }
}

impl Shared {
    pub(crate) fn sum<'a>(&self, record: &'a [u8]) -> Result<Summed<'a>> {
        if record.len() > MAX_RECORD_BYTES {
            let len = record.len();
            let message =
                format!("a record of {len} bytes is over the limit of {MAX_RECORD_BYTES}");
            return Err(Error::new(ErrorKind::Limit, &self.dir, message));
        }
        Ok(Summed(record, checksum(0, record)))
    }

    /// What it takes for `record` to be durable. After a reopening, another may have its position.
    pub(crate) fn goal_of(&self, record: Appended) -> Result<Goal> {
        self.check_process()?;
        let foreign = "the record was appended to another log, or before this one was reopened";
        (record.opening == self.opening)
            .then_some(record.goal)
            .ok_or_else(|| Error::new(ErrorKind::InvalidPosition, &self.dir, foreign))
    }

    pub(crate) fn append(
        &self,
        batch: &[Summed<'_>],
        mut placed: impl FnMut(Appended),
    ) -> Result<()> {
        let bytes = batch.iter().map(|record| (HEADER_BYTES + record.0.len()) as u64).sum();
        let mut state = self.admit(bytes)?;
        let (in_pieces, was_stream) = (bytes > STREAM_BYTES, state.pending.is_stream());
        if in_pieces || !state.pending.has_buffers_for(bytes as usize) {
            check_memory(&self.dir, APPEND_MEMORY_BYTES)?;
        }
        state.reserved = state.pending.end() + bytes;
        state.is_held = in_pieces;
        let pushed = batch.iter().enumerate().try_for_each(|(number, Summed(record, sum))| {
            let frame = Frame {
                position: state.pending.end(),
                epoch: state.identity.epoch,
                len: record.len() as u32,
                ends_batch: number + 1 == batch.len(),
                durable: state.durable,
                payload_checksum: *sum,
            };
            let goal = Goal { known: frame.end(), epoch: frame.epoch, follows: false };
            placed(Appended {
                position: frame.position,
                end: frame.end(),
                goal,
                opening: self.opening,
            });
            let header = frame.encode(self.log_id);
            for piece in [&header[..]].into_iter().chain(record.chunks(STREAM_BYTES as usize)) {
                while in_pieces && state.pending.bytes() >= state.pending_limit() {
                    self.await_drain(&mut state)?;
                }
                state.pending.push(piece);
            }
            Ok(())
        });
        if pushed.is_ok() {
            state.pending.end_batch();
        }
        if std::mem::take(&mut state.is_held) {
            self.admitting.notify_all();
        }
        if state.pending.is_stream() && (in_pieces || !was_stream) {
            self.stream_due.notify_one();
        }
        pushed
    }

    /// Waits until no one else holds the log's end, and there is room in memory and in the files.
    ///
    /// Whoever has waited once goes before those who have not. Otherwise a stream, which never
    /// leaves the processor, would fill the room each time before a small append woke up.
    fn admit(&self, bytes: u64) -> Result<MutexGuard<'_, State>> {
        let (mut state, mut has_waited) = (self.state.lock(), false);
        loop {
            state.check()?;
            let gives_way = bytes > STREAM_BYTES && state.waiting > 0 && !has_waited;
            let limit = state.pending_limit() + if has_waited { 2 * STREAM_BYTES } else { 0 };
            state.has_given_way |= gives_way;
            if state.is_held || gives_way {
                self.await_admission(&mut state);
            } else if state.pending.bytes() >= limit {
                self.await_drain(&mut state)?;
            } else if state.shortfall(state.pending.end() + bytes) > 0 {
                MutexGuard::unlocked(&mut state, || self.make_room(bytes))?;
                continue;
            } else {
                return Ok(state);
            }
            has_waited = true;
        }
    }

    fn await_admission(&self, state: &mut MutexGuard<'_, State>) {
        state.waiting += 1;
        self.admitting.wait(state);
        state.waiting -= 1;
        if std::mem::take(&mut state.has_given_way) {
            self.admitting.notify_all();
        }
    }

    fn await_drain(&self, state: &mut MutexGuard<'_, State>) -> Result<()> {
        state.check()?;
        if state.has_threads {
            self.stream_due.notify_one();
            self.await_admission(state);
            Ok(())
        } else {
            MutexGuard::unlocked(state, || self.write_out(Purpose::Stream))
        }
    }

    /// Keeps appenders out, and makes all that they have appended durable.
    pub(crate) fn hold_durable_end(&self) -> Result<HeldEnd<'_>> {
        let mut state = self.state.lock();
        while state.is_held {
            self.await_admission(&mut state);
        }
        state.is_held = true;
        let (end, checked) = (state.pending.whole(), state.check());
        drop(state);
        let held = HeldEnd(self);
        checked.and_then(|()| self.sync(end)).map(|()| held)
    }
}

pub(crate) struct HeldEnd<'a>(&'a Shared);

impl Drop for HeldEnd<'_> {
    fn drop(&mut self) {
        self.0.state.lock().is_held = false;
        self.0.admitting.notify_all();
    }
}
