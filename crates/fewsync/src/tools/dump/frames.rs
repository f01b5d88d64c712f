//! A dump's header, and the checksummed frames after it.

use std::io::{self, Read, Write};

use fewsync_disk::checksum;
use fewsync_disk::codec::Decoder;

use crate::limits::MAX_VALUE_BYTES;
use crate::{Error, ErrorKind, Result};

const MAGIC: [u8; 8] = *b"fewsdump";

/// It is apart from the files' version, and every later release reads it. A dump has the older one
/// unless it needs a kind of frame that came later.
const VERSION: u32 = 2;
const PLAIN_VERSION: u32 = 1;

/// Entries are gathered up to about this.
pub(super) const FULL_BYTES: usize = 256 << 10;

/// A full frame, and then the largest key and value.
const MAX_BYTES: usize = MAX_VALUE_BYTES + 2 * FULL_BYTES;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Tree = 1,
    Table = 2,
    Entries = 3,
    End = 4,
    ExtendedTable = 5,
    SchemaVersion = 6,
}

pub(super) struct FrameWriter<W> {
    out: W,
    /// Each checksum is seeded with the one before, so a frame that is lost or out of place fails.
    chain: u32,
}

fn unwritable(cause: io::Error) -> Error {
    let kind =
        if cause.kind() == io::ErrorKind::StorageFull { ErrorKind::Full } else { ErrorKind::Io };
    Error::new(kind, format!("cannot write the dump: {cause}"))
}

impl<W: Write> FrameWriter<W> {
    pub(super) fn new(mut out: W, is_extended: bool) -> Result<Self> {
        let version = if is_extended { VERSION } else { PLAIN_VERSION };
        out.write_all(&[&MAGIC[..], &version.to_le_bytes()].concat()).map_err(unwritable)?;
        Ok(Self { out, chain: 0 })
    }

    pub(super) fn write(&mut self, kind: Kind, body: &[u8]) -> Result<()> {
        let mut header = [&[kind as u8][..], &(body.len() as u32).to_le_bytes()].concat();
        header.extend(checksum(0, body).to_le_bytes());
        self.chain = checksum(self.chain.into(), &header);
        header.extend(self.chain.to_le_bytes());
        self.out.write_all(&header).and_then(|()| self.out.write_all(body)).map_err(unwritable)
    }

    pub(super) fn finish(mut self) -> Result<()> {
        self.write(Kind::End, &[])?;
        self.out.flush().map_err(unwritable)
    }
}

pub(super) struct FrameReader<R> {
    source: R,
    chain: u32,
    offset: u64,
    /// Where the last frame began.
    frame_offset: u64,
}

impl<R: Read> FrameReader<R> {
    pub(super) fn new(source: R) -> Result<Self> {
        let (mut reader, mut header) =
            (Self { source, chain: 0, offset: 0, frame_offset: 0 }, vec![]);
        let read = reader.read_exactly(MAGIC.len() + 4, &mut header);
        if !header.iter().zip(MAGIC).all(|(found, wanted)| *found == wanted) {
            return Err(Error::invalid(
                "the input is not a fewsync dump; decompress it if need be",
            ));
        }
        read?;
        match Decoder::new(&header[MAGIC.len()..]).u32() {
            Some(PLAIN_VERSION | VERSION) => Ok(reader),
            Some(version) if version > VERSION => Err(Error::new(
                ErrorKind::Unsupported,
                format!(
                    "the dump has format version {version}, and this build reads up to {VERSION}; \
                     upgrade fewsync"
                ),
            )),
            _ => Err(reader.damage("it has no version")),
        }
    }

    pub(super) fn damage(&self, cause: impl std::fmt::Display) -> Error {
        let message = format!("the dump is damaged at byte {}: {cause}", self.frame_offset);
        Error::new(ErrorKind::Damaged, message)
    }

    /// Memory grows only as bytes arrive.
    fn read_up_to(&mut self, len: usize, out: &mut Vec<u8>) -> Result<()> {
        out.clear();
        let read = self.source.by_ref().take(len as u64).read_to_end(out);
        read.map_err(|cause| Error::new(ErrorKind::Io, format!("cannot read the dump: {cause}")))?;
        self.offset += out.len() as u64;
        Ok(())
    }

    fn read_exactly(&mut self, len: usize, out: &mut Vec<u8>) -> Result<()> {
        self.read_up_to(len, out)?;
        if out.len() < len {
            let message = format!("the dump is truncated: it stops after {} bytes", self.offset);
            return Err(Error::new(ErrorKind::Damaged, message));
        }
        Ok(())
    }

    /// Replaces `body` with the next frame's, verified.
    pub(super) fn next(&mut self, body: &mut Vec<u8>) -> Result<Kind> {
        self.frame_offset = self.offset;
        self.read_exactly(13, body)?;
        self.chain = checksum(self.chain.into(), &body[..9]);
        let mut fields = Decoder::new(body);
        let (Some(code), Some(len), Some(sum), true) =
            (fields.u8(), fields.u32(), fields.u32(), fields.u32() == Some(self.chain))
        else {
            return Err(self.damage("a frame's header fails its checksum"));
        };
        let kind = [
            Kind::Tree,
            Kind::Table,
            Kind::Entries,
            Kind::End,
            Kind::ExtendedTable,
            Kind::SchemaVersion,
        ]
        .into_iter()
        .find(|kind| *kind as u8 == code && len as usize <= MAX_BYTES)
        .ok_or_else(|| self.damage("a frame is malformed"))?;
        self.read_exactly(len as usize, body)?;
        if checksum(0, body) != sum {
            return Err(self.damage("a frame fails its checksum"));
        }
        if kind == Kind::End {
            self.frame_offset = self.offset;
            self.read_up_to(1, body)?;
            if !body.is_empty() {
                return Err(self.damage("more follows its end"));
            }
        }
        Ok(kind)
    }
}
