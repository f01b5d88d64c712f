//! What a commit writes to the log: its operations, one after another. A header says if the record
//! is anything but a whole commit.
//!
//! Rows are logged, and not their index entries. A row that is replaced or deleted comes with its
//! indexed values, so that replay reads nothing from the data file.

use fewsync_disk::codec::{Decoder, put_bytes, put_varint};

use super::Staged;
use crate::ids::TreeId;
use crate::limits::{self, MAX_KEY_BYTES, MAX_VALUE_BYTES};
use crate::lsm::memtable::{Layer, Merge};
use crate::{Error, ErrorKind, Result};

/// The first byte of a record that has a header. No operation has these codes.
const STAGED: u8 = 8;
const INTERNAL: u8 = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RecordKind {
    /// A commit with all its operations.
    Whole,
    /// A commit whose first operations are in the catalog.
    Staged(Staged),
    /// Changes that no user sees: a piece of a large transaction, a prepare, or their removal.
    Internal,
}

impl RecordKind {
    /// A record's kind, and its operations.
    pub(crate) fn of(record: &[u8]) -> Result<(Self, &[u8])> {
        match record.split_first() {
            Some((&STAGED, rest)) => {
                let mut fields = Decoder::new(rest);
                let staged = Staged::decode(&mut fields).ok_or_else(unknown_operation)?;
                Ok((Self::Staged(staged), fields.rest()))
            }
            Some((&INTERNAL, ops)) => Ok((Self::Internal, ops)),
            _ => Ok((Self::Whole, record)),
        }
    }

    pub(super) fn header(self) -> Vec<u8> {
        match self {
            Self::Whole => Vec::new(),
            Self::Staged(staged) => {
                let mut header = vec![STAGED];
                staged.encode(&mut header);
                header
            }
            Self::Internal => vec![INTERNAL],
        }
    }
}

pub(super) fn unknown_operation() -> Error {
    Error::new(ErrorKind::Damaged, "unknown operation")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op<'a> {
    Put {
        key: &'a [u8],
        value: &'a [u8],
    },
    Delete {
        key: &'a [u8],
    },
    DeleteRange {
        start: &'a [u8],
        end: Option<&'a [u8]>,
    },
    /// At least one of `old` and `new` is there.
    Row {
        key: &'a [u8],
        old: Option<&'a [u8]>,
        new: Option<&'a [u8]>,
    },
    /// A row has changed through a patch, which is a `Put` of its own. This updates all else that
    /// follows from the row. Unless `is_whole`, `new` has only what the indexes need.
    Patched {
        key: &'a [u8],
        old: &'a [u8],
        new: &'a [u8],
        is_whole: bool,
    },
}

#[derive(Clone, Copy)]
pub(crate) struct RowChange<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) old: Option<&'a [u8]>,
    pub(crate) new: Option<&'a [u8]>,
}

impl<'a> Op<'a> {
    /// Empties a tree.
    pub(crate) const EVERYTHING: Self = Self::DeleteRange { start: &[], end: None };

    /// The code, and the byte strings that follow it.
    #[inline]
    fn parts(self) -> (u8, [Option<&'a [u8]>; 3]) {
        match self {
            Self::Put { key, value } => (1, [Some(key), Some(value), None]),
            Self::Delete { key } => (2, [Some(key), None, None]),
            Self::DeleteRange { start, end } => {
                (3 + u8::from(end.is_some()), [Some(start), end, None])
            }
            Self::Row { key, old, new } => {
                (4 + u8::from(new.is_some()) + 2 * u8::from(old.is_some()), [Some(key), old, new])
            }
            Self::Patched { key, old, new, is_whole } => {
                (10 + u8::from(is_whole), [Some(key), Some(old), Some(new)])
            }
        }
    }

    /// The key, and the old and the new value, if it changes a row.
    #[inline]
    pub(crate) fn row(self) -> Option<RowChange<'a>> {
        match self {
            Self::Row { key, old, new } => Some(RowChange { key, old, new }),
            Self::Patched { key, old, new, .. } => {
                Some(RowChange { key, old: Some(old), new: Some(new) })
            }
            _ => None,
        }
    }

