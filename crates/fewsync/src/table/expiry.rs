//! Deletes the rows whose time has passed.
//!
//! It finds them in a snapshot, and deletes them in small transactions of the usual kind. Those
//! never wait for a lock: a row that a writer holds is left for the next round.

use std::sync::Arc;
use std::time::Duration;

use fewsync_log::Durability;

use super::filter::Filter;
use super::writer::remove;
use super::{Condition, Scan, Table};
use crate::catalog::TableDef;
use crate::txn::{Session, Transactions};
use crate::version::Expect;
use crate::{ErrorKind, Result, Timestamp};

/// A transaction deletes at most this much.
const BATCH_ROWS: usize = 1000;
const BATCH_BYTES: usize = 4 << 20;

/// How long it waits for a transaction that has the database to itself. A close waits as long.
const PATIENCE: Duration = Duration::from_millis(100);

/// Starts the thread that deletes expired rows, unless it runs or the database has no threads.
pub(crate) fn start(shared: &Arc<Transactions>) -> Result<()> {
    shared.expiry.start(shared, step)
}

pub(crate) fn start_if_needed(shared: &Arc<Transactions>) -> Result<()> {
    let is_needed = shared.engine.newest().catalog.expiring_tables().next().is_some();
    if is_needed { start(shared) } else { Ok(()) }
}

/// Deletes some expired rows of each table, and says whether it deleted any.
pub(crate) fn step(shared: &Arc<Transactions>) -> bool {
    let (catalog, mut has_deleted) = (Arc::clone(&shared.engine.newest().catalog), false);
    for table in
        catalog.expiring_tables().filter(|_| shared.engine.pipeline.check_writable().is_ok())
    {
        let deleted = match expire(shared, &table.name) {
            Err(error) if error.is_retryable() => Ok(false),
            deleted => deleted.map_err(|error| error.within("rows could not expire")),
        };
        // One table's damage must not keep the others' rows.
        has_deleted |= shared.engine.report(deleted) == Some(true);
    }
    has_deleted
}

fn expire(shared: &Arc<Transactions>, name: &str) -> Result<bool> {
    let pin = shared.engine.newest();
    let Ok(table) = pin.catalog.table(name).cloned() else { return Ok(false) };
    let Some(column) = table.expiry_column()? else { return Ok(false) };
    let is_due = Condition::le(table.column_name(column), Timestamp::now());
    let filter = Filter::new(&table, &is_due)?;
    let index = table.indexes.iter().find(|it| it.columns[0] == column && table.key[0] != column);
    let scan = index.map_or(Scan::all(), |index| Scan::index(&index.name)).filter(is_due);
    let mut due = Table::new(pin, Arc::clone(&table)).scan(scan.columns(&[]))?.peekable();
    if due.peek().is_none() {
        return Ok(false);
    }

    let mut txn = shared.begin_within(PATIENCE)?;
    txn.set_lock_timeout(Duration::ZERO);
    txn.durability = Durability::Buffered;
    match txn.table(name) {
        Ok(locked) if Arc::ptr_eq(&locked, &table) => {}
        Err(error) if error.is_retryable() => return Err(error),
        // The table has been altered or dropped since the snapshot.
        _ => return Ok(false),
    }
    let (mut count, mut stuck) = (0, None);
    for row in due {
        match delete_if_due(&mut txn, &table, &filter, &row?.primary_key()?) {
            Err(error) if error.kind() == ErrorKind::LockTimeout => {}
            // The database has a cap on the size of a transaction.
            Err(error) if error.kind() == ErrorKind::Limit && count > 0 => break,
            // A row that cannot be deleted must not keep those after it.
            Err(error) if matches!(error.kind(), ErrorKind::Limit | ErrorKind::Damaged) => {
                stuck.get_or_insert(error.within("a row could not expire"));
            }
            deleted => count += usize::from(deleted?),
        }
        if count == BATCH_ROWS || txn.memory_bytes() >= BATCH_BYTES {
            break;
        }
    }
    shared.engine.report(stuck.map_or(Ok(()), Err));
    txn.commit().map(|()| count > 0)
}

/// A writer may have given the row more time since the snapshot.
fn delete_if_due(txn: &mut Session, table: &TableDef, is_due: &Filter, key: &[u8]) -> Result<bool> {
    let Some(value) = txn.get_to_change(table.id, key, Expect::Present)? else { return Ok(false) };
    let mut fields = table.null_fields();
    table.split_row(key, &value, &mut fields)?;
    if !is_due.passes(table, &fields, &mut Vec::new()) {
        return Ok(false);
    }
    remove(txn, table, key, Some(&value)).map(|()| true)
}
