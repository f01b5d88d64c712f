//! Encodes a user's row or key for one table.

use std::ops::Range;
use std::path::Path;

use serde::Serialize;

use super::encoding::{self, NULL};
use super::ser::{self, Sink};
use super::value::ValueRef;
use super::{ColumnType, TableDef, uuid_key};
use crate::limits::{self, MAX_KEY_BYTES, MAX_VALUE_BYTES};
use crate::{Error, Result};

/// Before it copies a field of this size, the encoder sees that there is memory for it.
const LARGE_FIELD_BYTES: usize = 1 << 20;

/// Reusable buffers for one table. The results are `key` and [`value`](Self::value).
#[derive(Default)]
pub(crate) struct Encoder {
    fields: Vec<u8>,
    /// Where each column's field is. It is empty if the user gave none.
    spans: Vec<Range<usize>>,
    /// For each position, the struct field that was last found to be in its place in a row.
    known_names: Vec<&'static str>,
    pub(crate) key: Vec<u8>,
    /// The `Bytes` columns for which the last key gave a UUID's text, and its 16 bytes.
    uuids: Vec<(usize, [u8; 16])>,
    /// Where in `fields` the value is.
    value: Range<usize>,
    /// Set during an update, in which a value with no name would silently go to the first column.
    needs_names: bool,
}

/// Receives the fields of a row, or with `key_only` of a primary key.
struct Receiver<'a> {
    table: &'a TableDef,
    key_only: bool,
    /// Whether the table has a JSON column, once a named field has raised the question.
    has_json: Option<bool>,
    encoder: &'a mut Encoder,
}

impl Sink for Receiver<'_> {
    #[inline(always)]
    fn is_in_place(&mut self, position: usize, name: &'static str) -> bool {
        let known = self.encoder.known_names.get(position);
        !(self.key_only || self.encoder.needs_names)
            && (known.is_some_and(|known| std::ptr::eq(*known, name)) || self.learn(position, name))
    }

    #[inline(always)]
    fn put(
        &mut self,
        position: usize,
        name: Option<&str>,
        value: Result<ValueRef<'_>>,
    ) -> Result<()> {
        // Moving the value out would copy it in wide pieces, and wait for the narrow stores that made it.
        if let Ok(value) = &value
            && name.is_none()
            && !(self.key_only || self.encoder.needs_names)
            && self.table.schema.columns.get(position).is_some_and(|it| value.fits(it.column_type))
        {
            return self.put_field(position, value);
        }
        self.put_any(position, name, value)
    }

    #[inline(always)]
    fn takes_byte_list(&self) -> bool {
        self.key_only && self.table.types[self.table.key[0]].takes_bytes()
    }

    #[inline(always)]
    fn takes_json(&mut self, position: usize, name: Option<&str>) -> bool {
        match name {
            None => self.table.types.get(position) == Some(&ColumnType::Json) && !self.key_only,
            Some(name) => self.is_json_column(name),
        }
    }
}

