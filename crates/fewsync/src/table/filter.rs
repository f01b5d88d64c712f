//! A condition that is checked against its table.
//!
//! Each test becomes the set of key forms that pass it, so one set both tests a row and bounds a scan.
//! Negations are pushed down into those sets, which leaves SQL's "unknown" as simply not passing.

use super::bound::Bound;
use super::condition::{Condition, Join, Node, Test};
use crate::catalog::encoding::{self, AFTER, NULL};
use crate::catalog::value::ValueRef;
use crate::catalog::{ColumnType, TableDef, uuid_key};
use crate::limits::MAX_CONDITION_DEPTH;
use crate::range::{KeyRange, RangeSet};
use crate::{Error, ErrorKind, Result};

/// The least key form of any value but null.
const FIRST_VALUE: &[u8] = &[0, AFTER];

pub(super) enum Filter {
    Column(usize, RangeSet),
    Join(Join, Vec<Filter>),
}

/// The fields that equal `field`.
fn point(field: Vec<u8>) -> KeyRange {
    KeyRange { end: Some([&field[..], &[AFTER]].concat()), start: field }
}

/// All from `start` on that `set` lacks.
fn complement(set: &RangeSet, start: &[u8]) -> RangeSet {
    let starts =
        [Some(start.to_vec())].into_iter().chain(set.ranges().iter().map(|it| it.end.clone()));
    let ends = set.ranges().iter().map(|range| Some(range.start.clone())).chain([None]);
    RangeSet::union(
        starts.zip(ends).filter_map(|(start, end)| Some(KeyRange { start: start?, end })),
    )
}

fn combine<'a>(join: Join, sets: impl Iterator<Item = &'a RangeSet>) -> RangeSet {
    match join {
        Join::Any => RangeSet::union(sets.flat_map(RangeSet::ranges).cloned()),
        Join::All => {
            let lacking = Vec::from_iter(sets.map(|set| complement(set, &[])));
            complement(&combine(Join::Any, lacking.iter()), &[])
        }
    }
}

impl Filter {
    pub(super) fn new(table: &TableDef, condition: &Condition) -> Result<Self> {
        Self::of(table, condition, false)
    }

    fn of(table: &TableDef, condition: &Condition, is_negated: bool) -> Result<Self> {
        let is_negated = is_negated ^ condition.is_negated;
        match &condition.node {
            Node::Test(name, test) => {
                let column = table.column(name)?;
                let passing = passing(table.types[column], test, is_negated);
                Ok(Self::Column(column, passing.map_err(|error| table.blame(column, &error))?))
            }
            Node::Join(join, parts) => {
                let join = if (*join == Join::All) ^ is_negated { Join::All } else { Join::Any };
                let parts = parts.iter().map(|part| Self::of(table, part, is_negated));
                Ok(Self::Join(join, parts.collect::<Result<_>>()?))
            }
            Node::TooDeep => {
                let message =
                    format!("a condition nests deeper than the limit of {MAX_CONDITION_DEPTH}");
                Err(Error::new(ErrorKind::Limit, message))
            }
        }
    }

    pub(super) fn add_columns_to(&self, columns: &mut impl Extend<usize>) {
        match self {
            Self::Column(column, _) => columns.extend([*column]),
            Self::Join(_, parts) => parts.iter().for_each(|part| part.add_columns_to(columns)),
        }
    }

    /// `scratch` is a buffer with any content.
    pub(super) fn passes(&self, table: &TableDef, fields: &[&[u8]], scratch: &mut Vec<u8>) -> bool {
        match self {
            Self::Column(column, passing) => {
                scratch.clear();
                encoding::put_key_field(scratch, table.types[*column], fields[*column]);
                passing.containing(scratch).is_some()
            }
            Self::Join(Join::All, parts) => {
                parts.iter().all(|it| it.passes(table, fields, scratch))
            }
            Self::Join(Join::Any, parts) => {
                parts.iter().any(|it| it.passes(table, fields, scratch))
            }
        }
    }

    /// The key forms that `column` can have in a row that passes, or `None` if it can have any.
    pub(super) fn values_of(&self, column: usize) -> Option<RangeSet> {
        match self {
            Self::Column(own, passing) => (*own == column).then(|| passing.clone()),
            Self::Join(join, parts) => {
                let sets = Vec::from_iter(parts.iter().filter_map(|part| part.values_of(column)));
                let least = if *join == Join::All { 1 } else { parts.len() };
                (sets.len() >= least).then(|| combine(*join, sets.iter()))
            }
        }
    }
}

fn passing(kind: ColumnType, test: &Test, is_negated: bool) -> Result<RangeSet> {
    let (mut ranges, mut has_null) = (Vec::new(), false);
    let bounds = match test {
        Test::IsNull => {
            let null = RangeSet::union([point(NULL.into())]);
            return Ok(if is_negated { complement(&null, &[]) } else { null });
        }
        Test::IsIn(bounds) => &bounds[..],
        Test::Below(bound) | Test::Above(bound) | Test::StartsWith(bound) => {
            std::slice::from_ref(bound)
        }
    };
    for bound in bounds {
        has_null |= !add_ranges(kind, test, bound, &mut ranges)?;
    }
    Ok(match (is_negated, has_null) {
        (false, _) => RangeSet::union(ranges),
        (true, false) => complement(&RangeSet::union(ranges), FIRST_VALUE),
        // No value is known to differ from null.
        (true, true) => RangeSet::default(),
    })
}

/// Adds what passes `test` against one value, and says whether that is anything but null.
fn add_ranges(
    kind: ColumnType,
    test: &Test,
    bound: &Bound,
    out: &mut Vec<KeyRange>,
) -> Result<bool> {
    let key_form = |value: &ValueRef<'_>| {
        let mut field = Vec::new();
        encoding::put_key_value(&mut field, kind, value);
        field
    };
    if !kind.is_ordered() {
        return Err(Error::invalid(format!("the type {kind} can only be tested for null")));
    }
    if matches!(test, Test::StartsWith(_)) && !matches!(kind, ColumnType::Text | ColumnType::Bytes)
    {
        return Err(Error::invalid(format!(
            "only text and bytes have a prefix, and this is {kind}"
        )));
    }
    let value = bound.only_value()?;
    let compact_uuid = match &value {
        ValueRef::Null => return Ok(false),
        ValueRef::Text(text) if kind == ColumnType::Bytes => uuid_key::compact(text),
        _ => None,
    };
    let mut field = key_form(&value.convert(kind)?);
    out.push(match (test, compact_uuid) {
        (Test::StartsWith(_), _) => {
            // The last byte ends the field.
            field.pop();
            KeyRange::with_prefix(&field)
        }
        (Test::Below(_) | Test::Above(_), Some(_)) => {
            return Err(Error::invalid(
                "it may hold a UUID as text or as 16 bytes, which sort apart; give the value as bytes",
            ));
        }
        (Test::Below(_), None) => KeyRange { start: FIRST_VALUE.into(), end: Some(field) },
        (Test::Above(_), None) => KeyRange { start: [&field[..], &[AFTER]].concat(), end: None },
        _ => point(field),
    });
    if let (Test::IsIn(_), Some(compact)) = (test, compact_uuid) {
        out.push(point(key_form(&ValueRef::Bytes(compact[..].into()))));
    }
    Ok(true)
}