    /// What it adds to a record, at most.
    #[inline]
    pub(crate) fn size(self) -> usize {
        let [first, second, third] =
            self.parts().1.map(|part| part.map_or(0, |part| 4 + part.len()));
        6 + first + second + third
    }

    #[inline(always)]
    pub(crate) fn check_sizes(self) -> Result<()> {
        match self {
            Self::Put { key, value } => {
                limits::check("a key", key.len(), MAX_KEY_BYTES)?;
                limits::check("a value", value.len(), MAX_VALUE_BYTES)
            }
            Self::Delete { key } => limits::check("a key", key.len(), MAX_KEY_BYTES),
            // An inclusive bound on the longest key takes one byte more.
            Self::DeleteRange { start, end } => {
                let len = start.len().max(end.map_or(0, <[u8]>::len));
                limits::check("a bound", len, MAX_KEY_BYTES + 1)
            }
            Self::Row { key, new, .. } => {
                limits::check("a primary key", key.len(), MAX_KEY_BYTES)?;
                limits::check("a row", new.map_or(0, <[u8]>::len), MAX_VALUE_BYTES)
            }
            Self::Patched { new, .. } => limits::check("a row", new.len(), MAX_VALUE_BYTES),
        }
    }

    #[inline(always)]
    pub(crate) fn encode(self, tree: TreeId, out: &mut Vec<u8>) {
        let (code, parts) = self.parts();
        out.push(code);
        put_varint(out, tree.0.into());
        for part in parts.into_iter().flatten() {
            put_bytes(out, part);
        }
    }

    /// Each operation of a record.
    pub(crate) fn all_in(record: &'a [u8]) -> impl Iterator<Item = Result<(TreeId, Self)>> {
        let mut fields = Decoder::new(record);
        std::iter::from_fn(move || {
            (!fields.rest().is_empty())
                .then(|| Self::decode(&mut fields).ok_or_else(unknown_operation))
        })
    }

    /// The length of the whole operations with which `bytes` begin.
    pub(super) fn whole_prefix(bytes: &[u8]) -> usize {
        let (mut fields, mut len) = (Decoder::new(bytes), 0);
        while Op::decode(&mut fields).is_some() {
            len = bytes.len() - fields.rest().len();
        }
        len
    }

    /// Visits operations that make the changes in `layer`.
    pub(crate) fn each_in(
        layer: &Layer,
        mut visit: impl FnMut(Op<'_>) -> Result<()>,
    ) -> Result<()> {
        for range in layer.deleted.ranges() {
            visit(Op::DeleteRange { start: &range.start, end: range.end.as_deref() })?;
        }
        for run in layer.runs.chunks(1) {
            Merge::of_runs(run)?.drain(|key, content| {
                let key = key.bytes;
                match content.to_value()? {
                    Some(value) => visit(Op::Put { key, value: &value })?,
                    None => visit(Op::Delete { key })?,
                }
                Ok(true)
            })?;
        }
        Ok(())
    }

    fn decode(fields: &mut Decoder<'a>) -> Option<(TreeId, Self)> {
        let (code, tree, key) = (fields.u8()?, TreeId(fields.varint()?), fields.bytes()?);
        let op = match code {
            1 => Self::Put { key, value: fields.bytes()? },
            2 => Self::Delete { key },
            3 => Self::DeleteRange { start: key, end: None },
            4 => Self::DeleteRange { start: key, end: Some(fields.bytes()?) },
            5 => Self::Row { key, old: None, new: Some(fields.bytes()?) },
            6 => Self::Row { key, old: Some(fields.bytes()?), new: None },
            7 => Self::Row { key, old: Some(fields.bytes()?), new: Some(fields.bytes()?) },
            10 | 11 => {
                let (old, new) = (fields.bytes()?, fields.bytes()?);
                Self::Patched { key, old, new, is_whole: code == 11 }
            }
            _ => return None,
        };
        Some((tree, op))
    }
}
