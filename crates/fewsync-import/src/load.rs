//! Moves records into a table, a transaction at a time.

use std::num::NonZeroU64;

use fewsync::{ColumnType, Compression, Database, ErrorKind, TableMut, Value};

use crate::error::shown;
use crate::plan::{Plan, fold};
use crate::record::{Cell, Form, Record};
use crate::text::Leeway;
use crate::{Error, Result, Source};

/// Rows between looks at a transaction's size, unless they are large.
const STRIDE_ROWS: u64 = 64;
const STRIDE_BYTES: usize = 64 << 10;

/// What to do with a row whose primary key, or values in a unique index, another row has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnDuplicate {
    /// Stop.
    #[default]
    Error,
    /// Keep the old row.
    Skip,
    /// Keep the new row.
    Replace,
}

/// The table's shape and the commits' size. Column names match whatever their case and padding.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LoadOptions {
    /// The primary key of a new table. With no columns, rows get a hidden ascending key.
    pub key: Vec<String>,
    /// Plain indexes that the table must have, by their columns.
    pub indexes: Vec<Vec<String>>,
    /// Unique indexes, likewise.
    pub unique: Vec<Vec<String>>,
    /// Types to use in place of guessing.
    pub types: Vec<(String, ColumnType)>,
    /// How the table is to be stored from now on, if not as it is.
    pub compression: Option<Compression>,
    /// The input rows in each commit.
    pub batch_rows: Option<NonZeroU64>,
    /// Without `batch_rows`, the memory at which a transaction is committed.
    pub batch_bytes: usize,
    /// What to do with duplicates.
    pub on_duplicate: OnDuplicate,
}

impl Default for LoadOptions {
    fn default() -> Self {
        let (key, indexes, unique, types) = Default::default();
        Self {
            key,
            indexes,
            unique,
            types,
            compression: None,
            batch_rows: None,
            batch_bytes: 4 << 20,
            on_duplicate: OnDuplicate::Error,
        }
    }
}

/// What has been committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Rows that were written.
    pub rows: u64,
    /// Duplicates that were left out.
    pub skipped: u64,
}

/// What a load tells its caller as it goes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A guess that the user may want to know of.
    Notice(&'a str),
    /// A commit has returned. The totals are for the whole load so far.
    Committed(Summary),
}

/// Loads `source` into `table`, which is created with the first commit if it does not exist.
///
/// After an error the table holds the rows of the last [`Event::Committed`], and no later ones.
pub fn load(
    db: &Database,
    table: &str,
    mut source: Source,
    options: &LoadOptions,
    observer: &mut dyn FnMut(Event<'_>),
) -> Result<Summary> {
    let existing = match db.snapshot().table(table) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        found => Some(found?.schema().clone()),
    };
    std::mem::take(&mut source.notices).iter().for_each(|notice| observer(Event::Notice(notice)));
    let mut plan = Plan::new(&source, existing, options)?;
    for ((name, guess), leeway) in source.columns.iter().zip(&plan.leeway) {
        guess
            .doubt(name)
            .filter(|_| *leeway == Leeway::Guessed)
            .inspect(|doubt| observer(Event::Notice(doubt)));
    }
    if !plan.new_indexes.is_empty() {
        db.create_indexes(table, std::mem::take(&mut plan.new_indexes))?;
    }
    let row = vec![Value::Null; plan.schema.columns.len()];
    let mut loader = Loader {
        source,
        plan,
        options,
        record: Record::default(),
        row,
        summary: Summary::default(),
    };
    let loaded = loader.run(db, table, observer);
    if loader.source.records.is_legacy() {
        observer(Event::Notice("the text is not UTF-8, and was read as Windows-1252"));
    }
    if loaded.is_ok()
        && loader
            .record
            .cells
            .first()
            .is_some_and(|cell| ["total", "grand total"].contains(&&*fold(&cell.text)))
    {
        let line = loader.record.line;
        observer(Event::Notice(&format!(
            "line {line} looks like a total, and was loaded as a row"
        )));
    }
    loaded.map(|()| loader.summary)
}

struct Loader<'a> {
    source: Source,
    plan: Plan,
    options: &'a LoadOptions,
    record: Record,
    row: Vec<Value>,
    summary: Summary,
}

