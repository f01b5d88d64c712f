//! Describes a scan of a table.

use serde::Serialize;
use smallvec::SmallVec;

use super::Condition;
use super::bound::{Bound, Order};
use crate::Result;
use crate::catalog::encoding::AFTER;
use crate::range::{Direction, KeyRange};

/// Which rows to visit, in which order, and which of their columns.
///
/// Choose rows with a [`Condition`], and use bounds to page through them. Bounds are places in the
/// order, and not comparisons: null comes first, so it passes every upper bound.
///
/// A bound is one value, or a tuple or slice of values, for the leading columns of the order: those
/// of the index, if there is one, and then those of the primary key. A row must pass
/// every bound that is given, so `prefix` and `after` together page through one prefix.
///
/// A list of `u8` is one value if the first of those columns is `Bytes`. Values are compared whole, so
/// an empty `Vec<u8>` as a prefix matches only empty bytes.
///
/// ```
/// # use fewsync::{Condition, Scan};
/// let late = Scan::matching(Condition::lt("due", "2026-01-31"));
/// let page = Scan::index("by_place").from(("NY", "Albany")).to("NY").limit(10);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Scan<'a> {
    pub(super) index: Option<&'a str>,
    pub(super) columns: Option<&'a [&'a str]>,
    pub(super) limit: Option<usize>,
    pub(super) offset: usize,
    pub(super) condition: Option<Box<Condition>>,
    /// Whether the rows may come in the order of any index.
    pub(super) takes_any_order: bool,
    bounds: SmallVec<[(Side, Bound); 2]>,
    reverse: bool,
}

#[derive(Clone, Copy, Debug)]
enum Side {
    From,
    After,
    To,
    Before,
}

impl<'a> Scan<'a> {
    /// Every row, in the order of the primary key.
    pub fn all() -> Self {
        Self::default()
    }

    /// Every row, in the order of an index and then of the primary key.
    pub fn index(name: &'a str) -> Self {
        Self { index: Some(name), ..Self::default() }
    }

    /// The rows that pass `condition`, in the order of whichever index finds them most quickly.
    /// A scan with bounds always has the order of the primary key.
    pub fn matching(condition: Condition) -> Self {
        Self { takes_any_order: true, ..Self::all().filter(condition) }
    }

    /// Only rows that pass `condition`, besides any earlier one. The order stays. Where the condition
    /// limits the order's leading columns, only those parts are read.
    pub fn filter(mut self, condition: Condition) -> Self {
        self.condition = Some(Box::new(match self.condition.take() {
            Some(earlier) => earlier.and(condition),
            None => condition,
        }));
        self
    }

    fn bounded(mut self, side: Side, values: &impl Serialize) -> Self {
        self.bounds.push((side, Bound::new(values)));
        self
    }

    /// Only rows at or after `bound`. In a descending column, that includes null.
    pub fn from(self, bound: impl Serialize) -> Self {
        self.bounded(Side::From, &bound)
    }

    /// Only rows after all that begin with `bound`. In a descending column, that includes null.
    pub fn after(self, bound: impl Serialize) -> Self {
        self.bounded(Side::After, &bound)
    }

    /// Only rows up to and including all that begin with `bound`.
    ///
    /// **Rows with null there are included**, since null comes first. [`Condition::le`] leaves them out.
    pub fn to(self, bound: impl Serialize) -> Self {
        self.bounded(Side::To, &bound)
    }

    /// Only rows before `bound`.
    ///
    /// **Rows with null there are included**, since null comes first. [`Condition::lt`] leaves them out.
    pub fn before(self, bound: impl Serialize) -> Self {
        self.bounded(Side::Before, &bound)
    }

    /// Only rows whose leading columns equal `values`, in which null equals null. Whole values are
    /// compared: [`Condition::starts_with`] finds the start of a text.
    pub fn prefix(self, values: impl Serialize) -> Self {
        self.from(&values).to(&values)
    }

    /// Visits the same rows, last first.
    pub fn reverse(self) -> Self {
        Self { reverse: true, ..self }
    }

    /// Stops after this many rows.
    pub fn limit(self, rows: usize) -> Self {
        Self { limit: Some(rows), ..self }
    }

    /// Passes over this many rows first. They are still read, so page through many with [`after`](Self::after).
    pub fn offset(self, rows: usize) -> Self {
        Self { offset: rows, ..self }
    }

    /// Gives only these columns, in this order. If the index and the primary key hold them all, the
    /// table itself is never read.
    pub fn columns(self, names: &'a [&'a str]) -> Self {
        self.with_columns(Some(names))
    }

    pub(super) fn with_columns(self, columns: Option<&'a [&'a str]>) -> Self {
        Self { columns, ..self }
    }

    /// For a caller that does the same to every row. A limit or an offset still needs the order.
    pub(super) fn in_any_order(mut self) -> Self {
        self.takes_any_order |= self.limit.is_none() && self.offset == 0;
        self
    }

    pub(super) fn has_bounds(&self) -> bool {
        !self.bounds.is_empty()
    }

    pub(super) fn direction(&self) -> Direction {
        if self.reverse { Direction::Backward } else { Direction::Forward }
    }

    /// Whether it has a bound with no values that lets every row pass.
    pub(super) fn has_empty_bound(&self) -> bool {
        let mut bounds = self.bounds.iter();
        bounds.any(|(side, bound)| matches!(side, Side::From | Side::To) && bound.is_empty())
    }

    /// The keys to visit.
    pub(super) fn range(&self, order: &Order<'_>) -> Result<KeyRange> {
        let mut range = KeyRange::default();
        for (side, bound) in &self.bounds {
            let mut key = bound.encode(order)?;
            if matches!(side, Side::After | Side::To) {
                key.push(AFTER);
            }
            match side {
                Side::From | Side::After if key > range.start => range.start = key,
                Side::To | Side::Before if range.end.as_ref().is_none_or(|end| key < *end) => {
                    range.end = Some(key)
                }
                _ => {}
            }
        }
        Ok(range)
    }
}
