//! Rows on standard output, and messages on standard error.

mod xlsx;

use std::fmt;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};

use clap::ValueEnum;
use fewsync::{Column, ColumnType, Row, Value};
use fewsync_import::format_value;

use crate::grid::Grid;
use crate::{Failure, Result};
use xlsx::Workbook;

/// Prints a line on standard error. Unlike `eprintln!` it does not panic if that is closed.
pub fn tell(message: fmt::Arguments<'_>) {
    let _ = writeln!(io::stderr(), "{message}");
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    /// Aligned columns, for reading
    Table,
    /// Values exactly as they are, for programs; a spreadsheet would run text such as =1+1
    Csv,
    /// A JSON object on each line
    Jsonl,
    /// A workbook in which text stays text; use this for spreadsheets
    Xlsx,
}

enum Sink {
    Table(Grid),
    Csv,
    /// The columns' names, as JSON.
    Jsonl(Vec<String>),
    Xlsx(Box<Workbook>),
}

pub struct RowPrinter {
    out: BufWriter<StdoutLock<'static>>,
    sink: Sink,
    texts: Vec<String>,
}

impl RowPrinter {
    pub fn new(format: Option<Format>, columns: &[Column]) -> Result<Self> {
        let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
        let names = columns.iter().map(|column| &*column.name);
        let sink = match format.unwrap_or(if io::stdout().is_terminal() {
            Format::Table
        } else {
            Format::Csv
        }) {
            Format::Table => {
                use ColumnType::{Decimal, Float, Integer, Unsigned};
                let is_number = columns
                    .iter()
                    .map(|c| matches!(c.column_type, Integer | Unsigned | Float | Decimal));
                Sink::Table(Grid::new(names.zip(is_number)))
            }
            Format::Csv => {
                write_csv(&mut out, &names.collect::<Vec<_>>())?;
                Sink::Csv
            }
            Format::Jsonl => {
                Sink::Jsonl(names.map(|name| serde_json::Value::from(name).to_string()).collect())
            }
            Format::Xlsx if io::stdout().is_terminal() => {
                return Err(Failure::Usage(
                    "a workbook is not for a terminal; send it to a file with > FILE.xlsx".into(),
                ));
            }
            Format::Xlsx => Sink::Xlsx(Box::new(Workbook::new(names.map(String::from).collect())?)),
        };
        Ok(Self { out, sink, texts: vec![String::new(); columns.len()] })
    }

    pub fn print(&mut self, row: &Row) -> Result {
        let values = row.values()?;
        for (text, value) in self.texts.iter_mut().zip(&values) {
            text.clear();
            format_value(value, text);
        }
        match &mut self.sink {
            Sink::Table(grid) => grid.push(&mut self.out, &self.texts)?,
            Sink::Csv => write_csv(&mut self.out, &self.texts)?,
            Sink::Xlsx(workbook) => workbook.push(&values, &self.texts)?,
            Sink::Jsonl(names) => {
                for (number, ((name, value), text)) in
                    names.iter().zip(&values).zip(&self.texts).enumerate()
                {
                    write!(self.out, "{}{name}:", if number == 0 { '{' } else { ',' })?;
                    write_json(&mut self.out, value, text)?;
                }
                self.out.write_all(b"}\n")?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result {
        match self.sink {
            Sink::Table(mut grid) => grid.finish(&mut self.out)?,
            Sink::Xlsx(workbook) => workbook.finish(&mut self.out)?,
            Sink::Csv | Sink::Jsonl(_) => {}
        }
        Ok(self.out.flush()?)
    }

    /// After a failure, prints the rows that came before it. A workbook is dropped instead, since
    /// one that lacks rows would look whole.
    pub fn abandon(self) -> Result {
        if matches!(self.sink, Sink::Xlsx(_)) { Ok(()) } else { self.finish() }
    }
}

/// Quotes more than the `csv` crate would: padding and other separators, which a reader that
/// detects the dialect might otherwise take for part of it.
fn write_csv(out: &mut impl Write, fields: &[impl AsRef<str>]) -> io::Result<()> {
    for (number, field) in fields.iter().map(AsRef::as_ref).enumerate() {
        if number > 0 {
            out.write_all(b",")?;
        }
        let is_special =
            |byte: u8| matches!(byte, b',' | b'"' | b'\n' | b'\r' | b'\t' | b';' | b'|');
        if field.bytes().any(is_special)
            || field.starts_with(' ')
            || (field.is_empty() && fields.len() == 1)
        {
            write!(out, "\"{}\"", field.replace('"', "\"\""))?;
        } else {
            out.write_all(field.as_bytes())?;
        }
    }
    out.write_all(b"\n")
}

/// As a row of JSON Lines has it.
pub fn to_json(value: &Value) -> serde_json::Value {
    let (mut text, mut json) = (String::new(), Vec::new());
    format_value(value, &mut text);
    let written = write_json(&mut json, value, &text).ok();
    written.and_then(|()| serde_json::from_slice(&json).ok()).unwrap_or(text.into())
}

/// What JSON has no form for becomes a string: bytes, UUIDs, dates, timestamps, infinities and NaN.
/// So does a decimal, because most readers of JSON would round it to a float.
fn write_json(out: &mut impl Write, value: &Value, text: &str) -> io::Result<()> {
    match value {
        Value::Null => out.write_all(b"null"),
        Value::Integer(_) | Value::Unsigned(_) | Value::Boolean(_) | Value::Json(_) => {
            out.write_all(text.as_bytes())
        }
        Value::Float(number) if number.is_finite() => out.write_all(text.as_bytes()),
        _ => Ok(serde_json::to_writer(out, text)?),
    }
}
