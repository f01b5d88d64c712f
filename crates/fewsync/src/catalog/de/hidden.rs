//! Mends a row that was read, but only because the type hid a refusal.
//!
//! A flattened `Option` becomes `None` if its struct refuses a value, and an untagged enum goes on to
//! its next variant. The attempt then works, so it says nothing about the forms. But a derived struct
//! reports a repeated field only after it has taken the first, and that report can be overheard.

use std::cell::Cell as Counter;

use super::attempt::Cell;
use super::form::Form;
use super::search::Search;
use crate::catalog::value::ValueRef;

thread_local! {
    static REFUSALS: Counter<usize> = const { Counter::new(0) };
    static REPEATS: Counter<usize> = const { Counter::new(0) };
}

pub(super) fn note_refusal() {
    REFUSALS.set(REFUSALS.get().wrapping_add(1));
}

pub(super) fn note_repeat() {
    REPEATS.set(REPEATS.get().wrapping_add(1));
}

/// Changes whenever a type refuses a buffered value on this thread.
pub(super) fn refusals() -> usize {
    REFUSALS.get()
}

/// Whether a map with keys of the type `K` may hide a refusal. The keys that serde buffers can hold
/// any value, so they are larger than a field's number or its name.
pub(super) const fn may_hide<K>() -> bool {
    size_of::<K>() > size_of::<String>()
}

impl Search<'_, '_> {
    /// Gives each value a form that its struct takes. Says whether that changed any.
    pub(super) fn mend(&mut self) -> bool {
        // A struct that is flattened within another is reached only once that one has its values.
        (0..self.cells.len()).take_while(|_| self.mend_once()).count() > 0
    }

    fn mend_once(&mut self) -> bool {
        let (mut nulls, values): (Vec<_>, Vec<_>) =
            (0..self.cells.len()).partition(|place| self.cells[*place].value == ValueRef::Null);
        nulls.retain(|place| self.cells[*place].form != Form::Absent);
        let mut is_changed = false;
        for place in values {
            let (before, forms) = (self.cells[place].form, Form::all(&self.cells[place].value));
            if forms.len() == 1 && nulls.is_empty() || self.is_taken(place, &nulls) {
                continue;
            }
            let others = forms.iter().copied().filter(|form| *form != before);
            let is_field = std::iter::once(before).chain(others).any(|form| {
                self.cells[place].form = form;
                self.is_taken(place, &[])
            });
            if !is_field {
                self.cells[place].form = before;
                continue;
            }
            // The struct has a value, so it was written, and a null that it refuses is a field that
            // it skipped. The nulls of a struct with no values stay, and keep it `None`.
            let count = nulls.len();
            nulls.retain(|&null| {
                let is_taken = self.is_taken(place, &[null]);
                if !is_taken {
                    self.cells[null].form = Form::Absent;
                }
                is_taken
            });
            is_changed |= self.cells[place].form != before || nulls.len() < count;
        }
        is_changed
    }

    /// Whether a struct takes the value at `place`, after the nulls at `ahead` and no others.
    fn is_taken(&mut self, place: usize, ahead: &[usize]) -> bool {
        let is_other =
            |other: &usize| *other != place && self.cells[*other].value != ValueRef::Null;
        let rest = (0..self.cells.len()).filter(is_other);
        let order = ahead.iter().copied().chain([place, place]).chain(rest);
        let cells: Vec<Cell<'_>> = order.map(|place| self.cells[place].clone()).collect();
        let repeats = REPEATS.get();
        let _ = (self.attempt)(&cells);
        REPEATS.get() != repeats
    }
}
