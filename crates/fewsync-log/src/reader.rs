//! Reads and follows a log that may be appended to, dropped from and cut meanwhile.

use std::sync::Arc;
use std::time::Duration;

use fewsync_disk::sync::now;
use fewsync_disk::{Buffering, Error, ErrorKind, FilePolicy, PerProcess, Result};

use crate::frames::Frames;
use crate::segment::Segment;
use crate::state::{Shared, State};
use crate::stream::Stream;
use crate::wait::Goal;
use crate::{Position, Wait};

/// One record of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record<'a> {
    /// Where it begins.
    pub position: Position,
    /// Where the next one begins.
    pub end: Position,
    /// What was appended.
    pub bytes: &'a [u8],
}

/// Reads durable records in order. It is owned and `Send`, and never holds the log back.
///
/// If the records at its position are dropped it fails with [`ErrorKind::Dropped`], and if any
/// before its position are cut, with [`ErrorKind::Cut`].
#[derive(Debug)]
pub struct Reader {
    shared: PerProcess<Arc<Shared>>,
    frames: PerProcess<Frames>,
    /// How much was durable when `frames` last looked.
    end: Position,
}

impl Shared {
    pub(crate) fn frames(&self, state: &State, position: Position) -> Frames {
        // Reads bypass the page cache as writes do, unless it may hold what the device does not.
        let is_cached = match self.options.read_only {
            true => !state.has_other_writer,
            false => self.options.policy.buffering == Buffering::On,
        };
        let policy = if is_cached { FilePolicy::BUFFERED } else { FilePolicy::DIRECT };
        let mut stream = Stream::new(&self.options.volume, &self.dir, policy, Vec::new());
        stream.retarget(segments_from(state, position), state.durable);
        Frames::new(stream, state.identity, position)
    }
}

fn segments_from(state: &State, position: Position) -> Vec<Segment> {
    let first = state.live.partition_point(|segment| segment.start <= position).saturating_sub(1);
    state.live.range(first..).copied().collect()
}

impl Reader {
    pub(crate) fn new(shared: &Arc<Shared>, position: Position) -> Result<Self> {
        let state = shared.state.lock();
        shared.check_within(&state, position)?;
        Ok(Self {
            shared: PerProcess::new(Arc::clone(shared)),
            frames: PerProcess::new(shared.frames(&state, position)),
            end: state.durable,
        })
    }

    /// Where the next record begins.
    pub fn position(&self) -> Position {
        self.frames.position
    }

    /// The next record, or `None` if none is durable yet. A later call may find more.
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>> {
        loop {
            self.catch_up()?;
            let (position, epoch) = (self.position(), self.frames.identity.epoch);
            if position >= self.end {
                return Ok(None);
            }
            let error = match self.frames.next_frame() {
                Ok(Some(frame)) => {
                    return Ok(Some(Record {
                        position,
                        end: frame.end(),
                        bytes: &self.frames.bytes,
                    }));
                }
                Ok(None) => self.shared.explain_missing(position),
                Err(error) => error,
            };
            // A drop or a cut may have had its file reused in the middle of the read.
            self.shared.refresh_start()?;
            self.catch_up()?;
            if self.frames.identity.epoch == epoch {
                return Err(self.unless_closed(error));
            }
        }
    }

    /// Blocks until another record is durable, and says whether one came in time. At the end of a
    /// log that has closed or failed, it gives that error.
    pub fn wait(&self, timeout: Duration) -> Result<bool> {
        self.shared.check_process()?;
        let (deadline, mut state) = (now().checked_add(timeout), self.shared.state.lock());
        loop {
            if let Some(outcome) = self.shared.outcome(&state, self.goal()) {
                return outcome.map(|()| true);
            }
            match deadline {
                Some(deadline) if now() >= deadline => return Ok(false),
                Some(deadline) => _ = self.shared.synced.wait_until(&mut state, deadline),
                None => self.shared.synced.wait(&mut state),
            }
        }
    }

    /// Like [`wait`](Self::wait), as a future.
    pub fn ready(&self) -> Wait {
        Wait::new(&self.shared, Ok(self.goal()))
    }

    fn goal(&self) -> Goal {
        Goal { known: self.position(), epoch: self.frames.identity.epoch, follows: true }
    }

    fn catch_up(&mut self) -> Result<()> {
        self.shared.check_process()?;
        let (state, position) = (self.shared.state.lock(), self.position());
        self.shared.check_not_cut(&state, position, self.frames.identity.epoch)?;
        self.shared.check_within(&state, position)?;
        if self.frames.identity.epoch != state.identity.epoch
            || (self.end..state.durable).contains(&position)
        {
            (self.frames.identity, self.end) = (state.identity, state.durable);
            self.frames.stream.retarget(segments_from(&state, position), state.durable);
        }
        Ok(())
    }

    /// Once the log is closed its files may be another opening's.
    fn unless_closed(&self, error: Error) -> Error {
        self.shared
            .state
            .lock()
            .failure
            .clone()
            .filter(|cause| cause.kind() == ErrorKind::Closed)
            .unwrap_or(error)
    }
}
