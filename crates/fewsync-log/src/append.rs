//! Copies records into the pending buffers, and holds appenders back while those are full.

use fewsync_disk::{Error, ErrorKind, Result, checksum};
use parking_lot::MutexGuard;

use crate::frame::{Frame, HEADER_BYTES};
use crate::position::Epoch;
use crate::state::{Shared, State};
use crate::writer::Purpose;
use crate::{MAX_RECORD_BYTES, Position};

/// An appender who finds this much pending waits. As much again may be on its way to the disk.
pub(crate) const MAX_PENDING_BYTES: u64 = 4 << 20;

/// This much is written without waiting for a commit. A larger batch is copied in such pieces.
pub(crate) const STREAM_BYTES: u64 = 1 << 20;

/// Where a record was put.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    /// Where it begins.
    pub position: Position,
    /// Where the next one begins.
    pub end: Position,
    pub(crate) epoch: Epoch,
}

/// A record with its checksum, which is worked out before any lock is taken.
pub(crate) struct Summed<'a>(&'a [u8], u32);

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

    pub(crate) fn append(
        &self,
        batch: &[Summed<'_>],
        mut placed: impl FnMut(Appended),
    ) -> Result<()> {
        let bytes = batch.iter().map(|record| (HEADER_BYTES + record.0.len()) as u64).sum();
        let mut state = self.admit(bytes)?;
        let in_pieces = bytes > STREAM_BYTES;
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
            placed(Appended { position: frame.position, end: frame.end(), epoch: frame.epoch });
            let header = frame.encode(self.log_id);
            for piece in [&header[..]].into_iter().chain(record.chunks(STREAM_BYTES as usize)) {
                while in_pieces && state.pending.bytes() >= MAX_PENDING_BYTES {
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
        if state.pending.bytes() >= STREAM_BYTES {
            self.stream_due.notify_one();
        }
        pushed
    }

    /// Waits until no one else holds the log's end, and there is room in memory and in the files.
    fn admit(&self, bytes: u64) -> Result<MutexGuard<'_, State>> {
        let mut state = self.state.lock();
        loop {
            state.check()?;
            if state.is_held {
                self.admitting.wait(&mut state);
            } else if state.pending.bytes() >= MAX_PENDING_BYTES {
                self.await_drain(&mut state)?;
            } else if state.shortfall(state.pending.end() + bytes) > 0 {
                MutexGuard::unlocked(&mut state, || self.make_room(bytes))?;
            } else {
                return Ok(state);
            }
        }
    }

    fn await_drain(&self, state: &mut MutexGuard<'_, State>) -> Result<()> {
        state.check()?;
        if state.has_threads {
            self.stream_due.notify_one();
            self.admitting.wait(state);
            Ok(())
        } else {
            MutexGuard::unlocked(state, || self.write_out(Purpose::Stream))
        }
    }

    /// Keeps appenders out, and makes all that they have appended durable.
    pub(crate) fn hold_durable_end(&self) -> Result<HeldEnd<'_>> {
        let mut state = self.state.lock();
        self.admitting.wait_while(&mut state, |state| state.is_held);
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
