//! Guesses a column's type from the first records.

use fewsync::{ColumnType, Value};

use crate::error::shown;
use crate::record::{Cell, Form};
use crate::text::{self, Leeway};

/// Narrowest first.
const CANDIDATES: [ColumnType; 4] =
    [ColumnType::Integer, ColumnType::Float, ColumnType::Boolean, ColumnType::Timestamp];

impl Cell {
    /// The value in a column of this type, if it fits.
    pub(crate) fn value(&self, column_type: ColumnType, leeway: Leeway) -> Option<Value> {
        match (self.form, leeway, column_type) {
            (Form::Null, ..) => Some(Value::Null),
            // JSON says which of its values are numbers, so their spelling means nothing more.
            (Form::Literal, Leeway::Guessed, ColumnType::Float) => {
                text::parse(&self.text, column_type, Leeway::Known)
            }
            (
                Form::Quoted,
                Leeway::Guessed,
                ColumnType::Integer | ColumnType::Float | ColumnType::Boolean,
            ) => None,
            _ => text::parse(&self.text, column_type, leeway),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Guess {
    ruled_out: [bool; CANDIDATES.len()],
    values: u64,
    /// Values that begin as a number does.
    numeric: u64,
    /// The first value that ruled out every number, and its line.
    spoiler: Option<(u64, String)>,
}

impl Guess {
    pub(crate) fn observe(&mut self, cell: &Cell, line: u64) {
        if cell.is_blank() {
            return;
        }
        self.values += 1;
        let digits = cell.text.trim().trim_start_matches(['+', '-', '$', '€', '£']);
        let is_numeric = digits.starts_with(|c: char| c.is_ascii_digit())
            && !digits.contains(['-', '/', ':'])
            && digits.len() < 24;
        self.numeric += u64::from(is_numeric);
        for (ruled_out, candidate) in self.ruled_out.iter_mut().zip(CANDIDATES) {
            *ruled_out = *ruled_out || cell.value(candidate, Leeway::Guessed).is_none();
        }
        if self.ruled_out[0] && self.ruled_out[1] && self.spoiler.is_none() {
            self.spoiler = Some((line, shown(&cell.text)));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.values == 0
    }

    pub(crate) fn column_type(&self) -> ColumnType {
        let left = CANDIDATES
            .into_iter()
            .zip(self.ruled_out)
            .find(|(_, ruled_out)| !ruled_out && !self.is_empty());
        left.map_or(ColumnType::Text, |(candidate, _)| candidate)
    }

    /// Why a column that looks like numbers is text, and so will sort as text.
    pub(crate) fn doubt(&self, name: &str) -> Option<String> {
        let (line, value) = self.spoiler.as_ref().filter(|_| 2 * self.numeric > self.values)?;
        Some(format!(
            "column {} is text, because {value} on line {line} would not survive as a number; --types overrides that",
            shown(name)
        ))
    }
}
