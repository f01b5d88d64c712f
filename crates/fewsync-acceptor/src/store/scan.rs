//! Reads segments under whichever name they have, and follows the records in them.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;

use fewsync_disk::{Access, AlignedBuf, Error, ErrorKind, File, Result};

use super::folder::{FileName, Folder};
use super::listing::is_finished;
use super::{IO_PAGE, Packing};
use crate::Lsn;
use crate::wal::{Boundary, Flaw, Parser};

const READ_BYTES: u64 = 1 << 20;

pub(crate) struct Scanner {
    pub(crate) folder: Folder,
    /// Names to try first, for files that a crash left in an unusual state.
    unusual: BTreeMap<Lsn, String>,
    open: Option<(Lsn, Source)>,
    buf: AlignedBuf,
}

enum Source {
    File(File),
    /// A compressed or a remote file, which can only be read onward from `at`.
    Stream {
        name: String,
        bytes: Box<dyn Read + Send>,
        at: Lsn,
    },
}

impl Scanner {
    pub(crate) fn new(folder: &Folder, unusual: BTreeMap<Lsn, String>) -> Self {
        let buf = AlignedBuf::mapped(READ_BYTES as usize);
        Self { folder: folder.clone(), unusual, open: None, buf }
    }

    /// Where one read from `from` ends: at `limit`, or at the end of a page.
    pub(crate) fn reach(&self, from: Lsn, limit: Lsn) -> Lsn {
        limit.min(from.round_down(READ_BYTES) + READ_BYTES)
    }

    /// The stored bytes from `from` to its [`reach`](Self::reach), if they have a file.
    /// A file that was never synced may be short, and reads as zeros beyond its end.
    pub(crate) fn read(&mut self, from: Lsn, limit: Lsn) -> Result<Option<&[u8]>> {
        let (segment, to) = (self.folder.layout.segment_of(from), self.reach(from, limit));
        let is_usable = |(open, source): &(Lsn, Source)| {
            *open == segment && !matches!(source, Source::Stream { at, .. } if *at > from)
        };
        if !self.open.as_ref().is_some_and(is_usable) {
            self.open = self.find(segment)?.map(|source| (segment, source));
        }
        let file = match &mut self.open {
            None => return Ok(None),
            Some((_, Source::File(file))) => file,
            Some((_, Source::Stream { name, bytes, at })) => {
                let (skipped, wanted) = (from - *at, &mut self.buf[..(to - from) as usize]);
                // After an error, the next read opens it again.
                *at = segment + self.folder.layout.segment_bytes;
                let read = io::copy(&mut bytes.take(skipped), &mut io::sink())
                    .and_then(|_| bytes.read_exact(wanted));
                read.map_err(|cause| unreadable(&self.folder.path(name), from - segment, cause))?;
                *at = to;
                return Ok(Some(wanted));
            }
        };
        let low = from.round_down(IO_PAGE);
        let (offset, pages) =
            (low - segment, &mut self.buf[..(to.round_up(IO_PAGE) - low) as usize]);
        let stored = file.size().saturating_sub(offset).min(pages.len() as u64);
        let (stored, beyond) = pages.split_at_mut(stored as usize);
        file.read(stored, offset)?;
        beyond.fill(0);
        Ok(Some(&pages[(from - low) as usize..(to - low) as usize]))
    }

    /// As [`read`](Self::read), for bytes that must be there.
    pub(crate) fn read_known(&mut self, from: Lsn, limit: Lsn) -> Result<&[u8]> {
        let missing = self.folder.damage(&missing(from));
        self.read(from, limit)?.ok_or(missing)
    }

    fn find(&self, segment: Lsn) -> Result<Option<Source>> {
        let (folder, unusual) = (&self.folder, self.unusual.get(&segment));
        for name in unusual.cloned().into_iter().chain(folder.names(segment)) {
            let packing = FileName::parse(&name).and_then(|form| form.packing);
            if folder.archive.is_some() || packing.is_some() {
                let Some(stored) = folder.open_stored(&name)? else { continue };
                return Ok(Some(Source::Stream {
                    name,
                    bytes: Packing::unpack(packing, stored),
                    at: segment,
                }));
            }
            match folder.open(&name, Access::Read) {
                Ok(file)
                    if is_finished(&name)
                        && unusual.is_none()
                        && file.size() != folder.layout.segment_bytes =>
                {
                    return Err(Error::damaged(
                        file.path(),
                        file.size(),
                        "it is not the size of a segment",
                    ));
                }
                // A direct read cannot reach the end of such a file.
                Ok(file) if !file.size().is_multiple_of(IO_PAGE) => {
                    return folder
                        .place
                        .open_buffered(&name, Access::Read)
                        .map(|file| Some(Source::File(file)));
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                opened => return opened.map(|file| Some(Source::File(file))),
            }
        }
        Ok(None)
    }

    /// Feeds `parser` one read, and gives the flaw if there is one.
    pub(crate) fn step(&mut self, parser: &mut Parser, limit: Lsn) -> Result<Option<Flaw>> {
        let at = parser.at();
        let flaw = self
            .read(at, limit)?
            .map_or_else(|| Some(missing(at)), |bytes| parser.feed(bytes).err());
        parser.skip_padding();
        Ok(flaw)
    }

    /// Feeds `parser` up to `limit`. All of that was durable, so a flaw is damage.
    pub(crate) fn follow(&mut self, parser: &mut Parser, limit: Lsn) -> Result<()> {
        while parser.at() < limit {
            if let Some(flaw) = self.step(parser, limit)? {
                return Err(self.folder.damage(&flaw));
            }
        }
        Ok(())
    }

    /// A parser that has reached the durable position `limit`. It begins as late as it can while
    /// still seeing a whole record, and never before `floor`.
    pub(crate) fn parser_at(&mut self, floor: Boundary, limit: Lsn) -> Result<Parser> {
        let (layout, mut back) = (self.folder.layout, 1);
        loop {
            let origin = layout.segment_of(limit.back(back));
            let is_last_try = origin <= floor.end;
            let mut parser =
                self.folder.parser(if is_last_try { floor } else { Boundary::first(origin) });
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

fn unreadable(path: &Path, offset: u64, cause: io::Error) -> Error {
    let cause = match cause.downcast::<Error>() {
        Ok(of_the_file) => return of_the_file,
        Err(cause) => cause,
    };
    match cause.kind() {
        io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => {
            Error::damaged(path, offset, cause)
        }
        _ => Error::io_only("read", path, cause),
    }
}
