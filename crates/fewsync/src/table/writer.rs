//! Changes a table, and keeps its constraints.

use std::borrow::Cow;
use std::sync::Arc;

use serde::Serialize;

use super::{Row, Scan, Table};
use crate::engine::Op;
use crate::range::{Direction, KeyRange};
use crate::read::{BatchCursor, Expect, Pin};
use crate::schema::encoder::Encoder;
use crate::schema::encoding::{self, AFTER, NULL};
use crate::schema::{IndexKeys, Schema, TableDef};
use crate::txn::Target;
use crate::{Error, ErrorKind, Lock, Result, Transaction};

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
        let get = |key: &[u8]| self.txn.session.get_to_change(self.table.id, key, Expect::Present);
        let Some((key, old)) = self.find(&self.encoder, get)? else { return Ok(false) };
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
        for row in self.locking(Lock::exclusive()).rows(&scan)? {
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
        let get = |key: &[u8]| self.txn.session.get(self.table.id, key);
        let Some((key, value)) = self.find(&encoder, get)? else { return Ok(None) };
        Row::new(&self.table, key.as_deref().unwrap_or(&encoder.key), &value).map(Some)
    }

    /// A view whose reads take `lock` on the rows that they find, and on the gaps that they pass
    /// over, at any isolation level. They see the newest commits. In a transaction from
    /// [`Database::write`](crate::Database::write) it needs no locks.
    pub fn locking(&mut self, lock: Lock) -> Table {
        let pin = self.txn.session.view(Some((lock, Some(Arc::clone(&self.table)))));
        Table::locking(pin, Arc::clone(&self.table))
    }

    /// Awaits `lock` on the row with this primary key, so that the next read of it need not block.
    ///
    /// # Errors
    /// It fails on a deadlock or a conflict. It has no timeout; drop the future to give up.
    pub async fn lock_async(&mut self, key: impl Serialize, lock: Lock) -> Result<()> {
        self.encoder.encode_key(&self.table, &key)?;
        let target = Target::Key(self.encoder.key.clone().into());
        self.txn.session.lock_async(self.table.id, target, lock).await
    }

    /// The table with the transaction's changes so far, for scans and batched gets. Its later changes
    /// do not show, so one may write while walking it. Its reads fail once those that it shows are
    /// rolled back, and once a transaction from [`Database::begin`](crate::Database::begin) has ended.
    pub fn view(&mut self) -> Table {
        Table::new(self.txn.session.view(None), Arc::clone(&self.table))
    }

    /// The row that the encoder's key means.
    fn find(
        &self,
        encoder: &Encoder,
        get: impl Fn(&[u8]) -> Result<Option<Vec<u8>>>,
    ) -> Result<Option<Found>> {
        let get = |key: &[u8]| get(key).map_err(|error| error.in_table(&self.table.name));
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
            self.txn.session.change(self.table.id, op)?;
        } else {
            self.write_among_others(displace, is_new)?;
        }
        if let Some(key) = auto_key {
            self.txn.session.note_key_used(self.table.id, key);
        }
        Ok(auto_key)
    }

    /// Writes a row that may meet others, by its primary key or in a unique index.
    #[inline(never)]
    fn write_among_others(&mut self, displace: Displace, is_new: bool) -> Result<()> {
        let (id, key, session) = (self.table.id, &self.encoder.key[..], &self.txn.session);
        let old = if is_new { None } else { session.get_to_change(id, key, Expect::Absent)? };
        if old.is_some() && displace == Displace::Nothing {
            let values = self.table.describe_key(&self.encoder.key);
            let message = format!("table {:?} already has a row with {values}", self.table.name);
            let error = Error::new(ErrorKind::Duplicate, message);
            let error = self.table.in_columns(&self.table.key, error);
            let is_seen = |seen: &Arc<Pin>| Ok(seen.get(id, key)?.is_some());
            return Err(session.confirm(error, self.txn.durability, is_seen));
        }
        let rivals = self.rivals(displace)?;

        let (table, session, key) = (&*self.table, &mut self.txn.session, &self.encoder.key[..]);
        let old = old.as_deref().map(|old| indexed_part(table, key, old)).transpose()?;
        let op = Op::Row { key, old: old.as_deref(), new: Some(self.encoder.value()) };
        let removals = rivals.iter().map(|(key, old)| Op::Row { key, old: Some(old), new: None });
        // In this order a reader of the change feed never holds two rows with the same values.
        op.check_sizes()?;
        if rivals.is_empty() {
            return session.change(table.id, op);
        }
        session.change_all(&Vec::from_iter(removals.chain([op]).map(|op| (table.id, op))))
    }

    /// Assigns a key if the row needs one. Gives the automatic key, and whether no row ever had it.
    fn settle_key(&mut self) -> Result<(Option<i64>, bool)> {
        if !self.table.assigns_keys() {
            return Ok((None, false));
        }
        let given = encoding::take_integer(&self.encoder.key).map(|(given, _)| given);
        let (key, is_new) = self.txn.session.claim_key(self.table.id, given)?.ok_or_else(|| {
            let message = format!("table {:?} has used up its automatic keys", self.table.name);
            self.table.in_columns(&self.table.key, Error::new(ErrorKind::Limit, message))
        })?;
        if given.is_none() {
            encoding::put_integer(&mut self.encoder.key, key);
        }
        Ok((Some(key), is_new))
    }

    /// The keys and indexed parts of the other rows that have this one's values in a unique index.
    fn rivals(&mut self, displace: Displace) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let (table, session, mut rivals) = (&*self.table, &mut self.txn.session, Vec::new());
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
            // The lock keeps other transactions from giving a row these values meanwhile.
            let pin = session.view(Some((Lock::exclusive(), None)));
            let found =
                BatchCursor::new(pin, index.id, range, Some(1)).next_batch(Direction::Forward)?;
            let Some(other) = found.as_ref().map(|found| &found.entry(0).0[values.len()..]) else {
                continue;
            };
            if other == key || rivals.iter().any(|(rival, _)| rival == other) {
                continue;
            }
            if displace != Displace::AnyConflict {
                let (error, theirs) = (index.duplicate(table, entry), [values, other].concat());
                let is_seen = |seen: &Arc<Pin>| Ok(seen.get(index.id, &theirs)?.is_some());
                return Err(session.confirm(error, self.txn.durability, is_seen));
            }
            let old = session
                .get_to_change(table.id, other, Expect::Present)?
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
    txn.session.change(table.id, op).map_err(|error| error.in_table(&table.name))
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
