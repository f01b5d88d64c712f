//! Describes a scan of a table.

use serde::Serialize;
use smallvec::SmallVec;

use crate::range::{Direction, KeyRange};
use crate::schema::encoding::{self, AFTER};
use crate::schema::ser::{self, Sink};
use crate::schema::value::ValueRef;
use crate::schema::{TableDef, Value};
use crate::{Error, Result};

/// Which rows to visit, in which order, and which of their columns.
///
/// A bound is one value, or a tuple or slice of values, for the leading columns of the order: those
/// of the index, if there is one, and then those of the primary key. A row must pass
/// every bound that is given, so `prefix` and `after` together page through one prefix.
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
    bounds: SmallVec<[(Side, Result<Bound>); 2]>,
    reverse: bool,
}

#[derive(Clone, Copy, Debug)]
enum Side {
    Lower,
    Upper,
}

#[derive(Clone, Debug)]
struct Bound {
    values: SmallVec<[Value; 2]>,
    /// Whether it lies after the rows that begin with the values, and not before them.
    after: bool,
}

impl Sink for Bound {
    fn put(&mut self, _: usize, name: Option<&str>, value: Result<ValueRef<'_>>) -> Result<()> {
        if name.is_some() {
            return Err(Error::invalid("a scan's bound must be a value, a tuple or a slice"));
        }
        self.values.push(value?.into_owned());
        Ok(())
    }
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

    fn bounded(mut self, side: Side, values: &impl Serialize, after: bool) -> Self {
        let mut bound = Bound { values: SmallVec::new(), after };
        self.bounds.push((side, ser::serialize(values, &mut bound).map(|()| bound)));
        self
    }

    /// Only rows at or after `bound`.
    pub fn from(self, bound: impl Serialize) -> Self {
        self.bounded(Side::Lower, &bound, false)
    }

    /// Only rows after all that begin with `bound`.
    pub fn after(self, bound: impl Serialize) -> Self {
        self.bounded(Side::Lower, &bound, true)
    }

    /// Only rows up to and including all that begin with `bound`.
    pub fn to(self, bound: impl Serialize) -> Self {
        self.bounded(Side::Upper, &bound, true)
    }

    /// Only rows before `bound`.
    pub fn before(self, bound: impl Serialize) -> Self {
        self.bounded(Side::Upper, &bound, false)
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
        Self { columns: Some(names), ..self }
    }

    pub(super) fn direction(&self) -> Direction {
        if self.reverse { Direction::Backward } else { Direction::Forward }
    }

    /// The keys to visit, in a tree that is ordered by `leading` and then by the primary key.
    pub(super) fn range(&self, table: &TableDef, leading: &[usize]) -> Result<KeyRange> {
        let encode = |bound: &Result<Bound>| {
            let bound = bound.as_ref().map_err(Error::clone)?;
            let mut key = Vec::with_capacity(32);
            let mut columns = leading.iter().chain(&table.key);
            for value in &bound.values {
                let &column = columns.next().ok_or_else(|| {
                    let (given, most) = (bound.values.len(), leading.len() + table.key.len());
                    Error::invalid(format!(
                        "a bound has {given} values, and the scan is ordered by only {most}"
                    ))
                })?;
                let value = ValueRef::from(value).convert(table.types[column]);
                let value = value.map_err(|error| table.blame(column, &error))?;
                encoding::put_key_value(&mut key, table.types[column], &value);
            }
            key.extend(bound.after.then_some(AFTER));
            Ok::<_, Error>(key)
        };
        let mut range = KeyRange::default();
        for (side, bound) in &self.bounds {
            let key = encode(bound)?;
            match side {
                Side::Lower if key > range.start => range.start = key,
                Side::Upper if range.end.as_ref().is_none_or(|end| key < *end) => {
                    range.end = Some(key)
                }
                _ => {}
            }
        }
        Ok(range)
    }
}
