//! One record of any format.

use crate::Result;

/// How the input gave a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Form {
    /// A key that this JSON object lacks.
    #[default]
    Absent,
    /// A JSON null, or a text that the user says means null.
    Null,
    /// A field of a delimited file, which may mean anything.
    Field { in_quotes: bool },
    /// A JSON number or boolean.
    Literal,
    /// A JSON string.
    String,
    /// The JSON text of an array or object.
    Nested,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Cell {
    pub(crate) form: Form,
    pub(crate) text: String,
}

impl Cell {
    pub(crate) fn set(&mut self, form: Form, text: &str) {
        self.form = form;
        text.clone_into(&mut self.text);
    }

    /// In JSON Lines, whether it is the word `null`. A marker of null keeps its text.
    pub(crate) fn is_json_null(&self) -> bool {
        self.form == Form::Null && self.text.is_empty()
    }

    pub(crate) fn is_blank(&self) -> bool {
        matches!(self.form, Form::Absent | Form::Null)
            || (matches!(self.form, Form::Field { .. }) && self.text.trim().is_empty())
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Record {
    pub(crate) line: u64,
    /// Later than `line` if a quoted field holds a line end.
    pub(crate) last_line: u64,
    pub(crate) cells: Vec<Cell>,
}

impl Record {
    /// The number of cells up to the last that is not blank.
    pub(crate) fn used(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_blank()).map_or(0, |last| last + 1)
    }

    /// The number of cells that are not blank.
    pub(crate) fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_blank()).count()
    }

    /// The first cell that is not blank, without its padding.
    pub(crate) fn first_text(&self) -> &str {
        self.cells.iter().find(|cell| !cell.is_blank()).map_or("", |cell| cell.text.trim())
    }

    /// Makes null of each cell that is one of `markers`, with or without padding.
    pub(crate) fn mark_nulls(&mut self, markers: &[String]) {
        for marker in markers {
            for cell in &mut self.cells {
                if cell.form != Form::Absent && (cell.text == *marker || cell.text.trim() == marker)
                {
                    cell.form = Form::Null;
                }
            }
        }
    }
}

pub(crate) trait Records {
    /// Fills `record` with the next one that is not blank, and says whether there was one.
    fn next(&mut self, record: &mut Record) -> Result<bool>;

    /// What the user should know of the records so far.
    fn notices(&self) -> Vec<String>;

    /// For a format whose records name their own cells, the names so far.
    fn keys(&self) -> &[String] {
        &[]
    }
}
