//! `get`, `scan` and `delete`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{ArgGroup, Args};
use fewsync::{ColumnType, Database, Scan, Schema, Table, Value};
use fewsync_import::find_column;

use crate::keys::{Order, find_index, whole_digits};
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
struct Bounds {
    /// Begin at these values, for the first columns of the order, separated by commas
    #[arg(long, value_name = "VALUES", allow_hyphen_values = true)]
    from: Option<String>,
    /// End at these values, inclusive
    #[arg(long, value_name = "VALUES", allow_hyphen_values = true)]
    to: Option<String>,
}

impl Bounds {
    fn narrow<'a>(
        &self,
        mut scan: Scan<'a>,
        table: &Table,
        columns: &[String],
    ) -> Result<Scan<'a>> {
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
    after_help = "Example:\n  fewsync scan places.db zipcodes --index state,city --from NY --to NY --limit 10"
)]
pub struct ScanRows {
    #[command(flatten)]
    target: Target,
    /// Use the order of the index on these columns
    #[arg(long, value_name = "COLS")]
    index: Option<String>,
    #[command(flatten)]
    bounds: Bounds,
    /// Print the same rows, last first
    #[arg(long)]
    reverse: bool,
    /// Stop after this many rows
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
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
                    self.bounds.narrow(Scan::index(&index.name), &table, &index.columns)?
                }
                None => self.bounds.narrow(Scan::all(), &table, &schema.key)?,
            };
        if self.reverse {
            scan = scan.reverse();
        }
        let mut printer = RowPrinter::new(self.format, &schema.columns)?;
        let printed = table
            .scan(scan.limit(self.limit.unwrap_or(usize::MAX)))?
            .try_for_each(|row| printer.print(&row?));
        if printed.is_ok() { printer.finish() } else { printed.and(printer.abandon()) }
    }
}

/// Delete rows and their index entries, by key or by a range of keys
#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true).multiple(true).args(["keys", "from", "to"])))]
#[command(after_help = "Example:\n  fewsync delete places.db zipcodes --from 00500 --to 00999")]
pub struct Delete {
    #[command(flatten)]
    target: Target,
    /// Keys; the values of a composite key are separated by commas
    #[arg(value_name = "KEY", allow_negative_numbers = true, conflicts_with_all = ["from", "to"])]
    keys: Vec<String>,
    #[command(flatten)]
    bounds: Bounds,
    #[command(flatten)]
    writing: Writing,
}

impl Delete {
    pub fn run(self) -> Result {
        let db = self.writing.options().create(false).open(&self.target.db)?;
        let schema = db.snapshot().table(&self.target.table)?.schema().clone();
        let deleted = match self.keys.is_empty() {
            true => {
                let scan = self.bounds.narrow(
                    Scan::all(),
                    &db.snapshot().table(&self.target.table)?,
                    &schema.key,
                )?;
                self.delete_range(&db, &scan)?
            }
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

    fn delete_range(&self, db: &Database, scan: &Scan<'_>) -> Result<u64> {
        let mut deleted = 0;
        loop {
            let (count, more) = self.delete_batch(db, scan).map_err(|error| {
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
    fn delete_batch(&self, db: &Database, scan: &Scan<'_>) -> fewsync::Result<(u64, bool)> {
        let (mut txn, mut count, mut more) = (db.write()?, 0, true);
        while more && txn.memory_bytes() < self.writing.memory.batch_bytes() {
            let mut table = txn.table(&self.target.table)?;
            count += table.delete_rows(scan.clone().limit(DELETE_STRIDE))?;
            more = table.view().scan(scan.clone().limit(1))?.next().is_some();
        }
        txn.commit().map(|()| (count, more))
    }
}
