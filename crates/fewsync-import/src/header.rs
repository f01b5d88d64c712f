//! Finds the header among a delimited file's first records, or says that it is in doubt.

use crate::error::shown;
use crate::record::Record;
use crate::shape::{self, Likeness};
use crate::{Error, Result};

/// Instruments write dozens of comments above the header.
const MAX_PREAMBLE_RECORDS: usize = 100;
/// A longer run of records that are not comments or labelled values is part of the table.
const MAX_TITLE_RECORDS: usize = 20;

/// A file's first records, of which there is at least one.
pub(crate) struct Top<'a> {
    records: &'a [Record],
    /// The most cells that a record of the table fills.
    widest: usize,
    /// A separator that splits nothing, as `--separator` takes it.
    unused_separator: &'a str,
}

impl<'a> Top<'a> {
    /// `width` is the commonest number of cells.
    pub(crate) fn new(records: &'a [Record], width: usize, unused_separator: &'a str) -> Self {
        let widest = records.iter().map(Record::filled).max().unwrap_or(0).min(width);
        Self { records, widest, unused_separator }
    }

    /// The number of records above the header.
    pub(crate) fn find_header(&self, notices: &mut Vec<String>) -> Result<usize> {
        let top = self.records.iter().take(MAX_PREAMBLE_RECORDS.min(self.records.len() - 1));
        let narrow = top.take_while(|record| record.used() < self.widest).count();
        let lone = self.records[..narrow].iter().take_while(|record| record.filled() == 1).count();
        let at = if narrow > lone && self.is_preamble(lone, narrow)? { narrow } else { lone };
        if self.likeness(at) == Likeness::Data {
            return Err(self.no_header(at));
        }
        if at == lone && lone > 0 && !self.are_titles(lone) {
            return Err(self.in_doubt(0, lone));
        }
        if at > 0 {
            notices.push(format!(
                "the header is taken to be line {}, and what is above it ({}) is skipped; --skip-lines overrides that",
                self.records[at].line,
                self.start_of(0)
            ));
        }
        self.check_rivals(at, notices)?;
        Ok(at)
    }

    /// Whether the narrow records `from..to` introduce a header at `to`. If not, they begin the
    /// table themselves.
    fn is_preamble(&self, from: usize, to: usize) -> Result<bool> {
        let block = &self.records[from..to];
        let is_set_apart = self.is_set_apart(to);
        let is_slight = block.iter().all(|record| 2 * record.used() <= self.widest);
        let fits_rows = block[0].used() >= self.usual_width(to);
        let likeness = self.likeness(to);
        let stands_out =
            is_slight || likeness == Likeness::Names || block[0].first_text().starts_with("# ");
        if block.iter().all(is_remark) && (is_set_apart || (stands_out && !fits_rows)) {
            return Ok(true);
        }
        // A header has no values, so "Year,2024" is a labelled one.
        let has_value = block[0].cells.iter().any(|cell| shape::is_value(&cell.text));
        match likeness {
            _ if block.len() > MAX_TITLE_RECORDS || !(is_set_apart || is_slight) => Ok(false),
            Likeness::Data => Ok(false),
            Likeness::Unknown if fits_rows && !is_set_apart => Ok(false),
            _ if is_table(block) => Err(self.in_doubt(from, to)),
            Likeness::Names if !fits_rows || is_set_apart => Ok(true),
            Likeness::Unknown if !fits_rows && (has_value || (is_slight && is_set_apart)) => {
                Ok(true)
            }
            _ => Err(self.in_doubt(from, to)),
        }
    }

    /// Whether the first `count` records, of one cell each, are titles. They might instead be the
    /// header and rows of a table with one named column.
    fn are_titles(&self, count: usize) -> bool {
        let mut titles = self.records[..count].iter().map(Record::first_text);
        let is_identifier = is_identifier(&self.records[0]);
        let has_names = self.likeness(count) == Likeness::Names;
        if count == 1 {
            let are_rows_wider = self.usual_width(count + 1) != 1;
            return has_names || self.is_set_apart(count) || (are_rows_wider && !is_identifier);
        }
        let is_phrase = |text: &str| {
            text.split(' ').count() > 2
                || text.contains([':', '#'])
                || (text.contains(' ') && text.contains(char::is_numeric))
        };
        let is_short =
            count <= MAX_TITLE_RECORDS || titles.clone().all(|text| text.starts_with('#'));
        let has_rows = self.usual_width(count + 1) > 1;
        !is_identifier
            && is_short
            && (has_names || self.is_set_apart(count) || (has_rows && titles.any(is_phrase)))
    }

