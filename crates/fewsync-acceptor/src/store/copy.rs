//! Gives out stored WAL, and checks it on the way.

use std::ops::Range;

use fewsync_disk::{ErrorKind, Result};

use super::Scanner;
use crate::Lsn;
use crate::wal::{Boundary, Parser};

/// Where a search for the beginning of a record first looks back to.
const FIRST_LOOK_BACK: u64 = 64 << 10;
static ZEROS: [u8; 64 << 10] = [0; _];

/// Takes the bytes of a file in order.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> crate::Result<()>;

pub(crate) struct Cursor {
    scanner: Scanner,
    position: Lsn,
    /// It begins with the segment, since only there is it sure to tell records from padding.
    parser: Parser,
}

impl Cursor {
    /// Reads from `position` in WAL that begins at `start`.
    pub(crate) fn new(scanner: Scanner, start: Lsn, position: Lsn) -> Self {
        let origin = start.max(scanner.folder.layout.segment_of(position));
        Self { parser: scanner.folder.parser(Boundary::first(origin)), scanner, position }
    }

    pub(crate) fn position(&self) -> Lsn {
        self.position
    }

    /// The next bytes, which end at `limit` or with a page. After an error it must be dropped.
    pub(crate) fn read(&mut self, limit: Lsn) -> Result<&[u8]> {
        self.scanner.follow(&mut self.parser, self.position)?;
        let folder = self.scanner.folder.clone();
        let bytes = self.scanner.read_known(self.position, limit)?;
        let unchecked =
            bytes.get((self.parser.at() - self.position) as usize..).unwrap_or_default();
        self.parser.feed(unchecked).map_err(|flaw| folder.damage(&flaw))?;
        self.position = self.position + bytes.len() as u64;
        Ok(bytes)
    }

    /// Goes back to the beginning of a record that ends in this segment, so that it is checked too.
    /// Damage in the earlier segments is left for whoever asks for those.
    fn take_in_earlier_record(&mut self, start: Lsn) -> Result<()> {
        let (segment, layout, mut first) = (self.position, self.scanner.folder.layout, self.parser);
        self.scanner.follow(&mut first, segment + 48)?;
        let mut back = FIRST_LOOK_BACK;
        let is_continued = first.open_record().is_none_or(|record| record > segment + 40);
        while is_continued && first.lacking() < layout.segment_bytes && segment > start {
            let origin = segment.back(back).max(start);
            let mut parser = self.scanner.folder.parser(Boundary::first(origin));
            match self.scanner.follow(&mut parser, segment) {
                Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
                Ok(()) if parser.open_record().is_some() => self.parser = parser,
                Ok(()) if origin > start && parser.lacking() > 0 => {
                    back *= 4;
                    continue;
                }
                _ => {}
            }
            break;
        }
        Ok(())
    }

    /// Follows the record that goes on into later segments to its end. Likewise.
    fn check_later_record(&mut self, end: Lsn) -> Result<()> {
        let Some(record) = self.parser.open_record() else { return Ok(()) };
        while self.parser.open_record() == Some(record) && self.parser.at() < end {
            let limit = end.min(self.parser.at() + self.parser.lacking().max(8));
            match self.scanner.step(&mut self.parser, limit) {
                Ok(None) => {}
                Ok(Some(flaw)) if flaw.at == record => {
                    return Err(self.scanner.folder.damage(&flaw));
                }
                Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
                _ => break,
            }
        }
        Ok(())
    }
}

/// Gives `sink` one segment of the WAL in `wal`, with zeros from that one's end on. What `sink` got
/// is sound only if this succeeds: a record with a bad checksum would end a recovery in silence.
pub(crate) fn copy_segment(
    scanner: Scanner,
    wal: Range<Lsn>,
    segment: Lsn,
    sink: Sink<'_>,
) -> crate::Result<()> {
    let segment_end = scanner.folder.layout.segment_end(segment);
    let (mut cursor, stop) = (Cursor::new(scanner, wal.start, segment), wal.end.min(segment_end));
    cursor.take_in_earlier_record(wal.start)?;
    while cursor.position < stop {
        sink(cursor.read(stop)?)?;
    }
    cursor.check_later_record(wal.end)?;
    (stop.get()..segment_end.get())
        .step_by(ZEROS.len())
        .try_for_each(|at| sink(&ZEROS[..ZEROS.len().min((segment_end.get() - at) as usize)]))
}
