//! Reads a row or a value that the type did not take as it is stored.

use std::marker::PhantomData;

use serde::Deserialize;

use super::aliases::unmatched_field;
use super::attempt::{Attempt, Cell, Failure};
use super::form::Form;
use super::search::Search;
use super::{RowDeserializer, hidden};
use crate::catalog::value::ValueRef;
use crate::{Error, Result};

/// What becomes of a struct's field that matches no column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unmatched {
    Refuse,
    LeaveToSerde,
}

impl<'de> RowDeserializer<'_, 'de> {
    /// The row, in whichever forms `T` takes. It needs `fields`.
    pub(crate) fn retry<T: Deserialize<'de>>(&self, unmatched: Unmatched) -> Result<T> {
        let (table, mut cells) = (self.table, self.cells()?);
        let stray = match unmatched {
            Unmatched::Refuse => {
                unmatched_field::<T>(|name| cells.iter().any(|cell| cell.name == name))
            }
            Unmatched::LeaveToSerde => None,
        };
        // A bare value is a row too: it fills the first column.
        let may_be_bare = Attempt { table, cells: &cells }.may_end_at(1);
        let bare = || self.in_any_form(self.columns[0], |form| !form.is_compound());

        let (mut row, mut hid_refusal) = (None, false);
        let mut attempt = |cells: &[Cell<'de>]| {
            let refusals = hidden::refusals();
            row = Some(T::deserialize(Attempt { table, cells })?);
            hid_refusal = hidden::refusals() != refusals;
            Ok(())
        };
        let outcome = match stray {
            Some(field) => Err(Failure::Missing(field)),
            None => match attempt(&cells) {
                Err(Failure::NotARow(_)) if may_be_bare => return bare(),
                Err(failure) => Search { cells: &mut cells, attempt: &mut attempt }.run(failure),
                Ok(()) => Ok(()),
            },
        };
        match outcome {
            Ok(()) => {
                let mended = if hid_refusal { self.mended(&mut cells) } else { None };
                Ok(mended.or(row).expect("an attempt that works keeps the row"))
            }
            // Some bare values pass for rows at first: a `SystemTime`, an untagged enum.
            Err(failure) if may_be_bare && cells[0].value != ValueRef::Null => {
                bare().map_err(|_| self.explain(failure))
            }
            Err(failure) => Err(self.explain(failure)),
        }
    }

    /// The row, if `T` takes more of `cells` in other forms.
    fn mended<T: Deserialize<'de>>(&self, cells: &mut [Cell<'de>]) -> Option<T> {
        let read = |cells: &[Cell<'de>]| T::deserialize(Attempt { table: self.table, cells });
        let is_changed = Search { cells, attempt: &mut |cells| read(cells).map(drop) }.mend();
        is_changed.then(|| read(cells).ok())?
    }

    /// One column, in whichever form `T` takes.
    #[cold]
    pub(crate) fn retry_field<T: Deserialize<'de>>(&self, column: usize) -> Result<T> {
        self.in_any_form(column, |_| true)
    }

    /// The error is that of the stored form.
    fn in_any_form<T: Deserialize<'de>>(
        &self,
        column: usize,
        is_allowed: fn(Form) -> bool,
    ) -> Result<T> {
        let value = self.value(column)?;
        let read = |form: Form| form.read(&value, PhantomData);
        read(Form::Stored).or_else(|error| {
            let others = Form::all(&value)[1..].iter().copied().filter(|form| is_allowed(*form));
            others.map(read).find_map(Result::ok).ok_or_else(|| self.table.blame(column, &error))
        })
    }

    fn cells(&self) -> Result<Vec<Cell<'de>>> {
        let cell = |&column: &usize| {
            let name = self.table.column_name(column);
            Ok(Cell { column, name, value: self.value(column)?, form: Form::Stored })
        };
        self.columns.iter().map(cell).collect()
    }

    fn explain(&self, failure: Failure) -> Error {
        let table = self.table;
        match failure {
            Failure::Column(column, error) => table.blame(column, &error),
            Failure::Missing(field) => match self.column(field) {
                Ok(column) => table.blame(column, &failure.into_error()),
                Err(error) => error,
            },
            other => table.blame_row(other.into_error()),
        }
    }
}
