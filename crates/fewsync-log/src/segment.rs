//! A segment file: a header page, and then a stretch of the log's byte stream.
//!
//! A file keeps its name for life. Its header says which stretch it holds, and is written and
//! synced with the first of those bytes, so reusing a file costs no rename and no sync of its own.

use std::path::{Path, PathBuf};

use fewsync_disk::codec::Decoder;
use fewsync_disk::{AlignedBuf, Error, File, PAGE_BYTES, Result, checksum};

use crate::position::{Epoch, Position};

pub(crate) const MIN_SEGMENT_BYTES: u64 = 64 << 10;
pub(crate) const MAX_SEGMENT_BYTES: u64 = 128 << 20;

const MAGIC: [u8; 8] = *b"fewslogs";
const HEADER_PAGE: u64 = PAGE_BYTES as u64;
/// The header lies within one sector, so it is never torn.
const CHECKED_BYTES: usize = fewsync_disk::SECTOR_BYTES - 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FileNumber(pub(crate) u32);

impl FileNumber {
    fn name(self) -> String {
        format!("log.{:05}", self.0)
    }

    pub(crate) fn path(self, dir: &Path) -> PathBuf {
        dir.join(self.name())
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        let number = Self(name.strip_prefix("log.")?.parse().ok()?);
        (number.name() == name).then_some(number)
    }
}

/// A segment file, whatever it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SegmentFile {
    pub(crate) number: FileNumber,
    pub(crate) size: u64,
}

impl SegmentFile {
    /// What it can hold wherever in a page its stretch begins.
    pub(crate) fn sure_room(self) -> u64 {
        self.size - 2 * HEADER_PAGE
    }
}

/// Names one use of a segment file. Within an epoch no two segments have the same start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Link {
    epoch: Epoch,
    start: Position,
}

impl Link {
    pub(crate) fn to(segment: Option<&Segment>) -> Self {
        segment.map_or_else(Self::default, |s| Self { epoch: s.epoch, start: s.start })
    }

    pub(crate) fn encode(self) -> Vec<u8> {
        [&self.epoch.0.to_le_bytes()[..], &self.start.get().to_le_bytes()].concat()
    }

    pub(crate) fn decode(fields: &mut Decoder<'_>) -> Option<Self> {
        Some(Self { epoch: Epoch(fields.u32()?), start: Position::new(fields.u64()?) })
    }
}

/// A segment file and the stretch that it holds: from `start` to the next segment's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    pub(crate) file: SegmentFile,
    /// When it was started. [`Epoch::NONE`] marks a file that was never used.
    pub(crate) epoch: Epoch,
    pub(crate) start: Position,
    /// Tells the segment before from an abandoned one.
    pub(crate) previous: Link,
    /// How much of the log was durable when it was started.
    pub(crate) durable: Position,
}

impl Segment {
    pub(crate) fn unused(file: SegmentFile) -> Self {
        let (epoch, start) = (Epoch::NONE, Position::START);
        Self { file, epoch, start, previous: Link::default(), durable: start }
    }

    /// A position and its file offset agree modulo a page, so buffers are written where they lie.
    pub(crate) fn offset_of(&self, position: Position) -> u64 {
        HEADER_PAGE + (position - self.start.page_start())
    }

    /// The first position that does not fit.
    pub(crate) fn limit(&self) -> Position {
        self.start.page_start() + (self.file.size - HEADER_PAGE)
    }

    pub(crate) fn write_header(&self, file: &File, log_id: u64) -> Result<()> {
        let fields = [
            &MAGIC[..],
            &crate::FORMAT_VERSION.to_le_bytes(),
            &log_id.to_le_bytes(),
            &self.file.size.to_le_bytes(),
            &self.epoch.0.to_le_bytes(),
            &self.start.get().to_le_bytes(),
            &self.previous.encode(),
            &self.durable.get().to_le_bytes(),
        ]
        .concat();
        let mut page = AlignedBuf::zeroed(PAGE_BYTES);
        page[..fields.len()].copy_from_slice(&fields);
        let sum = checksum(self.file.number.0.into(), &page[..CHECKED_BYTES]);
        page[CHECKED_BYTES..][..4].copy_from_slice(&sum.to_le_bytes());
        file.write(&page, 0)
    }

    pub(crate) fn read_header(file: &File, number: FileNumber, log_id: u64) -> Result<Self> {
        let mut page = AlignedBuf::zeroed(PAGE_BYTES);
        file.read(&mut page, 0)?;
        let damaged = |cause| Error::damaged(file.path(), 0, cause);
        let (content, stored) = page.split_at(CHECKED_BYTES);
        if checksum(number.0.into(), content).to_le_bytes() != stored[..4] {
            return Err(damaged("the header fails its checksum"));
        }
        let parse = |mut fields: Decoder<'_>| {
            let identity = (fields.array()?, fields.u32()?, fields.u64()?);
            let segment = Self {
                file: SegmentFile { number, size: fields.u64()? },
                epoch: Epoch(fields.u32()?),
                start: Position::new(fields.u64()?),
                previous: Link::decode(&mut fields)?,
                durable: Position::new(fields.u64()?),
            };
            Some((identity, segment))
        };
        match parse(Decoder::new(content)) {
            Some(((MAGIC, version, _), _)) if version > crate::FORMAT_VERSION => {
                Err(Error::unsupported_version(file.path(), version, crate::FORMAT_VERSION))
            }
            Some(((MAGIC, _, id), segment)) if id == log_id => {
                let size = segment.file.size;
                if size < MIN_SEGMENT_BYTES || file.size() < size {
                    return Err(Error::damaged(file.path(), file.size(), "the file ends too soon"));
                }
                Ok(segment)
            }
            _ => Err(damaged("it belongs to another log")),
        }
    }
}
