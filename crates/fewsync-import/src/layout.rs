//! Works out a delimited file's separator and header from its first records.

use std::collections::BTreeMap;

use crate::delimited::Delimited;
use crate::encoding::Charset;
use crate::error::shown;
use crate::quoting::Dialect;
use crate::record::{Form, Record, Records};
use crate::{Error, ReadOptions, Result};

const SEPARATORS: [u8; 4] = [b'\t', b',', b';', b'|'];
const EXAMINED_RECORDS: usize = 200;
const MAX_TITLE_RECORDS: usize = 20;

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
        let (mut reader, mut records) =
            (Delimited::new(head, dialect, Charset::Windows1252), Vec::new());
        let (mut record, mut is_malformed) = (Record::default(), false);
        while records.len() < EXAMINED_RECORDS
            && reader.next(&mut record).inspect_err(|_| is_malformed = true).unwrap_or(false)
        {
            records.push(record.clone());
        }
        let mut counts = BTreeMap::new();
        records.iter().for_each(|record| *counts.entry(record.cells.len()).or_insert(0) += 1);
        let (width, agreeing) =
            counts.into_iter().max_by_key(|(_, count)| *count).unwrap_or((0, 0));
        let mut cells = records.iter().flat_map(|record| &record.cells);
        let is_cut_short = is_malformed
            && reader.is_in_quotes()
            && (reader.has_read_quoted_field()
                || cells.any(|cell| cell.form == Form::Field { in_quotes: true }));
        Self { dialect, records, width, agreeing, is_malformed, is_cut_short }
    }

    fn best_for(head: &[u8], separator: u8, skipped_lines: u64) -> Self {
        let plain = Dialect { separator, quotes: true, spaced: false, skipped_lines };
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

    /// The number of records above the header.
    fn title_records(&self) -> usize {
        let filled = |record: &Record| record.cells.iter().filter(|cell| !cell.is_blank()).count();
        let widest = self.records.iter().map(filled).max().unwrap_or(0).min(self.width);
        let is_narrow = |record: &Record| record.used() < widest;
        let count = self
            .records
            .iter()
            .take(MAX_TITLE_RECORDS)
            .take_while(|record| is_narrow(record))
            .count();
        let (titles, Some(header)) = (&self.records[..count], self.records.get(count)) else {
            return 0;
        };
        let is_set_apart = titles.last().is_some_and(|last| header.line > last.line + 1);
        let is_title = |record: &Record| {
            record.used() == 1
                || 2 * record.used() <= widest
                || record.cells[0].text.starts_with('#')
        };
        let has_names = !is_narrow(header) && !looks_like_data(header);
        if has_names && (is_set_apart || titles.iter().all(is_title)) { count } else { 0 }
    }
}

/// Whether numbers are half its cells.
pub(crate) fn looks_like_data(record: &Record) -> bool {
    let is_number = |text: &str| text.trim().parse::<f64>().is_ok_and(f64::is_finite);
    let numbers = record.cells.iter().filter(|cell| is_number(&cell.text)).count();
    2 * numbers >= record.used() && numbers > 0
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
    let trial = match given {
        Some(separator) => Trial::best_for(head, separator, skipped),
        None => {
            choose(SEPARATORS.map(|separator| Trial::best_for(head, separator, skipped)), options)?
        }
    };
    if !trial.dialect.quotes {
        notices.push("its quotes do not enclose fields, so they are kept as text".into());
    }
    let titles =
        if options.skip_lines.is_some() || options.no_header { 0 } else { trial.title_records() };
    if titles == 0 {
        return Ok(trial.dialect);
    }
    let (first, header) = (&trial.records[0], trial.records[titles].line);
    notices.push(format!(
        "the header is taken to be line {header}, and what is above it ({}) is skipped; --skip-lines overrides that",
        shown(&first.cells[0].text)
    ));
    Ok(Trial::best_for(head, trial.dialect.separator, header - 1).dialect)
}

fn choose(trials: [Trial; 4], options: &ReadOptions) -> Result<Trial> {
    let usual = if options.extension_is(&["tsv", "tab"]) { b'\t' } else { b',' };
    let mut trials = Vec::from(trials);
    // A separator that splits a record or two and then fails is likelier than one that splits none.
    trials.retain(|trial| trial.score() > 333 || trial.dialect.separator == usual);
    trials.sort_by_key(|trial| {
        let separator = trial.dialect.separator;
        (trial.score(), !trial.is_malformed, separator == b'\t', trial.width, separator == usual)
    });
    let best = trials.pop().expect("the usual separator is kept");
    let is_rival = |other: &&Trial| {
        (other.score(), other.width, other.is_malformed)
            == (best.score(), best.width, best.is_malformed)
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
