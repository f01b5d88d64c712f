//! Reads a table.

use std::sync::Arc;

use serde::Serialize;

use super::filter::Filter;
use super::plan::Planner;
use super::row::Shape;
use super::rows::in_scan;
use super::writer::find;
use super::{Row, Rows, Scan};
use crate::Result;
use crate::catalog::encoder::Encoder;
use crate::catalog::{Schema, TableDef};
use crate::lsm::run::Found;
use crate::range::KeyRange;
use crate::version::{Batch, BatchCursor, PinnedVersion};

/// A table as one snapshot sees it.
///
/// A key is one value, or a tuple, slice or struct with a value for each column of the primary key.
/// A bare list of `u8` is one value if the first of them is `Bytes`.
///
/// # Errors
/// A key or a bound that does not fit the schema is [`Invalid`](crate::ErrorKind::Invalid), and an unknown
/// index is [`NotFound`](crate::ErrorKind::NotFound). A read may meet an [`Io`](crate::ErrorKind::Io) error or
/// [`Damaged`](crate::ErrorKind::Damaged) data. That of a transaction's view may also fail as
/// [the transaction's calls](crate::Transaction#errors) do.
#[derive(Clone)]
pub struct Table {
    pin: Arc<PinnedVersion>,
    table: Arc<TableDef>,
    locks_rows: bool,
}

impl Table {
    pub(crate) fn new(pin: Arc<PinnedVersion>, table: Arc<TableDef>) -> Self {
        Self { pin, table, locks_rows: false }
    }

    /// The same for a `pin` that locks what is read.
    pub(super) fn locking(pin: Arc<PinnedVersion>, table: Arc<TableDef>) -> Self {
        Self { pin, table, locks_rows: true }
    }

    /// Its columns, key and indexes.
    pub fn schema(&self) -> &Schema {
        &self.table.schema
    }

    /// The row with this primary key.
    pub fn get(&self, key: impl Serialize) -> Result<Option<Row>> {
        self.find_one(&key).map_err(|error| error.in_table(&self.table.name))
    }

    fn find_one(&self, key: &impl Serialize) -> Result<Option<Row>> {
        let mut encoder = Encoder::default();
        encoder.encode_key(&self.table, key)?;
        let found = find(&self.table, &encoder, |key| self.pin.find(self.table.id, key))?;
        let Some((key, value)) = found else { return Ok(None) };
        Row::of_content(&self.table, key.as_deref().unwrap_or(&encoder.key), value.content())
            .map(Some)
    }

    /// The row for each key. Blocks that are not cached are read in parallel.
    pub fn get_many(&self, keys: impl IntoIterator<Item: Serialize>) -> Result<Vec<Option<Row>>> {
        self.find(keys).map_err(|error| error.in_table(&self.table.name))
    }

    fn find(&self, given: impl IntoIterator<Item: Serialize>) -> Result<Vec<Option<Row>>> {
        let (mut encoder, given) = (Encoder::default(), given.into_iter());
        let (mut keys, mut uuid_keys) = (Vec::with_capacity(given.size_hint().0), Vec::new());
        for key in given {
            encoder.encode_key(&self.table, &key)?;
            if encoder.has_other_keys() {
                uuid_keys.push((keys.len(), encoder.other_keys(&self.table)));
            }
            keys.push(encoder.key.clone());
        }
        let mut values = self.values(&keys)?;
        if !uuid_keys.is_empty() {
            let (mut places, mut others) = (Vec::new(), Vec::new());
            for (place, keys) in uuid_keys.into_iter().filter(|(place, _)| values[*place].is_none())
            {
                others.extend(keys?);
                places.resize(others.len(), place);
            }
            let found = self.values(&others)?;
            for ((place, other), value) in places.into_iter().zip(others).zip(found) {
                if values[place].is_none() {
                    (keys[place], values[place]) = (other, value);
                }
            }
        }
        let mut batch = Batch::with_capacity(values.len());
        for (key, value) in keys.iter().zip(&values) {
            value.as_ref().map_or(Ok(()), |value| batch.push(key, value.content()))?;
        }
        let mut rows = Shape::whole(&self.table).rows(batch);
        Ok(values.iter().map(|value| value.as_ref().and_then(|_| rows.next())).collect())
    }

    #[inline]
    fn values(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Found>>> {
        self.pin.find_many(self.table.id, keys)
    }

    /// The rows that `scan` describes.
    pub fn scan(&self, scan: Scan<'_>) -> Result<Rows> {
        self.rows(&scan)
    }

    /// The number of rows. It reads every key, and no large value.
    pub fn count(&self) -> Result<u64> {
        let mut count = 0;
        BatchCursor::new(Arc::clone(&self.pin), self.table.id, KeyRange::default(), None)
            .keys_only(true)
            .for_each(|_, _| {
                count += 1;
                Ok(())
            })
            .map_err(|error| error.in_table(&self.table.name))?;
        Ok(count)
    }

    /// The number of rows that `scan` gives. Where an index holds all that its condition tests, only that is read.
    pub fn count_rows(&self, scan: Scan<'_>) -> Result<u64> {
        let mut rows = self.rows(&scan.with_columns(Some(&[])).in_any_order())?;
        rows.try_fold(0, |count, row| row.map(|_| count + 1))
    }

    /// About how many rows `scan` would give, as [`Tree::estimate_count`](crate::Tree::estimate_count) guesses it.
    /// It counts every row in the ranges that the scan would read, even one that fails its condition.
    pub fn estimate_count(&self, scan: Scan<'_>) -> Result<u64> {
        let (table, scan) = (&*self.table, &scan.in_any_order());
        let estimate = || {
            let filter = scan.condition.as_ref().map(|it| Filter::new(table, it)).transpose()?;
            let planner = Planner { pin: &self.pin, table, scan, filter: filter.as_ref() };
            let count = planner.estimate(&planner.plan()?)?.saturating_sub(scan.offset as u64);
            Ok(scan.limit.map_or(count, |limit| count.min(limit as u64)))
        };
        estimate().map_err(|error| in_scan(error, table, scan.index))
    }

    /// What its rows take of the data file. Changes since the last checkpoint do not count.
    pub fn disk_bytes(&self) -> u64 {
        self.pin.disk_bytes(self.table.id) + self.pin.disk_bytes(self.table.id.patches())
    }

    /// What one index takes of the data file, likewise.
    pub fn index_disk_bytes(&self, index: &str) -> Result<u64> {
        Ok(self.pin.disk_bytes(self.table.indexes[self.table.index(index)?].id))
    }

    pub(super) fn rows(&self, scan: &Scan<'_>) -> Result<Rows> {
        let rows = Rows::open(&self.pin, &self.table, scan, self.locks_rows);
        rows.map_err(|error| in_scan(error, &self.table, scan.index))
    }
}

crate::opaque_debug!(Table);
