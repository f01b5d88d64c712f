//! Finds a form for each of a row's values, such that a type takes them all.

use super::attempt::{Cell, Failure, Outcome};
use super::form::Form;
use crate::catalog::value::ValueRef;

/// How many combinations of forms to try on a type that gives no hint of what it refused.
const MOST_GUESSES: usize = 256;

pub(super) struct Search<'a, 'de> {
    pub(super) cells: &'a mut [Cell<'de>],
    /// Reads the type, and keeps the value if that works.
    pub(super) attempt: &'a mut dyn FnMut(&[Cell<'de>]) -> Outcome<()>,
}

impl Search<'_, '_> {
    /// `failure` came of the stored forms. After `Ok`, the last attempt is the one that worked.
    pub(super) fn run(&mut self, mut failure: Failure) -> Outcome<()> {
        while let Failure::Column(column, _) = failure {
            match self.try_other_forms(column, failure)? {
                Some(next) => failure = next,
                None => return Ok(()),
            }
        }
        if self.add_one_by_one(|cell| Form::all(&cell.value).len() > 1).is_ok() || self.guess() {
            return Ok(());
        }
        // The row does not fit. Adding all of its values in turn shows which is to blame.
        match self.add_one_by_one(|_| true) {
            Err(Failure::Other(_) | Failure::NotARow(_)) => Err(failure),
            outcome => outcome,
        }
    }

    fn try_cells(&mut self) -> Outcome<()> {
        (self.attempt)(self.cells)
    }

    /// Gets past a column that the type refused with `failure`. Gives the next failure, if any.
    fn try_other_forms(&mut self, column: usize, failure: Failure) -> Outcome<Option<Failure>> {
        let is_untried = |cell: &Cell<'_>| cell.column == column && cell.form == Form::Stored;
        let Some(place) = self.cells.iter().position(is_untried) else { return Err(failure) };
        for &form in &Form::all(&self.cells[place].value)[1..] {
            self.cells[place].form = form;
            match self.try_cells() {
                Err(Failure::Column(refused, _)) if refused == column => {}
                outcome => return Ok(outcome.err()),
            }
        }
        Err(failure)
    }

    /// For values that serde buffers, whose errors do not say which one they are about.
    ///
    /// It takes out the `doubtful` values, and puts them back as the type misses them. A missing
    /// field is reported only after the given ones were taken, so it shows that a form was right.
    fn add_one_by_one(&mut self, doubtful: impl Fn(&Cell<'_>) -> bool) -> Outcome<()> {
        let mut left = Vec::new();
        for (place, cell) in self.cells.iter_mut().enumerate() {
            cell.form = Form::Stored;
            if doubtful(cell) {
                cell.form = Form::Absent;
                left.push(place);
            }
        }
        let mut missing = match self.try_cells() {
            Ok(()) => None,
            Err(Failure::Missing(field)) => Some(field),
            Err(other) => return Err(other),
        };
        while let Some(field) = missing {
            let added;
            (added, missing) = self.supply(field, &left)?;
            left.retain(|place| *place != added);
        }
        left.into_iter().try_for_each(|place| self.add(place, None).map(drop))
    }

    /// Adds the value among `left` that is `field`. Gives its place, and the next missing field.
    fn supply(
        &mut self,
        field: &'static str,
        left: &[usize],
    ) -> Outcome<(usize, Option<&'static str>)> {
        if let Some(&place) = left.iter().find(|place| self.cells[**place].name == field) {
            return Ok((place, self.add(place, Some(field))?));
        }
        // Its column may be named by an alias.
        let as_field = |&place: &usize| Some((place, self.add(place, Some(field)).ok()?));
        left.iter().find_map(as_field).ok_or(Failure::Missing(field))
    }

    /// Adds a value in the first form that gets past `missing`. Gives the next missing field.
    fn add(&mut self, place: usize, missing: Option<&str>) -> Outcome<Option<&'static str>> {
        let mut try_form = |form| {
            self.cells[place].form = form;
            match (self.attempt)(self.cells) {
                Ok(()) => Ok(None),
                Err(Failure::Missing(next)) if missing.is_some_and(|last| last != next) => {
                    Ok(Some(next))
                }
                Err(failure) => Err((failure, Form::all(&self.cells[place].value))),
            }
        };
        let (failure, forms) = match try_form(Form::Stored) {
            Ok(next) => return Ok(next),
            Err(refused) => refused,
        };
        if let Some(next) = forms[1..].iter().find_map(|form| try_form(*form).ok()) {
            return Ok(next);
        }
        self.cells[place].form = Form::Absent;
        Err(Failure::Column(self.cells[place].column, failure.into_error()))
    }

    /// For an untagged enum, which says only that no variant matches: tries each combination.
    fn guess(&mut self) -> bool {
        for combination in 1..MOST_GUESSES {
            let mut digits = combination;
            for cell in &mut *self.cells {
                let forms = match cell.value {
                    ValueRef::Null => &[Form::Stored],
                    _ => Form::all(&cell.value),
                };
                cell.form = forms[digits % forms.len()];
                digits /= forms.len();
            }
            if digits > 0 {
                return false;
            }
            if self.try_cells().is_ok() {
                return true;
            }
        }
        false
    }
}
