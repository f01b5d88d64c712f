//! Reads a table.

use std::sync::Arc;

use serde::Serialize;

use super::bound::Order;
use super::row::{RowIter, Shape};
use super::{Row, Scan};
use crate::catalog::encoder::Encoder;
use crate::catalog::{Schema, TableDef};
use crate::range::{Direction, KeyRange};
use crate::version::{Batch, BatchCursor, PinnedVersion};
use crate::{Error, ErrorKind, Result};

/// How many rows an index scan fetches at a time.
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
        Ok(self.get_many([key])?.pop().flatten())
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
        let mut rows = Shape::whole(&self.table).found(keys.iter().map(|key| &key[..]), &values)?;
        Ok(values.iter().map(|value| value.as_ref().and_then(|_| rows.next())).collect())
    }

    #[inline]
    fn values(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>> {
        self.pin.get_many(self.table.id, keys)
    }

    /// The rows that `scan` describes.
    pub fn scan(&self, scan: Scan<'_>) -> Result<Rows> {
        self.rows(&scan)
    }

    /// The number of rows. It reads them all.
    pub fn count(&self) -> Result<u64> {
        let mut count = 0;
        BatchCursor::new(Arc::clone(&self.pin), self.table.id, KeyRange::default(), None)
            .for_each(|_, _| {
                count += 1;
                Ok(())
            })
            .map_err(|error| error.in_table(&self.table.name))?;
        Ok(count)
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

    fn open_rows(&self, scan: &Scan<'_>) -> Result<Rows> {
        let table = &self.table;
        let index = scan.index.map(|name| table.index(name)).transpose()?;
        let (tree, leading) =
            index.map_or((table.id, &[][..]), |n| (table.indexes[n].id, &table.indexes[n].columns));
        let columns = match scan.columns {
            Some(names) => names.iter().map(|name| table.column(name)).collect::<Result<_>>()?,
            None => Shape::whole(table).columns,
        };
        // A lock that was asked for is on the row, so the row must be read.
        let covers = !self.locks_rows
            && columns.iter().all(|column| leading.contains(column) || table.key.contains(column));
        let first_key = |range| {
            let mut cursor = BatchCursor::new(Arc::clone(&self.pin), tree, range, Some(1));
            Ok(cursor.next_batch(Direction::Forward)?.map(|batch| batch.entry(0).0.to_vec()))
        };
        let range = scan.range(&Order { table, leading, first_key: &first_key })?;
        Ok(Rows {
            source: BatchCursor::new(Arc::clone(&self.pin), tree, range, scan.limit),
            direction: scan.direction(),
            shape: Shape::new(table, index.filter(|_| covers), columns),
            fetch: index.filter(|_| !covers).map(|index| Fetch {
                index,
                entries: Batch::default(),
                done: 0,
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
        let numbers = fetch.done..fetch.entries.len().min(fetch.done + FETCHED_ROWS);
        fetch.done = numbers.end;
        let key_of = |number| Ok(index.split_entry(table, fetch.entries.entry(number).0)?.1);
        let keys = numbers.map(key_of).collect::<Result<Vec<_>>>()?;
        let values = pin.get_many(table.id, &keys)?;
        if values.contains(&None) {
            let message = format!(
                "index {:?} of table {:?} has an entry with no row",
                index.name, table.name
            );
            return Err(Error::new(ErrorKind::Damaged, message));
        }
        self.shape.found(keys, &values).map(Some)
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
