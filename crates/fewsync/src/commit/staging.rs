//! The log record of a transaction that is too large for memory.
//!
//! Its operations are cut into pieces, which become entries of the catalog while the transaction is
//! still open. So the log, checkpoints and backups carry them like any data, and they mean nothing
//! until one small record commits them. That record is what makes the transaction atomic.

use std::ops::Range;
use std::sync::Arc;

use fewsync_disk::codec::Decoder;
use fewsync_disk::sync::Mutex;
use fewsync_log::Position;

use super::record::{Op, unknown_operation};
use crate::ids::TreeId;
use crate::range::{Direction, KeyRange};
use crate::version::{BatchCursor, PinnedVersion};
use crate::{Error, ErrorKind, Result};

/// The first byte of a catalog key that belongs to a stage.
const STAGE: u8 = b's';

/// Names the pieces of one transaction. It is random, so it stays unique through a restore.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StageId(pub(super) u64);

impl StageId {
    /// The keys of all stages.
    pub(crate) fn all_keys() -> KeyRange {
        KeyRange::with_prefix(&[STAGE])
    }

    /// The key of the entry that says where it was committed, if the change feed keeps it. The
    /// keys of its pieces begin with this.
    pub(super) fn key(self) -> Vec<u8> {
        [&[STAGE][..], &self.0.to_be_bytes()].concat()
    }

    pub(super) fn piece_key(self, offset: u64) -> Vec<u8> {
        [&self.key()[..], &offset.to_be_bytes()].concat()
    }

    /// The stage that a key of the catalog belongs to, and the rest of the key.
    pub(super) fn in_key(key: &[u8]) -> Option<(Self, &[u8])> {
        let (id, rest) = key.strip_prefix(&[STAGE])?.split_first_chunk()?;
        Some((Self(u64::from_be_bytes(*id)), rest))
    }

    pub(crate) fn keys(self) -> KeyRange {
        KeyRange::with_prefix(&self.key())
    }
}

/// The first `bytes` of a stage's operations. Pieces beyond those were rolled back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Staged {
    pub(crate) id: StageId,
    pub(crate) bytes: u64,
}

impl Staged {
    pub(crate) fn encode(self, out: &mut Vec<u8>) {
        out.extend(self.id.0.to_le_bytes());
        out.extend(self.bytes.to_le_bytes());
    }

    pub(crate) fn decode(fields: &mut Decoder<'_>) -> Option<Self> {
        Some(Self { id: StageId(fields.u64()?), bytes: fields.u64()? })
    }

    /// The form with which the entry of a prepared transaction begins.
    pub(crate) fn encode_optional(staged: Option<Self>, out: &mut Vec<u8>) {
        out.push(staged.is_some().into());
        if let Some(staged) = staged {
            staged.encode(out);
        }
    }

    pub(crate) fn decode_optional(fields: &mut Decoder<'_>) -> Option<Option<Self>> {
        Some(fields.list(Self::decode)?.pop())
    }

    pub(crate) fn reader(self) -> StageReader {
        StageReader::new(self.id, 0..self.bytes)
    }
}

/// Reads staged operations back, a piece at a time.
pub(crate) struct StageReader {
    id: StageId,
    /// It begins where a piece does.
    unread: Range<u64>,
    /// The start of an operation that goes on in the next piece.
    partial: Vec<u8>,
}

impl StageReader {
    pub(super) fn new(id: StageId, unread: Range<u64>) -> Self {
        Self { id, unread, partial: Vec::new() }
    }

    /// Some whole operations, or `None` at the end. `get` looks a key up in the catalog.
    pub(crate) fn next_ops(
        &mut self,
        get: impl Fn(&[u8]) -> Result<Option<Vec<u8>>>,
    ) -> Result<Option<Vec<u8>>> {
        while !self.unread.is_empty() {
            let piece =
                get(&self.id.piece_key(self.unread.start))?.filter(|piece| !piece.is_empty());
            let piece = piece.ok_or_else(|| {
                Error::new(ErrorKind::Damaged, "a piece of a large transaction is missing")
            })?;
            let len = (self.unread.end - self.unread.start).min(piece.len() as u64);
            self.partial.extend_from_slice(&piece[..len as usize]);
            self.unread.start += len;
            let whole = Op::whole_prefix(&self.partial);
            if whole > 0 {
                let rest = self.partial.split_off(whole);
                return Ok(Some(std::mem::replace(&mut self.partial, rest)));
            }
        }
        if self.partial.is_empty() { Ok(None) } else { Err(unknown_operation()) }
    }
}

/// The stages that are in the catalog and belong to no open or prepared transaction.
#[derive(Default)]
pub(super) struct EndedStages(Mutex<Vec<Ended>>);

struct Ended {
    id: StageId,
    /// The change feed needs it for as long as the log has this position.
    committed_at: Option<Position>,
}

impl EndedStages {
    pub(super) fn add(&self, id: StageId, committed_at: Option<Position>) {
        self.0.lock().push(Ended { id, committed_at });
    }

    /// Adds all that `pin` has, except those `in_use`.
    pub(super) fn add_all_in(&self, pin: &Arc<PinnedVersion>, in_use: &[StageId]) -> Result<()> {
        let mut rest = StageId::all_keys();
        while let Some(first) =
            BatchCursor::new(Arc::clone(pin), TreeId::CATALOG, rest.clone(), Some(1))
                .next_batch(Direction::Forward)?
        {
            let (key, value) = first.entry(0);
            let malformed =
                || Error::new(ErrorKind::Damaged, "an entry of the catalog is malformed");
            let (id, offset) = StageId::in_key(key).ok_or_else(malformed)?;
            if !in_use.contains(&id) {
                let position = Decoder::new(value).u64().filter(|_| offset.is_empty());
                // A position beyond the log is one of the database that this was restored from.
                self.add(
                    id,
                    position.map(Position::new).filter(|position| *position < pin.log_end),
                );
            }
            rest.start = id.keys().end.expect("a stage's keys end before the next letter");
        }
        Ok(())
    }

    /// The stages that nothing needs once the feed begins at the position that `feed_start` gives.
    pub(super) fn unneeded(&self, feed_start: impl FnOnce() -> Option<Position>) -> Vec<StageId> {
        if self.0.lock().is_empty() {
            return Vec::new();
        }
        let start = feed_start();
        let is_needed =
            |ended: &Ended| start.zip(ended.committed_at).is_some_and(|(start, at)| at >= start);
        self.0.lock().iter().filter(|ended| !is_needed(ended)).map(|ended| ended.id).collect()
    }

    pub(super) fn remove(&self, ids: &[StageId]) {
        self.0.lock().retain(|ended| !ids.contains(&ended.id));
    }
}
