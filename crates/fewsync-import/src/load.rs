//! Moves records into a table, a transaction at a time.

use std::num::NonZeroU64;

use fewsync::{ColumnType, Compression, Database, ErrorKind, TableMut, Value};

use crate::advice::types_flag;
use crate::error::shown;
use crate::infer::Guess;
use crate::names::{fold, unnamed};
use crate::plan::{Plan, find_column};
use crate::record::{Form, Record};
use crate::text::{self, Leeway};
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
    /// Plain indexes that the table must have, by their columns. `COL:desc` descends.
    pub indexes: Vec<Vec<String>>,
    /// Unique indexes, likewise.
    pub unique: Vec<Vec<String>>,
    /// Types to use in place of guessing. They may also name columns that first have values
    /// after the part of the input that was examined.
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
    for (name, _) in &options.types {
        source.widen_to(name);
    }
    let mut plan = Plan::new(&source, existing, options)?;
    for ((name, guess), column) in source.columns.iter().zip(&plan.targets) {
        if plan.leeway[*column] == Leeway::Guessed
            && let Some(doubt) = guess.doubt(name)
        {
            observer(Event::Notice(&doubt));
        }
    }
    if !plan.new_indexes.is_empty() {
        db.create_indexes(table, std::mem::take(&mut plan.new_indexes))?;
    }
    let row = vec![Value::Null; plan.schema.columns.len()];
    let mut loader = Loader {
        has_created: plan.is_new,
        source,
        plan,
        options,
        record: Record::default(),
        row,
        summary: Summary::default(),
    };
    let loaded = loader.run(db, table, observer);
    for notice in loader.last_notices(loaded.is_ok()) {
        observer(Event::Notice(&notice));
    }
    loaded.map(|()| loader.summary)
}

struct Loader<'a> {
    source: Source,
    plan: Plan,
    /// Whether the table is this load's own.
    has_created: bool,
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

    /// What only reading the records could show.
    fn last_notices(&self, is_complete: bool) -> Vec<String> {
        let mut notices = self.source.records.notices();
        notices.extend(self.source.charset.notice());
        if !is_complete {
            return notices;
        }
        let first = self.record.cells.first().map(|cell| fold(&cell.text));
        if matches!(first.as_deref(), Some("total" | "grand total")) {
            let line = self.record.line;
            notices.push(format!("line {line} looks like a total, and was loaded as a row"));
        }
        for (number, column) in self.plan.schema.columns.iter().enumerate() {
            if self.has_created && !self.plan.targets.contains(&number) {
                let name = shown(&column.name);
                notices.push(format!(
                    "no object has the key {name}, which --types names, so its column is all null"
                ));
            }
        }
        notices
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
            self.record.mark_nulls(&self.source.options.nulls);
            self.convert()?;
            self.write(table)?;
        }
        Ok((read, true))
    }

    fn convert(&mut self) -> Result<()> {
        let width = self.plan.targets.len();
        if self.source.is_json {
            for (place, key) in self.source.records.keys().iter().enumerate().skip(width) {
                let found = find_column(&self.plan.schema, key);
                match found.ok().filter(|(column, _)| !self.plan.targets.contains(column)) {
                    Some((column, _)) => self.plan.add_target(column, key)?,
                    None => return Err(self.unknown_column(key, place)),
                }
            }
        } else if self.record.cells.len() < width || self.record.used() > width {
            return Err(self.wrong_width());
        }
        for (value, column) in self.row.iter_mut().zip(&self.plan.schema.columns) {
            *value = column.default.clone().unwrap_or_default();
        }
        for (place, (cell, &column)) in self.record.cells.iter().zip(&self.plan.targets).enumerate()
        {
            let fewsync::Column { column_type, nullable, .. } = self.plan.schema.columns[column];
            let value =
                cell.value(column_type, self.plan.leeway[column], self.source.options.decimal_mark);
            let value = value.ok_or_else(|| self.misfit(place))?;
            // An empty field leaves a column that cannot be null its default.
            if (nullable && cell.form != Form::Absent) || value != Value::Null {
                self.row[column] = value;
            } else if column_type == ColumnType::Json && self.source.is_json && cell.is_json_null()
            {
                self.row[column] = Value::Json("null".into());
            }
        }
        Ok(())
    }

    fn where_to_load(&self) -> &'static str {
        if self.plan.is_new { "again" } else { "into a new table" }
    }

    /// For a cell whose column did not show in the part of the input that was examined.
    fn unknown_column(&self, name: &str, place: usize) -> Error {
        let mut guess = Guess::default();
        guess.observe(
            &self.record.cells[place],
            self.record.line,
            self.source.options.decimal_mark,
        );
        let message = format!(
            "the table has no column {}; load {} with {}",
            shown(name),
            self.where_to_load(),
            types_flag(name, guess.column_type())
        );
        Error::at(self.record.line, message)
    }

    fn wrong_width(&self) -> Error {
        let (record, width) = (&self.record, self.plan.targets.len());
        let count = record.used().max(record.cells.len().min(width));
        if count > width && count <= self.source.fields {
            return self.unknown_column(&unnamed(count - 1), count - 1);
        }
        let no_header = self.source.options.no_header;
        let mut message = format!(
            "the row that begins {} has {count} {}, and {} {width}; ",
            shown(record.first_text()),
            if count == 1 { "field" } else { "fields" },
            if no_header { "the table has" } else { "the header has" }
        );
        message += if count < width {
            "add the missing fields, or remove the line if it is no row"
        } else {
            "quote a field that holds the separator, or give every line as many fields"
        };
        // Only a line above the first row can be mistaken for the header.
        if self.summary == Summary::default() && (count > width) != no_header {
            let (what, skipped) = if no_header {
                ("is no row", record.last_line)
            } else {
                ("is the header", record.line - 1)
            };
            message += &format!("; if this line {what}, use --skip-lines {skipped}");
            if count == width + 1 && !self.source.options.row_names {
                message += "; if each row begins with a name that has no heading, use --row-names";
            }
        }
        Error::at(record.line, message)
    }

    fn misfit(&self, place: usize) -> Error {
        let (cell, column) = (&self.record.cells[place], self.plan.targets[place]);
        let fewsync::Column { name, column_type, .. } = &self.plan.schema.columns[column];
        let mark = self.source.options.decimal_mark;
        let mut remedies = Vec::new();
        if cell.value(*column_type, Leeway::Declared, mark).is_some() {
            remedies.push(types_flag(name, *column_type));
        } else {
            let guess =
                self.source.columns.get(place).map(|(_, guess)| guess.clone()).unwrap_or_default();
            remedies = guess.advice.for_misfit(cell, name, *column_type, mark);
        }
        remedies.push(types_flag(name, ColumnType::Text));
        let message = format!(
            "column {}: {}; load {} with {}",
            shown(name),
            text::misfit(&cell.text, *column_type),
            self.where_to_load(),
            remedies.join(" or ")
        );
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
