//! What the log records outside its segments.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use fewsync_disk::codec::Decoder;
use fewsync_disk::{Error, Result, SlotFile, SlotFormat, SyncSite};

use crate::position::{Epoch, Position};
use crate::segment::{FileNumber, Link};

pub(crate) const FORMAT: SlotFormat = SlotFormat::new(*b"fewslogc", crate::FORMAT_VERSION);

/// As many files as the bitmap has room for.
pub(crate) const MAX_FILES: u32 = 30_000;

pub(crate) const NAME: &str = "log.control";

pub(crate) fn path(dir: &Path) -> PathBuf {
    dir.join(NAME)
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Control {
    /// Random, and part of each checksum, so that no other log's bytes pass for ours.
    pub(crate) log_id: u64,
    pub(crate) epoch: Epoch,
    /// Frames from here on have `epoch`, and earlier ones do not.
    pub(crate) epoch_start: Position,
    /// The segment that was last when this epoch began.
    pub(crate) tail: Link,
    /// The log is durable at least to here.
    pub(crate) confirmed: Position,
    /// The log ends exactly at `confirmed`.
    pub(crate) closed: bool,
    /// This epoch skips syncs, so the next must not trust what it calls durable.
    pub(crate) unsynced: bool,
    /// Where the wanted records begin. `None` if the log is part of a store that remembers that.
    pub(crate) start: Option<Position>,
    /// The segment files that exist durably. No other has ever held a record that is still wanted.
    pub(crate) files: BTreeSet<FileNumber>,
}

impl Control {
    /// Makes `start` the log's end, and `tail` its last segment.
    pub(crate) fn begin_epoch(&mut self, epoch: Epoch, start: Position, tail: Link) {
        (self.epoch, self.epoch_start, self.tail) = (epoch, start, tail);
        (self.confirmed, self.closed) = (start, false);
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bitmap = vec![0; self.files.last().map_or(0, |last| last.0 as usize / 8 + 1)];
        for file in &self.files {
            bitmap[file.0 as usize / 8] |= 1 << (file.0 % 8);
        }
        [
            &self.log_id.to_le_bytes()[..],
            &self.epoch.0.to_le_bytes(),
            &self.epoch_start.get().to_le_bytes(),
            &self.tail.encode(),
            &self.confirmed.get().to_le_bytes(),
            &[self.closed.into(), self.unsynced.into(), self.start.is_some().into()],
            &self.start.unwrap_or_default().get().to_le_bytes(),
            &bitmap,
        ]
        .concat()
    }

    pub(crate) fn decode(path: &Path, record: &[u8]) -> Result<Self> {
        let parse = |mut fields: Decoder<'_>| {
            Some(Self {
                log_id: fields.u64()?,
                epoch: Epoch(fields.u32()?),
                epoch_start: Position::new(fields.u64()?),
                tail: Link::decode(&mut fields)?,
                confirmed: Position::new(fields.u64()?),
                closed: fields.u8()? != 0,
                unsynced: fields.u8()? != 0,
                start: (fields.u8()? != 0).then_some(Position::new(fields.u64()?)),
                files: (0..fields.rest().len() as u32 * 8)
                    .filter(|bit| fields.rest()[*bit as usize / 8] & (1 << (bit % 8)) != 0)
                    .map(FileNumber)
                    .collect(),
            })
        };
        parse(Decoder::new(record))
            .ok_or_else(|| Error::damaged(path, 0, "the record is too short"))
    }
}

/// The control file of a log that is open for writing.
#[derive(Debug)]
pub(crate) struct ControlFile {
    pub(crate) slots: SlotFile,
    pub(crate) current: Control,
}

impl ControlFile {
    pub(crate) fn update(
        &mut self,
        site: SyncSite,
        change: impl FnOnce(&mut Control),
    ) -> Result<()> {
        let mut next = self.current.clone();
        change(&mut next);
        self.slots.update(&next.encode(), site)?;
        self.current = next;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fullest_record_fits_in_a_slot() {
        let control =
            Control { files: (0..MAX_FILES).map(FileNumber).collect(), ..Control::default() };
        assert!(control.encode().len() <= SlotFile::CAPACITY);
        assert_eq!(Control::decode(Path::new("c"), &control.encode()).unwrap(), control);
    }
}
