//! CSV and its relatives.

use std::io::Read;

use crate::encoding::Charset;
use crate::quoting::{Dialect, Guard};
use crate::record::{Cell, Form, Record, Records};
use crate::{Error, Result};

pub(crate) struct Delimited<R> {
    reader: csv::Reader<Guard<R>>,
    fields: csv::ByteRecord,
    charset: Charset,
}

impl<R: Read> Delimited<R> {
    pub(crate) fn new(input: R, dialect: Dialect, charset: Charset) -> Self {
        let reader = csv::ReaderBuilder::new()
            .delimiter(dialect.separator)
            .quoting(dialect.quotes)
            .terminator(csv::Terminator::Any(b'\n'))
            .has_headers(false)
            .flexible(true)
            .buffer_capacity(64 << 10)
            .from_reader(Guard::new(input, dialect));
        Self { reader, fields: csv::ByteRecord::new(), charset }
    }

    /// After a failure, whether a quote was left open.
    pub(crate) fn is_in_quotes(&self) -> bool {
        self.reader.get_ref().is_in_quotes()
    }

    /// After a failure, whether the unfinished record has a whole field in quotes.
    pub(crate) fn has_read_quoted_field(&self) -> bool {
        self.reader.get_ref().quoted.contains(&true)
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
            let inner_lines = self.fields.as_slice().iter().filter(|byte| **byte == b'\n').count();
            record.line = self.reader.position().line() - 1 - inner_lines as u64;
            record.cells.resize_with(self.fields.len(), Cell::default);
            for (cell, field) in record.cells.iter_mut().zip(&self.fields) {
                let in_quotes = self.reader.get_mut().quoted.pop_front() == Some(true);
                cell.set(Form::Field { in_quotes }, &self.charset.decode(field, record.line)?);
            }
            if record.used() > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_legacy(&self) -> bool {
        self.charset == Charset::Windows1252
    }
}
