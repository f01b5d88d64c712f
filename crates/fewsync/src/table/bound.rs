//! A scan's bound, from the user's value to a key.

use serde::Serialize;
use smallvec::SmallVec;

use crate::catalog::definition::IndexDef;
use crate::catalog::encoding::{self, AFTER, NULL};
use crate::catalog::ser::{self, Sink};
use crate::catalog::value::ValueRef;
use crate::catalog::{ColumnType, TableDef, Value, descending, uuid_key};
use crate::range::KeyRange;
use crate::{Error, Result};

/// Values for the leading columns of an order. They are taken before the table is known.
#[derive(Clone, Debug, Default)]
pub(super) struct Bound {
    values: SmallVec<[Value; 2]>,
    /// Whether its one value came as a bare list of `u8`, which may also be one number per column.
    is_byte_list: bool,
    /// Why there is no value for the column after `values`.
    failure: Option<Error>,
}

/// The tree that a scan reads.
pub(super) struct Order<'a> {
    pub(super) table: &'a TableDef,
    /// Its columns come before the primary key's.
    pub(super) index: Option<&'a IndexDef>,
    /// Gives the tree's first key in a range.
    pub(super) first_key: &'a dyn Fn(KeyRange) -> Result<Option<Vec<u8>>>,
}

impl Sink for Bound {
    fn put(&mut self, _: usize, name: Option<&str>, value: Result<ValueRef<'_>>) -> Result<()> {
        if name.is_some() {
            return Err(Error::invalid("a scan's bound must be a value, a tuple or a slice"));
        }
        self.values.push(value?.into_owned());
        Ok(())
    }

    fn takes_byte_list(&self) -> bool {
        true
    }

    fn put_byte_list(&mut self, bytes: Vec<u8>) -> Result<()> {
        self.values.push(Value::Bytes(bytes));
        self.is_byte_list = true;
        Ok(())
    }
}

impl Bound {
    pub(super) fn new(values: &impl Serialize) -> Self {
        let mut bound = Self::default();
        bound.failure = ser::serialize(values, &mut bound).err();
        bound
    }

    /// Whether it has no values, so that every row begins with it.
    pub(super) fn is_empty(&self) -> bool {
        self.values.is_empty() && self.failure.is_none()
    }

    /// For a condition, which compares one column.
    pub(super) fn only_value(&self) -> Result<ValueRef<'_>> {
        match (&self.failure, &self.values[..]) {
            (Some(failure), _) => Err(failure.clone()),
            (None, [only]) => Ok(only.into()),
            (None, all) => {
                Err(Error::invalid(format!("a condition takes one value, and not {}", all.len())))
            }
        }
    }

    /// What the keys of the rows that begin with it begin with.
    pub(super) fn encode(&self, order: &Order<'_>) -> Result<Vec<u8>> {
        let table = order.table;
        if let Some(failure) = &self.failure {
            return Err(table.blame(order.column(self.values.len())?, failure));
        }
        let mut key = Vec::with_capacity(32);
        match &self.values[..] {
            // An empty list stays bytes, and is refused: as no values it would match every row.
            [Value::Bytes(numbers)]
                if self.is_byte_list
                    && !numbers.is_empty()
                    && !table.types[order.column(0)?].takes_bytes() =>
            {
                for (position, &number) in numbers.iter().enumerate() {
                    order.put(&mut key, position, ValueRef::Integer(number.into()))?;
                }
            }
            values => {
                for (position, value) in values.iter().enumerate() {
                    order.put(&mut key, position, value.into())?;
                }
            }
        }
        Ok(key)
    }
}

impl Order<'_> {
    #[inline]
    pub(super) fn columns(&self) -> impl Iterator<Item = usize> {
        self.index.map_or(&[][..], |index| &index.columns).iter().chain(&self.table.key).copied()
    }

    #[inline]
    pub(super) fn descends(&self, position: usize) -> bool {
        self.index.is_some_and(|index| index.descends(position))
    }

    #[inline]
    fn column(&self, position: usize) -> Result<usize> {
        self.columns().nth(position).ok_or_else(|| {
            let most = self.columns().count();
            Error::invalid(format!(
                "a bound has too many values: the scan is ordered by only {most}"
            ))
        })
    }

    #[inline]
    fn put(&self, key: &mut Vec<u8>, position: usize, value: ValueRef<'_>) -> Result<()> {
        let column = self.column(position)?;
        let kind = self.table.types[column];
        let value = match value {
            ValueRef::Text(text)
                if kind == ColumnType::Bytes
                    && let Some(compact) = uuid_key::compact(&text) =>
            {
                self.stored_uuid(key, position, text.as_bytes(), &compact)
                    .map(|form| ValueRef::Bytes(form.into()))
            }
            other => other.convert(kind),
        };
        self.put_field(key, position, kind, &value.map_err(|e| self.table.blame(column, &e))?);
        Ok(())
    }

    #[inline]
    fn put_field(
        &self,
        key: &mut Vec<u8>,
        position: usize,
        kind: ColumnType,
        value: &ValueRef<'_>,
    ) {
        let start = key.len();
        encoding::put_key_value(key, kind, value);
        if self.descends(position) {
            descending::reverse(key, start);
        }
    }

    /// A UUID in the form that the rows which begin with `prefix` hold in their next column.
    fn stored_uuid(
        &self,
        prefix: &[u8],
        position: usize,
        text: &[u8],
        compact: &[u8],
    ) -> Result<Vec<u8>> {
        let is_stored = |form: &[u8]| {
            let mut start = prefix.to_vec();
            self.put_field(&mut start, position, ColumnType::Bytes, &ValueRef::Bytes(form.into()));
            let end = Some([&start[..], &[AFTER]].concat());
            (self.first_key)(KeyRange { start, end }).map(|key| key.is_some())
        };
        let is_compact = match (is_stored(text)?, is_stored(compact)?) {
            (true, true) => {
                return Err(Error::invalid(
                    "it holds this UUID both as text and as 16 bytes; give the bound as bytes",
                ));
            }
            (false, false) => self.first_len(prefix, position)? == Some(compact.len()),
            (_, is_compact) => is_compact,
        };
        Ok(if is_compact { compact } else { text }.to_vec())
    }

    /// The length of the first bytes that follow `prefix` in any row, nulls aside.
    fn first_len(&self, prefix: &[u8], position: usize) -> Result<Option<usize>> {
        let (start, end) = match self.descends(position) {
            true => (prefix.to_vec(), [prefix, descending::NULL].concat()),
            false => ([prefix, NULL, &[AFTER]].concat(), [prefix, &[AFTER]].concat()),
        };
        let range = KeyRange { start, end: Some(end) };
        let Some(key) = (self.first_key)(range)? else { return Ok(None) };
        let (mut rest, mut restored) = (&key[prefix.len()..], Vec::new());
        if self.descends(position) {
            let field = descending::take_field(&mut rest).ok_or_else(|| self.table.malformed())?;
            descending::restore(&mut restored, field);
            rest = &restored;
        }
        let field = encoding::take_field(&mut rest, ColumnType::Bytes);
        match field.and_then(|field| encoding::decode(field, ColumnType::Bytes)) {
            Some(ValueRef::Bytes(bytes)) => Ok(Some(bytes.len())),
            _ => Err(self.table.malformed()),
        }
    }
}
