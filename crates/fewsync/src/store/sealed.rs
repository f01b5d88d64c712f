//! Byte strings in the data file whose checksum lies with whatever refers to them.

use std::sync::Arc;

use fewsync_disk::checksum;
use fewsync_disk::codec::{Decoder, put_varint};

use super::{Destination, Layout, PAGE, Space, Store};
use crate::Result;
use crate::ids::ObjectId;

/// The length and checksum of bytes that fill whole pages, padded with zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Seal {
    pub(crate) id: ObjectId,
    len: usize,
    checksum: u32,
}

impl Seal {
    pub(crate) fn of(id: ObjectId, bytes: &[u8]) -> Self {
        Self { id, len: bytes.len(), checksum: checksum(id.0, bytes) }
    }

    pub(crate) fn pages(&self) -> u64 {
        (self.len as u64).div_ceil(PAGE)
    }

    /// The sealed bytes, if `padded` begins with them.
    pub(crate) fn open<'a>(&self, padded: &'a [u8]) -> Option<&'a [u8]> {
        padded.get(..self.len).filter(|bytes| checksum(self.id.0, bytes) == self.checksum)
    }

    /// Appends the verified bytes that begin at `page`. After an error `out` is as it was.
    pub(crate) fn read(
        &self,
        space: &Space,
        page: u64,
        what: &str,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let start = out.len();
        fewsync_disk::reserve_memory(space.store.file.path(), out, self.len)?;
        let read = space.append_to(page, self.len, out);
        read.and_then(|()| match self.open(&out[start..]) {
            Some(_) => Ok(()),
            None => Err(space.damage(page, &format!("{what} fails its checksum"))),
        })
        .inspect_err(|_| out.truncate(start))
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self.id.0.to_le_bytes());
        put_varint(out, self.len as u64);
        out.extend(self.checksum.to_le_bytes());
    }

    pub(crate) fn decode(fields: &mut Decoder<'_>) -> Option<Self> {
        Some(Self { id: ObjectId(fields.u64()?), len: fields.varint()?, checksum: fields.u32()? })
    }
}

/// A large value.
pub(crate) struct StoredBytes {
    pub(crate) space: Space,
    pub(crate) seal: Seal,
}

impl StoredBytes {
    pub(crate) fn write(store: &Arc<Store>, bytes: &[u8]) -> Result<Self> {
        let mut space = Space::new(store);
        space.reserve((bytes.len() as u64).div_ceil(PAGE))?;
        space.fill(0, bytes)?;
        Ok(Self { seal: Seal::of(store.new_id(), bytes), space })
    }

    /// Appends the verified bytes. After an error `out` is as it was.
    pub(crate) fn append_to(&self, out: &mut Vec<u8>) -> Result<()> {
        self.seal.read(&self.space, 0, "a large value", out)
    }

    pub(crate) fn moved(&self, limit: u64, destination: Destination) -> Result<Option<Self>> {
        Ok(self.space.moved(limit, destination)?.map(|space| Self { space, seal: self.seal }))
    }

    pub(crate) fn encode(&self, layout: &mut Layout, out: &mut Vec<u8>) {
        self.seal.encode(out);
        self.space.encode(layout, out);
    }

    pub(crate) fn decode(store: &Arc<Store>, fields: &mut Decoder<'_>) -> Option<Self> {
        let (seal, space) = (Seal::decode(fields)?, Space::decode(store, fields)?);
        (seal.pages() == space.pages()).then_some(Self { space, seal })
    }
}

/// Two copies in one piece of the file, for bytes without which nothing else could be found.
pub(crate) struct StoredTwice {
    pub(crate) space: Space,
    seal: Seal,
}

impl StoredTwice {
    pub(crate) fn write(store: &Arc<Store>, bytes: &[u8]) -> Result<Self> {
        let (seal, mut space) = (Seal::of(store.new_id(), bytes), Space::new(store));
        space.reserve_whole(2 * seal.pages())?;
        space.fill(0, bytes)?;
        space.fill(seal.pages(), bytes)?;
        Ok(Self { space, seal })
    }

    fn read_copy(&self, copy: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let read =
            self.seal.read(&self.space, copy * self.seal.pages(), "the directory", &mut bytes);
        read.map(|()| bytes)
    }

    /// Also says whether both copies are sound.
    pub(crate) fn read(&self) -> Result<(Vec<u8>, bool)> {
        match (self.read_copy(0), self.read_copy(1)) {
            (Ok(bytes), second) => Ok((bytes, second.is_ok())),
            (Err(_), Ok(bytes)) => Ok((bytes, false)),
            (Err(error), Err(_)) => Err(error),
        }
    }

    pub(crate) fn verify(&self) -> Result<()> {
        self.read_copy(0).and_then(|_| self.read_copy(1)).map(drop)
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        self.seal.encode(out);
        self.space.encode(&mut Layout::Actual, out);
    }

    pub(crate) fn decode(store: &Arc<Store>, fields: &mut Decoder<'_>) -> Option<Self> {
        let (seal, space) = (Seal::decode(fields)?, Space::decode(store, fields)?);
        (2 * seal.pages() == space.pages()).then_some(Self { space, seal })
    }
}
