//! `get`, `scan` and `delete`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{ArgGroup, Args};
use fewsync::{Column, ColumnType, Condition, Database, Row, Scan, Schema, Table, TableMut, Value};
use fewsync_import::{find_column, parse_condition};

use crate::grid::printable;
use crate::keys::{Order, find_index, split, whole_digits};
use crate::open::{Memory, Writing};
use crate::output::{self, Format, RowPrinter};
use crate::units::counted;
use crate::{Failure, Result};

/// Rows between looks at a transaction's size.
const DELETE_STRIDE: usize = 256;

/// The rows that show whether a text column holds numbers of different lengths.
const SAMPLED_ROWS: usize = 256;

#[derive(Args)]
pub struct Target {
    /// The database's directory
    pub db: PathBuf,
    /// The table
    pub table: String,
}

#[derive(Args)]
struct Selection {
    /// Only rows that pass this SQL condition, such as "price < 10 AND city LIKE 'New%'"; a null
    /// passes no comparison
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    condition: Option<String>,
    /// Begin at these values, for the first columns of the order, separated by commas; nulls sort
    /// first, or last in a descending column, so use --where to compare values
    #[arg(long, value_name = "VALUES", allow_hyphen_values = true)]
    from: Option<String>,
    /// End at these values, inclusive; nulls sort first and so pass this bound, but --where leaves
    /// them out
    #[arg(long, value_name = "VALUES", allow_hyphen_values = true)]
    to: Option<String>,
}

/// What the rows are selected for.
#[derive(Clone, Copy)]
enum Purpose {
    Read,
    Delete,
}

impl Selection {
    fn condition(&self, schema: &Schema, purpose: Purpose) -> Result<Option<Condition>> {
        let Some(expression) = &self.condition else { return Ok(None) };
        let (condition, numbered_text) = parse_condition(expression, schema)
            .map_err(|error| Failure::Usage(printable(&error.to_string())))?;
        match (numbered_text, purpose) {
            (None, _) => {}
            (Some(name), Purpose::Read) => output::tell(format_args!(
                "note: column {name:?} is text, so it is compared in the order of text, where 10 comes before 2; to compare numbers, load into a new table with --types"
            )),
            // After a delete, a note would come too late.
            (Some(name), Purpose::Delete) => {
                return Err(Failure::Usage(format!(
                    "column {name:?} is text, in whose order 10 comes before 2, so nothing was deleted; quote the number to compare it as text, or load into a new table with --types"
                )));
            }
        }
        Ok(Some(condition))
    }

    /// Narrows `scan`, which is ordered by `columns`.
    fn narrow<'a>(&self, scan: Scan<'a>, table: &Table, columns: &[String]) -> Result<Scan<'a>> {
        let scan = match self.condition(table.schema(), Purpose::Read)? {
            Some(condition) => scan.filter(condition),
            None => scan,
        };
        self.bound(scan, table, columns)
    }

    /// The rows, in the order of whichever index finds them most quickly.
    fn in_any_order(&self, table: &Table, purpose: Purpose) -> Result<Scan<'static>> {
        let scan = self.condition(table.schema(), purpose)?.map_or_else(Scan::all, Scan::matching);
        self.bound(scan, table, &table.schema().key)
    }

    fn bound<'a>(&self, mut scan: Scan<'a>, table: &Table, columns: &[String]) -> Result<Scan<'a>> {
        let order = Order::of(table.schema(), columns)?;
        let from = self.from.as_deref().map(|text| order.bound(text)).transpose()?;
        let to = self.to.as_deref().map(|text| order.bound(text)).transpose()?;
        for (place, column) in columns.iter().enumerate() {
            let [low, high] =
                [&from, &to].map(|bound| bound.as_ref().and_then(|values| values.get(place)));
            // The first column in which the bounds differ is the one that makes the range.
            if low != high {
                warn_of_text_order(table, column, [low, high])?;
                break;
            }
        }
        if let Some(from) = from {
            scan = scan.from(from);
        }
        if let Some(to) = to {
            scan = scan.to(to);
        }
        Ok(scan)
    }
}

/// Numbers in a text column sort as numbers only if they all have as many digits, as zip codes do.
fn warn_of_text_order(table: &Table, name: &str, bounds: [Option<&Value>; 2]) -> Result {
    let (place, column) = find_column(table.schema(), name)?;
    let lengths: Vec<_> = bounds.into_iter().flatten().filter_map(whole_digits).collect();
    if column.column_type != ColumnType::Text || lengths.is_empty() {
        return Ok(());
    }
    let mut differs = lengths.iter().any(|len| *len != lengths[0]);
    for end in [Scan::all(), Scan::all().reverse()] {
        // Damage outside the range must not fail the command; within it, the scan reports it.
        for row in table.scan(end.limit(SAMPLED_ROWS / 2))?.map_while(|row| row.ok()) {
            differs |= whole_digits(&row.values()?[place]).is_some_and(|len| len != lengths[0]);
        }
    }
    if differs {
        output::tell(format_args!(
            "note: column {name:?} is text, so the range is in the order of text, where 10 comes before 2; for a range of numbers, load into a new table with --types"
        ));
    }
    Ok(())
}

