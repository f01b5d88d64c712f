//! Auto-increment values and hidden row ids.
//!
//! A counter is in memory, and starts from the largest value in its index. That would give a deleted
//! row's value out again, so a *floor* is stored before any value above the last floor leaves the
//! index. Inserts therefore write nothing extra, and share no lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fewsync::{Durability, ErrorKind, Snapshot, Transaction};
use fewsync_disk::sync::Mutex;

use crate::catalog::{COUNTERS_TREE, Catalog};
use crate::error::{Error, Result};
use crate::table::{IndexId, OpenTable};
use crate::{key, row};

pub(crate) struct Counter {
    /// Its key among the stored floors.
    name: Vec<u8>,
    /// The largest value that was given out or seen.
    last: AtomicU64,
    floor: AtomicU64,
    /// Held while the floor is stored.
    storing: Mutex<()>,
}

pub(crate) struct Counters {
    pub(crate) auto_increment: Counter,
    pub(crate) row_ids: Counter,
    is_loaded: Mutex<bool>,
}

/// The values that one statement asks for.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Interval {
    pub(crate) offset: u64,
    pub(crate) step: u64,
    pub(crate) count: u64,
    /// The largest value that the column holds.
    pub(crate) max: u64,
}

impl Counter {
    fn new(table: IndexId, kind: u8) -> Self {
        let name = [&table.0.to_be_bytes()[..], &[kind]].concat();
        Self { name, last: 0.into(), floor: 0.into(), storing: Mutex::new(()) }
    }

    pub(crate) fn peek(&self) -> u64 {
        self.last.load(Relaxed).saturating_add(1)
    }

    pub(crate) fn take_one(&self) -> u64 {
        self.last.fetch_add(1, Relaxed) + 1
    }

    /// Gives the first value. One above `max` reserves nothing, and the server refuses it.
    pub(crate) fn reserve(&self, Interval { offset, step, count, max }: Interval) -> u64 {
        let (step, mut first) = (step.max(1), 0);
        let advance = |last: u64| {
            let next = last.saturating_add(1);
            first = next.saturating_add((offset % step + step - next % step) % step);
            let end = first.saturating_add(count.saturating_sub(1).saturating_mul(step));
            Some(if first <= max { end.min(max) } else { last })
        };
        self.last.fetch_update(Relaxed, Relaxed, advance).expect("it always gives a value");
        first
    }

    pub(crate) fn observe(&self, value: u64) {
        if value > self.last.load(Relaxed) {
            self.last.fetch_max(value, Relaxed);
        }
    }

    /// Makes sure that no restart gives out `value` or less. The floor needs no sync of its own,
    /// because it comes earlier in the log than the commit that relies on it.
    pub(crate) fn keep(&self, catalog: &Catalog, value: u64) -> Result<()> {
        if value <= self.floor.load(Relaxed) {
            return Ok(());
        }
        let _storing = self.storing.lock();
        let floor = self.last.load(Relaxed).max(value);
        let stored = catalog.transact(Durability::Buffered, |txn| self.store(txn, floor));
        match stored {
            Ok(()) => {}
            // Deletes are how a full disk gets its room back, so they must not fail for this.
            Err(error) if error.is(ErrorKind::Full) => catalog.log_error(
                "a restart may give out deleted rows' auto-increment values again",
                &error,
            ),
            Err(error) => return Err(error),
        }
        self.floor.store(floor, Relaxed);
        Ok(())
    }

    pub(crate) fn store(&self, txn: &mut Transaction, floor: u64) -> Result<()> {
        Ok(txn.tree(COUNTERS_TREE)?.put(&self.name, floor.to_le_bytes())?)
    }

    /// Follows a commit that has stored `floor`, while nobody else uses the table.
    pub(crate) fn reset(&self, floor: u64) {
        self.last.store(floor, Relaxed);
        self.floor.store(floor, Relaxed);
    }

    fn load(&self, snapshot: &Snapshot, largest: u64) -> Result<()> {
        if let Some(stored) = snapshot.tree(COUNTERS_TREE)?.get(&self.name)? {
            let bytes = stored.try_into().map_err(|_| Error::malformed("a counter"))?;
            self.reset(u64::from_le_bytes(bytes));
        }
        self.observe(largest);
        Ok(())
    }
}

impl Counters {
    pub(crate) fn new(table: IndexId) -> Arc<Self> {
        Arc::new(Self {
            auto_increment: Counter::new(table, b'a'),
            row_ids: Counter::new(table, b'r'),
            is_loaded: Mutex::new(false),
        })
    }

    /// Comes before any other use. Only the first call does anything.
    pub(crate) fn load(&self, catalog: &Catalog, table: &OpenTable) -> Result<()> {
        let mut is_loaded = self.is_loaded.lock();
        if !*is_loaded {
            let snapshot = catalog.db.snapshot();
            self.auto_increment.load(&snapshot, largest_auto_increment(&snapshot, table)?)?;
            self.row_ids.load(&snapshot, largest_row_id(&snapshot, table)?)?;
            *is_loaded = true;
        }
        Ok(())
    }

    /// For a prepared transaction, whose rows a restart does not find in the indexes.
    pub(crate) fn keep_all(&self, catalog: &Catalog) -> Result<()> {
        self.auto_increment.keep(catalog, self.auto_increment.last.load(Relaxed))?;
        self.row_ids.keep(catalog, self.row_ids.last.load(Relaxed))
    }

    pub(crate) fn remove(&self, txn: &mut Transaction) -> Result<()> {
        let mut floors = txn.tree(COUNTERS_TREE)?;
        floors.delete(&self.auto_increment.name)?;
        Ok(floors.delete(&self.row_ids.name)?)
    }
}

pub(crate) fn largest_auto_increment(snapshot: &Snapshot, table: &OpenTable) -> Result<u64> {
    let Some(number) = table.schema.auto_increment else { return Ok(0) };
    let index = table.schema.index(number);
    let (part, mut entries) = (&index.parts[0], snapshot.tree(&table.tree(number).name)?.iter());
    let entry = if part.is_descending { entries.next() } else { entries.next_back() };
    let Some(entry) = entry.transpose()? else { return Ok(0) };
    let span = &key::split(&table.schema, index, entry.key())?[0];
    if span.is_null {
        return Ok(0);
    }
    let column = &table.schema.columns[part.column];
    let value = key::fixed_value(column, part, &entry.key()[span.range.clone()]);
    Ok(row::as_counter(column, Some(&value)))
}

fn largest_row_id(snapshot: &Snapshot, table: &OpenTable) -> Result<u64> {
    if !table.schema.has_hidden_key() {
        return Ok(0);
    }
    let last = snapshot.tree(&table.rows().name)?.iter().keys_only().next_back().transpose()?;
    let Some(entry) = last else { return Ok(0) };
    Ok(u64::from_be_bytes(entry.key().try_into().map_err(|_| Error::malformed("a row id"))?))
}
