//! Index entries, and the server's search keys.
//!
//! An entry's key is its parts, each in a [sortable](crate::sortable) form. The primary index has the
//! row as its value. A secondary one has only the columns that its key does not give back exactly,
//! such as text, of which the key holds just the weights.

use std::ops::Range;

use fewsync::PrefixRule;
use fewsync_disk::codec::{Decoder, put_bytes, put_varint};
use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::row::{self, Row};
use crate::schema::{Column, Index, KeyNumber, Layout, Order, Part, Schema};
use crate::sortable;

/// The size of the hidden primary key, which is big-endian.
pub(crate) const ROW_ID_BYTES: usize = 8;

const NULL: u8 = 0;
const NOT_NULL: u8 = 1;

#[derive(Default, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) key: Vec<u8>,
    pub(crate) value: Vec<u8>,
    /// The size of the declared parts, if no other entry may begin with them.
    unique_bytes: Option<usize>,
}

impl Entry {
    pub(crate) fn unique_prefix(&self) -> Option<&[u8]> {
        Some(&self.key[..self.unique_bytes?])
    }
}

/// Makes keys. It has a buffer for weights, so that it rarely allocates.
#[derive(Default)]
pub(crate) struct Encoder {
    weights: Vec<u8>,
}

/// Whether the key's bytes are enough to restore this value.
fn is_reversible(column: &Column, value: &[u8]) -> bool {
    column.is_fixed() && !(column.order == Order::Float && sortable::is_negative_zero(value))
}

/// Whether any entry of a secondary index can have a value.
pub(crate) fn may_have_values(schema: &Schema, key: KeyNumber) -> bool {
    let index = schema.index(key);
    let mut columns = index.parts.iter().map(|part| &schema.columns[part.column]);
    index.is_covering && columns.any(|column| !column.is_fixed() || column.order == Order::Float)
}

impl Encoder {
    fn put_part(&mut self, schema: &Schema, part: &Part, value: Option<&[u8]>, out: &mut Vec<u8>) {
        let (column, start) = (&schema.columns[part.column], out.len());
        if column.is_nullable() {
            out.push(if value.is_some() { NOT_NULL } else { NULL });
        }
        match (value, column.order) {
            (None, _) => {}
            (Some(value), Order::Signed) => sortable::put_integer(out, value, true),
            (Some(value), Order::Unsigned) => sortable::put_integer(out, value, false),
            (Some(value), Order::Float) => sortable::put_float(out, value),
            (Some(value), Order::Bytes) if column.is_fixed() => out.extend(&value[..part.bytes]),
            (Some(value), Order::Bytes) => {
                sortable::put_string(out, &value[..value.len().min(part.bytes)], &[]);
            }
            (Some(mut text), Order::Text) => {
                let collation = &column.collation;
                if !part.is_whole {
                    let characters = part.bytes / usize::from(collation.max_char_bytes);
                    text = collation.charset.prefix(text, characters);
                }
                for level in &schema.levels[part.column] {
                    collation.charset.weights(level.flag, text, &mut self.weights);
                    sortable::put_string(out, &self.weights, &level.padding);
                }
            }
        }
        if part.is_descending {
            sortable::invert(&mut out[start..]);
        }
    }

    /// Makes the row's entry in one index. `row_id` is its hidden key, or else empty.
    pub(crate) fn entry(
        &mut self,
        schema: &Schema,
        key: KeyNumber,
        row: &Row<'_>,
        row_id: &[u8],
        entry: &mut Entry,
    ) {
        let index = schema.index(key);
        let (declared, appended) = index.parts.split_at(index.declared_parts);
        entry.key.clear();
        for part in declared {
            self.put_part(schema, part, row[part.column], &mut entry.key);
        }
        let is_unique = index.is_unique && declared.iter().all(|part| row[part.column].is_some());
        entry.unique_bytes = is_unique.then_some(entry.key.len());
        for part in appended {
            self.put_part(schema, part, row[part.column], &mut entry.key);
        }
        entry.key.extend_from_slice(row_id);

        if key == schema.primary {
            return row::pack(schema, row, &mut entry.value);
        }
        entry.value.clear();
        for part in index.parts.iter().filter(|_| index.is_covering) {
            let column = &schema.columns[part.column];
            if let Some(value) = row[part.column].filter(|value| !is_reversible(column, value)) {
                put_varint(&mut entry.value, part.column as u64);
                put_bytes(&mut entry.value, value);
            }
        }
    }

