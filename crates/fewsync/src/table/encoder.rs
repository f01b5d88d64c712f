//! Encodes a user's row or key for one table.

use std::ops::Range;

use serde::Serialize;

use super::TableDef;
use super::encoding::{self, NULL};
use super::ser::{self, Sink};
use super::value::ValueRef;
use crate::{Error, Result};

/// Reusable buffers. The results stand in `key` and `value`.
#[derive(Default)]
pub(super) struct Encoder {
    fields: Vec<u8>,
    /// Where each column's field is. It is empty if the user gave none.
    spans: Vec<Range<usize>>,
    pub(super) key: Vec<u8>,
    pub(super) value: Vec<u8>,
}

/// Receives the fields of a row, or with `key_only` of a primary key.
struct Receiver<'a> {
    table: &'a TableDef,
    key_only: bool,
    encoder: &'a mut Encoder,
}

impl Sink for Receiver<'_> {
    #[inline(always)]
    fn put(
        &mut self,
        position: usize,
        name: Option<&str>,
        value: Result<ValueRef<'_>>,
    ) -> Result<()> {
        let table = self.table;
        let in_order = match self.key_only {
            true => table.key.get(position).copied(),
            false => (position < table.schema.columns.len()).then_some(position),
        };
        let column = match (name, in_order) {
            (Some(name), _) if in_order.is_none_or(|column| table.column_name(column) != name) => {
                table.column(name)?
            }
            (_, Some(column)) => column,
            (_, None) => return Err(self.too_many()),
        };
        let value = value.and_then(|value| value.convert(table.types[column]));
        let start = self.encoder.fields.len();
        encoding::put_value(
            &mut self.encoder.fields,
            &value.map_err(|error| table.blame(column, &error))?,
        );
        self.encoder.spans[column] = start..self.encoder.fields.len();
        Ok(())
    }
}

impl Receiver<'_> {
    #[cold]
    fn too_many(&self) -> Error {
        let table = self.table;
        let (what, count) = if self.key_only {
            ("key", table.key.len())
        } else {
            ("row", table.schema.columns.len())
        };
        Error::invalid(format!("too many values: a {what} of table {:?} has {count}", table.name))
    }
}

impl Encoder {
    fn receive(
        &mut self,
        table: &TableDef,
        key_only: bool,
        value: &(impl Serialize + ?Sized),
    ) -> Result<()> {
        self.fields.clear();
        self.fields.reserve(128);
        self.spans.clear();
        self.spans.resize(table.types.len(), 0..0);
        ser::serialize(value, &mut Receiver { table, key_only, encoder: self })
    }

    /// Fills `key`. Fields that are named and are not part of it are ignored.
    pub(super) fn encode_key(
        &mut self,
        table: &TableDef,
        key: &(impl Serialize + ?Sized),
    ) -> Result<()> {
        self.receive(table, true, key)?;
        self.key.clear();
        for &column in &table.key {
            let field = &self.fields[self.spans[column].clone()];
            if field.is_empty() {
                return Err(table.blame(column, &Error::invalid("the key has no value for it")));
            }
            encoding::put_key_field(&mut self.key, table.types[column], field);
        }
        Ok(())
    }

    /// Fills `value`, and `key` unless it is for the engine to assign.
    #[inline]
    pub(super) fn encode_row(
        &mut self,
        table: &TableDef,
        row: &(impl Serialize + ?Sized),
    ) -> Result<()> {
        self.receive(table, false, row)?;
        self.assemble(table)
    }

    fn assemble(&mut self, table: &TableDef) -> Result<()> {
        self.key.clear();
        self.value.clear();
        let field = |column: usize| match &self.fields[self.spans[column].clone()] {
            [] | NULL if !table.schema.columns[column].nullable => {
                Err(table.blame(column, &Error::invalid("it needs a value, and is not nullable")))
            }
            [] => Ok(NULL),
            field => Ok(field),
        };
        let first = &self.fields[self.spans[table.key[0]].clone()];
        if !(table.assigns_keys() && matches!(first, [] | NULL)) {
            for &column in &table.key {
                encoding::put_key_field(&mut self.key, table.types[column], field(column)?);
            }
        }
        for &column in &table.stored {
            encoding::append(&mut self.value, field(column)?);
        }
        Ok(())
    }
}