/// Print rows by primary key
#[derive(Args)]
#[command(after_help = "Example:\n  fewsync get places.db zipcodes 00501 10001")]
pub struct Get {
    #[command(flatten)]
    target: Target,
    /// Keys; the values of a composite key are separated by commas
    #[arg(value_name = "KEY", required = true, allow_negative_numbers = true)]
    keys: Vec<String>,
    /// How to print the rows; use xlsx for spreadsheets [default: table on a terminal, else csv]
    #[arg(long)]
    format: Option<Format>,
    #[command(flatten)]
    memory: Memory,
}

impl Get {
    pub fn run(self) -> Result {
        let table =
            self.memory.open_read_only(&self.target.db)?.snapshot().table(&self.target.table)?;
        let keys = Order::of(table.schema(), &table.schema().key)?.keys(&self.keys)?;
        let rows = table.get_many(keys.iter().map(|(_, values)| values))?;
        let mut printer = RowPrinter::new(self.format, &table.schema().columns)?;
        rows.iter().flatten().try_for_each(|row| printer.print(row))?;
        printer.finish()?;
        let missing = keys.iter().zip(&rows).filter(|(_, row)| row.is_none());
        let missing: Vec<_> = missing.map(|((text, _), _)| format!("{text:?}")).collect();
        if missing.is_empty() {
            return Ok(());
        }
        Err(Failure::Other(format!(
            "table {:?} has no row with the key {}",
            self.target.table,
            missing.join(" or ")
        )))
    }
}

/// Print rows in the order of the key or of an index
#[derive(Args)]
#[command(
    after_help = "Example:\n  fewsync scan places.db zipcodes --where \"state = 'NY'\" --columns zip_code,city --limit 10"
)]
pub struct ScanRows {
    #[command(flatten)]
    target: Target,
    /// Use the order of the index on these columns; COL:desc picks one that descends
    #[arg(long, value_name = "COLS")]
    index: Option<String>,
    #[command(flatten)]
    selection: Selection,
    /// Print only these columns, in this order
    #[arg(long, value_name = "COLS")]
    columns: Option<String>,
    /// Print the same rows, last first
    #[arg(long)]
    reverse: bool,
    /// Pass over this many rows first
    #[arg(long, value_name = "N")]
    offset: Option<usize>,
    /// Stop after this many rows
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Print the number of rows, and not the rows
    #[arg(long, conflicts_with_all = ["columns", "format"])]
    count: bool,
    /// How to print the rows; use xlsx for spreadsheets [default: table on a terminal, else csv]
    #[arg(long)]
    format: Option<Format>,
    #[command(flatten)]
    memory: Memory,
}

impl ScanRows {
    pub fn run(self) -> Result {
        let table =
            self.memory.open_read_only(&self.target.db)?.snapshot().table(&self.target.table)?;
        let schema = table.schema();
        let mut scan =
            match self.index.as_deref().map(|text| find_index(schema, text)).transpose()? {
                Some(index) => {
                    self.selection.narrow(Scan::index(&index.name), &table, &index.columns)?
                }
                None if self.count => self.selection.in_any_order(&table, Purpose::Read)?,
                None => self.selection.narrow(Scan::all(), &table, &schema.key)?,
            };
        if self.reverse {
            scan = scan.reverse();
        }
        scan = scan.offset(self.offset.unwrap_or(0));
        if let Some(limit) = self.limit {
            scan = scan.limit(limit);
        }
        if self.count {
            return Ok(writeln!(io::stdout(), "{}", table.count_rows(scan)?)?);
        }
        let columns = self.columns(schema)?;
        let names: Vec<_> = columns.iter().map(|column| &*column.name).collect();
        let mut rows =
            table.scan(if self.columns.is_some() { scan.columns(&names) } else { scan })?;
        let mut printer = RowPrinter::new(self.format, &columns)?;
        let printed = rows.try_for_each(|row| printer.print(&row?));
        if printed.is_ok() { printer.finish() } else { printed.and(printer.abandon()) }
    }

