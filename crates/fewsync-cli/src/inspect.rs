//! `stat` and `check`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use fewsync::{Column, Compression, Snapshot, Stats, Table, Tree};
use serde_json::{Value, json};

use crate::grid::{Grid, printable};
use crate::keys::columns_of;
use crate::open::Memory;
use crate::units::{counted, grouped, size};
use crate::{Result, output};

/// Show tables, schemas, sizes and the format
#[derive(Args)]
#[command(after_help = "Example:\n  fewsync stat places.db --json")]
pub struct Stat {
    /// The database's directory
    db: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    memory: Memory,
}

/// The method that an opening uses unless it is told otherwise. None is stored.
const FLUSH_METHOD: fewsync::FlushMethod = fewsync::FlushMethod::Auto;

impl Stat {
    pub fn run(self) -> Result {
        let db = self.memory.open_read_only(&self.db)?;
        let (stats, snapshot, out) = (db.stats(), db.snapshot(), &mut io::stdout().lock());
        if self.json {
            return Ok(writeln!(out, "{:#}", as_json(&stats, &snapshot)?)?);
        }
        writeln!(out, "format version  {}", stats.format_version)?;
        writeln!(out, "schema version  {}", snapshot.schema_version()?)?;
        writeln!(
            out,
            "flush method    {FLUSH_METHOD} ({} I/O)",
            if stats.direct_io { "direct" } else { "buffered" }
        )?;
        writeln!(
            out,
            "data file       {} ({} free)",
            size(stats.data_file_bytes),
            size(stats.free_bytes)
        )?;
        writeln!(
            out,
            "log             {} ({} to replay)",
            size(stats.log_file_bytes),
            size(stats.replay_bytes)
        )?;
        if stats.reserve_bytes > 0 {
            writeln!(out, "reserve         {}", size(stats.reserve_bytes))?;
        }
        if stats.feed_bytes > 0 {
            writeln!(out, "change feed     keeps {}", size(stats.feed_bytes))?;
        }
        for name in snapshot.table_names() {
            print_table(out, &name, &snapshot.table(&name)?)?;
        }
        for name in snapshot.tree_names() {
            let tree = snapshot.tree(&name)?;
            let (entries, bytes) =
                (grouped(count(&tree)?), stored(tree.disk_bytes(), tree.compression()));
            writeln!(out, "\ntree {}: {entries} entries, {bytes}", printable(&name))?;
        }
        Ok(())
    }
}

fn count(tree: &Tree) -> Result<u64> {
    Ok(tree.iter().try_fold(0, |count, entry| entry.map(|_| count + 1))?)
}

fn stored(bytes: u64, compression: Compression) -> String {
    match compression {
        Compression::None => size(bytes),
        _ => format!("{} with {compression}", size(bytes)),
    }
}

/// As `scan` would print it.
fn default_of(column: &Column) -> Option<String> {
    let mut text = String::new();
    fewsync_import::format_value(column.default.as_ref()?, &mut text);
    Some(text)
}

fn print_table(out: &mut impl Write, name: &str, table: &Table) -> Result {
    let schema = table.schema();
    writeln!(
        out,
        "\ntable {}: {}, {}",
        printable(name),
        counted(table.count()?, "row", "rows"),
        stored(table.disk_bytes(), schema.compression)
    )?;
    let key = if schema.key.is_empty() {
        "hidden, ascending".into()
    } else {
        printable(&schema.key.join(","))
    };
    writeln!(out, "key: {key}{}", if schema.auto_key { " (automatic)" } else { "" })?;
    for index in &schema.indexes {
        let (kind, bytes) = (
            if index.unique { "unique index" } else { "index" },
            table.index_disk_bytes(&index.name)?,
        );
        // `load` names an index after its columns, and a program may choose any name.
        let columns = columns_of(index);
        let name = if index.name.starts_with(&columns) {
            String::new()
        } else {
            format!(", named {:?}", index.name)
        };
        writeln!(out, "{kind}: {} ({}){name}", printable(&columns), size(bytes))?;
    }
    if let Some(column) = &schema.expiry {
        writeln!(out, "expiry: {}", printable(column))?;
    }
    if schema.feed_old_rows {
        writeln!(out, "change feed: gives old rows")?;
    }
    let width = 3 + usize::from(schema.columns.iter().any(|column| column.default.is_some()));
    let titles = ["column", "type", "nullable", "default"];
    let mut grid = Grid::new(titles[..width].iter().map(|title| (*title, false)));
    for column in &schema.columns {
        let (nullable, default) = (if column.nullable { "yes" } else { "no" }, default_of(column));
        let cells =
            [&*column.name, column.column_type.name(), nullable, &default.unwrap_or_default()];
        grid.push(out, &cells[..width])?;
    }
    Ok(grid.finish(out)?)
}

fn as_json(stats: &Stats, snapshot: &Snapshot) -> Result<Value> {
    let table = |name: String| {
        let table = snapshot.table(&name)?;
        let schema = table.schema();
        let columns = schema.columns.iter().map(
            |c| json!({ "name": c.name, "type": c.column_type.name(), "nullable": c.nullable, "default": c.default.as_ref().map(output::to_json) }),
        );
        let indexes = schema.indexes.iter().map(|index| {
            let bytes = table.index_disk_bytes(&index.name)?;
            Ok(json!({ "name": index.name, "columns": index.columns, "descending": index.descending, "unique": index.unique, "bytes": bytes }))
        });
        Ok(json!({
            "name": name,
            "rows": table.count()?,
            "bytes": table.disk_bytes(),
            "compression": schema.compression.name(),
            "columns": columns.collect::<Value>(),
            "key": schema.key,
            "auto_key": schema.auto_key,
            "expiry": schema.expiry,
            "feed_old_rows": schema.feed_old_rows,
            "indexes": indexes.collect::<Result<Value>>()?,
        }))
    };
    let tree = |name: String| {
        let tree = snapshot.tree(&name)?;
        Ok(json!({
            "name": name,
            "entries": count(&tree)?,
            "bytes": tree.disk_bytes(),
            "compression": tree.compression().name(),
        }))
    };
    Ok(json!({
        "format_version": stats.format_version,
        "schema_version": snapshot.schema_version()?,
        "flush_method": FLUSH_METHOD.name(),
        "direct_io": stats.direct_io,
        "data_file_bytes": stats.data_file_bytes,
        "free_bytes": stats.free_bytes,
        "log_file_bytes": stats.log_file_bytes,
        "reserve_bytes": stats.reserve_bytes,
        "replay_bytes": stats.replay_bytes,
        "feed_bytes": stats.feed_bytes,
        "tables": snapshot.table_names().into_iter().map(table).collect::<Result<Value>>()?,
        "trees": snapshot.tree_names().into_iter().map(tree).collect::<Result<Value>>()?,
    }))
}

/// Verify every checksum, the structure, and each index against its table
#[derive(Args)]
#[command(after_help = "Example:\n  fewsync check places.db")]
pub struct Check {
    /// The database's directory
    db: PathBuf,
    #[command(flatten)]
    memory: Memory,
}

impl Check {
    pub fn run(self) -> Result {
        let report = self.memory.open_read_only(&self.db)?.check()?;
        let parts = [
            counted(report.tables, "table", "tables"),
            counted(report.rows, "row", "rows"),
            counted(report.indexes, "index", "indexes"),
            counted(report.trees, "tree", "trees"),
            size(report.bytes),
        ];
        Ok(writeln!(io::stdout(), "ok: {}", parts.join(", "))?)
    }
}
