//! Reads segments under whichever name they have, and follows the records in them.

use std::collections::BTreeMap;

use fewsync_disk::{Access, AlignedBuf, Error, ErrorKind, File, Result};

use super::IO_PAGE;
use super::folder::Folder;
use crate::Lsn;
use crate::wal::{Boundary, Flaw, Parser};

const READ_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub(super) struct Scanner {
    pub(super) folder: Folder,
    /// Names to try first, for files that a crash left in an unusual state.
    unusual: BTreeMap<Lsn, String>,
    open: Option<(Lsn, File)>,
    buf: AlignedBuf,
}

impl Scanner {
    pub(super) fn new(folder: &Folder, unusual: BTreeMap<Lsn, String>) -> Self {
        let buf = AlignedBuf::mapped(READ_BYTES as usize);
        Self { folder: folder.clone(), unusual, open: None, buf }
    }

    pub(super) fn forget_file(&mut self) {
        self.open = None;
    }

    /// Where one read from `from` ends: at `limit`, or at the end of a page.
    pub(super) fn reach(&self, from: Lsn, limit: Lsn) -> Lsn {
        limit.min(from.round_down(READ_BYTES) + READ_BYTES)
    }

    /// The stored bytes from `from` to its [`reach`](Self::reach), if they have a file.
    /// A file that was never synced may be short, and reads as zeros beyond its end.
    pub(super) fn read(&mut self, from: Lsn, limit: Lsn) -> Result<Option<&[u8]>> {
        let (segment, to) = (self.folder.layout.segment_of(from), self.reach(from, limit));
        if self.open.as_ref().is_none_or(|(open, _)| *open != segment) {
            self.open = self.find(segment)?.map(|file| (segment, file));
        }
        let Some((_, file)) = &self.open else { return Ok(None) };
        let low = from.round_down(IO_PAGE);
        let (offset, pages) =
            (low - segment, &mut self.buf[..(to.round_up(IO_PAGE) - low) as usize]);
        let stored = file.size().saturating_sub(offset).min(pages.len() as u64);
        let (stored, beyond) =
            pages.split_at_mut((stored - stored % file.alignment() as u64) as usize);
        file.read(stored, offset)?;
        beyond.fill(0);
        Ok(Some(&pages[(from - low) as usize..(to - low) as usize]))
    }

    /// As [`read`](Self::read), for bytes that must be there.
    pub(super) fn read_known(&mut self, from: Lsn, limit: Lsn) -> Result<&[u8]> {
        let missing = self.folder.damage(&missing(from));
        self.read(from, limit)?.ok_or(missing)
    }

    fn find(&self, segment: Lsn) -> Result<Option<File>> {
        let (done, partial) = (self.folder.final_name(segment), self.folder.partial_name(segment));
        let unusual = self.unusual.get(&segment);
        // A writer may be moving the file along these names.
        for name in unusual.into_iter().chain([&done, &partial, &done]) {
            match self.folder.open(name, Access::Read) {
                Ok(file)
                    if *name == done
                        && unusual.is_none()
                        && file.size() != self.folder.layout.segment_bytes =>
                {
                    return Err(Error::damaged(
                        file.path(),
                        file.size(),
                        "it is not the size of a segment",
                    ));
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                opened => return opened.map(Some),
            }
        }
        Ok(None)
    }

    /// Feeds `parser` one read, and gives the flaw if there is one.
    pub(super) fn step(&mut self, parser: &mut Parser, limit: Lsn) -> Result<Option<Flaw>> {
        let at = parser.at();
        let flaw = self
            .read(at, limit)?
            .map_or_else(|| Some(missing(at)), |bytes| parser.feed(bytes).err());
        parser.skip_padding();
        Ok(flaw)
    }

    /// Feeds `parser` up to `limit`. All of that was durable, so a flaw is damage.
    pub(super) fn follow(&mut self, parser: &mut Parser, limit: Lsn) -> Result<()> {
        while parser.at() < limit {
            if let Some(flaw) = self.step(parser, limit)? {
                return Err(self.folder.damage(&flaw));
            }
        }
        Ok(())
    }

    /// A parser that has reached the durable position `limit`. It begins as late as it can while
    /// still seeing a whole record, and never before `floor`.
    pub(super) fn parser_at(&mut self, floor: Boundary, limit: Lsn) -> Result<Parser> {
        let (layout, mut back) = (self.folder.layout, 1);
        loop {
            let origin = layout.segment_of(limit.back(back));
            let is_last_try = origin <= floor.end;
            let mut parser =
                Parser::new(layout, if is_last_try { floor } else { Boundary::first(origin) });
            self.follow(&mut parser, limit)?;
            if is_last_try || parser.whole().last.is_some() {
                return Ok(parser);
            }
            back = 2 * back + layout.segment_bytes;
        }
    }
}

fn missing(at: Lsn) -> Flaw {
    Flaw { at, cause: "the segment is missing".into() }
}
