//! Guesses a column's type from the first records.

use fewsync::{ColumnType, Value};

use crate::advice::Advice;
use crate::error::shown;
use crate::record::{Cell, Form};
use crate::text::{self, DecimalMark, Leeway};

/// Narrowest first.
const CANDIDATES: [ColumnType; 4] =
    [ColumnType::Integer, ColumnType::Float, ColumnType::Boolean, ColumnType::Timestamp];

impl Cell {
    /// The value in a column of this type, if it fits.
    pub(crate) fn value(
        &self,
        column_type: ColumnType,
        leeway: Leeway,
        mark: Option<DecimalMark>,
    ) -> Option<Value> {
        match (self.form, leeway, column_type) {
            (Form::Absent | Form::Null, ..) => Some(Value::Null),
            (Form::String, _, ColumnType::Json) => Value::of_type(column_type, &self.text).ok(),
            // JSON says which of its values are numbers, so their spelling means nothing more.
            (Form::Literal, Leeway::Guessed, ColumnType::Float) => {
                text::parse(&self.text, column_type, Leeway::Known)
            }
            (
                Form::String,
                Leeway::Guessed,
                ColumnType::Integer | ColumnType::Float | ColumnType::Boolean,
            ) => None,
            (Form::String, Leeway::Guessed, ColumnType::Timestamp)
                if self.text.trim().is_empty() =>
            {
                None
            }
            (Form::Field { .. } | Form::String, ..)
                if let Some(mark) = mark
                    && text::is_number(column_type) =>
            {
                text::parse(&mark.normalize(&self.text, leeway)?, column_type, leeway)
            }
            _ => text::parse(&self.text, column_type, leeway),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Guess {
    ruled_out: [bool; CANDIDATES.len()],
    values: u64,
    has_null: bool,
    has_empty_text: bool,
    has_bare_value: bool,
    /// Values that resemble numbers.
    numeric: u64,
    /// Why the first value that ruled out every number did so.
    spoiler: Option<String>,
    pub(crate) advice: Advice,
}

impl Guess {
    pub(crate) fn observe(&mut self, cell: &Cell, line: u64, mark: Option<DecimalMark>) {
        if cell.is_blank() {
            self.has_null |= cell.form == Form::Null && !cell.text.trim().is_empty();
            self.has_empty_text |= cell.form == Form::Field { in_quotes: true };
            return;
        }
        self.has_bare_value |= cell.form == Form::Field { in_quotes: false };
        self.values += 1;
        self.numeric += u64::from(resembles_a_number(cell.text.trim()));
        for (ruled_out, candidate) in self.ruled_out.iter_mut().zip(CANDIDATES) {
            *ruled_out = *ruled_out || cell.value(candidate, Leeway::Guessed, mark).is_none();
        }
        self.advice.observe(cell, mark);
        if self.ruled_out[0] && self.ruled_out[1] && self.spoiler.is_none() {
            let reason = if matches!(cell.form, Form::String | Form::Nested) {
                "is a JSON string"
            } else if cell.value(ColumnType::Float, Leeway::Declared, mark).is_some() {
                "would not survive as a number"
            } else {
                "is no plain number"
            };
            self.spoiler = Some(format!("{} on line {line} {reason}", shown(&cell.text)));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.values == 0 && !self.has_null
    }

    /// Where not everything is quoted, `""` is an empty text, which a null would lose.
    fn needs_empty_text(&self) -> bool {
        self.has_empty_text && self.has_bare_value
    }

    pub(crate) fn column_type(&self) -> ColumnType {
        if self.values == 0 || self.needs_empty_text() {
            return ColumnType::Text;
        }
        let left = CANDIDATES.into_iter().zip(self.ruled_out).find(|(_, ruled_out)| !ruled_out);
        left.map_or(ColumnType::Text, |(candidate, _)| candidate)
    }

    /// Why a column that looks like numbers is text, and so will sort as text.
    pub(crate) fn doubt(&self, name: &str) -> Option<String> {
        let reason = match &self.spoiler {
            Some(spoiler) => spoiler,
            None if self.needs_empty_text() => "a quoted empty field would not survive as a number",
            None => return None,
        };
        // Markers of null may outnumber the numbers.
        let is_numeric = 2 * self.numeric > self.values
            || (self.numeric > 0 && self.advice.has_only_placeholders());
        if !is_numeric || self.column_type() != ColumnType::Text {
            return None;
        }
        let flags = self.advice.flags(name);
        let remedy = match &flags[..] {
            [] => String::new(),
            [only] => format!("; for numbers, load into a new table with {only}"),
            several => format!(
                "; for numbers, load into a new table with whichever has the file's decimal mark: {}",
                several.join(" or ")
            ),
        };
        Some(format!("column {} is text, and sorts as text, because {reason}{remedy}", shown(name)))
    }
}

/// Mostly digits, and no date, time or code.
fn resembles_a_number(text: &str) -> bool {
    text.len() < 24
        && 2 * text.bytes().filter(u8::is_ascii_digit).count() >= text.chars().count()
        && !text.starts_with(char::is_alphabetic)
        && text.matches(char::is_alphabetic).count() < 3
        && text.matches('-').count() < 2
        && !text.contains(['/', ':'])
}
