use fewsync_disk::{Result, checksum};

use crate::control::Control;
use crate::frame::{Frame, HEADER_BYTES};
use crate::position::{Epoch, Position};
use crate::stream::Stream;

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

/// What a frame must match to belong to the log.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Identity {
    pub(crate) log_id: u64,
    pub(crate) epoch: Epoch,
    pub(crate) epoch_start: Position,
}

impl Identity {
    pub(crate) fn of(control: &Control) -> Self {
        Self { log_id: control.log_id, epoch: control.epoch, epoch_start: control.epoch_start }
    }
}

/// Reads, in order, the records that were durable when it was made.
#[derive(Debug)]
pub struct Reader {
    pub(crate) stream: Stream,
    identity: Identity,
    pub(crate) position: Position,
    end: Position,
    last_epoch: Epoch,
    bytes: Vec<u8>,
}

impl Reader {
    pub(crate) fn new(stream: Stream, identity: Identity, from: Position, end: Position) -> Self {
        Self { stream, identity, position: from, end, last_epoch: Epoch::NONE, bytes: Vec::new() }
    }

    /// The next record, or `None` after the last.
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>> {
        if self.position >= self.end {
            return Ok(None);
        }
        let frame = self.next_frame()?.ok_or_else(|| self.stream.damage(self.position))?;
        Ok(Some(Record { position: frame.position, end: frame.end(), bytes: &self.bytes }))
    }

    /// Moves past the next frame if it is whole.
    pub(crate) fn next_frame(&mut self) -> Result<Option<Frame>> {
        if !self.stream.read(self.position, HEADER_BYTES, &mut self.bytes)? {
            return Ok(None);
        }
        let frame = Frame::decode(&self.bytes, self.position, self.identity.log_id);
        let Some(frame) = frame.filter(|frame| self.has_the_right_epoch(frame)) else {
            return Ok(None);
        };
        let payload = self.position + HEADER_BYTES as u64;
        if !self.stream.read(payload, frame.len as usize, &mut self.bytes)?
            || checksum(0, &self.bytes) != frame.payload_checksum
        {
            return Ok(None);
        }
        self.position = frame.end();
        self.last_epoch = frame.epoch;
        Ok(Some(frame))
    }

    fn has_the_right_epoch(&self, frame: &Frame) -> bool {
        if frame.position >= self.identity.epoch_start {
            frame.epoch == self.identity.epoch
        } else {
            (self.last_epoch..self.identity.epoch).contains(&frame.epoch)
        }
    }
}
