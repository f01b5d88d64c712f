//! Reads the byte stream that a chain of segments holds.

use std::path::{Path, PathBuf};

use fewsync_disk::{
    Access, AlignedBuf, Error, ErrorKind, File, FilePolicy, PAGE_BYTES, Result, Volume,
    reserve_memory,
};

use crate::Position;
use crate::segment::Segment;

const FIRST_WINDOW_BYTES: usize = 16 << 10;
const MAX_WINDOW_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(crate) struct Stream {
    volume: Volume,
    dir: PathBuf,
    /// In order. After a crash or damage there may be gaps between them.
    segments: Vec<Segment>,
    /// Nothing from here on is wanted.
    end: Position,
    policy: FilePolicy,
    open: Option<(Segment, File)>,
    buf: AlignedBuf,
    /// What `buf` holds of the open segment, beginning at the start of that page.
    window: std::ops::Range<Position>,
    window_bytes: usize,
}

impl Stream {
    pub(crate) fn new(
        volume: &Volume,
        dir: &Path,
        policy: FilePolicy,
        segments: Vec<Segment>,
    ) -> Self {
        Self {
            volume: volume.clone(),
            dir: dir.into(),
            segments,
            end: Position::new(u64::MAX),
            policy,
            open: None,
            buf: AlignedBuf::default(),
            window: Position::START..Position::START,
            window_bytes: FIRST_WINDOW_BYTES,
        }
    }

    /// Forgets what it has read, since the log has grown or been cut.
    pub(crate) fn retarget(&mut self, segments: Vec<Segment>, end: Position) {
        (self.segments, self.end, self.window) = (segments, end, end..end);
    }

    pub(crate) fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// Where the stretch of the segment at `index` ends, at the latest.
    pub(crate) fn stretch_end(&self, index: usize) -> Position {
        let limit = self.segments[index].limit().min(self.end);
        self.segments.get(index + 1).map_or(limit, |next| next.start.min(limit))
    }

    /// Some bytes from `position` on, or none if no segment holds it.
    pub(crate) fn bytes_at(&mut self, position: Position) -> Result<&[u8]> {
        if !self.window.contains(&position) {
            match self.index_before(position) {
                Some(index) if position < self.stretch_end(index) => self.load(index, position)?,
                _ => return Ok(&[]),
            }
        }
        let base = self.window.start.page_start();
        Ok(&self.buf[(position - base) as usize..(self.window.end - base) as usize])
    }

    /// Replaces `out` with `len` bytes from `position`, and says whether they are all there.
    pub(crate) fn read(
        &mut self,
        position: Position,
        len: usize,
        out: &mut Vec<u8>,
    ) -> Result<bool> {
        out.clear();
        // The length may come from a header that is nonsense.
        let held = self.segments.last().map_or(0, |last| last.limit() - position);
        reserve_memory(&self.dir, out, (len as u64).min(held) as usize)?;
        while out.len() < len {
            let bytes = self.bytes_at(position + out.len() as u64)?;
            if bytes.is_empty() {
                return Ok(false);
            }
            out.extend_from_slice(&bytes[..bytes.len().min(len - out.len())]);
        }
        Ok(true)
    }

    /// The error for a record at `position` that ought to be whole.
    pub(crate) fn damage(&self, position: Position) -> Error {
        match self.index_before(position).map(|index| self.segments[index]) {
            Some(segment) if position < segment.limit() => Error::damaged(
                &segment.file.number.path(&self.dir),
                segment.offset_of(position),
                format_args!("the durable record at log position {position} fails its checksum"),
            ),
            _ => Error::damaged(
                &crate::control::path(&self.dir),
                0,
                format_args!(
                    "no segment holds the durable record at log position {position}; \
                     one of the numbered log files may be an older copy of itself"
                ),
            ),
        }
    }

    fn index_before(&self, position: Position) -> Option<usize> {
        self.segments.partition_point(|segment| segment.start <= position).checked_sub(1)
    }

    fn load(&mut self, index: usize, position: Position) -> Result<()> {
        let segment = self.segments[index];
        let file = match self.open.take() {
            Some((open, file)) if open == segment => file,
            _ => {
                let path = segment.file.number.path(&self.dir);
                self.volume.open(&path, Access::Read, self.policy)?
            }
        };
        let base = position.page_start();
        let mut end = self.stretch_end(index).min(base + self.window_bytes as u64);
        self.window = position..position;
        let len = (end.round_up(PAGE_BYTES) - base) as usize;
        if let Err(error) = file.read(self.buf.scratch(len), segment.offset_of(base)) {
            // The bad sector may lie beyond what is wanted.
            if len <= PAGE_BYTES || error.kind() != ErrorKind::Io {
                return Err(error);
            }
            file.read(self.buf.scratch(PAGE_BYTES), segment.offset_of(base))?;
            end = base + PAGE_BYTES as u64;
        }
        self.window = position..end;
        self.window_bytes = (self.window_bytes * 4).min(MAX_WINDOW_BYTES);
        self.open = Some((segment, file));
        Ok(())
    }
}
