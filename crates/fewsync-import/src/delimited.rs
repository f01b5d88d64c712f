//! CSV and its relatives.

use std::io::Read;

use crate::charset::Charset;
use crate::quoting::{Dialect, Guard};
use crate::record::{Cell, Form, Record, Records};
use crate::{Error, Result};

pub(crate) struct Delimited<R> {
    reader: csv::Reader<Guard<R>>,
    fields: csv::ByteRecord,
    separator: u8,
    /// `None` in a trial of the layout, for which malformed text is no error.
    charset: Option<Charset>,
    /// The lines of the first record in which quotes seem to have joined rows.
    joined_lines: Option<(u64, u64)>,
}

impl<R: Read> Delimited<R> {
    pub(crate) fn new(input: R, dialect: Dialect, charset: Option<Charset>) -> Self {
        let reader = csv::ReaderBuilder::new()
            .delimiter(dialect.separator)
            .quoting(dialect.quotes)
            .terminator(csv::Terminator::Any(b'\n'))
            .has_headers(false)
            .flexible(true)
            .buffer_capacity(64 << 10)
            .from_reader(Guard::new(input, dialect));
        let fields = csv::ByteRecord::new();
        Self { reader, fields, separator: dialect.separator, charset, joined_lines: None }
    }

    /// After a failure, whether a quote was left open.
    pub(crate) fn is_in_quotes(&self) -> bool {
        self.reader.get_ref().is_in_quotes()
    }

    /// After a failure, whether the unfinished record has a whole field in quotes.
    pub(crate) fn has_read_quoted_field(&self) -> bool {
        self.reader.get_ref().quoted.contains(&true)
    }

    /// Whether each line of a record has a whole row's fields, as when one stray quote opens a
    /// field and another closes it some rows later.
    fn has_joined_rows(&self) -> bool {
        let text = self.fields.iter().collect::<Vec<_>>().join(&self.separator);
        let mut lines = text.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.is_empty());
        let width = |line: &[u8]| line.split(|byte| *byte == self.separator).count();
        self.fields.len() > 1
            && lines.clone().count() > 1
            && lines.all(|line| width(line) == self.fields.len())
    }

    fn read_fields(&mut self) -> Result<bool> {
        self.reader.read_byte_record(&mut self.fields).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error.into(),
            other => Error::Invalid(format!("cannot be read as CSV: {other:?}")),
        })
    }
}

impl<R: Read> Records for Delimited<R> {
    fn next(&mut self, record: &mut Record) -> Result<bool> {
        while self.read_fields()? {
            let lines = self.reader.get_mut().lines.pop_front().unwrap_or_default();
            (record.line, record.last_line) = lines;
            if record.last_line > record.line
                && self.joined_lines.is_none()
                && self.has_joined_rows()
            {
                self.joined_lines = Some(lines);
            }
            record.cells.resize_with(self.fields.len(), Cell::default);
            for (cell, field) in record.cells.iter_mut().zip(&self.fields) {
                let in_quotes = self.reader.get_mut().quoted.pop_front() == Some(true);
                let form = Form::Field { in_quotes };
                match &self.charset {
                    Some(charset) => cell.set(form, charset.check(field, record.line)?),
                    None => cell.set(form, &String::from_utf8_lossy(field)),
                }
            }
            if record.used() > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn notices(&self) -> Vec<String> {
        let notice = |(first, last)| {
            format!(
                "quotes join lines {first} to {last} into one row, though each looks like a row; if the quotes are text, load into a new table with --no-quotes"
            )
        };
        self.joined_lines.map(notice).into_iter().collect()
    }
}
