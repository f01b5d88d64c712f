//! How a base backup is compressed: as frames that stand alone, so that threads share the work.

use std::io::{self, BufRead, Read, Write};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::quoted;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Codec {
    None,
    Gzip,
    Lz4,
    Zstd,
}

/// How a base backup is compressed. It is read from text: `none`, `lz4`, `gzip`, `gzip:9`, `zstd` or
/// `zstd:19`. The default is `zstd` with the feature of that name, and `lz4` without it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BackupCompression {
    pub(super) codec: Codec,
    level: u8,
}

impl Default for BackupCompression {
    fn default() -> Self {
        Self { codec: if cfg!(feature = "zstd") { Codec::Zstd } else { Codec::Lz4 }, level: 3 }
    }
}

impl FromStr for BackupCompression {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lowered = text.trim().to_ascii_lowercase();
        let (method, level) = match lowered.split_once(':') {
            Some((method, level)) => (method, Some(level.trim_start_matches("level=").parse())),
            None => (&*lowered, None),
        };
        let (codec, level) = match (method, level) {
            ("none", None) => (Codec::None, 0),
            ("lz4", None) => (Codec::Lz4, 0),
            ("gzip", None) => (Codec::Gzip, 6),
            ("gzip", Some(Ok(level @ 1..=9))) => (Codec::Gzip, level),
            ("zstd", None) if cfg!(feature = "zstd") => (Codec::Zstd, 3),
            ("zstd", Some(Ok(level @ 1..=19))) if cfg!(feature = "zstd") => (Codec::Zstd, level),
            _ => {
                let zstd = if cfg!(feature = "zstd") { "zstd, zstd:1 to zstd:19, " } else { "" };
                let text = quoted(text);
                return Err(Error::Settings(format!(
                    "{text} is not {zstd}lz4, gzip, gzip:1 to gzip:9, or none"
                )));
            }
        };
        Ok(Self { codec, level })
    }
}

impl BackupCompression {
    /// What one thread compresses at a time. Only zstd gains from more than fits in a core's cache.
    pub(super) fn frame_bytes(self) -> usize {
        if self.codec == Codec::Zstd { 1 << 20 } else { 256 << 10 }
    }

    pub(super) fn compress(self, plain: Vec<u8>) -> io::Result<Vec<u8>> {
        use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
        match self.codec {
            Codec::None => Ok(plain),
            Codec::Gzip => {
                let level = flate2::Compression::new(self.level.into());
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level);
                encoder.write_all(&plain)?;
                encoder.finish()
            }
            Codec::Lz4 => {
                let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
                let mut encoder =
                    FrameEncoder::with_frame_info(frame, Vec::with_capacity(plain.len()));
                encoder.write_all(&plain)?;
                Ok(encoder.finish()?)
            }
            #[cfg(feature = "zstd")]
            Codec::Zstd => zstd::bulk::compress(&plain, self.level.into()),
            #[cfg(not(feature = "zstd"))]
            Codec::Zstd => Err(lacks_zstd()),
        }
    }
}

#[cfg(not(feature = "zstd"))]
fn lacks_zstd() -> io::Error {
    io::Error::other(Error::Settings("this backup needs the feature zstd".into()))
}

impl Codec {
    pub(super) fn suffix(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Gzip => ".gz",
            Self::Lz4 => ".lz4",
            Self::Zstd => ".zst",
        }
    }

    pub(super) fn decoder<'a>(self, stored: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::None => Box::new(stored),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(stored)),
            Self::Lz4 => Box::new(Lz4Frames(lz4_flex::frame::FrameDecoder::new(stored))),
            #[cfg(feature = "zstd")]
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(stored)?),
            #[cfg(not(feature = "zstd"))]
            Self::Zstd => return Err(lacks_zstd()),
        })
    }
}

/// lz4_flex's decoder reports an end after each frame.
struct Lz4Frames<R: BufRead>(lz4_flex::frame::FrameDecoder<R>);

impl<R: BufRead> Read for Lz4Frames<R> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.0.read(buf)?;
            if count > 0 || buf.is_empty() || self.0.get_mut().fill_buf()?.is_empty() {
                return Ok(count);
            }
        }
    }
}
