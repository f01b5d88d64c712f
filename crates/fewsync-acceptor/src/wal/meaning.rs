//! Reads the few kinds of record that decide where a recovery ends.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use fewsync_disk::codec::Decoder;
use jiff::Timestamp;

use super::parser::Observer;
use super::{Kind, Lsn, TRANSACTION_MANAGER};

const PARAMETER_CHANGE: Kind = (0, 0x60);
const RESTORE_POINT: Kind = (0, 0x70);
const CREATE_TABLESPACE: Kind = (5, 0x00);

/// Enough of a body for a path of PostgreSQL's greatest length.
const KEPT_BYTES: usize = 1100;
const MICROSECONDS_TO_2000: i64 = 946_684_800_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Meaning {
    /// A commit, or the first phase of one. The time is by the server's clock.
    Commit(Timestamp),
    Abort(Timestamp),
    RestorePoint(Vec<u8>),
    CreateTablespace(PathBuf),
    /// The server was started with other values of the settings that a standby must match.
    SettingsChange,
    Other,
}

#[derive(Clone, Debug)]
pub(crate) struct Decoded {
    pub(crate) wal: Range<Lsn>,
    pub(crate) meaning: Meaning,
}

/// Collects the records that a parser shows it.
#[derive(Clone, Debug, Default)]
pub(crate) struct RecordDecoder {
    body: Vec<u8>,
    /// For the caller to take.
    pub(crate) records: Vec<Decoded>,
}

fn is_of_interest(kind: Kind) -> bool {
    matches!(kind, (TRANSACTION_MANAGER, _) | PARAMETER_CHANGE | RESTORE_POINT | CREATE_TABLESPACE)
}

/// None of these records names a block, so at most an origin and a parent precede their data.
fn main_data(body: &[u8]) -> Option<Decoder<'_>> {
    let mut fields = Decoder::new(body);
    loop {
        let (is_last, len) = match fields.u8()? {
            255 => (true, 1),
            254 => (true, 4),
            253 => (false, 2),
            252 => (false, 4),
            _ => return None,
        };
        fields.take(len)?;
        if is_last {
            return Some(fields);
        }
    }
}

fn decode(kind: Kind, body: &[u8]) -> Option<Meaning> {
    let mut fields = main_data(body)?;
    let time_after = |skipped: usize| {
        let since_2000 = i64::from_le_bytes(*fields.rest().get(skipped..)?.first_chunk()?);
        Timestamp::from_microsecond(since_2000.checked_add(MICROSECONDS_TO_2000)?).ok()
    };
    let text =
        |fields: &Decoder<'_>| fields.rest().split(|byte| *byte == 0).next().map(<[u8]>::to_vec);
    match kind {
        (TRANSACTION_MANAGER, operation) => match operation & 0x70 {
            0x00 | 0x30 => time_after(0).map(Meaning::Commit),
            0x10 => time_after(16).map(Meaning::Commit),
            0x20 | 0x40 => time_after(0).map(Meaning::Abort),
            _ => None,
        },
        PARAMETER_CHANGE => Some(Meaning::SettingsChange),
        RESTORE_POINT => {
            fields.take(8)?;
            text(&fields).map(Meaning::RestorePoint)
        }
        _ => {
            fields.take(4)?;
            text(&fields).map(|path| Meaning::CreateTablespace(OsStr::from_bytes(&path).into()))
        }
    }
}

impl Observer for RecordDecoder {
    fn body(&mut self, kind: Kind, is_first: bool, bytes: &[u8]) {
        if is_first {
            self.body.clear();
        }
        if is_of_interest(kind) {
            self.body.extend(bytes.iter().take(KEPT_BYTES - self.body.len()));
        }
    }

    fn record(&mut self, kind: Kind, wal: Range<Lsn>) {
        let meaning = if is_of_interest(kind) { decode(kind, &self.body) } else { None };
        self.body.clear();
        self.records.push(Decoded { wal, meaning: meaning.unwrap_or(Meaning::Other) });
    }
}