impl Loader<'_> {
    fn run(
        &mut self,
        db: &Database,
        table: &str,
        observer: &mut dyn FnMut(Event<'_>),
    ) -> Result<()> {
        let mut more = true;
        while more {
            let (mut txn, before) = (db.write()?, self.summary);
            if !txn.contains(table) {
                txn.create_table(table, self.plan.schema.clone())?;
            }
            if let Some(wanted) = self.options.compression
                && std::mem::replace(&mut self.plan.schema.compression, wanted) != wanted
            {
                txn.set_compression(table, wanted)?;
            }
            let mut left = self.options.batch_rows.map_or(u64::MAX, NonZeroU64::get);
            while more
                && left > 0
                && (self.options.batch_rows.is_some()
                    || txn.memory_bytes() <= self.options.batch_bytes)
            {
                let stride = left.min(STRIDE_ROWS);
                let read;
                (read, more) = self.write_some(&mut txn.table(table)?, stride)?;
                left -= read;
            }
            txn.commit()?;
            self.plan.is_new = false;
            if self.summary != before {
                observer(Event::Committed(self.summary));
            }
        }
        Ok(())
    }

    /// Gives the number of records that it read, and whether there may be more.
    fn write_some(&mut self, table: &mut TableMut<'_>, most: u64) -> Result<(u64, bool)> {
        let (mut read, mut bytes) = (0, 0);
        while read < most && bytes < STRIDE_BYTES {
            if !self.source.records.next(&mut self.record)? {
                return Ok((read, false));
            }
            read += 1;
            bytes += self.record.cells.iter().map(|cell| cell.text.len()).sum::<usize>();
            self.convert()?;
            self.write(table)?;
        }
        Ok((read, true))
    }

    fn convert(&mut self) -> Result<()> {
        let (line, cells, width) =
            (self.record.line, self.record.cells.len(), self.plan.targets.len());
        if self.source.is_json {
            for key in self.source.records.keys().iter().skip(width) {
                self.plan.add_target(key).map_err(|_| {
                    let remedy =
                        "give that key, even as null, in the first line, and load into a new table";
                    Error::at(line, format!("the table has no column {}; {remedy}", shown(key)))
                })?;
            }
        } else if cells < width || self.record.used() > width {
            let (first, count) =
                (shown(&self.record.cells[0].text), self.record.used().max(cells.min(width)));
            let remedy = "mend the line or its quoting, or set --separator or --skip-lines";
            return Err(Error::at(
                line,
                format!(
                    "the row that begins {first} has {count} fields, and the header has {width}; {remedy}"
                ),
            ));
        }
        for (value, column) in self.row.iter_mut().zip(&self.plan.schema.columns) {
            *value = column.default.clone().unwrap_or_default();
        }
        for (cell, &column) in self.record.cells.iter().zip(&self.plan.targets) {
            let fewsync::Column { column_type, nullable, .. } = self.plan.schema.columns[column];
            let value = cell.value(column_type, self.plan.leeway[column]);
            let value = value.ok_or_else(|| self.misfit(cell, column))?;
            // An empty field leaves a column that cannot be null its default.
            if (nullable && cell.form != Form::Absent) || value != Value::Null {
                self.row[column] = value;
            }
        }
        Ok(())
    }

    fn misfit(&self, cell: &Cell, column: usize) -> Error {
        let fewsync::Column { name, column_type, .. } = &self.plan.schema.columns[column];
        let is_float = *column_type == ColumnType::Integer
            && cell.value(ColumnType::Float, Leeway::Guessed).is_some();
        let wider = if is_float { ColumnType::Float } else { ColumnType::Text };
        let (bare, place) =
            (name.escape_debug(), if self.plan.is_new { "again" } else { "into a new table" });
        let mut message = format!(
            "column {}: {} does not fit the type {column_type}; load {place} with --types {bare}={wider}",
            shown(name),
            shown(&cell.text)
        );
        if cell.value(*column_type, Leeway::Declared).is_some() {
            message += &format!(", or convert it with --types {bare}={column_type}");
        }
        Error::at(self.record.line, message)
    }

    fn write(&mut self, table: &mut TableMut<'_>) -> Result<()> {
        let on_duplicate = self.options.on_duplicate;
        let written = if on_duplicate == OnDuplicate::Replace {
            table.replace(&self.row)
        } else {
            table.insert(&self.row)
        };
        let line = self.record.line;
        match written.map_err(|error| (error.kind(), error)) {
            Ok(_) => self.summary.rows += 1,
            Err((ErrorKind::Duplicate, _)) if on_duplicate == OnDuplicate::Skip => {
                self.summary.skipped += 1
            }
            Err((ErrorKind::Duplicate, error)) => {
                return Err(Error::at(
                    line,
                    format!("{error}; --on-duplicate skip or replace goes on"),
                ));
            }
            Err((ErrorKind::Invalid | ErrorKind::Limit, error)) => {
                return Err(Error::at(line, error.to_string()));
            }
            Err((_, error)) => return Err(error.into()),
        }
        Ok(())
    }
}