impl Receiver<'_> {
    #[inline(never)]
    fn is_json_column(&mut self, name: &str) -> bool {
        let table = self.table;
        *self.has_json.get_or_insert_with(|| table.types.contains(&ColumnType::Json))
            && table.column(name).is_ok_and(|column| table.types[column] == ColumnType::Json)
    }

    #[inline(never)]
    fn learn(&mut self, position: usize, name: &'static str) -> bool {
        let column = self.table.schema.columns.get(position);
        let is_in_place = column.is_some_and(|column| column.name == name);
        let known = &mut self.encoder.known_names;
        if is_in_place && position <= known.len() {
            known.truncate(position);
            known.push(name);
        }
        is_in_place
    }

    #[inline(never)]
    fn put_any(
        &mut self,
        position: usize,
        name: Option<&str>,
        value: Result<ValueRef<'_>>,
    ) -> Result<()> {
        let table = self.table;
        if name.is_none() && self.encoder.needs_names {
            let cause = "an update must name its columns; give a Set, a struct or a map";
            return Err(table.blame_row(Error::invalid(cause)));
        }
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
        if name.is_some() && !self.encoder.spans[column].is_empty() {
            return Err(table.blame(column, &Error::invalid("two fields have its name")));
        }
        if self.key_only
            && table.types[column] == ColumnType::Bytes
            && let Ok(ValueRef::Text(text)) = &value
            && let Some(compact) = uuid_key::compact(text)
        {
            self.encoder.uuids.push((column, compact));
        }
        let value = value.and_then(|value| value.convert(table.types[column]));
        self.put_field(column, &value.map_err(|error| table.blame(column, &error))?)
    }

    #[inline(always)]
    fn put_field(&mut self, column: usize, value: &ValueRef<'_>) -> Result<()> {
        let len = match value {
            ValueRef::Text(text) | ValueRef::Json(text) => text.len(),
            ValueRef::Bytes(bytes) => bytes.len(),
            _ => 0,
        };
        if len >= LARGE_FIELD_BYTES {
            self.check_large(column, len)?;
        }
        let encoder = &mut *self.encoder;
        let start = encoder.fields.len();
        encoding::put_value(&mut encoder.fields, value);
        encoder.spans[column] = start..encoder.fields.len();
        Ok(())
    }

    /// Refuses a field that no row can hold, or that there is no memory for, before it is copied.
    #[cold]
    fn check_large(&self, column: usize, len: usize) -> Result<()> {
        let (what, limit) = match self.table.key.contains(&column) {
            true => ("a primary key", MAX_KEY_BYTES),
            false => ("a row", MAX_VALUE_BYTES),
        };
        if !self.key_only {
            limits::check(what, len, limit).map_err(|e| self.table.in_columns(&[column], e))?;
        }
        // The buffer may double for the next field, and again to put the fields in order.
        let bytes = (self.encoder.fields.len() + len).saturating_mul(4);
        Ok(fewsync_disk::check_memory(Path::new(""), bytes)?)
    }

    #[cold]
    fn too_many(&self) -> Error {
        let table = self.table;
        let (what, count) = if self.key_only {
            ("key", table.key.len())
        } else {
            ("row", table.schema.columns.len())
        };
        Error::invalid(format!("too many values: a {what} of table {:?} has {count}", table.name))
            .in_table(&table.name)
    }

    /// Names the place of an error that is the whole value's, and not one of its fields'.
    #[cold]
    fn locate(&self, error: Error) -> Error {
        let table = self.table;
        match &table.key[..] {
            _ if error.table().is_some() => error,
            &[only] if self.key_only => table.blame(only, &error),
            _ if !self.key_only && table.schema.columns.len() == 1 => table.blame(0, &error),
            _ => table.blame_row(error),
        }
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
        self.spans.resize(table.types.len(), 0..0);
        self.spans.fill(0..0);
        let mut receiver = Receiver { table, key_only, has_json: None, encoder: self };
        ser::serialize(value, &mut receiver).map_err(|error| receiver.locate(error))
    }

    /// Fills `key`. Fields that are named and are not part of it are ignored.
    pub(crate) fn encode_key(
        &mut self,
        table: &TableDef,
        key: &(impl Serialize + ?Sized),
    ) -> Result<()> {
        self.uuids.clear();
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

    /// Takes a key as it is stored.
    pub(crate) fn set_key(&mut self, key: &[u8]) {
        self.uuids.clear();
        key.clone_into(&mut self.key);
    }

    pub(crate) fn has_other_keys(&self) -> bool {
        !self.uuids.is_empty()
    }

    /// The other keys that the last one may be stored as: each of its UUIDs may be compact.
    pub(crate) fn other_keys(&self, table: &TableDef) -> Result<Vec<Vec<u8>>> {
        if !self.has_other_keys() {
            return Ok(Vec::new());
        }
        uuid_key::other_keys(table, &self.key, &self.uuids)
    }

    /// Fills `value`, and `key` unless it is for the engine to assign.
    #[inline]
    pub(crate) fn encode_row(
        &mut self,
        table: &TableDef,
        row: &(impl Serialize + ?Sized),
    ) -> Result<()> {
        self.receive(table, false, row)?;
        self.assemble(table)
    }

    /// Fills `key` and `value` with a stored row, in which the columns that `changes` names are replaced.
    pub(crate) fn encode_update(
        &mut self,
        table: &TableDef,
        changes: &(impl Serialize + ?Sized),
        (key, old): (&[u8], &[u8]),
    ) -> Result<()> {
        self.check_update(table, changes)?;
        let mut fields = table.null_fields();
        table.split_row(key, old, &mut fields)?;
        for &column in &table.key {
            // A struct whose automatic key is an `Option` may well leave that `None`.
            let given = &self.fields[self.spans[column].clone()];
            if !(given.is_empty() || given == NULL && table.assigns_keys()) {
                self.key.clear();
                encoding::put_key_field(&mut self.key, table.types[column], given);
                if self.key != fields[column] {
                    let cause =
                        "an update cannot change the primary key; delete and insert the row";
                    return Err(table.blame(column, &Error::invalid(cause)));
                }
            }
        }
        for &column in &table.stored {
            if !self.spans[column].is_empty() {
                self.given(table, column)?;
            } else if !table.is_dropped(column) {
                self.spans[column] = self.fields.len()..self.fields.len() + fields[column].len();
                self.fields.extend_from_slice(fields[column]);
            }
        }
        self.value = self.gather(table);
        key.clone_into(&mut self.key);
        Ok(())
    }

    /// Takes the changes of an update, and so checks their names and types.
    pub(crate) fn check_update(
        &mut self,
        table: &TableDef,
        changes: &(impl Serialize + ?Sized),
    ) -> Result<()> {
        self.needs_names = true;
        let received = self.receive(table, false, changes);
        self.needs_names = false;
        received
    }

    #[inline]
    pub(crate) fn value(&self) -> &[u8] {
        &self.fields[self.value.clone()]
    }

    fn assemble(&mut self, table: &TableDef) -> Result<()> {
        self.key.clear();
        let first = &self.fields[self.spans[table.key[0]].clone()];
        if !(table.assigns_keys() && matches!(first, [] | NULL)) {
            for &column in &table.key {
                let span = self.given(table, column)?;
                let field =
                    if span.is_empty() { table.fallback(column) } else { &self.fields[span] };
                encoding::put_key_field(&mut self.key, table.types[column], field);
            }
        }
        // Fields that came whole and in order are the value as they lie.
        let start = table.stored.first().map_or(0, |first| self.spans[*first].start);
        let mut end = Some(start);
        for &column in &table.stored {
            let span = self.given(table, column)?;
            end = (end == Some(span.start) && !span.is_empty()).then_some(span.end);
        }
        self.value = end.map_or_else(|| self.gather(table), |end| start..end);
        Ok(())
    }

    #[inline(always)]
    fn given(&self, table: &TableDef, column: usize) -> Result<Range<usize>> {
        let span = self.spans[column].clone();
        if (span.is_empty() || self.fields[span.start] == NULL[0])
            && table.schema.columns.get(column).is_some_and(|column| !column.nullable)
            && (!span.is_empty() || table.fallback(column).is_empty())
        {
            return Err(
                table.blame(column, &Error::invalid("it needs a value, and is not nullable"))
            );
        }
        Ok(span)
    }

    #[inline(never)]
    fn gather(&mut self, table: &TableDef) -> Range<usize> {
        let start = self.fields.len();
        for &column in &table.stored {
            match self.spans[column].clone() {
                span if span.is_empty() => self.fields.extend_from_slice(table.fallback(column)),
                span => self.fields.extend_from_within(span),
            }
        }
        start..self.fields.len()
    }
}
