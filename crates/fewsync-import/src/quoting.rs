//! Stands in front of the `csv` crate, which accepts any quoting and would let a stray quote
//! swallow the rest of a file. It also evens out line ends, so that lines can be counted.

use std::collections::VecDeque;
use std::io::{self, Read};

use crate::{Error, MAX_RECORD_BYTES};

/// Blank fields at the end are no columns, and a spreadsheet may write 16,384 of them.
const MAX_FIELDS: usize = 1 << 16;

/// How a delimited file is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Dialect {
    pub(crate) separator: u8,
    /// Whether a quote at the start of a field is a quote, and not text.
    pub(crate) quotes: bool,
    /// Whether spaces after a separator belong to it.
    pub(crate) spaced: bool,
    /// Lines at the top that are no records.
    pub(crate) skipped_lines: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    LineStart,
    FieldStart,
    Bare,
    Quoted,
    /// After a quote within quotes, which ends them unless another follows.
    QuoteSeen,
    /// In spaces after the closing quote.
    Closed,
}

pub(crate) struct Guard<R> {
    input: R,
    dialect: Dialect,
    state: State,
    after_cr: bool,
    line: u64,
    record_line: u64,
    record_bytes: usize,
    record_separators: usize,
    /// For each field that was passed on and not yet taken, whether it was in quotes.
    pub(crate) quoted: VecDeque<bool>,
    /// For each such record, its first and last lines.
    pub(crate) lines: VecDeque<(u64, u64)>,
    /// Held back until the records before it have been read.
    failure: Option<Error>,
}

impl<R: Read> Guard<R> {
    pub(crate) fn new(input: R, dialect: Dialect) -> Self {
        Self {
            input,
            dialect,
            state: State::LineStart,
            after_cr: false,
            line: 1,
            record_line: 1,
            record_bytes: 0,
            record_separators: 0,
            quoted: VecDeque::new(),
            lines: VecDeque::new(),
            failure: None,
        }
    }

    pub(crate) fn is_in_quotes(&self) -> bool {
        self.state == State::Quoted
    }

    fn end_field(&mut self) {
        self.quoted.push_back(matches!(self.state, State::QuoteSeen | State::Closed));
    }

    /// What to pass on for one byte.
    #[inline]
    fn filter(&mut self, byte: u8) -> Result<Option<u8>, Error> {
        let ends_line = byte == b'\n' || byte == b'\r';
        let second_half = std::mem::replace(&mut self.after_cr, byte == b'\r') && byte == b'\n';
        if self.state != State::Quoted && ends_line {
            if self.state != State::LineStart {
                self.end_field();
                self.lines.push_back((self.record_line, self.line));
            }
            self.line += u64::from(!second_half);
            (self.state, self.record_line, self.record_bytes) = (State::LineStart, self.line, 0);
            self.record_separators = 0;
            return Ok((!second_half).then_some(b'\n'));
        }
        self.record_bytes += 1;
        if self.record_bytes > MAX_RECORD_BYTES {
            let message = format!(
                "a record is over the limit of {MAX_RECORD_BYTES} bytes; is a quote left open?"
            );
            return Err(Error::at(self.record_line, message));
        }
        if self.line <= self.dialect.skipped_lines {
            return Ok(None);
        }
        self.state = match (self.state, byte) {
            (State::Quoted, b'"') => State::QuoteSeen,
            (State::Quoted, _) => {
                self.line += u64::from(ends_line && !second_half);
                State::Quoted
            }
            (_, byte) if byte == self.dialect.separator => {
                self.record_separators += 1;
                if self.record_separators == MAX_FIELDS {
                    let message = format!("a record is over the limit of {MAX_FIELDS} fields");
                    return Err(Error::at(self.record_line, message));
                }
                self.end_field();
                State::FieldStart
            }
            (State::FieldStart, b' ') if self.dialect.spaced => return Ok(None),
            (State::LineStart | State::FieldStart | State::QuoteSeen, b'"')
                if self.dialect.quotes =>
            {
                State::Quoted
            }
            (State::QuoteSeen | State::Closed, b' ') => {
                self.state = State::Closed;
                return Ok(None);
            }
            (State::QuoteSeen | State::Closed, _) => {
                let message = "text follows a closing quote; a quote within a quoted field must be doubled, or if quotes enclose no fields in this file, use --no-quotes";
                return Err(Error::at(self.record_line, message));
            }
            _ => State::Bare,
        };
        Ok(Some(byte))
    }
}

impl<R: Read> Read for Guard<R> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let mut kept = 0;
        while kept == 0 && !buf.is_empty() {
            if let Some(failure) = self.failure.take() {
                return Err(io::Error::other(failure));
            }
            let mut len = self.input.read(buf)?;
            if len == 0 {
                match self.state {
                    State::LineStart => break,
                    State::Quoted => {
                        let message = "a quote is opened and never closed; close it, or if quotes enclose no fields in this file, use --no-quotes";
                        self.failure = Some(Error::at(self.record_line, message));
                    }
                    _ => (buf[0], len) = (b'\n', 1),
                }
            }
            for at in 0..len {
                match self.filter(buf[at]) {
                    Ok(None) => {}
                    Ok(Some(byte)) => (buf[kept], kept) = (byte, kept + 1),
                    Err(failure) => {
                        self.failure = Some(failure);
                        break;
                    }
                }
            }
        }
        Ok(kept)
    }
}
