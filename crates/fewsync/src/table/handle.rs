//! A table within a transaction, as its user holds it.

use std::sync::Arc;

use serde::Serialize;

use super::writer::{Displace, RowWriter, find, needs_old_rows, remove};
use super::{Row, Rows, Scan, Table};
use crate::catalog::encoder::Encoder;
use crate::catalog::{Definition, Schema, TableDef};
use crate::txn::{Session, SessionRef, Target};
use crate::{Error, ErrorKind, Lock, Result};

/// A table within a [`Transaction`](crate::Transaction).
///
/// A row is anything that serde serializes as a struct or map, by column name, or as a tuple or
/// slice, by position, such as a slice of [`Value`](crate::Value)s. A column that it leaves out
/// gets its default, or null. The methods that write a row give its automatic or hidden key, if the table has one.
///
/// # Errors
/// A row or key that does not fit the schema is [`Invalid`](ErrorKind::Invalid), and one that is too
/// long is over a [`Limit`](ErrorKind::Limit). Any call may also fail as
/// [those of its transaction](crate::Transaction#errors) do.
pub struct TableMut<'a> {
    session: SessionRef<'a>,
    table: Arc<TableDef>,
    encoder: Encoder,
}

/// The definition that `table` has now, for a handle that did not keep it from changing.
fn current<'a>(session: &'a Session, table: &TableDef) -> Result<&'a Arc<TableDef>> {
    match session.catalog().by_id(table.id) {
        Some((_, Definition::Table(current))) => Ok(current),
        _ => {
            let message =
                format!("table {:?} was dropped, or its creation was rolled back", table.name);
            Err(Error::new(ErrorKind::NotFound, message).in_table(&table.name))
        }
    }
}

impl<'a> TableMut<'a> {
    pub(crate) fn new(session: SessionRef<'a>, table: Arc<TableDef>) -> Self {
        Self { session, table, encoder: Encoder::default() }
    }

    #[inline(always)]
    fn with<T>(
        &mut self,
        work: impl FnOnce(&mut Session, &Arc<TableDef>, &mut Encoder) -> Result<T>,
    ) -> Result<T> {
        let may_be_stale = self.session.is_shared();
        self.session.with(|session| {
            if may_be_stale
                && let current = current(session, &self.table)?
                && !Arc::ptr_eq(current, &self.table)
            {
                (self.table, self.encoder) = (Arc::clone(current), Encoder::default());
            }
            work(session, &self.table, &mut self.encoder)
        })
    }

    #[inline(always)]
    fn write(&mut self, row: impl Serialize, displace: Displace) -> Result<Option<i64>> {
        self.with(|session, table, encoder| {
            encoder.encode_row(table, &row)?;
            RowWriter { session, table, encoder }.write(displace)
        })
    }

    /// Its columns, key and indexes, as they were at this handle's last write or view.
    pub fn schema(&self) -> &Schema {
        &self.table.schema
    }

    /// Adds a row.
    ///
    /// # Errors
    /// It fails with [`Duplicate`](ErrorKind::Duplicate) if another has its primary key, or its values in a unique index.
    #[inline]
    pub fn insert(&mut self, row: impl Serialize) -> Result<Option<i64>> {
        self.write(row, Displace::Nothing)
    }

    /// Adds a row in place of any with its primary key. A column that `row` leaves out gets its
    /// default, and not the old row's value: use [`update`](Self::update) to change only some columns.
    ///
    /// # Errors
    /// It fails with [`Duplicate`](ErrorKind::Duplicate) if a third has its values in a unique index.
    pub fn upsert(&mut self, row: impl Serialize) -> Result<Option<i64>> {
        self.write(row, Displace::SameKey)
    }

    /// Adds a row in place of all that have its primary key or its values in a unique index.
    pub fn replace(&mut self, row: impl Serialize) -> Result<Option<i64>> {
        self.write(row, Displace::AnyConflict)
    }

    /// Removes the row with this primary key, and says whether there was one.
    pub fn delete(&mut self, key: impl Serialize) -> Result<bool> {
        self.with(|session, table, encoder| {
            encoder.encode_key(table, &key)?;
            RowWriter { session, table, encoder }.delete()
        })
    }

    /// Changes some columns of the row with this primary key, and says whether there was one.
    ///
    /// `changes` is a [`Set`](crate::Set), or any struct or map whose fields are columns. The other
    /// columns keep their values, and large ones among them are not written again.
    ///
    /// # Errors
    /// It fails with [`Invalid`](ErrorKind::Invalid) if `changes` gives the primary key another value,
    /// and with [`Duplicate`](ErrorKind::Duplicate) if another row has the new values in a unique index.
    pub fn update(&mut self, key: impl Serialize, changes: impl Serialize) -> Result<bool> {
        self.with(|session, table, encoder| {
            encoder.encode_key(table, &key)?;
            RowWriter { session, table, encoder }.update(&changes)
        })
    }

