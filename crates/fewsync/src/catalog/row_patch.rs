//! A change to a large row that leaves its large fields where they are.
//!
//! The row stays in its table's tree, and is called the base. Its patch lies under the same key in a
//! second tree. It has the row's small fields, and says which parts of the base go between them. A
//! later patch replaces it, so a read never applies more than one.

use std::ops::Range;

use fewsync_disk::checksum;
use fewsync_disk::codec::{Decoder, put_bytes, put_varint};

use super::TableDef;
use crate::{Error, ErrorKind, Result};

/// A patch keeps at least this much of its base, so a shorter value has none and needs no second lookup.
pub(crate) const MIN_KEPT_BYTES: usize = 4096;

/// A shorter field is repeated in the patch, even if it has not changed.
const LARGE_FIELD_BYTES: usize = 256;

/// Some bytes of the patch's own, and then some of the base.
struct Piece<'a> {
    own: &'a [u8],
    kept: Range<usize>,
}

struct Patch<'a> {
    base_checksum: u32,
    pieces: Vec<Piece<'a>>,
}

fn mismatch() -> Error {
    Error::new(ErrorKind::Damaged, "a large row does not match its patch")
}

impl<'a> Patch<'a> {
    fn decode(bytes: &'a [u8]) -> Result<Self> {
        let piece = |fields: &mut Decoder<'a>| {
            let (own, start): (_, usize) = (fields.bytes()?, fields.varint()?);
            Some(Piece { own, kept: start..start.checked_add(fields.varint()?)? })
        };
        let mut fields = Decoder::new(bytes);
        let (base_checksum, pieces) = fields.u32().zip(fields.list(piece)).ok_or_else(mismatch)?;
        Ok(Self { base_checksum, pieces })
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = self.base_checksum.to_le_bytes().to_vec();
        put_varint(&mut out, self.pieces.len() as u64);
        for Piece { own, kept } in &self.pieces {
            put_bytes(&mut out, own);
            put_varint(&mut out, kept.start as u64);
            put_varint(&mut out, kept.len() as u64);
        }
        out
    }

    /// Where a part of the patched row lies in the base, if it comes from there.
    fn locate(&self, part: Range<usize>) -> Option<Range<usize>> {
        let mut at = 0;
        for Piece { own, kept } in &self.pieces {
            at += own.len();
            if at <= part.start && part.end - at <= kept.len() {
                return Some(kept.start + part.start - at..kept.start + part.end - at);
            }
            at += kept.len();
        }
        None
    }
}

/// The row's value that `patch` makes of `base`.
pub(crate) fn apply(base: &[u8], patch: &[u8]) -> Result<Vec<u8>> {
    let patch = Patch::decode(patch)?;
    if checksum(0, base) != patch.base_checksum {
        return Err(mismatch());
    }
    let mut value = Vec::new();
    for Piece { own, kept } in patch.pieces {
        let kept = base.get(kept).ok_or_else(mismatch)?;
        fewsync_disk::reserve_memory("".as_ref(), &mut value, own.len() + kept.len())?;
        value.extend_from_slice(own);
        value.extend_from_slice(kept);
    }
    Ok(value)
}

/// The patch that turns a row's value into `new`, unless writing the row whole is about as cheap.
/// `old` is its value now, with `old_patch` applied.
pub(crate) fn make(
    table: &TableDef,
    key: &[u8],
    (old, old_patch): (&[u8], Option<&[u8]>),
    new: &[u8],
) -> Result<Option<Vec<u8>>> {
    let (mut old_fields, mut new_fields) = (table.null_fields(), table.null_fields());
    table.split_row(key, old, &mut old_fields)?;
    table.split_row(key, new, &mut new_fields)?;
    let old_patch = old_patch.map(Patch::decode).transpose()?;
    let (mut pieces, mut old_end, mut new_end, mut own_start) = (Vec::new(), 0, 0, 0);
    for &column in &table.stored {
        let (was, is) = (old_fields[column], new_fields[column]);
        let (in_old, new_start) = (old_end..old_end + was.len(), new_end);
        (old_end, new_end) = (in_old.end, new_end + is.len());
        // A field past the old row's end is the column's default, which the base does not hold.
        if was.len() < LARGE_FIELD_BYTES || old_end > old.len() || was != is {
            continue;
        }
        let in_base = match &old_patch {
            Some(patch) => patch.locate(in_old),
            None => Some(in_old),
        };
        if let Some(kept) = in_base {
            pieces.push(Piece { own: &new[own_start..new_start], kept });
            own_start = new_end;
        }
    }
    let kept_bytes: usize = pieces.iter().map(|piece| piece.kept.len()).sum();
    // The patch must be small, and must not leave most of the base as dead weight.
    if kept_bytes < MIN_KEPT_BYTES || new.len().max(old.len()) - kept_bytes > kept_bytes / 2 {
        return Ok(None);
    }
    pieces.push(Piece { own: &new[own_start..], kept: 0..0 });
    let base_checksum = old_patch.map_or_else(|| checksum(0, old), |patch| patch.base_checksum);
    Ok(Some(Patch { base_checksum, pieces }.encode()))
}