    /// Turns the server's search key into a prefix of entries, and gives the number of its parts.
    pub(crate) fn search_key(
        &mut self,
        schema: &Schema,
        key: KeyNumber,
        search: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<usize> {
        out.clear();
        let (mut input, mut parts) = (Decoder::new(search), schema.index(key).parts.iter());
        let mut count = 0;
        while !input.rest().is_empty() {
            let read = |part| Some((part, search_value(&schema.columns, part, &mut input)?));
            let Some((part, value)) = parts.next().and_then(read) else {
                return Err(Error::Refused("a search key does not fit its index".into()));
            };
            self.put_part(schema, part, value, out);
            count += 1;
        }
        Ok(count)
    }
}

/// A part of a search key always has its full size, even if it is null.
fn search_value<'a>(
    columns: &[Column],
    part: &Part,
    input: &mut Decoder<'a>,
) -> Option<Option<&'a [u8]>> {
    let column = &columns[part.column];
    let is_null = column.is_nullable() && input.u8()? != 0;
    let len = match column.layout {
        Layout::VarChar | Layout::Blob => u16::from_le_bytes(input.array()?).into(),
        Layout::Fixed | Layout::Char => part.bytes,
    };
    let bytes = input.take(part.bytes)?;
    Some((!is_null).then(|| &bytes[..len.min(bytes.len())]))
}

/// Where a part lies in an entry's key.
pub(crate) struct Span {
    pub(crate) range: Range<usize>,
    pub(crate) is_null: bool,
}

pub(crate) type Spans = SmallVec<[Span; 8]>;

/// All that it takes to find where a part ends.
#[derive(Clone, Copy)]
struct Shape {
    is_nullable: bool,
    is_descending: bool,
    fixed_bytes: usize,
    /// One for each level of a collation, or none if its size is fixed.
    strings: usize,
}

impl Shape {
    #[inline]
    fn of(schema: &Schema, part: &Part) -> Self {
        let column = &schema.columns[part.column];
        let (fixed_bytes, strings) = match column.is_fixed() {
            true => (part.bytes, 0),
            false => (0, schema.levels[part.column].len().max(1)),
        };
        let (is_nullable, is_descending) = (column.is_nullable(), part.is_descending);
        Self { is_nullable, is_descending, fixed_bytes, strings }
    }

    #[inline]
    fn span(self, key: &[u8], start: usize) -> Option<Span> {
        let null = if self.is_descending { !NULL } else { NULL };
        let is_null = self.is_nullable && *key.get(start)? == null;
        let mut end = start + usize::from(self.is_nullable);
        if !is_null {
            end += self.fixed_bytes;
            for _ in 0..self.strings {
                end += sortable::string_bytes(key.get(end..)?, self.is_descending)?;
            }
        }
        Some(Span { range: start..end, is_null })
    }
}

/// Finds the declared parts of a unique index's entries, by which each new row is looked for.
pub(crate) fn unique_prefix_rule(schema: &Schema, index: &Index) -> PrefixRule {
    let declared = &index.parts[..index.declared_parts];
    let shapes = Vec::from_iter(declared.iter().map(|part| Shape::of(schema, part)));
    Box::new(move |key| {
        let end = shapes.iter().try_fold(0, |start, shape| Some(shape.span(key, start)?.range.end));
        // Whoever reads a malformed entry reports the damage.
        end.unwrap_or(key.len())
    })
}

