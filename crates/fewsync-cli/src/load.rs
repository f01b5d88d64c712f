//! `load`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::num::NonZeroU64;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use fewsync::{ColumnType, Compression, ErrorKind};
use fewsync_import::{
    DecimalMark, Encoding, Error, Event, LoadOptions, OnDuplicate, ReadOptions, Source, Summary,
};
use indicatif::{ProgressBar, ProgressStyle};

use crate::keys::split;
use crate::open::{Writing, compression_parser};
use crate::rows::Target;
use crate::units::{counted, grouped};
use crate::{Failure, Result, output};

#[derive(Clone, Copy, ValueEnum)]
enum Duplicates {
    Error,
    Skip,
    Replace,
}

/// Load CSV, TSV or JSON Lines, creating the database and the table if need be
#[derive(Args)]
#[command(
    after_help = "Example:\n  fewsync load places.db zipcodes zipcodes.csv --key zip_code --index state,city"
)]
pub struct Load {
    #[command(flatten)]
    target: Target,
    /// The input, or - for standard input
    file: PathBuf,
    /// The primary key of a new table [default: a hidden ascending key]
    #[arg(long, value_name = "COLS")]
    key: Option<String>,
    /// Keep an index on these columns, each of which may be COL:desc; may be repeated
    #[arg(long, value_name = "COLS")]
    index: Vec<String>,
    /// Keep a unique index on these columns; may be repeated
    #[arg(long, value_name = "COLS")]
    unique: Vec<String>,
    /// Use these types, and do not guess: integer, unsigned, float, decimal, text, bytes, boolean,
    /// uuid, date, timestamp or json
    #[arg(long, value_name = "COL=TYPE,...", value_parser = parse_types)]
    types: Vec<Types>,
    /// Compress the table's rows [default: none, or as the table has it]
    #[arg(long, value_name = "CODEC", ignore_case = true, value_parser = compression_parser())]
    compression: Option<Compression>,
    /// Commit every ROWS rows [default: an eighth of the memory budget, up to 64 MiB]
    #[arg(long, value_name = "ROWS")]
    batch: Option<NonZeroU64>,
    /// What to do with a row whose key or unique values are taken
    #[arg(long, value_name = "ACTION", default_value = "error")]
    on_duplicate: Duplicates,
    /// Print the running total of rows as each commit returns, and nothing else
    #[arg(long)]
    print_commits: bool,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    writing: Writing,
}

/// How the input is written.
#[derive(Args)]
struct Reading {
    /// The character between fields, or "tab" [default: detected]
    #[arg(long, value_name = "CHAR", value_parser = parse_separator)]
    separator: Option<u8>,
    /// The number of lines above the header; 0 says that the header comes first [default: detected]
    #[arg(long, value_name = "N")]
    skip_lines: Option<u64>,
    /// The first row is data; name the columns column_1, column_2 and so on
    #[arg(long)]
    no_header: bool,
    /// Each row begins with a field that the header leaves out, as R writes; name it column_1
    #[arg(long, conflicts_with = "no_header")]
    row_names: bool,
    /// Quotes are text, and enclose no fields
    #[arg(long)]
    no_quotes: bool,
    /// Load repeats of a column's name as NAME_2, NAME_3 and so on, and names that differ only in
    /// case as different columns
    #[arg(long)]
    allow_repeated_names: bool,
    /// The file's encoding, such as utf-8, windows-1251 or shift_jis [default: detected]
    #[arg(long, value_name = "LABEL")]
    encoding: Option<Encoding>,
    /// A text that means null, such as NA; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Vec<String>,
    /// "," or "."; the other marks thousands in columns that --types makes numbers
    #[arg(long, value_name = "CHAR", value_parser = parse_decimal_mark)]
    decimal_mark: Option<DecimalMark>,
}

impl Reading {
    fn options(&self) -> ReadOptions {
        let mut options = ReadOptions::default();
        options.separator = self.separator;
        options.skip_lines = self.skip_lines;
        options.no_header = self.no_header;
        options.row_names = self.row_names;
        options.no_quotes = self.no_quotes;
        options.allow_repeated_names = self.allow_repeated_names;
        options.encoding = self.encoding;
        options.nulls = self.null.clone();
        options.decimal_mark = self.decimal_mark;
        options
    }
}

#[derive(Clone)]
struct Types(Vec<(String, ColumnType)>);

fn parse_types(text: &str) -> std::result::Result<Types, String> {
    let pair = |item: String| {
        let (column, name) =
            item.rsplit_once('=').ok_or_else(|| format!("expected COL=TYPE, not {item:?}"))?;
        let name = match &*name.trim().to_lowercase() {
            "int" => "integer".into(),
            "bool" => "boolean".into(),
            "string" => "text".into(),
            other => other.to_owned(),
        };
        Ok((column.into(), name.parse::<ColumnType>().map_err(|error| error.to_string())?))
    };
    split(text).into_iter().map(pair).collect::<std::result::Result<_, _>>().map(Types)
}