    /// Looks for signs that the record at `at` is a title, and a later one the header.
    fn check_rivals(&self, at: usize, notices: &mut Vec<String>) -> Result<()> {
        let [header, next, rows @ ..] = &self.records[at..] else { return Ok(()) };
        let is_named = shape::names_every_typed_column(next, rows);
        let could_be_names = self.likeness(at + 1) != Likeness::Data;
        let is_set_apart = could_be_names && self.is_set_apart(at + 1);
        let is_narrow = header.used() < next.used();
        if is_named
            && (is_narrow || (is_set_apart && self.widest > 1) || shape::are_all_typed(rows))
        {
            return Err(self.in_doubt(at, at + 1));
        }
        // A row that is wider than the header's fields is an error, which has the remedy.
        if header.cells.len() < next.used() {
            return Ok(());
        }
        let is_title_like = header.filled() < next.filled()
            || header.first_text().starts_with("# ")
            || (is_prose(header) && !is_prose(next))
            || (self.widest == 1
                && is_identifier(next)
                && !is_identifier(header)
                && !rows.iter().any(is_identifier));
        let rival = if is_named || is_set_apart || is_narrow || (could_be_names && is_title_like) {
            Some(at + 1)
        } else {
            let mut later = at + 2..self.records.len().min(at + MAX_TITLE_RECORDS);
            later.find(|at| self.is_set_apart(*at) && self.likeness(*at) == Likeness::Names)
        };
        if let Some(rival) = rival {
            let line = self.records[rival].line;
            notices.push(format!(
                "line {} ({}) is taken as the header, and line {line} as a row; if that is the header, use --skip-lines {}",
                header.line,
                self.start_of(at),
                line - 1
            ));
        }
        Ok(())
    }

    fn likeness(&self, at: usize) -> Likeness {
        shape::likeness(&self.records[at], &self.records[at + 1..])
    }

    /// Whether a blank line comes before this record, and not before every record.
    fn is_set_apart(&self, at: usize) -> bool {
        let follows_blank = |at: usize| {
            self.records
                .get(at)
                .is_some_and(|record| record.line > self.records[at - 1].last_line + 1)
        };
        follows_blank(at) && !follows_blank(at + 1)
    }

    /// The median number of cells that the records from `from` on use, or 0 if there are none.
    fn usual_width(&self, from: usize) -> usize {
        let mut widths: Vec<_> = self.records[from..].iter().map(Record::used).collect();
        widths.sort_unstable();
        widths.get(widths.len().saturating_sub(1) / 2).copied().unwrap_or(0)
    }

    fn start_of(&self, at: usize) -> String {
        shown(self.records[at].first_text())
    }

    fn no_header(&self, at: usize) -> Error {
        let line = self.records[at].line;
        let skip = if at == 0 { String::new() } else { format!("--skip-lines {} ", line - 1) };
        let mut message = format!(
            "the row that begins {} looks like data, not a header; if it is data, use {skip}--no-header; if it is the header, use --skip-lines {}",
            self.start_of(at),
            line - 1
        );
        if at > 0 {
            message += &format!("; {}", self.remedy(0));
        }
        Error::at(line, message)
    }

    fn in_doubt(&self, one: usize, other: usize) -> Error {
        let [first, second] = [one, other]
            .map(|at| format!("line {} ({})", self.records[at].line, self.start_of(at)));
        Error::Invalid(format!(
            "either {first} or {second} could be the header; {}; {}",
            self.remedy(one),
            self.remedy(other)
        ))
    }

    /// How to make this record the header. A flag is offered only if the rows would then fit.
    fn remedy(&self, at: usize) -> String {
        let (header, rows) = (&self.records[at], &self.records[at + 1..]);
        let (line, skipped) = (header.line, header.line - 1);
        let fits =
            |row: &Record| row.used() <= header.cells.len() && header.used() <= row.cells.len();
        if rows.iter().all(fits) {
            format!("if line {line} is the header, use --skip-lines {skipped}")
        } else if header.cells.len() == 1 {
            let separator = self.unused_separator;
            format!(
                "if line {line} heads a single column, use --skip-lines {skipped} --separator {separator}"
            )
        } else {
            format!(
                "if line {line} is the header, give it and each row as many fields, and then use --skip-lines {skipped}"
            )
        }
    }
}

/// Whether a record is a comment, a phrase or a labelled value, such as "Exported:,today".
fn is_remark(record: &Record) -> bool {
    let first = record.first_text();
    record.filled() == 1 || first.starts_with('#') || first.ends_with(':') || is_prose(record)
}

/// Whether the first separator is punctuation, with a space after it.
fn is_prose(record: &Record) -> bool {
    record.cells.get(1).is_some_and(|cell| cell.text.starts_with(' '))
}

/// Whether a record begins with a word such as `first_name`, which is likelier a name than a title.
fn is_identifier(record: &Record) -> bool {
    record.first_text().bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
}

/// Whether records above a header make a table of their own, whose rows would be lost.
fn is_table(block: &[Record]) -> bool {
    block.windows(2).any(|pair| {
        let is_grid = pair[1].filled() >= 2 && pair[0].used() == pair[1].used();
        is_grid
            && !is_remark(&pair[1])
            && (pair[1].filled() > 2 || shape::is_value(pair[1].first_text()))
    })
}
