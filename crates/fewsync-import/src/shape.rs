//! Tells a header from a row, by how its cells compare with the columns below them.

use std::collections::HashSet;

use crate::record::{Cell, Record};

/// Texts that stand for a missing value in any kind of column, and so say nothing.
const PLACEHOLDERS: [&str; 9] = ["na", "n/a", "nan", "null", "none", "\\n", "-", "?", "."];
/// What a spreadsheet writes for a formula that failed.
const FORMULA_ERRORS: [&str; 7] =
    ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"];

/// What a record seems to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Likeness {
    Names,
    Data,
    /// It is text above text, or numbers that could label columns.
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    Number,
    /// A date, a time, or other digits with punctuation.
    Digits,
    Boolean,
    Text,
}

impl Shape {
    fn of(text: &str) -> Option<Self> {
        let text = text.trim();
        if text.is_empty() || is_placeholder(text) {
            return None;
        }
        let is_made_of = |signs: &str| {
            text.contains(|c: char| c.is_ascii_digit())
                && text.chars().all(|c| c.is_ascii_digit() || signs.contains(c))
        };
        let is_signed_once = !text.trim_start_matches('-').contains('-');
        Some(if number(text).is_some() || (is_made_of("+-.,%$£€") && is_signed_once) {
            Self::Number
        } else if is_made_of("+-.,/: ") || text.parse::<fewsync::Timestamp>().is_ok() {
            Self::Digits
        } else if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
            Self::Boolean
        } else {
            Self::Text
        })
    }

    /// The shape of nine in ten of a column's values, unless that is text.
    fn of_column(rows: &[Record], place: usize) -> Option<Self> {
        let shapes: Vec<_> = column(rows, place).filter_map(Self::of).collect();
        [Self::Number, Self::Digits, Self::Boolean].into_iter().find(|shape| {
            let count = shapes.iter().filter(|other| *other == shape).count();
            count > 0 && 10 * count >= 9 * shapes.len()
        })
    }
}

pub(crate) fn is_placeholder(text: &str) -> bool {
    PLACEHOLDERS.iter().chain(&FORMULA_ERRORS).any(|other| other.eq_ignore_ascii_case(text))
}

fn column(rows: &[Record], place: usize) -> impl Iterator<Item = &str> {
    rows.iter().filter_map(move |row| Some(row.cells.get(place)?.text.trim()))
}

fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

/// Whether a text is a number, a date or the like.
pub(crate) fn is_value(text: &str) -> bool {
    Shape::of(text).is_some_and(|shape| shape != Shape::Text)
}

/// What `record` seems to be, above `rows`.
pub(crate) fn likeness(record: &Record, rows: &[Record]) -> Likeness {
    if rows.is_empty() {
        let is_all_values = record.cells.iter().all(|cell| cell.is_blank() || is_value(&cell.text));
        return if is_all_values { Likeness::Data } else { Likeness::Unknown };
    }
    let years = record.cells.iter().filter(|cell| is_year(&cell.text)).count();
    let (mut unlike, mut alike) = (0, 0);
    for (place, cell) in record.cells.iter().enumerate() {
        if let Some(shape) = Shape::of(&cell.text)
            && let Some(below) = Shape::of_column(rows, place)
        {
            // A year above other numbers may be a label, and several years surely are.
            let is_label = is_year(&cell.text)
                && 2 * column(rows, place).filter(|text| is_year(text)).count() < rows.len();
            if shape != below || (is_label && years > 1) {
                unlike += 1;
            } else if !is_label {
                alike += 1;
            }
        }
    }
    // Data frames leave the corner above their row labels blank.
    let has_corner = record.cells[0].is_blank() && rows.iter().all(|row| !row.cells[0].is_blank());
    let is_axis = is_scale(record) && !rows.iter().any(is_scale);
    if unlike > 0 {
        Likeness::Names
    } else if alike > 0 && !has_corner && !is_axis {
        Likeness::Data
    } else {
        Likeness::Unknown
    }
}

fn is_year(text: &str) -> bool {
    text.trim().parse().is_ok_and(|year: u16| (1800..2200).contains(&year))
}

/// Whether a record's numbers rise as the labels of an axis do: by even steps, or for long.
fn is_scale(record: &Record) -> bool {
    let numbers: Vec<_> =
        record.cells.iter().filter_map(|cell| number(cell.text.trim_end_matches('%'))).collect();
    let steps: Vec<_> = numbers.windows(2).map(|pair| pair[1] - pair[0]).collect();
    steps.len() >= 2
        && steps.iter().all(|step| *step > 0.0)
        && (steps.len() >= 4 || steps.iter().all(|step| *step == steps[0]))
}

/// Whether some columns of `rows` are not text, and `record` has its own word above each of them.
pub(crate) fn names_every_typed_column(record: &Record, rows: &[Record]) -> bool {
    let mut names = HashSet::new();
    for (place, cell) in record.cells.iter().enumerate() {
        if Shape::of_column(rows, place).is_some()
            && (Shape::of(&cell.text) != Some(Shape::Text) || !names.insert(&cell.text))
        {
            return false;
        }
    }
    !names.is_empty()
}

/// Whether `rows` have several columns, and none of text.
pub(crate) fn are_all_typed(rows: &[Record]) -> bool {
    let width = rows.iter().map(Record::used).max().unwrap_or(0);
    width > 1 && (0..width).all(|place| Shape::of_column(rows, place).is_some())
}

/// Whether a record that is taken as the header has enough of a row about it to deserve a note.
pub(crate) fn may_be_data(record: &Record, rows: &[Record]) -> bool {
    let values = record.cells.iter().filter(|cell| is_value(&cell.text)).count();
    let recurs = |(place, cell): (usize, &Cell)| {
        !cell.is_blank() && column(rows, place).any(|text| text == cell.text.trim())
    };
    let is_code = |text: &str| text.contains(|c: char| c.is_ascii_digit() || c == '@');
    let is_code_above_codes = |(place, cell): (usize, &Cell)| {
        !rows.is_empty() && is_code(&cell.text) && column(rows, place).all(is_code)
    };
    // Data frames leave the corner above their row labels blank.
    let is_gap_above_values = |(place, cell): (usize, &Cell)| {
        Shape::of(&cell.text).is_none()
            && !(place == 0 && cell.is_blank())
            && Shape::of_column(rows, place).is_some()
    };
    let mut cells = record.cells.iter().enumerate();
    match likeness(record, rows) {
        Likeness::Data => true,
        _ if 2 * values >= record.used() || (values > 0 && rows.is_empty()) => true,
        Likeness::Names => false,
        Likeness::Unknown => {
            cells.any(|cell| recurs(cell) || is_code_above_codes(cell) || is_gap_above_values(cell))
        }
    }
}
