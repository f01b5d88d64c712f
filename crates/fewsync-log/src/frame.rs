//! The header in front of each record.

use fewsync_disk::checksum;
use fewsync_disk::codec::Decoder;

use crate::position::{Epoch, Position};

pub(crate) const HEADER_BYTES: usize = 24;
const CHECKED_BYTES: usize = HEADER_BYTES - 4;

/// Stands for any distance too long to record.
const FAR: u32 = u32::MAX;

/// In the length, it says that the batch goes on.
const CONTINUES: u32 = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Frame {
    pub(crate) position: Position,
    pub(crate) epoch: Epoch,
    pub(crate) len: u32,
    /// Recovery keeps no frame after the last that has this.
    pub(crate) ends_batch: bool,
    /// How much of the log was durable when the record was appended.
    pub(crate) durable: Position,
    pub(crate) payload_checksum: u32,
}

impl Frame {
    pub(crate) fn end(&self) -> Position {
        self.position + (HEADER_BYTES as u64 + u64::from(self.len))
    }

    pub(crate) fn encode(&self, log_id: u64) -> [u8; HEADER_BYTES] {
        let lag = u32::try_from(self.position - self.durable).unwrap_or(FAR);
        let len = if self.ends_batch { self.len } else { self.len | CONTINUES };
        let mut header = [0; HEADER_BYTES];
        let fields = [self.epoch.0, len, lag, self.payload_checksum, stamp(self.position, log_id)];
        for (slot, field) in header.chunks_mut(4).zip(fields) {
            slot.copy_from_slice(&field.to_le_bytes());
        }
        let sum = checksum(log_id ^ self.position.get(), &header[..CHECKED_BYTES]);
        header[CHECKED_BYTES..].copy_from_slice(&sum.to_le_bytes());
        header
    }

    /// The first position from `start` on that `bytes` could be the header for.
    pub(crate) fn position_from(bytes: &[u8], log_id: u64, start: Position) -> Option<Position> {
        let low = Decoder::new(bytes.get(16..)?).u32()? ^ log_id as u32;
        Some(start + u64::from(low.wrapping_sub(start.get() as u32)))
    }

    /// The frame whose header begins `bytes`, if one was written for this position of this log.
    pub(crate) fn decode(bytes: &[u8], position: Position, log_id: u64) -> Option<Self> {
        let mut fields = Decoder::new(bytes);
        let (epoch, len, lag) = (Epoch(fields.u32()?), fields.u32()?, fields.u32()?);
        let payload_checksum = fields.u32()?;
        if fields.u32()? != stamp(position, log_id)
            || fields.u32()? != checksum(log_id ^ position.get(), &bytes[..CHECKED_BYTES])
        {
            return None;
        }
        let durable = if lag == FAR { 0 } else { position.get().checked_sub(lag.into())? };
        let (len, ends_batch) = (len & !CONTINUES, len & CONTINUES == 0);
        Some(Self {
            position,
            epoch,
            len,
            ends_batch,
            durable: Position::new(durable),
            payload_checksum,
        })
    }
}

/// Recovery tries every offset of a reused segment, where a checksum alone would now and then take
/// one of its many old frames for a new one.
fn stamp(position: Position, log_id: u64) -> u32 {
    (position.get() ^ log_id) as u32
}
