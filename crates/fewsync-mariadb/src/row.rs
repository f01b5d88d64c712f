//! Rows: in the server's record, and packed as they are stored.
//!
//! A packed row is a bit for each nullable column, and then the values that are not null. Those of
//! variable size have a length in front.

use fewsync_disk::codec::{Decoder, put_bytes};
use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::schema::{Column, Layout, Order, Schema};

/// Each stored column's value, without a length or trailing padding.
pub(crate) type Row<'a> = SmallVec<[Option<&'a [u8]>; 16]>;

pub(crate) fn pack(schema: &Schema, row: &Row<'_>, out: &mut Vec<u8>) {
    out.clear();
    out.resize(schema.null_bitmap_bytes, 0);
    let mut bit = 0;
    for (column, value) in schema.columns.iter().zip(row) {
        match value {
            None => out[bit / 8] |= 1 << (bit % 8),
            Some(value) if column.is_fixed() => out.extend_from_slice(value),
            Some(value) => put_bytes(out, value),
        }
        bit += usize::from(column.is_nullable());
    }
}

#[inline]
fn for_each_value<'a>(
    schema: &Schema,
    packed: &'a [u8],
    mut visit: impl FnMut(&Column, Option<&'a [u8]>) -> Option<()>,
) -> Result<()> {
    let mut walk = || {
        let (mut input, mut bit) = (Decoder::new(packed), 0);
        let nulls = input.take(schema.null_bitmap_bytes)?;
        for column in &schema.columns {
            let is_null = column.is_nullable() && nulls[bit / 8] & (1 << (bit % 8)) != 0;
            bit += usize::from(column.is_nullable());
            let value = match (is_null, column.is_fixed()) {
                (true, _) => None,
                (false, true) => Some(input.take(column.width)?),
                (false, false) => Some(input.bytes()?),
            };
            visit(column, value)?;
        }
        input.rest().is_empty().then_some(())
    };
    walk().ok_or_else(|| Error::malformed("a row"))
}

pub(crate) fn parse<'a>(schema: &Schema, packed: &'a [u8]) -> Result<Row<'a>> {
    let mut row = Row::new();
    for_each_value(schema, packed, |_, value| {
        row.push(value);
        Some(())
    })?;
    Ok(row)
}

/// The record's BLOBs point into `packed` afterwards, so the caller must keep that as it is.
pub(crate) fn unpack(schema: &Schema, packed: &[u8], record: &mut [u8]) -> Result<()> {
    for_each_value(schema, packed, |column, value| store(schema, column, value, record))
}

/// Puts one value in the record. Gives `None` if it does not fit its column.
#[inline]
pub(crate) fn store(
    schema: &Schema,
    column: &Column,
    value: Option<&[u8]>,
    record: &mut [u8],
) -> Option<()> {
    match value {
        None => record[column.null_offset] |= column.null_mask,
        Some(_) => record[column.null_offset] &= !column.null_mask,
    }
    let field = &mut record[column.offset..][..column.width];
    let (length, body) = field.split_at_mut(column.length_bytes.into());
    let bytes = value.unwrap_or_default();
    match column.layout {
        // The server compares the bytes under a null too, and expects those that InnoDB leaves there.
        Layout::Fixed if value.is_none() => {
            body.copy_from_slice(&schema.defaults[column.offset..][..column.width])
        }
        Layout::Fixed => (bytes.len() == body.len()).then(|| body.copy_from_slice(bytes))?,
        Layout::Char => {
            let (text, rest) = body.split_at_mut_checked(bytes.len())?;
            text.copy_from_slice(bytes);
            match column.collation.space() {
                &[space] => rest.fill(space),
                space => {
                    rest.iter_mut().zip(space.iter().cycle()).for_each(|(to, from)| *to = *from)
                }
            }
        }
        Layout::VarChar => body.get_mut(..bytes.len())?.copy_from_slice(bytes),
        Layout::Blob => {
            let address = value.map_or(0, |bytes| bytes.as_ptr().expose_provenance());
            #[expect(clippy::host_endian_bytes, reason = "the server reads it as a pointer")]
            body[..size_of::<usize>()].copy_from_slice(&address.to_ne_bytes());
        }
    }
    if !length.is_empty() {
        let all = (bytes.len() as u64).to_le_bytes();
        let (low, high) = all.split_at(length.len());
        high.iter().all(|byte| *byte == 0).then(|| length.copy_from_slice(low))?;
    }
    Some(())
}

pub(crate) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// Reads the server's record. `blob_at` is given the bytes of a BLOB's pointer, and its length.
pub(crate) fn of_record<'a>(
    schema: &Schema,
    record: &'a [u8],
    blob_at: impl Fn(&[u8], usize) -> &'a [u8],
) -> Row<'a> {
    let value_of = |column: &Column| {
        if record[column.null_offset] & column.null_mask != 0 {
            return None;
        }
        let field = &record[column.offset..][..column.width];
        let (length, mut body) = field.split_at(column.length_bytes.into());
        Some(match column.layout {
            Layout::Fixed => body,
            Layout::Char => {
                match column.collation.space() {
                    [space] => {
                        body =
                            &body[..body.iter().rposition(|it| it != space).map_or(0, |at| at + 1)]
                    }
                    space => {
                        while let Some(shorter) = body.strip_suffix(space) {
                            body = shorter;
                        }
                    }
                }
                body
            }
            Layout::VarChar => &body[..little_endian(length) as usize],
            Layout::Blob => blob_at(body, little_endian(length) as usize),
        })
    };
    schema.columns.iter().map(value_of).collect()
}

/// What a value of an auto-increment column counts as. One below 1 counts as 0.
pub(crate) fn as_counter(column: &Column, value: Option<&[u8]>) -> u64 {
    let bytes = value.unwrap_or_default();
    let bits = little_endian(bytes);
    match (column.order, bytes.len()) {
        (Order::Float, 4) => f32::from_bits(bits as u32).round() as u64,
        (Order::Float, _) => f64::from_bits(bits).round() as u64,
        (Order::Signed, _) if bytes.last().is_some_and(|high| *high >= 0x80) => 0,
        _ => bits,
    }
}
