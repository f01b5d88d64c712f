//! Changes a table, and keeps its constraints.

use std::borrow::Cow;
use std::sync::Arc;

use serde::Serialize;

use super::{Row, Scan, Table};
use crate::engine::{Counter, Op};
use crate::ids::TreeId;
use crate::range::{Direction, KeyRange};
use crate::read::BatchCursor;
use crate::schema::encoder::Encoder;
use crate::schema::encoding::{self, AFTER, NULL};
use crate::schema::{Catalog, IndexKeys, Schema, TableDef};
use crate::{Error, ErrorKind, Result, Transaction};

/// An old row up to this size is logged as it is, and a longer one without its unindexed columns.
const LOGGED_WHOLE_BYTES: usize = 96;

/// A table within a [`Transaction`].
///
/// A row is anything that serde serializes as a struct or map, by column name, or as a tuple or
/// slice, by position, such as a slice of [`Value`](crate::Value)s. A column that it leaves out
/// gets its default, or null. The methods that write a row give its automatic or hidden key, if the table has one.
pub struct TableMut<'a> {
    txn: &'a mut Transaction,
    table: Arc<TableDef>,
    encoder: Encoder,
}

/// A row's key, if it is not the one that was given, and its value.
type Found = (Option<Vec<u8>>, Vec<u8>);

/// Which other rows a write may displace.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Displace {
    Nothing,
    SameKey,
    AnyConflict,
}

impl<'a> TableMut<'a> {
    pub(crate) fn new(txn: &'a mut Transaction, table: Arc<TableDef>) -> Self {
        Self { txn, table, encoder: Encoder::default() }
    }

    /// Its columns, key and indexes.
    pub fn schema(&self) -> &Schema {
        &self.table.schema
    }

    /// Adds a row, unless another has its primary key or its values in a unique index.
    #[inline]
    pub fn insert(&mut self, row: impl Serialize) -> Result<Option<i64>> {
        self.encoder.encode_row(&self.table, &row)?;
        self.write(Displace::Nothing)
    }

    /// Adds a row in place of any with its primary key, unless a third has its values in a unique index.
    pub fn upsert(&mut self, row: impl Serialize) -> Result<Option<i64>> {
        self.encoder.encode_row(&self.table, &row)?;
        self.write(Displace::SameKey)
    }

    /// Adds a row in place of all that have its primary key or its values in a unique index.
    pub fn replace(&mut self, row: impl Serialize) -> Result<Option<i64>> {
        self.encoder.encode_row(&self.table, &row)?;
        self.write(Displace::AnyConflict)
    }

    /// Removes the row with this primary key, and says whether there was one.
    pub fn delete(&mut self, key: impl Serialize) -> Result<bool> {
        self.encoder.encode_key(&self.table, &key)?;
        let Some((key, old)) = self.find(&self.encoder)? else { return Ok(false) };
        remove(self.txn, &self.table, key.as_deref().unwrap_or(&self.encoder.key), &old)?;
        Ok(true)
    }

    /// Removes the rows that `scan` describes, and gives their number. If it fails, the rows that it
    /// had reached are gone, each with its index entries, and the rest are as they were.
    ///
    /// It refuses a `prefix`, `from` or `to` that is a list of no values, which every row would pass.
    pub fn delete_rows(&mut self, scan: Scan<'_>) -> Result<u64> {
        if scan.has_empty_bound() {
            let name = &self.table.name;
            let message = format!(
                "a bound with no values matches every row of table {name:?}; \
                 leave it out if that is meant"
            );
            return Err(Error::invalid(message).in_table(name));
        }
        let mut count = 0;
        for row in self.view().rows(&scan, true)? {
            let row = row?;
            let (key, old) = row.entry();
            remove(self.txn, &self.table, key, old)?;
            count += 1;
        }
        Ok(count)
    }

    /// The row with this primary key.
    pub fn get(&self, key: impl Serialize) -> Result<Option<Row>> {
        let mut encoder = Encoder::default();
        encoder.encode_key(&self.table, &key)?;
        let Some((key, value)) = self.find(&encoder)? else { return Ok(None) };
        Row::new(&self.table, key.as_deref().unwrap_or(&encoder.key), &value).map(Some)
    }

    /// The table as it stands now, for scans and batched gets. Later changes do not show in it, so
    /// one may write while walking it. After a rollback its reads fail.
    pub fn view(&mut self) -> Table {
        Table::new(self.txn.turn.pin(), Arc::clone(&self.table))
    }

    /// The row that the encoder's key means.
    fn find(&self, encoder: &Encoder) -> Result<Option<Found>> {
        let get = |key: &[u8]| {
            self.txn.turn.get(self.table.id, key).map_err(|error| error.in_table(&self.table.name))
        };
        if let Some(value) = get(&encoder.key)? {
            return Ok(Some((None, value)));
        }
        for key in encoder.other_keys(&self.table)? {
            if let Some(value) = get(&key)? {
                return Ok(Some((Some(key), value)));
            }
        }
        Ok(None)
    }

    /// Writes the row in the encoder.
    #[inline]
    fn write(&mut self, displace: Displace) -> Result<Option<i64>> {
        self.write_row(displace).map_err(|error| error.in_table(&self.table.name))
    }

