//! Turns fields into a serde value: a struct or map by name, a tuple or sequence by position.
//!
//! This file gives each value as it is stored, which is quick and suits most types. If a type
//! refuses that, [`retry`] looks for the forms that it takes.

mod aliases;
mod attempt;
mod field;
mod form;
mod hidden;
mod retry;
mod search;

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{self, DeserializeSeed, Visitor};
use serde::forward_to_deserialize_any;

use self::field::FieldDeserializer;
pub(crate) use self::retry::Unmatched;
use super::definition::listed;
use super::value::ValueRef;
use super::{ColumnType, TableDef, encoding};
use crate::{Error, Result};

pub(crate) struct RowDeserializer<'a, 'de> {
    pub(crate) table: &'de TableDef,
    /// Each column's field. The list is empty if the columns are to be taken from `unsplit`.
    pub(crate) fields: &'a [&'de [u8]],
    /// A key and a value whose next fields are `columns`.
    pub(crate) unsplit: [&'de [u8]; 2],
    /// The columns that are still to come.
    pub(crate) columns: &'a [usize],
}

impl<'de> RowDeserializer<'_, 'de> {
    #[inline(always)]
    pub(crate) fn value(&self, column: usize) -> Result<ValueRef<'de>> {
        encoding::decode(self.fields[column], self.table.types[column])
            .ok_or_else(|| self.table.malformed())
    }

    #[inline(always)]
    pub(crate) fn field<T: DeserializeSeed<'de>>(
        &self,
        column: usize,
        seed: T,
    ) -> Result<T::Value> {
        seed.deserialize(FieldDeserializer(self.value(column)?))
            .map_err(|error| self.table.blame(column, &error))
    }

    /// The column `name`, if it is among these.
    pub(crate) fn column(&self, name: &str) -> Result<usize> {
        let number = self.table.column(name)?;
        match self.columns.contains(&number) {
            true => Ok(number),
            false => Err(self.table.blame(number, &Error::invalid("the scan did not ask for it"))),
        }
    }

    #[inline(always)]
    fn take<T: DeserializeSeed<'de>>(&mut self, column: usize, seed: T) -> Result<T::Value> {
        let bytes = &mut self.unsplit[usize::from(self.unsplit[0].is_empty())];
        let (table, kind) = (self.table, self.table.types[column]);
        let decoded = if kind == ColumnType::Integer
            && let Some((number, rest)) = encoding::take_integer(bytes)
        {
            *bytes = rest;
            seed.deserialize(FieldDeserializer(ValueRef::Integer(number)))
        } else {
            let field = match encoding::take_field(bytes, kind) {
                Some(field) => field,
                None => table.absent_field(column, bytes)?,
            };
            let value = encoding::decode(field, kind);
            seed.deserialize(FieldDeserializer(value.ok_or_else(|| table.malformed())?))
        };
        decoded.map_err(|error| table.blame(column, &error))
    }
}

#[cold]
fn wrong_tuple(table: &TableDef, len: usize, columns: impl Iterator<Item = usize>) -> Error {
    let (name, names) = (&table.name, listed(columns.map(|column| table.column_name(column))));
    let message = format!("a tuple of {len} does not match table {name:?}'s columns {names}");
    Error::invalid(message).in_table(name)
}

impl<'de> de::Deserializer<'de> for RowDeserializer<'_, 'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_map(self)
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(self)
    }

    #[inline]
    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        if len != self.columns.len() {
            return Err(wrong_tuple(self.table, len, self.columns.iter().copied()));
        }
        visitor.visit_seq(self)
    }

    /// serde would quietly make an `Option` that no column matches `None`.
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let names = self.columns.iter().map(|column| self.table.column_name(*column));
        if !names.take(fields.len()).eq(fields.iter().copied()) {
            fields.iter().try_for_each(|name| self.column(name).map(drop))?;
        }
        visitor.visit_map(self)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct map enum identifier ignored_any
    }
}

impl<'de> de::SeqAccess<'de> for RowDeserializer<'_, 'de> {
    type Error = Error;

    #[inline]
    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        let Some(&column) = self.columns.split_off_first() else { return Ok(None) };
        if self.fields.is_empty() { self.take(column, seed) } else { self.field(column, seed) }
            .map(Some)
    }
}

impl<'de> de::MapAccess<'de> for RowDeserializer<'_, 'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        // Only `retry` notices a hidden refusal.
        if hidden::may_hide::<K::Value>() {
            return Err(Error::invalid("the type buffers its values"));
        }
        let name = self.columns.first().map(|column| self.table.column_name(*column));
        name.map(|name| seed.deserialize(BorrowedStrDeserializer::new(name))).transpose()
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value> {
        de::SeqAccess::next_element_seed(self, seed)?
            .ok_or_else(|| Error::invalid("the row has no more columns"))
    }
}
