//! Large values, which are stored apart from the blocks.

use std::path::Path;
use std::sync::Arc;

use fewsync_disk::codec::{Decoder, put_varint};
use fewsync_disk::reserve_memory;

use super::{Charge, Destination, Layout, Pool, Store, StoredBytes};
use crate::limits::MAX_VALUE_BYTES;
use crate::{Compression, Result};

/// A longer value is stored apart, so that merges move only a reference to it.
pub(crate) const MAX_INLINE_BYTES: usize = 32 << 10;

pub(crate) enum Blob {
    Memory { bytes: Box<[u8]>, charge: Charge },
    Stored { bytes: StoredBytes, compression: Compression, len: usize },
}

impl Blob {
    pub(crate) fn in_memory(pool: &Arc<Pool>, bytes: &[u8]) -> Arc<Self> {
        let charge = Charge::new(pool, bytes.len());
        Arc::new(Self::Memory { bytes: bytes.into(), charge })
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        match self {
            Self::Memory { charge, .. } => charge.bytes(),
            Self::Stored { .. } => 0,
        }
    }

    pub(crate) fn stored(&self) -> Option<&StoredBytes> {
        match self {
            Self::Memory { .. } => None,
            Self::Stored { bytes, .. } => Some(bytes),
        }
    }

    pub(crate) fn is_stored_as(&self, wanted: Compression) -> bool {
        matches!(self, Self::Stored { compression, .. } if *compression == wanted)
    }

    /// After an error `out` is as it was.
    pub(crate) fn append_to(&self, out: &mut Vec<u8>) -> Result<()> {
        let len = match self {
            Self::Memory { bytes, .. } => bytes.len(),
            Self::Stored { len, .. } => *len,
        };
        reserve_memory(Path::new(""), out, len)?;
        match self {
            Self::Memory { bytes, .. } => out.extend_from_slice(bytes),
            Self::Stored { bytes, compression: Compression::None, .. } => bytes.append_to(out)?,
            Self::Stored { bytes, compression, len } => {
                let (mut packed, start) = (Vec::new(), out.len());
                bytes.append_to(&mut packed)?;
                out.resize(start + len, 0);
                let unpacked = compression.decompress(&packed, &mut out[start..]);
                if !matches!(unpacked, Ok(true)) {
                    out.truncate(start);
                    unpacked?;
                    return Err(bytes.space.damage(0, "a large value is malformed"));
                }
            }
        }
        Ok(())
    }

    /// The same value in the data file.
    pub(crate) fn to_stored(
        self: &Arc<Self>,
        store: &Arc<Store>,
        compression: Compression,
    ) -> Result<Arc<Self>> {
        if self.is_stored_as(compression) {
            return Ok(Arc::clone(self));
        }
        let (mut read, mut packed) = (Vec::new(), Vec::new());
        let mut bytes = match &**self {
            Self::Memory { bytes, .. } => &bytes[..],
            Self::Stored { .. } => self.append_to(&mut read).map(|()| &read[..])?,
        };
        let len = bytes.len();
        if compression != Compression::None {
            compression.compress(bytes, &mut packed)?;
            bytes = &packed;
        }
        Ok(Arc::new(Self::Stored { bytes: StoredBytes::write(store, bytes)?, compression, len }))
    }

    pub(crate) fn moved(&self, limit: u64, destination: Destination) -> Result<Option<Arc<Self>>> {
        let &Self::Stored { ref bytes, compression, len } = self else { return Ok(None) };
        let moved = bytes.moved(limit, destination)?;
        Ok(moved.map(|bytes| Arc::new(Self::Stored { bytes, compression, len })))
    }

    pub(crate) fn encode(&self, layout: &mut Layout, out: &mut Vec<u8>) {
        let Self::Stored { bytes, compression, len } = self else {
            unreachable!("a stored run holds only stored values");
        };
        out.push(compression.code());
        put_varint(out, *len as u64);
        bytes.encode(layout, out);
    }

    pub(crate) fn decode(store: &Arc<Store>, fields: &mut Decoder<'_>) -> Option<Arc<Self>> {
        let compression = Compression::from_code(fields.u8()?)?;
        let len = fields.varint().filter(|len| *len <= MAX_VALUE_BYTES)?;
        Some(Arc::new(Self::Stored {
            bytes: StoredBytes::decode(store, fields)?,
            compression,
            len,
        }))
    }
}
