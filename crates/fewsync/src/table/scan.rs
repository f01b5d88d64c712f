//! Describes a scan of a table.

use serde::Serialize;
use smallvec::SmallVec;

use super::bound::{Bound, Order};
use crate::Result;
use crate::catalog::encoding::AFTER;
use crate::range::{Direction, KeyRange};

/// Which rows to visit, in which order, and which of their columns.
///
/// A bound is one value, or a tuple or slice of values, for the leading columns of the order: those
/// of the index, if there is one, and then those of the primary key. A row must pass
/// every bound that is given, so `prefix` and `after` together page through one prefix.
///
/// A list of `u8` is one value if the first of those columns is `Bytes`. Values are compared whole, so
/// an empty `Vec<u8>` as a prefix matches only empty bytes.
///
/// ```
/// # use fewsync::Scan;
/// let scan = Scan::index("by_place").from(("NY", "Albany")).to("NY").limit(10);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Scan<'a> {
    pub(super) index: Option<&'a str>,
    pub(super) columns: Option<&'a [&'a str]>,
    pub(super) limit: Option<usize>,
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

    fn bounded(mut self, side: Side, values: &impl Serialize) -> Self {
        self.bounds.push((side, Bound::new(values)));
        self
    }

    /// Only rows at or after `bound`.
    pub fn from(self, bound: impl Serialize) -> Self {
        self.bounded(Side::From, &bound)
    }

    /// Only rows after all that begin with `bound`.
    pub fn after(self, bound: impl Serialize) -> Self {
        self.bounded(Side::After, &bound)
    }

    /// Only rows up to and including all that begin with `bound`.
    pub fn to(self, bound: impl Serialize) -> Self {
        self.bounded(Side::To, &bound)
    }

    /// Only rows before `bound`.
    pub fn before(self, bound: impl Serialize) -> Self {
        self.bounded(Side::Before, &bound)
    }

    /// Only rows that begin with `values`.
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

    /// Gives only these columns, in this order. If the index and the primary key hold them all, the
    /// table itself is never read.
    pub fn columns(self, names: &'a [&'a str]) -> Self {
        self.with_columns(Some(names))
    }

    pub(super) fn with_columns(self, columns: Option<&'a [&'a str]>) -> Self {
        Self { columns, ..self }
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
