//! Finds flags that would load a column as numbers, by trying them on its values.

use fewsync::ColumnType;

use crate::record::Cell;
use crate::shape::is_placeholder;
use crate::text::{DecimalMark, Leeway};

/// More different words than this in a column are no markers of null.
const MAX_NULL_MARKERS: usize = 3;

/// The ways to read a number, plainest first.
const READINGS: [(ColumnType, Option<DecimalMark>); 6] = [
    (ColumnType::Integer, None),
    (ColumnType::Float, None),
    (ColumnType::Integer, Some(DecimalMark::Point)),
    (ColumnType::Float, Some(DecimalMark::Point)),
    (ColumnType::Integer, Some(DecimalMark::Comma)),
    (ColumnType::Float, Some(DecimalMark::Comma)),
];

#[derive(Clone, Debug, Default)]
pub(crate) struct Advice {
    ruled_out: [bool; READINGS.len()],
    /// The different values that could stand for null.
    null_markers: Vec<String>,
}

impl Advice {
    /// `given` is the user's decimal mark, which no advice contradicts.
    pub(crate) fn observe(&mut self, cell: &Cell, given: Option<DecimalMark>) {
        let text = cell.text.trim();
        let is_plain = text.len() < 19 && text.bytes().all(|byte| byte.is_ascii_digit());
        if is_plain || !self.ruled_out.contains(&false) {
            return;
        }
        if is_null_marker(text) {
            if !self.null_markers.iter().any(|known| known == text) {
                self.null_markers.push(text.into());
            }
            if self.null_markers.len() > MAX_NULL_MARKERS {
                self.ruled_out.fill(true);
            }
            return;
        }
        for (ruled_out, (column_type, mark)) in self.ruled_out.iter_mut().zip(READINGS) {
            *ruled_out = *ruled_out
                || (given.is_some() && mark.is_some())
                || cell.value(column_type, Leeway::Declared, mark.or(given)).is_none();
        }
    }

    /// Each set of flags that loads all the values as numbers. There are two if a mark could be
    /// either the decimal mark or that of thousands.
    pub(crate) fn flags(&self, column: &str) -> Vec<String> {
        let nulls: String = self.null_markers.iter().map(|text| flag("null", text) + " ").collect();
        let mut flags = Vec::new();
        for (readings, ruled_out) in READINGS.chunks(2).zip(self.ruled_out.chunks(2)) {
            let Some(first) = ruled_out.iter().position(|ruled_out| !ruled_out) else { continue };
            let (column_type, mark) = readings[first];
            let types = types_flag(column, column_type);
            match mark {
                None if column_type == ColumnType::Float && self.may_have_points_of_thousands() => {
                }
                None => return vec![format!("{nulls}{types}")],
                Some(mark) => {
                    flags.push(format!("{nulls}--decimal-mark {} {types}", mark.as_char()))
                }
            }
        }
        flags
    }

    /// Whether each point could as well mark thousands, as in "1.250".
    fn may_have_points_of_thousands(&self) -> bool {
        let reading = (ColumnType::Integer, Some(DecimalMark::Comma));
        READINGS.into_iter().zip(self.ruled_out).any(|other| other == (reading, false))
    }

    /// Flags under which a cell that does not fit its column's type loads with the values so far.
    pub(crate) fn for_misfit(
        &self,
        cell: &Cell,
        column: &str,
        column_type: ColumnType,
        given: Option<DecimalMark>,
    ) -> Vec<String> {
        if !matches!(column_type, ColumnType::Integer | ColumnType::Float) {
            let (text, types) = (cell.text.trim(), types_flag(column, column_type));
            if is_null_marker(text) {
                return vec![flag("null", text)];
            }
            let marks = [DecimalMark::Point, DecimalMark::Comma].into_iter().filter(|mark| {
                given.is_none() && cell.value(column_type, Leeway::Declared, Some(*mark)).is_some()
            });
            return marks
                .map(|mark| format!("--decimal-mark {} {types}", mark.as_char()))
                .collect();
        }
        let mut advice = self.clone();
        advice.observe(cell, given);
        for (ruled_out, (reading, _)) in advice.ruled_out.iter_mut().zip(READINGS) {
            *ruled_out |= column_type == ColumnType::Float && reading == ColumnType::Integer;
        }
        advice.flags(column)
    }

    /// Whether the values are numbers, but for the usual markers of null.
    pub(crate) fn has_only_placeholders(&self) -> bool {
        self.ruled_out.contains(&false) && self.null_markers.iter().all(|text| is_placeholder(text))
    }
}

fn is_null_marker(text: &str) -> bool {
    let is_infinite = text.parse().is_ok_and(f64::is_infinite);
    is_placeholder(text)
        || (text.len() <= 32 && !is_infinite && !text.contains(|c: char| c.is_ascii_digit()))
}

/// The `--types` flag for one column, ready to paste into a shell.
pub(crate) fn types_flag(column: &str, column_type: ColumnType) -> String {
    let item = format!("{column}={column_type}");
    if item.contains([',', '"']) {
        flag("types", &format!("\"{}\"", item.replace('"', "\"\"")))
    } else {
        flag("types", &item)
    }
}

fn flag(name: &str, value: &str) -> String {
    let joint = if value.starts_with('-') { '=' } else { ' ' };
    if value.chars().all(|c| c.is_alphanumeric() || "_-=./".contains(c)) {
        format!("--{name}{joint}{value}")
    } else if value.contains(char::is_control) {
        // A control character must not reach the terminal, so the shell is left to spell it.
        let escape = |c: char| match c {
            '\\' | '\'' => format!("\\{c}"),
            c if c.is_control() => {
                c.to_string().bytes().map(|byte| format!("\\x{byte:02x}")).collect()
            }
            c => c.into(),
        };
        format!("--{name}{joint}$'{}'", value.chars().map(escape).collect::<String>())
    } else {
        format!("--{name}{joint}'{}'", value.replace('\'', "'\\''"))
    }
}