pub(crate) fn split(schema: &Schema, index: &Index, key: &[u8]) -> Result<Spans> {
    let walk = || {
        let (mut spans, mut end) = (Spans::new(), 0);
        for part in &index.parts {
            let span = Shape::of(schema, part).span(key, end)?;
            end = span.range.end;
            spans.push(span);
        }
        let row_id_bytes = if schema.has_hidden_key() { ROW_ID_BYTES } else { 0 };
        (end + row_id_bytes == key.len()).then_some(spans)
    };
    walk().ok_or_else(|| Error::malformed("an index entry"))
}

/// The hidden key at the end of any entry's key, or nothing if the table has a key of its own.
pub(crate) fn row_id_in<'a>(schema: &Schema, key: &'a [u8]) -> &'a [u8] {
    let bytes = if schema.has_hidden_key() { ROW_ID_BYTES } else { 0 };
    &key[key.len().saturating_sub(bytes)..]
}

/// The key of the row that a secondary entry belongs to.
pub(crate) fn primary_key(
    schema: &Schema,
    index: &Index,
    key: &[u8],
    spans: &Spans,
    out: &mut Vec<u8>,
) {
    out.clear();
    for (&at, part) in index.primary_parts.iter().zip(&schema.index(schema.primary).parts) {
        let start = out.len();
        out.extend_from_slice(&key[spans[at].range.clone()]);
        if index.parts[at].is_descending != part.is_descending {
            sortable::invert(&mut out[start..]);
        }
    }
    out.extend_from_slice(row_id_in(schema, key));
}

/// The value of a whole part of fixed size.
pub(crate) fn fixed_value(column: &Column, part: &Part, encoded: &[u8]) -> SmallVec<[u8; 32]> {
    let mut value = SmallVec::from_slice(&encoded[usize::from(column.is_nullable())..]);
    if part.is_descending {
        sortable::invert(&mut value);
    }
    match column.order {
        Order::Signed => sortable::restore_integer(&mut value, true),
        Order::Unsigned => sortable::restore_integer(&mut value, false),
        Order::Float => sortable::restore_float(&mut value),
        Order::Bytes | Order::Text => {}
    }
    value
}

/// Puts the columns of a covering index's entry in the record, and leaves the others as they are.
pub(crate) fn unpack_entry(
    schema: &Schema,
    index: &Index,
    (key, value): (&[u8], &[u8]),
    spans: &Spans,
    record: &mut [u8],
) -> Result<()> {
    let mut walk = || {
        for (part, span) in index.parts.iter().zip(spans) {
            let column = &schema.columns[part.column];
            if span.is_null {
                row::store(schema, column, None, record)?;
            } else if column.is_fixed() {
                let value = fixed_value(column, part, &key[span.range.clone()]);
                row::store(schema, column, Some(&value), record)?;
            }
        }
        let mut exact = Decoder::new(value);
        while !exact.rest().is_empty() {
            let column = schema.columns.get(exact.varint::<usize>()?)?;
            row::store(schema, column, Some(exact.bytes()?), record)?;
        }
        Some(())
    };
    walk().ok_or_else(|| Error::malformed("an index entry"))
}

/// Finds equal neighbours in a walk of a unique index.
#[derive(Default)]
pub(crate) struct DuplicateFinder {
    last_prefix: Vec<u8>,
}

impl DuplicateFinder {
    pub(crate) fn repeats(&mut self, schema: &Schema, index: &Index, key: &[u8]) -> Result<bool> {
        let spans = split(schema, index, key)?;
        let declared = &spans[..index.declared_parts];
        let prefix = &key[..declared.last().map_or(key.len(), |span| span.range.end)];
        let repeats = prefix == self.last_prefix && !declared.iter().any(|span| span.is_null);
        prefix.clone_into(&mut self.last_prefix);
        Ok(repeats)
    }
}
