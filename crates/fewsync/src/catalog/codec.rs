//! A schema as bytes, in the catalog and in dumps.

use fewsync_disk::codec::{Decoder, put_bytes, put_varint};

use super::value::ValueRef;
use super::{Column, ColumnType, Index, Schema, TableDef, encoding};
use crate::Compression;
use crate::limits::{MAX_COLUMNS, MAX_INDEXES, MAX_KEY_COLUMNS, MAX_NAME_BYTES};

/// How many types format version 1 knows.
const PLAIN_TYPES: usize = 6;

/// A schema is stored as format version 1 has it, unless it needs more.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SchemaForm {
    Plain,
    Extended,
}

pub(super) fn code_of(column_type: ColumnType) -> u8 {
    ColumnType::ALL.iter().take_while(|kind| **kind != column_type).count() as u8
}

pub(super) fn column_type(fields: &mut Decoder<'_>) -> Option<ColumnType> {
    ColumnType::ALL.get(usize::from(fields.u8()?)).copied()
}

impl TableDef {
    pub(crate) fn schema_form(&self) -> SchemaForm {
        let is_plain = self.types.iter().all(|kind| usize::from(code_of(*kind)) < PLAIN_TYPES)
            && self.indexes.iter().all(|index| index.descending == 0)
            && self.schema.expiry.is_none()
            && !self.schema.feed_old_rows;
        if is_plain { SchemaForm::Plain } else { SchemaForm::Extended }
    }

    pub(crate) fn encode_schema(&self, form: SchemaForm, out: &mut Vec<u8>) {
        let put_numbers = |out: &mut Vec<u8>, numbers: &[usize]| {
            put_varint(out, numbers.len() as u64);
            numbers.iter().for_each(|number| put_varint(out, *number as u64));
        };
        put_varint(out, self.schema.columns.len() as u64);
        for (number, column) in self.schema.columns.iter().enumerate() {
            put_bytes(out, column.name.as_bytes());
            out.extend([code_of(column.column_type), column.nullable.into()]);
            put_bytes(out, if column.default.is_some() { self.fallback(number) } else { &[] });
        }
        put_numbers(out, &self.key[..self.schema.key.len()]);
        out.push(self.schema.auto_key.into());
        put_varint(out, self.indexes.len() as u64);
        for index in &self.indexes {
            put_bytes(out, index.name.as_bytes());
            put_numbers(out, &index.columns);
            out.push(index.unique.into());
            if form == SchemaForm::Extended {
                let descending =
                    index.columns.iter().enumerate().filter(|(at, _)| index.descends(*at));
                put_numbers(out, &Vec::from_iter(descending.map(|(_, column)| *column)));
            }
        }
        out.push(self.schema.compression.code());
        if form == SchemaForm::Extended {
            let expiry = self.expiry_column().expect("the definition was checked");
            put_numbers(out, expiry.as_slice());
            out.push(self.schema.feed_old_rows.into());
        }
    }
}

fn text(fields: &mut Decoder<'_>) -> Option<String> {
    String::from_utf8(fields.bytes().filter(|text| text.len() <= MAX_NAME_BYTES)?.to_vec()).ok()
}

fn flag(fields: &mut Decoder<'_>) -> Option<bool> {
    fields.u8().filter(|flag| *flag < 2).map(|flag| flag == 1)
}

fn column(fields: &mut Decoder<'_>) -> Option<Column> {
    let (name, column_type) = (text(fields)?, column_type(fields)?);
    let (nullable, mut stored) = (flag(fields)?, fields.bytes()?);
    let default = match stored {
        [] => None,
        _ => Some(encoding::decode(encoding::take_field(&mut stored, column_type)?, column_type)?),
    };
    Some(Column { name, column_type, nullable, default: default.map(ValueRef::into_owned) })
}

/// A column's number takes a byte and its name may take a thousand, so the lists must be bounded.
pub(super) fn at_most<T>(
    limit: usize,
    fields: &mut Decoder<'_>,
    item: impl FnMut(&mut Decoder<'_>) -> Option<T>,
) -> Option<Vec<T>> {
    fields.clone().varint().filter(|count: &usize| *count <= limit)?;
    fields.list(item)
}

/// It has yet to be checked.
pub(crate) fn decode_schema(form: SchemaForm, fields: &mut Decoder<'_>) -> Option<Schema> {
    let is_extended = form == SchemaForm::Extended;
    let columns = at_most(MAX_COLUMNS, fields, column)?;
    let name =
        |fields: &mut Decoder<'_>| Some(columns.get(fields.varint::<usize>()?)?.name.clone());
    let (key, auto_key) = (at_most(MAX_KEY_COLUMNS, fields, name)?, flag(fields)?);
    let indexes = at_most(MAX_INDEXES, fields, |fields| {
        let (title, columns) = (text(fields)?, at_most(MAX_KEY_COLUMNS, fields, name)?);
        let unique = flag(fields)?;
        let descending = if is_extended { at_most(MAX_KEY_COLUMNS, fields, name)? } else { vec![] };
        Some(Index { name: title, columns, unique, descending })
    })?;
    let compression = Compression::from_code(fields.u8()?)?;
    let (expiry, feed_old_rows) =
        if is_extended { (at_most(1, fields, name)?.pop(), flag(fields)?) } else { (None, false) };
    Some(Schema { columns, key, auto_key, indexes, compression, expiry, feed_old_rows })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_schema_cannot_ask_for_many_copies_of_a_long_name() {
        let with_key_of = |count: usize| {
            let mut bytes = vec![1];
            put_bytes(&mut bytes, &[b'x'; MAX_NAME_BYTES]);
            bytes.extend([0; 3]);
            put_bytes(&mut bytes, &vec![0; count]);
            bytes.extend([0; 3]);
            decode_schema(SchemaForm::Plain, &mut Decoder::new(&bytes))
                .map(|schema| schema.key.len())
        };
        assert_eq!([MAX_KEY_COLUMNS, 100_000].map(with_key_of), [Some(MAX_KEY_COLUMNS), None]);
    }
}
