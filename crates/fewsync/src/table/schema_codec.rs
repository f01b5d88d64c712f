//! A schema as bytes, in the catalog and in dumps.

use fewsync_disk::codec::{Decoder, put_bytes, put_varint};

use super::value::ValueRef;
use super::{Column, ColumnType, Index, Schema, TableDef, encoding};
use crate::Compression;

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
    String::from_utf8(fields.bytes()?.to_vec()).ok()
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

/// It has yet to be checked.
pub(crate) fn decode_schema(fields: &mut Decoder<'_>) -> Option<Schema> {
    let columns = fields.list(column)?;
    let names = |fields: &mut Decoder<'_>| {
        // Names are long and their numbers short, so the count is bounded.
        let numbers = fields.list(Decoder::varint::<usize>).filter(|n| n.len() <= columns.len())?;
        numbers
            .iter()
            .map(|number| Some(columns.get(*number)?.name.clone()))
            .collect::<Option<Vec<_>>>()
    };
    let (key, auto_key) = (names(fields)?, flag(fields)?);
    let indexes = fields.list(|fields| {
        Some(Index { name: text(fields)?, columns: names(fields)?, unique: flag(fields)? })
    })?;
    let compression = Compression::from_code(fields.u8()?)?;
    Some(Schema { columns, key, auto_key, indexes, compression })
}
