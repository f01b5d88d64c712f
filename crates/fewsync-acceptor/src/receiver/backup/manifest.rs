//! Compares a backup's files with its `backup_manifest`, in memory that does not grow with their number.

use std::fmt;
use std::io::{self, BufRead, Read};

use crc_fast::{CrcAlgorithm, Digest as Crc};
use serde::Deserialize;
use serde::de::{Deserializer, SeqAccess, Visitor};
use sha2::{Digest, Sha256};

use super::record::Tablespace;

const BUFFER_BYTES: usize = 256 << 10;

pub(super) fn crc32c() -> Crc {
    Crc::new(CrcAlgorithm::Crc32Iscsi)
}

/// Stands for a set of files with their paths, sizes and checksums, in whatever order they come.
#[derive(Debug, Default)]
pub(crate) struct FileSum {
    files: u64,
    sum: u64,
    buffer: Vec<u8>,
}

impl FileSum {
    fn add(&mut self, path: &[u8], size: u64, crc: &[u8]) {
        let hash = Sha256::digest([&size.to_le_bytes(), crc, path].concat());
        self.files += 1;
        self.sum = self.sum.wrapping_add(u64::from_le_bytes(std::array::from_fn(|at| hash[at])));
    }

    /// Reads an entry of a tar archive, shows its bytes to `sink`, and adds it if it is a file.
    pub(crate) fn read(
        &mut self,
        entry: &mut tar::Entry<'_, impl Read>,
        tablespace: Option<&Tablespace>,
        mut sink: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        if !entry.header().entry_type().is_file() {
            return Ok(());
        }
        let (mut crc, mut size) = (crc32c(), 0);
        self.buffer.resize(BUFFER_BYTES, 0);
        while let count @ 1.. = entry.read(&mut self.buffer)? {
            crc.update(&self.buffer[..count]);
            sink(&self.buffer[..count])?;
            size += count as u64;
        }
        let parent = tablespace.map(|own| format!("pg_tblspc/{}/", own.oid)).unwrap_or_default();
        let path = entry.path_bytes();
        let path = [parent.as_bytes(), path.strip_prefix(b"./").unwrap_or(&path)].concat();
        self.add(&path, size, &(crc.finalize() as u32).to_le_bytes());
        Ok(())
    }

    /// Fails unless these are the files that `manifest` lists.
    pub(super) fn check_against(&self, manifest: impl BufRead) -> io::Result<()> {
        #[derive(Deserialize)]
        struct Manifest {
            #[serde(rename = "Files", deserialize_with = "sum_files")]
            files: FileSum,
        }
        let Manifest { files: listed } = serde_json::from_reader(manifest)?;
        if (self.files, self.sum) == (listed.files, listed.sum) {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "the backup's {} files differ from the {} of its manifest",
            self.files, listed.files
        )))
    }
}

/// Fails unless the manifest's last line has the checksum of those before it.
pub(super) fn check_own_checksum(mut manifest: impl BufRead) -> io::Result<()> {
    let (mut hash, mut last, mut next) = (Sha256::new(), Vec::new(), Vec::new());
    while manifest.read_until(b'\n', &mut next)? > 0 {
        hash.update(&last);
        last = std::mem::take(&mut next);
    }
    let stated = str::from_utf8(&last).ok().and_then(|line| from_hex(line.split('"').nth(3)?));
    match stated {
        Some(stated) if stated[..] == hash.finalize()[..] => Ok(()),
        _ => Err(io::Error::other("the manifest fails its checksum")),
    }
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let byte = |at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
    (0..text.len()).step_by(2).map(byte).collect()
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedFile {
    path: Option<String>,
    /// In hexadecimal, for a path that is not UTF-8.
    #[serde(rename = "Encoded-Path")]
    encoded_path: Option<String>,
    size: u64,
    checksum: String,
}

fn sum_files<'de, D: Deserializer<'de>>(list: D) -> Result<FileSum, D::Error> {
    list.deserialize_seq(FileSum::default())
}

impl<'de> Visitor<'de> for FileSum {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of files")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(file) = list.next_element::<ListedFile>()? {
            let path = file.path.map(String::into_bytes).or_else(|| from_hex(&file.encoded_path?));
            let (Some(path), Some(crc)) = (path, from_hex(&file.checksum)) else {
                return Err(serde::de::Error::custom("a file's path or checksum is malformed"));
            };
            self.add(&path, file.size, &crc);
        }
        Ok(self)
    }
}
