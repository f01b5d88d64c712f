//! Reads a table.

use std::sync::Arc;

use serde::Serialize;

use super::bound::Order;
use super::row::{RowIter, Shape};
use super::writer::find;
use super::{Row, Scan};
use crate::catalog::encoder::Encoder;
use crate::catalog::{Schema, TableDef};
use crate::ids::TreeId;
use crate::lsm::run::{Content, Found};
use crate::range::{Direction, KeyRange};
use crate::version::{Batch, BatchCursor, PinnedVersion};
use crate::{Error, ErrorKind, Result};

/// How many rows an index scan fetches at a time, unless fewer fill a batch.
const FETCHED_ROWS: usize = 32;

/// A table as one snapshot sees it.
///
/// A key is one value, or a tuple, slice or struct with a value for each column of the primary key.
/// A bare list of `u8` is one value if the first of them is `Bytes`.
///
/// # Errors
/// A key or a bound that does not fit the schema is [`Invalid`](ErrorKind::Invalid), and an unknown
/// index is [`NotFound`](ErrorKind::NotFound). A read may meet an [`Io`](ErrorKind::Io) error or
/// [`Damaged`](ErrorKind::Damaged) data. That of a transaction's view may also fail as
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

    /// About how many rows `scan` would give, as [`Tree::estimate_count`](crate::Tree::estimate_count) guesses it.
    pub fn estimate_count(&self, scan: Scan<'_>) -> Result<u64> {
        let estimate = || {
            let (tree, range) = self.keys_of(&scan, self.index_of(&scan)?)?;
            let count = self.pin.estimate_count(tree, &range)?;
            Ok(scan.limit.map_or(count, |limit| count.min(limit as u64)))
        };
        estimate().map_err(|error| in_scan(error, &self.table, scan.index))
    }

    /// What its rows take of the data file. Changes since the last checkpoint do not count.
    pub fn disk_bytes(&self) -> u64 {
        self.pin.disk_bytes(self.table.id)
    }

    /// What one index takes of the data file, likewise.
    pub fn index_disk_bytes(&self, index: &str) -> Result<u64> {
        Ok(self.pin.disk_bytes(self.table.indexes[self.table.index(index)?].id))
    }

    pub(super) fn rows(&self, scan: &Scan<'_>) -> Result<Rows> {
        self.open_rows(scan).map_err(|error| in_scan(error, &self.table, scan.index))
    }

    fn index_of(&self, scan: &Scan<'_>) -> Result<Option<usize>> {
        scan.index.map(|name| self.table.index(name)).transpose()
    }

    /// The tree that a scan walks, and the part of it.
    #[inline]
    fn keys_of(&self, scan: &Scan<'_>, index: Option<usize>) -> Result<(TreeId, KeyRange)> {
        let table = &self.table;
        let (tree, leading) =
            index.map_or((table.id, &[][..]), |n| (table.indexes[n].id, &table.indexes[n].columns));
        let first_key = |range| {
            let cursor = BatchCursor::new(Arc::clone(&self.pin), tree, range, Some(1));
            let batch = cursor.keys_only(true).next_batch(Direction::Forward)?;
            Ok(batch.map(|batch| batch.entry(0).0.to_vec()))
        };
        Ok((tree, scan.range(&Order { table, leading, first_key: &first_key })?))
    }

    fn open_rows(&self, scan: &Scan<'_>) -> Result<Rows> {
        let (table, index) = (&self.table, self.index_of(scan)?);
        let leading = index.map_or(&[][..], |index| &table.indexes[index].columns);
        let columns = match scan.columns {
            Some(names) => names.iter().map(|name| table.column(name)).collect::<Result<_>>()?,
            None => Shape::whole(table).columns,
        };
        // A lock that was asked for is on the row, so the row must be read.
        let covers = !self.locks_rows
            && columns.iter().all(|column| leading.contains(column) || table.key.contains(column));
        let (tree, range) = self.keys_of(scan, index)?;
        let shape = Shape::new(table, index.filter(|_| covers), columns);
        let source = BatchCursor::new(Arc::clone(&self.pin), tree, range, scan.limit);
        Ok(Rows {
            source: source.keys_only(shape.keys_only),
            direction: scan.direction(),
            shape,
            fetch: index.filter(|_| !covers).map(|index| Fetch {
                index,
                entries: Batch::default(),
                done: 0,
                rows_at_once: FETCHED_ROWS,
            }),
            ready: RowIter::default(),
            failed: false,
        })
    }
}

#[cold]
fn in_scan(error: Error, table: &TableDef, index: Option<&str>) -> Error {
    match index {
        Some(index) => error.in_table(&table.name).in_index(index),
        None => error.in_table(&table.name),
    }
}

/// The rows of a scan. It is owned and `Send`. It ends after an error.
pub struct Rows {
    source: BatchCursor,
    direction: Direction,
    shape: Shape,
    fetch: Option<Fetch>,
    ready: RowIter,
    failed: bool,
}

/// Index entries whose rows are still to be read.
struct Fetch {
    index: usize,
    entries: Batch,
    done: usize,
    rows_at_once: usize,
}

impl Rows {
    fn refill(&mut self) -> Result<Option<RowIter>> {
        let Some(fetch) = &mut self.fetch else {
            return Ok(self.source.next_batch(self.direction)?.map(|batch| self.shape.rows(batch)));
        };
        if fetch.done == fetch.entries.len() {
            let Some(entries) = self.source.next_batch(self.direction)? else { return Ok(None) };
            (fetch.entries, fetch.done) = (entries, 0);
        }
        let (table, pin) = (&self.shape.table, &self.source.pin);
        let index = &table.indexes[fetch.index];
        let numbers = fetch.done..fetch.entries.len().min(fetch.done + fetch.rows_at_once);
        let key_of = |number| Ok(index.split_entry(table, fetch.entries.entry(number).0)?.1);
        let keys = numbers.map(key_of).collect::<Result<Vec<_>>>()?;
        let mut batch = Batch::with_capacity(keys.len());
        // Large values are read only here, so those that would not fit are left for the next batch.
        for (key, value) in keys.iter().zip(pin.find_many(table.id, &keys)?) {
            let value = value.ok_or_else(|| {
                let (index, table) = (&index.name, &table.name);
                let message =
                    format!("index {index:?} of table {table:?} has an entry with no row");
                Error::new(ErrorKind::Damaged, message)
            })?;
            batch.push(
                key,
                if self.shape.keys_only { Content::Inline(&[]) } else { value.content() },
            )?;
            if batch.is_full() {
                break;
            }
        }
        fetch.done += batch.len();
        fetch.rows_at_once =
            if batch.is_full() { batch.len() + 1 } else { FETCHED_ROWS }.min(FETCHED_ROWS);
        Ok(Some(self.shape.rows(batch)))
    }

    #[cold]
    fn fail(&mut self, error: Error) -> Error {
        self.failed = true;
        let table = &self.shape.table;
        let index = self.fetch.as_ref().map(|fetch| fetch.index).or(self.shape.index);
        in_scan(error, table, index.map(|index| &*table.indexes[index].name))
    }
}

impl Iterator for Rows {
    type Item = Result<Row>;

    #[inline]
    fn next(&mut self) -> Option<Result<Row>> {
        loop {
            if let Some(row) = self.ready.next() {
                return Some(Ok(row));
            }
            if self.failed {
                return None;
            }
            match self.refill().transpose()? {
                Ok(ready) => self.ready = ready,
                Err(error) => return Some(Err(self.fail(error))),
            }
        }
    }
}

crate::opaque_debug!(Table, Rows);
