use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use smallvec::SmallVec;

use crate::Result;
use crate::catalog::de::{RowDeserializer, Unmatched};
use crate::catalog::definition::Fields;
use crate::catalog::{TableDef, Value, encoding};
use crate::lsm::run::Content;
use crate::version::Batch;

/// How to read the entries of a batch as rows.
#[derive(Clone)]
pub(super) struct Shape {
    pub(super) table: Arc<TableDef>,
    /// The index whose entries they are, or `None` for whole rows.
    pub(super) index: Option<usize>,
    /// The columns that the user asked for.
    pub(super) columns: SmallVec<[usize; 8]>,
    /// Whether they are the first in an entry, in its order.
    in_order: bool,
    /// Whether they all lie in an entry's key, so that its value need not be read.
    pub(super) keys_only: bool,
}

impl Shape {
    pub(super) fn new(
        table: &Arc<TableDef>,
        index: Option<usize>,
        columns: SmallVec<[usize; 8]>,
    ) -> Self {
        let (first, second) = match index {
            Some(index) => (&table.indexes[index].columns, &table.key),
            None => (&table.key, &table.stored),
        };
        let in_order = first.iter().chain(second).take(columns.len()).eq(&columns);
        let keys_only = index.is_some() || columns.iter().all(|column| table.key.contains(column));
        Self { table: Arc::clone(table), index, columns, in_order, keys_only }
    }

    pub(super) fn whole(table: &Arc<TableDef>) -> Self {
        Self::new(table, None, (0..table.schema.columns.len()).collect())
    }

    /// The fields of an entry, by column. Those that it lacks are null.
    #[inline]
    pub(super) fn fields<'a>(&'a self, key: &'a [u8], value: &'a [u8]) -> Result<Fields<'a>> {
        let (table, mut fields) = (&self.table, self.table.null_fields());
        match self.index {
            None if self.keys_only => _ = table.take_fields(&table.key, key, &mut fields)?,
            None => table.split_row(key, value, &mut fields)?,
            Some(index) => {
                let key = table.take_fields(&table.indexes[index].columns, key, &mut fields)?;
                table.take_fields(&table.key, key, &mut fields)?;
            }
        }
        Ok(fields)
    }

    pub(super) fn rows(&self, batch: Batch) -> RowIter {
        RowIter { numbers: 0..batch.len(), rows: Some(Arc::new((self.clone(), batch))) }
    }
}

#[derive(Default)]
pub(super) struct RowIter {
    rows: Option<Arc<(Shape, Batch)>>,
    numbers: std::ops::Range<usize>,
}

impl Iterator for RowIter {
    type Item = Row;

    #[inline]
    fn next(&mut self) -> Option<Row> {
        Some(Row { number: self.numbers.next()?, rows: Arc::clone(self.rows.as_ref()?) })
    }
}

/// One row, with the columns that were asked for. It shares a buffer with its neighbours.
#[derive(Clone)]
pub struct Row {
    rows: Arc<(Shape, Batch)>,
    number: usize,
}

impl Row {
    pub(crate) fn new(table: &Arc<TableDef>, key: &[u8], value: &[u8]) -> Result<Self> {
        Self::of_content(table, key, Content::Inline(value))
    }

    pub(super) fn of_content(
        table: &Arc<TableDef>,
        key: &[u8],
        value: Content<'_>,
    ) -> Result<Self> {
        let batch = Batch::of_one(key, value)?;
        Ok(Self { rows: Arc::new((Shape::whole(table), batch)), number: 0 })
    }

    /// The row as a struct or map, by column name, or as a tuple, by position. A struct need not
    /// have every column, but each of its fields must match one, by its name or an alias.
    ///
    /// # Errors
    /// A field that matches no column, or whose type does not fit its value, is [`Invalid`](crate::ErrorKind::Invalid).
    #[inline]
    pub fn decode<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        let Shape { table, columns, in_order, .. } = &self.rows.0;
        let row = if *in_order {
            T::deserialize(RowDeserializer {
                table,
                fields: &[],
                unsplit: self.entry().into(),
                columns,
            })
        } else {
            self.with_fields(|fields| T::deserialize(fields))
        };
        row.or_else(|_| self.retry(Unmatched::Refuse))
    }

    /// Like [`decode`](Self::decode), but a field that matches no column is left to serde: an
    /// `Option` is `None`, and `#[serde(default)]` applies. It suits rows from before a column was added.
    pub fn decode_partly<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        self.with_fields(|fields| T::deserialize(MapAccessDeserializer::new(fields)))
            .or_else(|_| self.retry(Unmatched::LeaveToSerde))
    }

    /// One column.
    ///
    /// # Errors
    /// It fails if the row has no such column, or if the type does not fit its value.
    pub fn get<'a, T: Deserialize<'a>>(&'a self, column: &str) -> Result<T> {
        self.with_fields(|fields| {
            let column = fields.column(column)?;
            fields.field(column, PhantomData).or_else(|_| fields.retry_field(column))
        })
    }

    /// Each column, in order.
    pub fn values(&self) -> Result<Vec<Value>> {
        self.with_fields(|fields| {
            fields.columns.iter().map(|column| Ok(fields.value(*column)?.into_owned())).collect()
        })
    }

    /// The row's automatic or hidden key, if its table has one.
    pub fn auto_key(&self) -> Option<i64> {
        let table = Some(&self.rows.0.table).filter(|table| table.assigns_keys())?;
        let key = self.with_fields(|fields| Ok(fields.fields[table.key[0]])).ok()?;
        Some(encoding::take_integer(key)?.0)
    }

    /// Its primary key as that is stored.
    pub(super) fn primary_key(&self) -> Result<Vec<u8>> {
        let key = &self.rows.0.table.key;
        self.with_fields(|all| {
            Ok(key.iter().flat_map(|column| all.fields[*column]).copied().collect())
        })
    }

    #[inline]
    pub(super) fn entry(&self) -> (&[u8], &[u8]) {
        self.rows.1.entry(self.number)
    }

    /// For a type that refused the values as they are stored. It meets any true error again.
    #[cold]
    #[inline(never)]
    fn retry<'a, T: Deserialize<'a>>(&'a self, unmatched: Unmatched) -> Result<T> {
        self.with_fields(|fields| fields.retry(unmatched))
    }

    #[inline]
    fn with_fields<'a, T>(
        &'a self,
        work: impl FnOnce(RowDeserializer<'_, 'a>) -> Result<T>,
    ) -> Result<T> {
        let (shape @ Shape { table, columns, .. }, (key, value)) = (&self.rows.0, self.entry());
        let fields = shape.fields(key, value)?;
        work(RowDeserializer { table, fields: &fields, unsplit: [&[]; 2], columns })
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Shape { table, columns, .. } = &self.rows.0;
        let names = columns.iter().map(|column| table.column_name(*column));
        f.debug_map().entries(names.zip(self.values().unwrap_or_default())).finish()
    }
}
