//! A schema as bytes, in the catalog and in dumps.

use fewsync_disk::codec::{Decoder, put_bytes, put_varint};

use super::value::ValueRef;
use super::{Column, ColumnType, Index, Schema, TableDef, encoding};
use crate::Compression;
use crate::limits::{MAX_COLUMNS, MAX_INDEXES, MAX_KEY_COLUMNS, MAX_NAME_BYTES};

impl TableDef {
    pub(crate) fn encode_schema(&self, out: &mut Vec<u8>) {
        let put_numbers = |out: &mut Vec<u8>, numbers: &[usize]| {
            put_varint(out, numbers.len() as u64);
            numbers.iter().for_each(|number| put_varint(out, *number as u64));
        };
        put_varint(out, self.schema.columns.len() as u64);
        for (number, column) in self.schema.columns.iter().enumerate() {
            put_bytes(out, column.name.as_bytes());
            let code =
                ColumnType::ALL.iter().take_while(|kind| **kind != column.column_type).count();
            out.extend([code as u8, column.nullable.into()]);
            put_bytes(out, if column.default.is_some() { self.fallback(number) } else { &[] });
        }
        put_numbers(out, &self.key[..self.schema.key.len()]);
        out.push(self.schema.auto_key.into());
        put_varint(out, self.indexes.len() as u64);
        for index in &self.indexes {
            put_bytes(out, index.name.as_bytes());
            put_numbers(out, &index.columns);
            out.push(index.unique.into());
        }
        out.push(self.schema.compression.code());
    }
}

fn text(fields: &mut Decoder<'_>) -> Option<String> {
    String::from_utf8(fields.bytes().filter(|text| text.len() <= MAX_NAME_BYTES)?.to_vec()).ok()
}

fn flag(fields: &mut Decoder<'_>) -> Option<bool> {
    fields.u8().filter(|flag| *flag < 2).map(|flag| flag == 1)
}

fn column(fields: &mut Decoder<'_>) -> Option<Column> {
    let (name, column_type) = (text(fields)?, *ColumnType::ALL.get(usize::from(fields.u8()?))?);
    let (nullable, mut stored) = (flag(fields)?, fields.bytes()?);
    let default = match stored {
        [] => None,
        _ => Some(encoding::decode(encoding::take_field(&mut stored, column_type)?, column_type)?),
    };
    Some(Column { name, column_type, nullable, default: default.map(ValueRef::into_owned) })
}

/// A column's number takes a byte and its name may take a thousand, so the lists must be bounded.
fn at_most<T>(
    limit: usize,
    fields: &mut Decoder<'_>,
    item: impl FnMut(&mut Decoder<'_>) -> Option<T>,
) -> Option<Vec<T>> {
    fields.clone().varint().filter(|count: &usize| *count <= limit)?;
    fields.list(item)
}

/// It has yet to be checked.
pub(crate) fn decode_schema(fields: &mut Decoder<'_>) -> Option<Schema> {
    let columns = at_most(MAX_COLUMNS, fields, column)?;
    let name =
        |fields: &mut Decoder<'_>| Some(columns.get(fields.varint::<usize>()?)?.name.clone());
    let (key, auto_key) = (at_most(MAX_KEY_COLUMNS, fields, name)?, flag(fields)?);
    let indexes = at_most(MAX_INDEXES, fields, |fields| {
        let (title, columns) = (text(fields)?, at_most(MAX_KEY_COLUMNS, fields, name)?);
        Some(Index { name: title, columns, unique: flag(fields)? })
    })?;
    let compression = Compression::from_code(fields.u8()?)?;
    Some(Schema { columns, key, auto_key, indexes, compression })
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
            decode_schema(&mut Decoder::new(&bytes)).map(|schema| schema.key.len())
        };
        assert_eq!([MAX_KEY_COLUMNS, 100_000].map(with_key_of), [Some(MAX_KEY_COLUMNS), None]);
    }
}
