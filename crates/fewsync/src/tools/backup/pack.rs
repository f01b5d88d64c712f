//! Packs: the files that hold a backup's runs and large values, many to each.

use std::fmt;
use std::path::PathBuf;

use fewsync_disk::codec::{Decoder, put_varint};
use fewsync_disk::{Error, checksum};

use super::manifest::after_header;
use super::pace::Pace;
use super::repository::{Listing, Repository, missing};
use crate::Result;
use crate::engine::Engine;

const MAGIC: [u8; 8] = *b"fewspack";
const PREFIX: &str = "pack-";

/// Random, so that no run, finished or not, writes over another's file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct PackName(pub(super) u64);

impl PackName {
    pub(super) fn parse(name: &str) -> Option<Self> {
        let parsed = Self(u64::from_str_radix(name.strip_prefix(PREFIX)?, 16).ok()?);
        (parsed.to_string() == name).then_some(parsed)
    }
}

impl fmt::Display for PackName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{:016x}", self.0)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Pack {
    pub(super) name: PackName,
    pub(super) len: u32,
}

impl Pack {
    /// Checks that it is there, and has its size.
    pub(super) fn check(self, repository: &Repository, listing: &Listing) -> Result<()> {
        let path = repository.path().join(self.name.to_string());
        match listing.get(&self.name.to_string()) {
            Some(&len) if len >= self.len.into() => Ok(()),
            Some(&len) => Err(Error::damaged(&path, len, "the file ends too soon").into()),
            None => Err(missing(&path).into()),
        }
    }
}

/// Some bytes of a pack.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    /// The pack's place in the manifest's list.
    pub(super) pack: usize,
    offset: u32,
    pub(super) len: u32,
    checksum: u32,
}

impl Piece {
    pub(super) fn in_pack(self, pack: usize) -> Self {
        Self { pack, ..self }
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        for number in [self.pack as u64, self.offset.into(), self.len.into()] {
            put_varint(out, number);
        }
        out.extend(self.checksum.to_le_bytes());
    }

    pub(super) fn decode(fields: &mut Decoder<'_>, packs: &[Pack]) -> Option<Self> {
        let (pack, offset, len) = (fields.varint()?, fields.varint::<u32>()?, fields.varint()?);
        let piece = Self { pack, offset, len, checksum: fields.u32()? };
        (offset.checked_add(len)? <= packs.get(pack)?.len).then_some(piece)
    }
}

/// Gathers pieces in memory, and stores a pack whenever there are enough.
pub(super) struct PackWriter<'a> {
    repository: &'a Repository,
    pace: Pace<'a>,
    next_name: u64,
    full_bytes: usize,
    bytes: Vec<u8>,
    pub(super) packs: Vec<Pack>,
}

impl<'a> PackWriter<'a> {
    pub(super) fn new(repository: &'a Repository, engine: &'a Engine) -> Self {
        let (next_name, full_bytes) = (engine.nonce(), engine.store().budget.pack_bytes());
        let pace = Pace::new(engine);
        Self { repository, pace, next_name, full_bytes, bytes: Vec::new(), packs: Vec::new() }
    }

    /// Adds what `fill` appends.
    pub(super) fn add(&mut self, fill: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<Piece> {
        if self.bytes.is_empty() {
            self.bytes.extend([&MAGIC[..], &crate::FORMAT_VERSION.to_le_bytes()].concat());
        }
        let start = self.bytes.len();
        self.pace.run(|| fill(&mut self.bytes))?;
        let (added, pack) = (&self.bytes[start..], self.packs.len());
        let piece = Piece {
            pack,
            offset: start as u32,
            len: added.len() as u32,
            checksum: checksum(0, added),
        };
        if self.bytes.len() >= self.full_bytes {
            self.flush()?;
        }
        Ok(piece)
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        if !self.bytes.is_empty() {
            let name = PackName(self.next_name);
            self.next_name = self.next_name.wrapping_add(1);
            let put = || Ok(self.repository.put(&name.to_string(), &self.bytes)?);
            match self.repository {
                Repository::Directory(..) => self.pace.run(put)?,
                // An upload leaves the disk alone.
                Repository::Archive(_) => put()?,
            }
            self.packs.push(Pack { name, len: self.bytes.len() as u32 });
            self.bytes.clear();
        }
        Ok(())
    }
}

/// Holds the pack that was last asked for.
pub(super) struct PackReader<'a> {
    repository: &'a Repository,
    packs: &'a [Pack],
    held: Option<(usize, PathBuf, Vec<u8>)>,
}

impl<'a> PackReader<'a> {
    pub(super) fn new(repository: &'a Repository, packs: &'a [Pack]) -> Self {
        Self { repository, packs, held: None }
    }

    /// The piece's bytes, verified.
    pub(super) fn read(&mut self, piece: &Piece) -> Result<&[u8]> {
        self.held.take_if(|(pack, ..)| *pack != piece.pack);
        let (_, path, bytes) = match &mut self.held {
            Some(held) => held,
            empty => {
                let Pack { name, len } = self.packs[piece.pack];
                let path = self.repository.path().join(name.to_string());
                let bytes = self.repository.get(&name.to_string(), len.into())?;
                after_header(&path, &bytes, MAGIC, crate::FORMAT_VERSION)?;
                empty.insert((piece.pack, path, bytes))
            }
        };
        let damage = |cause| Error::damaged(path, piece.offset.into(), cause).into();
        match bytes.get(piece.offset as usize..).and_then(|rest| rest.get(..piece.len as usize)) {
            Some(bytes) if checksum(0, bytes) == piece.checksum => Ok(bytes),
            Some(_) => Err(damage("a part fails its checksum")),
            None => Err(damage("the file ends too soon")),
        }
    }
}