    /// Makes the same [`update`](Self::update) to each row that `scan` describes, and gives their number.
    ///
    /// # Errors
    /// It refuses the same scans as [`delete_rows`](Self::delete_rows). If any row fails, none is changed.
    pub fn update_rows(&mut self, scan: Scan<'_>, changes: impl Serialize) -> Result<u64> {
        self.with(|session, table, encoder| {
            encoder.check_update(table, &changes)?;
            let (rows, savepoint) =
                (rows_to_change(session, table, scan, false)?, session.savepoint()?);
            let mut count = 0;
            let updated = rows.into_iter().try_for_each(|row| {
                encoder.set_key(row?.entry().0);
                count += u64::from(RowWriter { session, table, encoder }.update(&changes)?);
                Ok(())
            });
            updated.map(|()| count).or_else(|error| session.rollback_to(&savepoint).and(Err(error)))
        })
    }

    /// Removes the rows that `scan` describes, and gives their number.
    ///
    /// Choose them with a [`Condition`](crate::Condition). Null comes first in an index, so a scan with
    /// only an upper bound takes in the rows whose value is null.
    ///
    /// # Errors
    /// It refuses a `prefix`, `from` or `to` that is a list of no values, which every row would pass.
    /// If it fails later, the rows that it had reached are gone, each with its index entries, and the
    /// rest are as they were.
    pub fn delete_rows(&mut self, scan: Scan<'_>) -> Result<u64> {
        self.with(|session, table, _| {
            let (needs_values, mut count) = (needs_old_rows(table), 0);
            for row in rows_to_change(session, table, scan, needs_values)? {
                let row = row?;
                let (key, old) = row.entry();
                remove(session, table, key, needs_values.then_some(old))?;
                count += 1;
            }
            Ok(count)
        })
    }

    /// The row with this primary key.
    pub fn get(&self, key: impl Serialize) -> Result<Option<Row>> {
        self.session.read(|session| {
            let table =
                if self.session.is_shared() { current(session, &self.table)? } else { &self.table };
            let mut encoder = Encoder::default();
            encoder.encode_key(table, &key)?;
            let get = |key: &[u8]| session.get(table.id, key);
            let Some((key, value)) = find(table, &encoder, get)? else { return Ok(None) };
            Row::new(table, key.as_deref().unwrap_or(&encoder.key), &value).map(Some)
        })
    }

    /// A view whose reads take `lock` on the rows that they find, and on the gaps that they pass
    /// over, at any isolation level. They see the newest commits. In a transaction from
    /// [`Database::write`](crate::Database::write) it needs no locks.
    pub fn locking(&mut self, lock: Lock) -> Table {
        let view = self.with(|session, table, _| Ok(locking(session, table, lock)));
        view.unwrap_or_else(|_| self.ended_view())
    }

    /// Awaits `lock` on the row with this primary key, so that the next read of it need not block.
    ///
    /// # Errors
    /// It fails on a deadlock or a conflict. It has no timeout; drop the future to give up.
    pub async fn lock_async(&mut self, key: impl Serialize, lock: Lock) -> Result<()> {
        let waiter = self.with(|session, table, encoder| {
            encoder.encode_key(table, &key)?;
            session.lock_waiter()
        })?;
        waiter.lock(self.table.id, Target::Key(self.encoder.key.clone().into()), lock).await
    }

    /// The table with the transaction's changes so far, for scans and batched gets. Its later changes
    /// do not show, so one may write while walking it. Its reads fail once those that it shows are
    /// rolled back, and once a transaction from [`Database::begin`](crate::Database::begin) has ended.
    pub fn view(&mut self) -> Table {
        let view =
            self.with(|session, table, _| Ok(Table::new(session.view(None), Arc::clone(table))));
        view.unwrap_or_else(|_| self.ended_view())
    }

    /// A view cannot fail to be made, so its reads report that the table or the transaction is gone.
    fn ended_view(&self) -> Table {
        Table::new(self.session.ended_version(), Arc::clone(&self.table))
    }
}

/// The rows of `scan`, locked. Each has its primary key, and its whole value if that is asked for.
fn rows_to_change(
    session: &mut Session,
    table: &Arc<TableDef>,
    scan: Scan<'_>,
    with_values: bool,
) -> Result<Rows> {
    if scan.has_empty_bound() {
        let name = &table.name;
        let message = format!(
            "a bound with no values matches every row of table {name:?}; leave it out if that is meant"
        );
        return Err(Error::invalid(message).in_table(name));
    }
    for name in scan.columns.unwrap_or_default() {
        table.column(name)?;
    }
    let scan = scan.with_columns((!with_values).then_some(&[])).in_any_order();
    locking(session, table, Lock::exclusive()).rows(&scan)
}

fn locking(session: &mut Session, table: &Arc<TableDef>, lock: Lock) -> Table {
    Table::locking(session.view(Some((lock, Some(Arc::clone(table))))), Arc::clone(table))
}

crate::opaque_debug!(TableMut<'_>);
