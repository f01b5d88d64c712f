//! Walks the frames of a stream, and verifies each.

use fewsync_disk::{Result, checksum};

use crate::control::Control;
use crate::frame::{Frame, HEADER_BYTES};
use crate::position::{Epoch, Position};
use crate::stream::Stream;

/// A larger record's buffer is not kept for the next.
const KEPT_BYTES: usize = 4 << 20;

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

#[derive(Debug)]
pub(crate) struct Frames {
    pub(crate) stream: Stream,
    pub(crate) identity: Identity,
    pub(crate) position: Position,
    last_epoch: Epoch,
    /// The last frame's record.
    pub(crate) bytes: Vec<u8>,
}

impl Frames {
    pub(crate) fn new(stream: Stream, identity: Identity, position: Position) -> Self {
        Self { stream, identity, position, last_epoch: Epoch::NONE, bytes: Vec::new() }
    }

    /// The header at this position, if it is whole and belongs to the log.
    pub(crate) fn header(&mut self) -> Result<Option<Frame>> {
        if !self.stream.read(self.position, HEADER_BYTES, &mut self.bytes)? {
            return Ok(None);
        }
        self.bytes.shrink_to(KEPT_BYTES);
        let frame = Frame::decode(&self.bytes, self.position, self.identity.log_id);
        Ok(frame.filter(|frame| self.has_the_right_epoch(frame)))
    }

    /// Moves past the next frame if it is whole.
    pub(crate) fn next_frame(&mut self) -> Result<Option<Frame>> {
        let Some(frame) = self.header()? else { return Ok(None) };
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
