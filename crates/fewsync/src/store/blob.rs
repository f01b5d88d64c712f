//! Byte strings that are stored apart from the blocks: large values, and the directory.

use std::sync::Arc;

use fewsync_disk::codec::{Decoder, put_varint};
use fewsync_disk::{PAGE_BYTES, checksum};

use super::{Charge, PAGE, Pool, Space, Store, with_scratch};
use crate::Result;
use crate::ids::ObjectId;

/// A longer value is stored apart, so that merges move only a reference to it.
pub(crate) const MAX_INLINE_BYTES: usize = 32 << 10;

const STEP_BYTES: usize = 256 << 10;

/// A large value.
pub(crate) enum Blob {
    Memory { bytes: Box<[u8]>, charge: Charge },
    Stored(StoredBytes),
}

impl Blob {
    pub(crate) fn in_memory(pool: &Arc<Pool>, bytes: &[u8]) -> Arc<Self> {
        let mut charge = Charge::new(pool);
        charge.set(bytes.len());
        Arc::new(Self::Memory { bytes: bytes.into(), charge })
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        match self {
            Self::Memory { charge, .. } => charge.bytes(),
            Self::Stored(_) => 0,
        }
    }

    pub(crate) fn stored(&self) -> Option<&StoredBytes> {
        match self {
            Self::Memory { .. } => None,
            Self::Stored(stored) => Some(stored),
        }
    }

    pub(crate) fn append_to(&self, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Memory { bytes, .. } => out.extend_from_slice(bytes),
            Self::Stored(stored) => stored.append_to(out)?,
        }
        Ok(())
    }

    /// The same value in the data file.
    pub(crate) fn to_stored(self: &Arc<Self>, store: &Arc<Store>) -> Result<Arc<Self>> {
        let Self::Memory { bytes, .. } = &**self else { return Ok(Arc::clone(self)) };
        let mut space = Space::new(store);
        space.reserve(bytes.len().div_ceil(PAGE_BYTES) as u64)?;
        Ok(Arc::new(Self::Stored(StoredBytes::write(space, bytes)?)))
    }
}

/// Bytes in the data file, whose checksum lies with whatever refers to them.
pub(crate) struct StoredBytes {
    pub(crate) space: Space,
    seal: Seal,
}

/// The length and checksum of bytes that fill whole pages, padded with zeros.
#[derive(Clone, Copy, Debug)]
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

    /// Appends the verified bytes that begin at `page`. After an error `out` is as it was.
    pub(crate) fn read(
        &self,
        space: &Space,
        page: u64,
        what: &str,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let start = out.len();
        out.reserve(self.len);
        let read = (0..self.len).step_by(STEP_BYTES).try_for_each(|done| {
            let len = STEP_BYTES.min(self.len - done);
            with_scratch(len.next_multiple_of(PAGE_BYTES), |buf| {
                space.read_at(page + done as u64 / PAGE, buf)?;
                out.extend_from_slice(&buf[..len]);
                Ok(())
            })
        });
        read.and_then(|()| match checksum(self.id.0, &out[start..]) == self.checksum {
            true => Ok(()),
            false => Err(space.damage(page, &format!("{what} fails its checksum"))),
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

impl StoredBytes {
    /// Writes `bytes` to `space`, which has room for them.
    pub(crate) fn write(space: Space, bytes: &[u8]) -> Result<Self> {
        for (step, piece) in bytes.chunks(STEP_BYTES).enumerate() {
            with_scratch(piece.len().next_multiple_of(PAGE_BYTES), |buf| {
                buf[..piece.len()].copy_from_slice(piece);
                buf[piece.len()..].fill(0);
                space.write_at((step * STEP_BYTES) as u64 / PAGE, buf)
            })?;
        }
        Ok(Self { seal: Seal::of(space.store.new_id(), bytes), space })
    }

    pub(crate) fn read(&self, what: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.seal.read(&self.space, 0, what, &mut bytes)?;
        Ok(bytes)
    }

    fn append_to(&self, out: &mut Vec<u8>) -> Result<()> {
        self.seal.read(&self.space, 0, "a large value", out)
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        self.seal.encode(out);
        self.space.encode(out);
    }

    pub(crate) fn decode(store: &Arc<Store>, fields: &mut Decoder<'_>) -> Option<Self> {
        let (seal, space) = (Seal::decode(fields)?, Space::decode(store, fields)?);
        (seal.pages() == space.pages()).then_some(Self { space, seal })
    }
}
