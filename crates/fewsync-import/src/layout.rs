//! Works out a delimited file's separator and header from its first records.

use std::collections::BTreeMap;

use fewsync::ColumnType;

use crate::delimited::Delimited;
use crate::header::Top;
use crate::quoting::Dialect;
use crate::record::{Form, Record, Records};
use crate::shape::{self, Likeness};
use crate::text::Leeway;
use crate::{DecimalMark, Error, ReadOptions, Result};

const SEPARATORS: [u8; 4] = [b'\t', b',', b';', b'|'];
const EXAMINED_RECORDS: usize = 200;

/// The file's first records under one separator.
struct Trial {
    dialect: Dialect,
    records: Vec<Record>,
    /// The commonest number of cells, and how many records have it.
    width: usize,
    agreeing: usize,
    is_malformed: bool,
    /// It uses quotes, and ends within them.
    is_cut_short: bool,
}

impl Trial {
    fn new(head: &[u8], dialect: Dialect) -> Self {
        let (mut reader, mut records) = (Delimited::new(head, dialect, None), Vec::new());
        let (mut record, mut is_malformed) = (Record::default(), false);
        while records.len() < EXAMINED_RECORDS
            && reader.next(&mut record).inspect_err(|_| is_malformed = true).unwrap_or(false)
        {
            records.push(record.clone());
        }
        let (width, agreeing) = commonest_width(&records);
        let mut cells = records.iter().flat_map(|record| &record.cells);
        let is_cut_short = is_malformed
            && reader.is_in_quotes()
            && (reader.has_read_quoted_field()
                || cells.any(|cell| cell.form == Form::Field { in_quotes: true }));
        Self { dialect, records, width, agreeing, is_malformed, is_cut_short }
    }

    fn best_for(head: &[u8], separator: u8, skipped_lines: u64, options: &ReadOptions) -> Self {
        let plain = Dialect { separator, quotes: !options.no_quotes, spaced: false, skipped_lines };
        let trial = Self::new(head, plain);
        // Programs that write tabs often quote nothing.
        if trial.is_malformed
            && !trial.is_cut_short
            && separator == b'\t'
            && trial.records.len() < EXAMINED_RECORDS
        {
            let unquoted = Self::new(head, Dialect { quotes: false, ..plain });
            if unquoted.agreeing == unquoted.records.len() {
                return unquoted;
            }
        }
        if trial.is_spaced() { Self::new(head, Dialect { spaced: true, ..plain }) } else { trial }
    }

    /// Whether a space follows most separators, in the header and in the rows.
    fn is_spaced(&self) -> bool {
        let mostly = |records: &[Record]| {
            let cells = records.iter().flat_map(|record| &record.cells[1..record.used()]);
            2 * cells.clone().filter(|cell| cell.text.starts_with(' ')).count() >= cells.count()
        };
        self.records
            .split_at_checked(1)
            .is_some_and(|(header, rows)| mostly(header) && mostly(rows))
    }

    /// The share of records that agree on a width of two or more, in thousandths.
    fn score(&self) -> usize {
        if self.width < 2 { 0 } else { 1000 * self.agreeing / self.records.len() }
    }

    /// Whether there are commas, and each could be the decimal mark of a number.
    fn has_decimal_commas(&self) -> bool {
        let cells = self.records.iter().flat_map(|record| &record.cells);
        let mut with_comma = cells.filter(|cell| cell.text.contains(',')).peekable();
        let mark = Some(DecimalMark::Comma);
        with_comma.peek().is_some()
            && with_comma
                .all(|cell| cell.value(ColumnType::Float, Leeway::Declared, mark).is_some())
    }

    /// A separator under which each line is one field, as `--separator` takes it.
    fn unused_separator(&self) -> &'static str {
        let is_unused = |separator: u8| {
            let mut cells = self.records.iter().flat_map(|record| &record.cells);
            separator != self.dialect.separator
                && !cells.any(|cell| cell.text.as_bytes().contains(&separator))
        };
        let choices = [(b'\t', "tab"), (b'|', "'|'"), (b';', "';'"), (b'^', "'^'")];
        choices.into_iter().find(|(byte, _)| is_unused(*byte)).map_or("'~'", |(_, name)| name)
    }
}

