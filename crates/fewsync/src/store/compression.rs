//! The codecs for blocks and large values.

use std::fmt;
use std::str::FromStr;

use fewsync_disk::UnknownName;

use crate::{Error, ErrorKind, Result};

/// How the rows of a table, or the entries of a tree, are stored in the data file. Indexes, the log
/// and the cache are never compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// Only keys are shortened, by their shared prefixes.
    #[default]
    None,
    /// Quick, and in every build.
    Lz4,
    /// Smaller and slower. It needs this crate's `zstd` feature, as does opening the database.
    Zstd,
}

impl Compression {
    /// Every codec. Its place in this list is its stored code.
    pub const ALL: &[Self] = &[Self::None, Self::Lz4, Self::Zstd];

    /// The name that [`FromStr`] reads.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }

    pub(crate) fn code(self) -> u8 {
        Self::ALL.iter().take_while(|other| **other != self).count() as u8
    }

    pub(crate) fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code)).copied()
    }

    pub(crate) fn check_built_in(self) -> Result<()> {
        if self == Self::Zstd && !cfg!(feature = "zstd") { Err(no_zstd()) } else { Ok(()) }
    }

    /// Appends the compressed form of `bytes`.
    pub(crate) fn compress(self, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        // zstd's worst case is below LZ4's, but for a few bytes of frame.
        out.resize(start + lz4_flex::block::get_maximum_output_size(bytes.len()) + 64, 0);
        let room = &mut out[start..];
        let len = match self {
            Self::None => {
                room[..bytes.len()].copy_from_slice(bytes);
                bytes.len()
            }
            Self::Lz4 => lz4_flex::block::compress_into(bytes, room).map_err(cannot_compress)?,
            Self::Zstd => zstd_codec::compress(bytes, room)?,
        };
        out.truncate(start + len);
        Ok(())
    }

    /// Says whether `bytes` were well formed, and filled `out` exactly.
    pub(crate) fn decompress(self, bytes: &[u8], out: &mut [u8]) -> Result<bool> {
        let len = match self {
            Self::None => out.get_mut(..bytes.len()).map(|out| {
                out.copy_from_slice(bytes);
                bytes.len()
            }),
            Self::Lz4 => lz4_flex::block::decompress_into(bytes, out).ok(),
            Self::Zstd => zstd_codec::decompress(bytes, out)?,
        };
        Ok(len == Some(out.len()))
    }
}

fn no_zstd() -> Error {
    let message = "this build lacks zstd compression; turn on fewsync's \"zstd\" feature";
    Error::new(ErrorKind::Unsupported, message)
}

fn cannot_compress(cause: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Io, format!("cannot compress: {cause}"))
}

#[cfg(feature = "zstd")]
mod zstd_codec {
    use std::cell::Cell;

    use zstd::bulk::{Compressor, Decompressor};

    use crate::Result;

    // Making a context takes as long as using it on one block.
    thread_local! {
        static COMPRESSOR: Cell<Option<Compressor<'static>>> = const { Cell::new(None) };
        static DECOMPRESSOR: Cell<Option<Decompressor<'static>>> = const { Cell::new(None) };
    }

    pub(super) fn compress(bytes: &[u8], out: &mut [u8]) -> Result<usize> {
        let mut context = COMPRESSOR.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let len = context.compress_to_buffer(bytes, out).map_err(super::cannot_compress)?;
        let _ = COMPRESSOR.try_with(|kept| kept.set(Some(context)));
        Ok(len)
    }

    pub(super) fn decompress(bytes: &[u8], out: &mut [u8]) -> Result<Option<usize>> {
        let mut context = DECOMPRESSOR.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let len = context.decompress_to_buffer(bytes, out).ok();
        let _ = DECOMPRESSOR.try_with(|kept| kept.set(Some(context)));
        Ok(len)
    }
}

#[cfg(not(feature = "zstd"))]
mod zstd_codec {
    use crate::Result;

    pub(super) fn compress(_: &[u8], _: &mut [u8]) -> Result<usize> {
        Err(super::no_zstd())
    }

    pub(super) fn decompress(_: &[u8], _: &mut [u8]) -> Result<Option<usize>> {
        Err(super::no_zstd())
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Compression {
    type Err = UnknownName;

    fn from_str(text: &str) -> std::result::Result<Self, UnknownName> {
        UnknownName::pick("compression", text, Self::ALL, Self::name)
    }
}
