//! The file that describes a backup. It is written last, so a backup without one does not count.

use fewsync_disk::checksum;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::codec::Codec;
use super::{Backup, FILE_PREFIX};
use crate::receiver::directory::{Stretch, WalPath};
use crate::wal::{Lineage, Tli};
use crate::{FORMAT_VERSION, Lsn};

pub(super) const RECORD_SUFFIX: &str = ".record";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(super) format: u32,
    pub(crate) name: String,
    pub(super) system_id: u64,
    pub(super) start: u64,
    pub(super) end: u64,
    /// The one on which it ended.
    pub(super) timeline: u32,
    /// Microseconds since 1970.
    pub(super) finished: i64,
    /// The server's `synchronous_standby_names` at the time.
    pub(crate) standby_names: String,
    pub(super) codec: Codec,
    pub(crate) archives: Vec<TarArchive>,
    pub(super) manifest: Piece,
}

/// The data directory, or one tablespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TarArchive {
    pub(crate) tablespace: Option<Tablespace>,
    /// Before compression.
    pub(super) bytes: u64,
    pub(super) pieces: Vec<Piece>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tablespace {
    pub(crate) oid: u32,
    /// It is relative for a tablespace that lies in the data directory.
    pub(crate) location: String,
}

/// One stored file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Piece {
    pub(super) bytes: u64,
    pub(super) crc32c: u32,
}

/// Why a record cannot be read.
pub(super) enum Unreadable {
    Damaged,
    Newer(u32),
}

impl Record {
    pub(crate) fn start_lsn(&self) -> Lsn {
        Lsn::new(self.start)
    }

    pub(crate) fn end_lsn(&self) -> Lsn {
        Lsn::new(self.end)
    }

    pub(crate) fn finished(&self) -> Timestamp {
        Timestamp::from_microsecond(self.finished).unwrap_or_default()
    }

    pub(super) fn file_name(&self, rest: &str) -> String {
        format!("{FILE_PREFIX}{}{rest}", self.name)
    }

    pub(super) fn manifest_file(&self) -> (String, Piece) {
        (self.file_name(".manifest"), self.manifest)
    }

    pub(super) fn piece_name(&self, tablespace: Option<&Tablespace>, number: usize) -> String {
        let stem = tablespace.map_or("base".into(), |tablespace| tablespace.oid.to_string());
        self.file_name(&format!(".{stem}.tar{}.{number:06}", self.codec.suffix()))
    }

    pub(super) fn pieces_of(&self, archive: &TarArchive) -> Vec<(String, Piece)> {
        let name = |number| self.piece_name(archive.tablespace.as_ref(), number);
        (0..).map(name).zip(archive.pieces.iter().copied()).collect()
    }

    /// All but the record's own.
    pub(super) fn files(&self) -> Vec<(String, Piece)> {
        let pieces = self.archives.iter().flat_map(|archive| self.pieces_of(archive));
        pieces.chain([self.manifest_file()]).collect()
    }

    /// Whether a recovery from it can take this path.
    pub(crate) fn is_on(&self, path: &WalPath<'_>) -> bool {
        self.system_id == path.system_id()
            && self.end_lsn() <= path.lineage().leaves_at(Tli(self.timeline))
    }

    /// Whether the catalogs have all the WAL from its start to the end of the path.
    pub(crate) fn is_usable(&self, path: &WalPath<'_>) -> bool {
        self.is_on(path) && path.whole_up_to(self.start_lsn()) >= path.end().max(self.end_lsn())
    }

    /// Whether a recovery from it along `lineage` would need any of this WAL.
    pub(crate) fn needs_any(&self, stretches: &[Stretch], lineage: &Lineage) -> bool {
        let is_needed = |stretch: &Stretch| {
            stretch.wal.start.max(self.start_lsn())
                < stretch.wal.end.min(lineage.leaves_at(stretch.tli()))
        };
        stretches.iter().any(is_needed)
    }

    pub(crate) fn to_backup(&self, usable: bool) -> Backup {
        Backup {
            name: self.name.clone(),
            timeline: self.timeline,
            start_lsn: self.start_lsn(),
            end_lsn: self.end_lsn(),
            finished: self.finished().into(),
            bytes: self.archives.iter().map(|archive| archive.bytes).sum(),
            stored_bytes: self.files().iter().map(|(_, piece)| piece.bytes).sum(),
            usable,
        }
    }

    /// A line of JSON, and a line with its checksum.
    pub(super) fn encode(&self) -> String {
        let json = serde_json::to_string(self).expect("a record has only plain values");
        format!("{json}\n{:08x}\n", checksum(0, json.as_bytes()))
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let lines = str::from_utf8(bytes).ok().and_then(|text| text.split_once('\n'));
        let is_sound =
            |(json, sum): &(&str, &str)| *sum == format!("{:08x}\n", checksum(0, json.as_bytes()));
        let (json, _) = lines.filter(is_sound).ok_or(Unreadable::Damaged)?;
        match serde_json::from_str(json) {
            Ok(Version { format }) if format > FORMAT_VERSION => Err(Unreadable::Newer(format)),
            _ => serde_json::from_str(json).map_err(|_| Unreadable::Damaged),
        }
    }
}
