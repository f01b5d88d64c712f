//! Finished segments in gzip's and LZ4's formats.

use std::io::{self, BufReader, Read, Write};
use std::str::FromStr;

use fewsync_disk::File;

use crate::error::quoted;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packing {
    Gzip,
    Lz4,
}

impl Packing {
    pub(crate) const ALL: [Self; 2] = [Self::Gzip, Self::Lz4];

    pub(crate) fn suffix(self) -> &'static str {
        match self {
            Self::Gzip => ".gz",
            Self::Lz4 => ".lz4",
        }
    }

    pub(crate) fn unpack(
        packing: Option<Self>,
        stored: impl Read + Send + 'static,
    ) -> Box<dyn Read + Send> {
        let stored = BufReader::with_capacity(64 << 10, stored);
        match packing {
            None => Box::new(stored),
            Some(Self::Gzip) => Box::new(flate2::bufread::MultiGzDecoder::new(stored)),
            Some(Self::Lz4) => Box::new(lz4_flex::frame::FrameDecoder::new(stored)),
        }
    }
}

/// How finished segments are compressed. It is read from text as `pg_receivewal --compress` reads
/// it: `none`, `gzip`, `gzip:9`, `gzip:level=9`, `lz4`, or a level of gzip alone. LZ4 has one level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Compression {
    pub(crate) packing: Option<Packing>,
    level: u32,
}

impl FromStr for Compression {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lowered = text.trim().to_ascii_lowercase();
        let (method, detail) = match lowered.split_once(':') {
            None if lowered.parse::<u32>().is_ok() => {
                (if lowered == "0" { "none" } else { "gzip" }, Some(&*lowered))
            }
            None => (&*lowered, None),
            Some((method, detail)) => (method, Some(detail.trim_start_matches("level="))),
        };
        let (packing, level) = match (method, detail.map(str::parse)) {
            ("none", None | Some(Ok(0))) => (None, 0),
            ("gzip", None) => (Some(Packing::Gzip), 6),
            ("gzip", Some(Ok(level @ 1..=9))) => (Some(Packing::Gzip), level),
            ("lz4", None | Some(Ok(0..=12))) => (Some(Packing::Lz4), 0),
            _ => {
                return Err(Error::Settings(format!(
                    "{} is not none, gzip, gzip:1 to gzip:9, or lz4",
                    quoted(text)
                )));
            }
        };
        Ok(Self { packing, level })
    }
}

/// Compresses a segment into memory, a piece at a time.
pub(crate) enum Packer {
    Gzip(Box<flate2::write::GzEncoder<Vec<u8>>>),
    Lz4(Box<lz4_flex::frame::FrameEncoder<Vec<u8>>>),
}

impl Compression {
    pub(crate) fn packer(self) -> Option<Packer> {
        use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
        self.packing.map(|packing| match packing {
            Packing::Gzip => Packer::Gzip(Box::new(flate2::write::GzEncoder::new(
                Vec::new(),
                flate2::Compression::new(self.level),
            ))),
            Packing::Lz4 => {
                let frame = FrameInfo::new().block_size(BlockSize::Max256KB).content_checksum(true);
                Packer::Lz4(Box::new(FrameEncoder::with_frame_info(frame, Vec::new())))
            }
        })
    }
}

impl Packer {
    /// Gives the output that is ready.
    pub(crate) fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        let output = match self {
            Self::Gzip(encoder) => encoder.write_all(bytes).map(|()| encoder.get_mut()),
            Self::Lz4(encoder) => encoder.write_all(bytes).map(|()| encoder.get_mut()),
        };
        std::mem::take(output.expect("memory takes every write"))
    }

    pub(crate) fn finish(self) -> Vec<u8> {
        let output = match self {
            Self::Gzip(encoder) => encoder.finish().ok(),
            Self::Lz4(encoder) => encoder.finish().ok(),
        };
        output.expect("memory takes every write")
    }
}

/// Reads a buffered file from its beginning to its end.
pub(crate) struct FileReader(File, u64);

impl FileReader {
    pub(crate) fn new(file: File) -> Self {
        Self(file, 0)
    }
}

impl Read for FileReader {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let len = (self.0.size() - self.1).min(buf.len() as u64);
        self.0.read(&mut buf[..len as usize], self.1)?;
        self.1 += len;
        Ok(len as usize)
    }
}
