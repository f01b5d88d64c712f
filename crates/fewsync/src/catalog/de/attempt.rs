//! One attempt to read a row, with a chosen form for each value.

use std::fmt;

use serde::de::{self, DeserializeSeed, Expected, Unexpected, Visitor};
use serde::forward_to_deserialize_any;

use super::form::Form;
use super::{FieldDeserializer, hidden, wrong_tuple};
use crate::Error;
use crate::catalog::TableDef;
use crate::catalog::value::ValueRef;

/// One value of the row.
#[derive(Clone)]
pub(super) struct Cell<'de> {
    pub(super) column: usize,
    pub(super) name: &'de str,
    pub(super) value: ValueRef<'de>,
    pub(super) form: Form,
}

/// Why an attempt failed, as far as serde lets on.
#[derive(Debug)]
pub(super) enum Failure {
    /// The type refused this column's name or value.
    Column(usize, Error),
    /// The type took all that it was given, and needs this field too.
    Missing(&'static str),
    /// The type is a single value, and takes no map.
    NotARow(Error),
    /// Any other. Among them is a refused value that serde had buffered, as for `flatten`.
    Other(Error),
}

pub(super) type Outcome<T> = Result<T, Failure>;

impl Failure {
    pub(super) fn into_error(self) -> Error {
        match self {
            Self::Column(_, error) | Self::NotARow(error) | Self::Other(error) => error,
            Self::Missing(field) => de::Error::missing_field(field),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Column(_, error) | Self::NotARow(error) | Self::Other(error) => error.fmt(f),
            Self::Missing(field) => write!(f, "missing field `{field}`"),
        }
    }
}

impl std::error::Error for Failure {}

impl de::Error for Failure {
    fn custom<T: fmt::Display>(message: T) -> Self {
        hidden::note_refusal();
        Self::Other(Error::invalid(message.to_string()))
    }

    fn duplicate_field(field: &'static str) -> Self {
        hidden::note_repeat();
        Self::Other(de::Error::duplicate_field(field))
    }

    fn missing_field(field: &'static str) -> Self {
        Self::Missing(field)
    }

    fn invalid_type(given: Unexpected<'_>, expected: &dyn Expected) -> Self {
        hidden::note_refusal();
        let error = de::Error::invalid_type(given, expected);
        if given == Unexpected::Map { Self::NotARow(error) } else { Self::Other(error) }
    }
}

pub(super) struct Attempt<'a, 'de> {
    pub(super) table: &'de TableDef,
    /// The columns that are still to come.
    pub(super) cells: &'a [Cell<'de>],
}

impl<'de> Attempt<'_, 'de> {
    /// Whether a row that was written with only its first `len` values could have these columns.
    pub(super) fn may_end_at(&self, len: usize) -> bool {
        let table = self.table;
        let is_whole = self.cells.iter().map(|cell| cell.column).eq(0..table.schema.columns.len());
        let is_optional = |cell: &Cell<'_>| {
            !table.fallback(cell.column).is_empty()
                || table.assigns_keys() && table.key == [cell.column]
        };
        match self.cells.get(len..) {
            Some(rest) => rest.is_empty() || is_whole && rest.iter().all(is_optional),
            None => false,
        }
    }

    fn next<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Outcome<Option<T::Value>> {
        let Some(cell) = self.cells.split_off_first() else { return Ok(None) };
        let value = cell.form.read(&cell.value, seed);
        value.map(Some).map_err(|error| Failure::Column(cell.column, error))
    }
}

impl<'de> de::Deserializer<'de> for Attempt<'_, 'de> {
    type Error = Failure;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        visitor.visit_map(self)
    }

    /// The list ends at an absent value, if only nulls follow.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        let is_null = |cell: &Cell<'_>| cell.value == ValueRef::Null;
        let end = self.cells.iter().position(|cell| cell.form == Form::Absent);
        let end = end.filter(|end| self.cells[*end..].iter().all(is_null));
        visitor.visit_seq(Self { cells: &self.cells[..end.unwrap_or(self.cells.len())], ..self })
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Outcome<V::Value> {
        if !self.may_end_at(len) {
            let columns = self.cells.iter().map(|cell| cell.column);
            return Err(Failure::Other(wrong_tuple(self.table, len, columns)));
        }
        visitor.visit_seq(self)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        len: usize,
        visitor: V,
    ) -> Outcome<V::Value> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        if self.cells.iter().all(|cell| cell.value == ValueRef::Null) {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Outcome<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
        unit unit_struct map struct enum identifier ignored_any
    }
}

impl<'de> de::SeqAccess<'de> for Attempt<'_, 'de> {
    type Error = Failure;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Outcome<Option<T::Value>> {
        self.next(seed)
    }
}

impl<'de> de::MapAccess<'de> for Attempt<'_, 'de> {
    type Error = Failure;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Outcome<Option<K::Value>> {
        let absent = self.cells.iter().take_while(|cell| cell.form == Form::Absent).count();
        self.cells = &self.cells[absent..];
        let Some(cell) = self.cells.first() else { return Ok(None) };
        let key = seed.deserialize(FieldDeserializer(ValueRef::Text(cell.name.into())));
        key.map(Some).map_err(|error| Failure::Column(cell.column, error))
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Outcome<T::Value> {
        self.next(seed)?.ok_or_else(|| de::Error::custom("the row has no more columns"))
    }
}