/// The number of cells that the table's records have, and how many records bear that out.
fn commonest_width(records: &[Record]) -> (usize, usize) {
    // Titles and comments may outnumber the rows of a short table.
    let is_title =
        |record: &&Record| record.cells.len() == 1 || record.first_text().starts_with('#');
    let titles = records.iter().take_while(is_title).count();
    if let [header, rows @ ..] = &records[titles..]
        && titles > rows.len()
        && rows.iter().all(|row| row.cells.len() == header.cells.len())
        && shape::likeness(header, rows) == Likeness::Names
    {
        return (header.cells.len(), records.len());
    }
    let mut counts = BTreeMap::new();
    for record in records {
        *counts.entry(record.cells.len()).or_insert(0) += 1;
    }
    counts.into_iter().max_by_key(|(_, count)| *count).unwrap_or((0, 0))
}

/// The dialect under which the first record is the header.
pub(crate) fn detect(
    head: &[u8],
    options: &ReadOptions,
    notices: &mut Vec<String>,
) -> Result<Dialect> {
    let (mut given, mut skipped) = (options.separator, options.skip_lines.unwrap_or(0));
    // Excel reads a first line such as `sep=;`.
    if let [b's', b'e', b'p', b'=', separator, b'\r' | b'\n', ..] = head {
        (given, skipped) = (given.or(Some(*separator)), skipped.max(1));
    }
    if given.is_some_and(|separator| !separator.is_ascii() || b"\"\r\n".contains(&separator)) {
        return Err(Error::Invalid(
            "the separator must be an ASCII character other than a quote or a line end".into(),
        ));
    }
    let mut trial = match given {
        Some(separator) => Trial::best_for(head, separator, skipped, options),
        None => choose(
            SEPARATORS.map(|separator| Trial::best_for(head, separator, skipped, options)),
            options,
        )?,
    };
    // A header without the row names does not line up with its columns, so it cannot be judged.
    if !options.no_header && !options.row_names && !trial.records.is_empty() {
        if options.skip_lines.is_none() {
            let top = Top::new(&trial.records, trial.width, trial.unused_separator());
            let titles = top.find_header(notices)?;
            if titles > 0 {
                let skipped = trial.records[titles].line - 1;
                trial = Trial::best_for(head, trial.dialect.separator, skipped, options);
            }
        }
        if let [header, rows @ ..] = &trial.records[..]
            && shape::may_be_data(header, rows)
        {
            let (line, skipped) = (header.line, trial.dialect.skipped_lines);
            let skip =
                if skipped == 0 { String::new() } else { format!("--skip-lines {skipped} ") };
            notices.push(format!(
                "line {line} is taken as the header; if it is data, use {skip}--no-header"
            ));
        }
    }
    if !trial.dialect.quotes && !options.no_quotes {
        notices.push("its quotes do not enclose fields, so they are kept as text".into());
    }
    Ok(trial.dialect)
}

fn choose(trials: [Trial; 4], options: &ReadOptions) -> Result<Trial> {
    let usual = if options.extension_is(&["tsv", "tab"]) { b'\t' } else { b',' };
    let mut trials = Vec::from(trials);
    // A separator that splits a record or two and then fails is likelier than one that splits none.
    trials.retain(|trial| trial.score() > 333 || trial.dialect.separator == usual);
    trials.sort_by_key(|trial| {
        let separator = trial.dialect.separator;
        let is_mark = separator == b',' && options.decimal_mark == Some(DecimalMark::Comma);
        (
            trial.score(),
            !trial.is_malformed,
            !is_mark,
            separator == b'\t',
            trial.width,
            separator == usual,
        )
    });
    let best = trials.pop().expect("the usual separator is kept");
    let is_rival = |other: &&Trial| {
        // Decimal commas may split "1,5;2,5" into more fields than its separator does.
        let splits_numbers = best.dialect.separator == b',' && other.has_decimal_commas();
        (other.score(), other.is_malformed) == (best.score(), best.is_malformed)
            && (other.width == best.width || splits_numbers)
    };
    match trials.last().filter(is_rival) {
        Some(other) if best.score() > 0 && best.dialect.separator != b'\t' => {
            let [one, other] = [&best, other].map(|trial| char::from(trial.dialect.separator));
            Err(Error::Invalid(format!(
                "both {one:?} and {other:?} could be its separator; choose with --separator"
            )))
        }
        _ => Ok(best),
    }
}