    #[inline(always)]
    fn write_row(&mut self, displace: Displace) -> Result<Option<i64>> {
        let (auto_key, is_new) = self.settle_key()?;
        if is_new && !self.table.indexes.iter().any(|index| index.unique) {
            let op = Op::Row { key: &self.encoder.key, old: None, new: Some(self.encoder.value()) };
            self.txn.turn.change(self.table.id, op)?;
        } else {
            self.write_among_others(displace, is_new)?;
        }
        if let Some(key) = auto_key.filter(|_| is_new)
            && let Some(counter) = self.txn.turn.counters.get_mut(&self.table.id)
        {
            *counter = Counter { next: key.checked_add(1), changed: true };
        }
        Ok(auto_key)
    }

    /// Writes a row that may meet others, by its primary key or in a unique index.
    #[inline(never)]
    fn write_among_others(&mut self, displace: Displace, is_new: bool) -> Result<()> {
        let old =
            if is_new { None } else { self.txn.turn.get_new(self.table.id, &self.encoder.key)? };
        if old.is_some() && displace == Displace::Nothing {
            let values = self.table.describe_key(&self.encoder.key);
            let message = format!("table {:?} already has a row with {values}", self.table.name);
            let error = Error::new(ErrorKind::Duplicate, message);
            let error = self.table.in_columns(&self.table.key, error);
            return Err(self.txn.turn.confirm(error, self.txn.durability));
        }
        let rivals = self.rivals(displace)?;

        let (table, turn, key) = (&*self.table, &mut self.txn.turn, &self.encoder.key[..]);
        let old = old.as_deref().map(|old| indexed_part(table, key, old)).transpose()?;
        let op = Op::Row { key, old: old.as_deref(), new: Some(self.encoder.value()) };
        let removals = rivals.iter().map(|(key, old)| Op::Row { key, old: Some(old), new: None });
        turn.check_room(op.size() + removals.clone().map(Op::size).sum::<usize>())?;
        // In this order a reader of the change feed never holds two rows with the same values.
        op.check_sizes()?;
        removals.chain([op]).try_for_each(|op| turn.change_uncapped(table.id, op))
    }

    /// Assigns a key if the row needs one. Gives the automatic key, and whether no row ever had it.
    fn settle_key(&mut self) -> Result<(Option<i64>, bool)> {
        if !self.table.assigns_keys() {
            return Ok((None, false));
        }
        let (id, turn) = (self.table.id, &mut self.txn.turn);
        let next = match turn.counters.get(&id) {
            Some(counter) => counter.next,
            None => {
                let next = Catalog::decode_counter(
                    turn.get(TreeId::CATALOG, &Catalog::counter_key(id))?.as_deref(),
                );
                turn.counters.insert(id, Counter { next, changed: false });
                next
            }
        };
        if let Some((given, _)) = encoding::take_integer(&self.encoder.key) {
            return Ok((Some(given), next.is_some_and(|next| given >= next)));
        }
        let key = next.ok_or_else(|| {
            let message = format!("table {:?} has used up its automatic keys", self.table.name);
            self.table.in_columns(&self.table.key, Error::new(ErrorKind::Limit, message))
        })?;
        encoding::put_integer(&mut self.encoder.key, key);
        Ok((Some(key), true))
    }

    /// The keys and indexed parts of the other rows that have this one's values in a unique index.
    fn rivals(&mut self, displace: Displace) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let (table, turn, mut rivals) = (&*self.table, &mut self.txn.turn, Vec::new());
        if !table.indexes.iter().any(|index| index.unique) {
            return Ok(rivals);
        }
        let mut entries = IndexKeys::default();
        entries.derive(table, &self.encoder.key, Some(self.encoder.value()))?;
        for (index, (_, entry)) in
            table.indexes.iter().zip(entries.iter()).filter(|(index, _)| index.unique)
        {
            let (values, key, false) = index.split_entry(table, entry)? else { continue };
            let range = KeyRange { start: values.to_vec(), end: Some([values, &[AFTER]].concat()) };
            let found = BatchCursor::new(turn.pin(), index.id, range, Some(1))
                .next_batch(Direction::Forward)?;
            let Some(other) = found.as_ref().map(|found| &found.entry(0).0[values.len()..]) else {
                continue;
            };
            if other == key || rivals.iter().any(|(rival, _)| rival == other) {
                continue;
            }
            if displace != Displace::AnyConflict {
                return Err(turn.confirm(index.duplicate(table, entry), self.txn.durability));
            }
            let old = turn
                .get(table.id, other)?
                .ok_or_else(|| table.malformed().in_index(&index.name))?;
            rivals.push((other.to_vec(), indexed_part(table, other, &old)?.into()));
        }
        Ok(rivals)
    }
}

#[inline]
fn remove(txn: &mut Transaction, table: &TableDef, key: &[u8], value: &[u8]) -> Result<()> {
    let old = indexed_part(table, key, value)?;
    let op = Op::Row { key, old: Some(&old), new: None };
    txn.turn.change(table.id, op).map_err(|error| error.in_table(&table.name))
}

/// As much of a row's value as it takes to find its index entries.
#[inline]
fn indexed_part<'a>(table: &TableDef, key: &[u8], value: &'a [u8]) -> Result<Cow<'a, [u8]>> {
    if table.indexes.is_empty() {
        return Ok(Cow::Borrowed(&[]));
    }
    if value.len() <= LOGGED_WHOLE_BYTES {
        return Ok(Cow::Borrowed(value));
    }
    let mut fields = table.null_fields();
    table.split_row(key, value, &mut fields)?;
    let is_indexed = |column| table.indexes.iter().any(|index| index.columns.contains(column));
    let kept =
        table.stored.iter().map(|column| if is_indexed(column) { fields[*column] } else { NULL });
    Ok(kept.flatten().copied().collect())
}

crate::opaque_debug!(TableMut<'_>);