fn parse_separator(text: &str) -> std::result::Result<u8, String> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [only] => Ok(*only),
        _ => Err("expected one ASCII character, or \"tab\"".into()),
    }
}

fn parse_decimal_mark(text: &str) -> std::result::Result<DecimalMark, String> {
    match text {
        "." => Ok(DecimalMark::Point),
        "," => Ok(DecimalMark::Comma),
        _ => Err("expected \",\" or \".\"".into()),
    }
}

impl Load {
    pub fn run(self) -> Result {
        let is_stdin = self.file.as_os_str() == "-";
        let name = if is_stdin { "standard input".into() } else { self.file.display().to_string() };
        let (source, bar) = self
            .open_source(is_stdin)
            .map_err(|error| Failure::Other(format!("{name}: {error}")))?;
        let db = self.writing.options().open(&self.target.db)?;

        let (mut committed, mut printed) = (Summary::default(), Ok(()));
        let loaded =
            fewsync_import::load(&db, &self.target.table, source, &self.options(), &mut |event| {
                match event {
                    Event::Notice(notice) => {
                        bar.suspend(|| output::tell(format_args!("note: {name}: {notice}")))
                    }
                    Event::Committed(summary) => {
                        committed = summary;
                        bar.set_message(format!("{} rows", grouped(summary.rows)));
                        // The load goes on if no one listens, so that it is not left half done in silence.
                        if self.print_commits && printed.is_ok() {
                            printed = bar.suspend(|| writeln!(io::stdout(), "{}", summary.rows));
                        }
                    }
                    _ => {}
                }
            });
        bar.finish_and_clear();
        let closed = db.close();
        if let Err(error) = loaded {
            return Err(explain(&name, &error, committed));
        }
        closed?;

        let mut summary = format!(
            "loaded {} into {:?}",
            counted(committed.rows, "row", "rows"),
            self.target.table
        );
        if committed.skipped > 0 {
            summary +=
                &format!(", and skipped {}", counted(committed.skipped, "duplicate", "duplicates"));
        }
        if self.print_commits {
            output::tell(format_args!("{summary}"));
            return Ok(printed?);
        }
        Ok(writeln!(io::stdout(), "{summary}")?)
    }

    fn open_source(&self, is_stdin: bool) -> fewsync_import::Result<(Source, ProgressBar)> {
        let (input, size): (Box<dyn Read + Send>, _) = if is_stdin {
            (Box::new(io::stdin()), None)
        } else {
            let file = File::open(&self.file)?;
            let size = file
                .metadata()
                .ok()
                .filter(|metadata| metadata.is_file())
                .map(|metadata| metadata.len());
            (Box::new(file), size)
        };
        let template = if size.is_some() {
            "{wide_bar} {percent:>3}%  {msg}"
        } else {
            "{spinner} {bytes}  {msg}"
        };
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::new(size.unwrap_or(0))
            .with_style(style)
            .with_finish(indicatif::ProgressFinish::AndClear);
        let mut options = self.reading.options();
        options.name = Some(self.file.clone());
        options.live = size.is_none() && self.batch.is_some();
        Ok((Source::new(bar.wrap_read(input), &options)?, bar))
    }

    fn options(&self) -> LoadOptions {
        let mut options = LoadOptions::default();
        options.key = self.key.as_deref().map(split).unwrap_or_default();
        options.indexes = self.index.iter().map(|columns| split(columns)).collect();
        options.unique = self.unique.iter().map(|columns| split(columns)).collect();
        options.types = self.types.iter().flat_map(|types| types.0.clone()).collect();
        options.compression = self.compression;
        options.batch_rows = self.batch;
        options.batch_bytes = self.writing.memory.batch_bytes();
        options.on_duplicate = match self.on_duplicate {
            Duplicates::Error => OnDuplicate::Error,
            Duplicates::Skip => OnDuplicate::Skip,
            Duplicates::Replace => OnDuplicate::Replace,
        };
        options
    }
}

fn explain(name: &str, error: &Error, committed: Summary) -> Failure {
    let rows = counted(committed.rows, "row was", "rows were");
    Failure::Other(match error {
        Error::Database(error) if error.kind() == ErrorKind::OutcomeUnknown => {
            format!("{error} ({rows} committed, and perhaps one more batch)")
        }
        Error::Database(error) => format!("{error} ({rows} committed)"),
        _ if committed.rows > 0 => format!(
            "{name}: {error} ({rows} committed); a second load into this table would meet those rows again"
        ),
        _ => format!("{name}: {error} ({rows} committed)"),
    })
}