    /// The columns to print.
    fn columns(&self, schema: &Schema) -> Result<Vec<Column>> {
        let Some(list) = &self.columns else { return Ok(schema.columns.clone()) };
        let mut columns = Vec::new();
        for name in split(list) {
            let found = find_column(schema, &name);
            let (_, column) =
                found.map_err(|error| Failure::Usage(format!("--columns: {error}")))?;
            if columns.contains(column) {
                return Err(Failure::Usage(format!("--columns names {:?} twice", column.name)));
            }
            columns.push(column.clone());
        }
        Ok(columns)
    }
}

/// Delete rows and their index entries, by key, by a condition or by a range of keys
#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true).multiple(true).args(["keys", "condition", "from", "to"])))]
#[command(
    override_usage = "fewsync delete [OPTIONS] <DB> <TABLE> <KEY...|--where <EXPR>|--from <VALUES>|--to <VALUES>>",
    after_help = "Examples:\n  fewsync delete places.db zipcodes 00501\n  fewsync delete places.db zipcodes --where \"state IN ('MA', 'NY')\""
)]
pub struct Delete {
    #[command(flatten)]
    target: Target,
    /// Keys; the values of a composite key are separated by commas
    #[arg(value_name = "KEY", allow_negative_numbers = true, conflicts_with_all = ["condition", "from", "to"])]
    keys: Vec<String>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    writing: Writing,
}

/// Deletes a few rows. It gives their number, and whether more are left.
type Stride<'a> = dyn FnMut(&mut TableMut<'_>) -> fewsync::Result<(u64, bool)> + 'a;

impl Delete {
    pub fn run(self) -> Result {
        let db = self.writing.options().create(false).open(&self.target.db)?;
        let schema = db.snapshot().table(&self.target.table)?.schema().clone();
        let deleted = match self.keys.is_empty() {
            true => self.delete_selection(&db)?,
            false => self.delete_keys(&db, &schema)?,
        };
        db.close()?;
        Ok(writeln!(io::stdout(), "deleted {}", counted(deleted, "row", "rows"))?)
    }

    fn delete_keys(&self, db: &Database, schema: &Schema) -> Result<u64> {
        let (mut txn, mut deleted) = (db.write()?, 0);
        for (text, values) in Order::of(schema, &schema.key)?.keys(&self.keys)? {
            if txn.table(&self.target.table)?.delete(values)? {
                deleted += 1;
            } else {
                output::tell(format_args!("warning: there is no row with the key {text:?}"));
            }
        }
        txn.commit()?;
        Ok(deleted)
    }

    fn delete_selection(&self, db: &Database) -> Result<u64> {
        let before = db.snapshot().table(&self.target.table)?;
        let scan = self.selection.in_any_order(&before, Purpose::Delete)?;
        if self.selection.condition.is_none() {
            // A snapshot would keep the space of the deleted rows until the end.
            drop(before);
            return self.in_batches(db, &mut |table| {
                let count = table.delete_rows(scan.clone().limit(DELETE_STRIDE))?;
                Ok((count, table.view().scan(scan.clone().limit(1))?.next().is_some()))
            });
        }
        // One scan finds every key. A new scan for each stride would read the rows that fail the
        // condition again and again.
        let key: Vec<_> = before.schema().key.iter().map(String::as_str).collect();
        let mut keys = before.scan(scan.columns(&key))?.peekable();
        self.in_batches(db, &mut |table| {
            let mut count = 0;
            for row in keys.by_ref().take(DELETE_STRIDE) {
                count += u64::from(table.delete(key_of(&row?)?)?);
            }
            Ok((count, keys.peek().is_some()))
        })
    }

    fn in_batches(&self, db: &Database, stride: &mut Stride<'_>) -> Result<u64> {
        let mut deleted = 0;
        loop {
            let (count, more) = self.delete_batch(db, stride).map_err(|error| {
                Failure::Other(format!(
                    "{error} ({} deleted before that)",
                    counted(deleted, "row was", "rows were")
                ))
            })?;
            if more && deleted == 0 {
                output::tell(format_args!(
                    "note: the range is too large for one transaction, and goes in batches of whole rows"
                ));
            }
            deleted += count;
            if !more {
                return Ok(deleted);
            }
        }
    }

    /// Gives the rows that one transaction deleted, and whether more are left.
    fn delete_batch(&self, db: &Database, stride: &mut Stride<'_>) -> fewsync::Result<(u64, bool)> {
        let (mut txn, mut count, mut more) = (db.write()?, 0, true);
        while more && txn.memory_bytes() < self.writing.memory.batch_bytes() {
            let deleted;
            (deleted, more) = stride(&mut txn.table(&self.target.table)?)?;
            count += deleted;
        }
        txn.commit().map(|()| (count, more))
    }
}

/// For a row that has only the columns of its key. A hidden key is no column.
fn key_of(row: &Row) -> fewsync::Result<Vec<Value>> {
    row.auto_key().map_or_else(|| row.values(), |key| Ok(vec![key.into()]))
}
