//! Carries a scan out.

use std::sync::Arc;

use smallvec::SmallVec;

use super::filter::Filter;
use super::plan::{Plan, Planner};
use super::row::{RowIter, Shape};
use super::{Row, Scan};
use crate::catalog::TableDef;
use crate::lsm::run::Content;
use crate::range::{Direction, KeyRange};
use crate::version::{Batch, BatchCursor, PinnedVersion};
use crate::{Error, ErrorKind, Result};

/// How many rows an index scan fetches at a time, unless fewer fill a batch.
const FETCHED_ROWS: usize = 32;

/// The rows of a scan. It is owned and `Send`. It ends after an error.
pub struct Rows {
    source: BatchCursor,
    /// The ranges that come after the source's, the next one last.
    later: SmallVec<[KeyRange; 1]>,
    direction: Direction,
    shape: Shape,
    fetch: Option<Fetch>,
    selection: Option<Box<Selection>>,
    ready: RowIter,
    is_over: bool,
}

/// Index entries whose rows are still to be read.
struct Fetch {
    index: usize,
    entries: Batch,
    done: usize,
    rows_at_once: usize,
}

/// Picks among the rows that are read, for a scan with a condition or an offset.
struct Selection {
    filter: Option<Filter>,
    to_skip: usize,
    to_give: usize,
}

#[cold]
pub(super) fn in_scan(error: Error, table: &TableDef, index: Option<&str>) -> Error {
    match index {
        Some(index) => error.in_table(&table.name).in_index(index),
        None => error.in_table(&table.name),
    }
}

impl Rows {
    /// If it `locks_rows`, each row is read even where an index has its columns, since the lock is on the row.
    pub(super) fn open(
        pin: &Arc<PinnedVersion>,
        table: &Arc<TableDef>,
        scan: &Scan<'_>,
        locks_rows: bool,
    ) -> Result<Self> {
        let filter = scan.condition.as_ref().map(|it| Filter::new(table, it)).transpose()?;
        let planner = Planner { pin, table, scan, filter: filter.as_ref() };
        let Plan { index, tree, mut ranges, .. } = planner.plan()?;
        let columns = match scan.columns {
            Some(names) => names.iter().map(|name| table.column(name)).collect::<Result<_>>()?,
            None => Shape::whole(table).columns,
        };
        let mut tested = SmallVec::<[usize; 8]>::new();
        if let Some(filter) = &filter {
            filter.add_columns_to(&mut tested);
        }
        let is_in_key = |column: &usize| table.key.contains(column);
        let indexed = index.map_or(&[][..], |index| &table.indexes[index].columns);
        let is_given = |it: &usize| {
            is_in_key(it) || indexed.contains(it) && table.types[*it].keeps_form_in_key()
        };
        let covers = !locks_rows
            && columns.iter().all(is_given)
            && tested.iter().all(|column| is_in_key(column) || indexed.contains(column));
        let mut shape = Shape::new(table, index.filter(|_| covers), columns);
        shape.keys_only &= covers || tested.iter().all(is_in_key);

        let direction = scan.direction();
        if direction == Direction::Forward {
            ranges.reverse();
        }
        let first = ranges.pop().unwrap_or(KeyRange { start: Vec::new(), end: Some(Vec::new()) });
        let limit =
            scan.limit.filter(|_| filter.is_none()).map(|it| it.saturating_add(scan.offset));
        let selection = (filter.is_some() || scan.offset > 0).then(|| {
            let to_give = scan.limit.unwrap_or(usize::MAX);
            Box::new(Selection { filter, to_skip: scan.offset, to_give })
        });
        Ok(Self {
            source: BatchCursor::new(Arc::clone(pin), tree, first, limit)
                .keys_only(shape.keys_only),
            later: ranges,
            direction,
            shape,
            fetch: index.filter(|_| !covers).map(|index| Fetch {
                index,
                entries: Batch::default(),
                done: 0,
                rows_at_once: FETCHED_ROWS,
            }),
            selection,
            ready: RowIter::default(),
            is_over: scan.limit == Some(0),
        })
    }

    fn refill(&mut self) -> Result<Option<RowIter>> {
        let batch = match self.fetch {
            Some(_) => self.fetch_rows()?,
            None => self.next_entries()?.map(|batch| self.ascending(batch)).transpose()?,
        };
        let Some(mut batch) = batch else { return Ok(None) };
        if let Some(selection) = &mut self.selection {
            batch = selection.pick(&self.shape, &batch)?;
            self.is_over = selection.to_give == 0;
        }
        Ok(Some(self.shape.rows(batch)))
    }

    #[inline]
    fn next_entries(&mut self) -> Result<Option<Batch>> {
        loop {
            let batch = self.source.next_batch(self.direction)?;
            let Some(range) = batch.is_none().then(|| self.later.pop()).flatten() else {
                return Ok(batch);
            };
            self.source.go_on_in(range);
        }
    }

    /// The entries in a form that a row can borrow from.
    #[inline]
    fn ascending(&self, entries: Batch) -> Result<Batch> {
        let index = self.shape.index.map(|index| &self.shape.table.indexes[index]);
        let Some(index) = index.filter(|index| index.descending != 0) else { return Ok(entries) };
        let mut batch = Batch::with_capacity(entries.len());
        for (entry, _) in entries.entries() {
            batch.push(&index.ascending(entry), Content::Inline(&[]))?;
        }
        Ok(batch)
    }

    fn fetch_rows(&mut self) -> Result<Option<Batch>> {
        let is_used_up = self.fetch.as_ref().is_some_and(|it| it.done == it.entries.len());
        let entries = if is_used_up { self.next_entries()? } else { None };
        let Some(fetch) = &mut self.fetch else { return Ok(None) };
        match entries {
            Some(entries) => (fetch.entries, fetch.done) = (entries, 0),
            None if is_used_up => return Ok(None),
            None => {}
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
        Ok(Some(batch))
    }

    #[cold]
    fn fail(&mut self, error: Error) -> Error {
        self.is_over = true;
        let table = &self.shape.table;
        let index = self.fetch.as_ref().map(|fetch| fetch.index).or(self.shape.index);
        in_scan(error, table, index.map(|index| &*table.indexes[index].name))
    }
}

impl Selection {
    fn pick(&mut self, shape: &Shape, read: &Batch) -> Result<Batch> {
        let (mut picked, mut scratch) = (Batch::default(), Vec::new());
        for (key, value) in read.entries() {
            if let Some(filter) = &self.filter
                && !filter.passes(&shape.table, &shape.fields(key, value)?, &mut scratch)
            {
                continue;
            }
            if self.to_skip > 0 {
                self.to_skip -= 1;
            } else if self.to_give > 0 {
                self.to_give -= 1;
                picked.push(key, Content::Inline(value))?;
            }
        }
        Ok(picked)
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
            if self.is_over {
                return None;
            }
            match self.refill().transpose()? {
                Ok(ready) => self.ready = ready,
                Err(error) => return Some(Err(self.fail(error))),
            }
        }
    }
}

crate::opaque_debug!(Rows);
