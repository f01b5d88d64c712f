//! Chooses the tree that a scan walks, and the parts of it.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::Scan;
use super::bound::Order;
use super::filter::Filter;
use crate::Result;
use crate::catalog::encoding::{self, AFTER};
use crate::catalog::{ColumnType, TableDef, descending};
use crate::ids::TreeId;
use crate::range::{Direction, KeyRange, min_edge};
use crate::version::{BatchCursor, PinnedVersion};

/// Lists of values on several columns multiply. Past this many ranges, later columns are only filtered.
const MAX_COMBINED_RANGES: usize = 4096;

/// About how many rows a scan of the table reads in the time that it takes to look one up.
const ROWS_PER_LOOKUP: u64 = 8;

pub(super) struct Plan {
    /// The index to walk, or `None` for the table itself.
    pub(super) index: Option<usize>,
    pub(super) tree: TreeId,
    /// In ascending order.
    pub(super) ranges: SmallVec<[KeyRange; 1]>,
    /// How many leading columns of the order the filter has narrowed.
    narrowed: usize,
    /// How many of those it has left one value.
    fixed: usize,
}

pub(super) struct Planner<'a> {
    pub(super) pin: &'a Arc<PinnedVersion>,
    pub(super) table: &'a TableDef,
    pub(super) scan: &'a Scan<'a>,
    pub(super) filter: Option<&'a Filter>,
}

impl Planner<'_> {
    #[inline]
    pub(super) fn plan(&self) -> Result<Plan> {
        let index = self.scan.index.map(|name| self.table.index(name)).transpose()?;
        let plan = self.plan_for(index)?;
        match self.filter {
            Some(_) if index.is_none() && !self.scan.has_bounds() => self.choose_index(plan),
            _ => Ok(plan),
        }
    }

    /// About how many entries `plan` reads.
    pub(super) fn estimate(&self, plan: &Plan) -> Result<u64> {
        plan.ranges.iter().map(|range| self.pin.estimate_count(plan.tree, range)).sum()
    }

    /// The cheapest of `by_key` and the indexes that give the rows in an order that will do.
    #[inline(never)]
    fn choose_index(&self, by_key: Plan) -> Result<Plan> {
        let mut candidates = Vec::new();
        for (number, index) in self.table.indexes.iter().enumerate() {
            let plan = self.plan_for(Some(number))?;
            // Entries with the same values lie in the order of the primary key.
            if plan.fixed >= index.columns.len() || (self.scan.takes_any_order && plan.narrowed > 0)
            {
                candidates.push(plan);
            }
        }
        if candidates.is_empty() || by_key.fixed == self.table.key.len() {
            return Ok(by_key);
        }
        // Estimates are good to some dozens of rows. Within that, the narrower plan locks less.
        let cost = |plan: &Plan, weight: u64| -> Result<_> {
            Ok((self.estimate(plan)? / 64 * weight, std::cmp::Reverse(plan.narrowed)))
        };
        let mut best = (cost(&by_key, 1)?, by_key);
        for plan in candidates {
            let cost = cost(&plan, ROWS_PER_LOOKUP)?;
            if cost < best.0 {
                best = (cost, plan);
            }
        }
        Ok(best.1)
    }

    #[inline]
    fn plan_for(&self, number: Option<usize>) -> Result<Plan> {
        let (table, index) = (self.table, number.map(|number| &self.table.indexes[number]));
        let tree = index.map_or(table.id, |index| index.id);
        let first_key = |range| {
            let cursor = BatchCursor::new(Arc::clone(self.pin), tree, range, Some(1));
            let batch = cursor.keys_only(true).next_batch(Direction::Forward)?;
            Ok(batch.map(|batch| batch.entry(0).0.to_vec()))
        };
        let order = Order { table, index, first_key: &first_key };
        let ranges = smallvec![self.scan.range(&order)?];
        let mut plan = Plan { index: number, tree, ranges, narrowed: 0, fixed: 0 };
        if let Some(filter) = self.filter {
            plan.narrow(&order, filter);
        }
        Ok(plan)
    }
}

impl Plan {
    /// Leaves of its one range only the parts in which a row can pass `filter`.
    #[inline(never)]
    fn narrow(&mut self, order: &Order<'_>, filter: &Filter) {
        let (mut prefixes, mut ranges) = (vec![Vec::new()], vec![KeyRange::default()]);
        for (position, column) in order.columns().enumerate() {
            let Some(values) = filter.values_of(column) else { break };
            let values = values.ranges();
            if prefixes.len() > 1 && prefixes.len() * values.len() > MAX_COMBINED_RANGES {
                break;
            }
            self.narrowed += 1;
            let descends = order.descends(position);
            let pairs =
                || prefixes.iter().flat_map(|it| values.iter().map(move |range| (it, range)));
            if !values.iter().all(|range| is_point(range, order.table.types[column])) {
                ranges =
                    pairs().map(|(prefix, range)| after_prefix(prefix, range, descends)).collect();
                break;
            }
            prefixes =
                pairs().map(|(prefix, range)| joined(prefix, &range.start, descends)).collect();
            ranges =
                prefixes.iter().map(|it| after_prefix(it, &KeyRange::default(), false)).collect();
            self.fixed += usize::from(prefixes.len() <= 1);
        }
        let bounds = self.ranges.remove(0);
        ranges.sort_by(|one, other| one.start.cmp(&other.start));
        let within = ranges.into_iter().map(|range| KeyRange {
            end: min_edge(range.end.as_deref(), bounds.end.as_deref()).map(Vec::from),
            start: range.start.max(bounds.start.clone()),
        });
        self.ranges = within.filter(|range| !range.is_empty()).collect();
    }
}

/// Whether `range` has just one value. The range of a prefix may look alike, but begins with no whole field.
fn is_point(range: &KeyRange, kind: ColumnType) -> bool {
    range.end.as_ref().and_then(|end| end.strip_suffix(&[AFTER])) == Some(&range.start)
        && encoding::take_field(&mut &range.start[..], kind) == Some(&range.start)
}

fn joined(prefix: &[u8], field: &[u8], descends: bool) -> Vec<u8> {
    let mut key = [prefix, field].concat();
    if descends {
        descending::reverse(&mut key, prefix.len());
    }
    key
}

/// The keys that begin with `prefix`, and whose next field lies in `fields`.
fn after_prefix(prefix: &[u8], fields: &KeyRange, descends: bool) -> KeyRange {
    let past = |key: Vec<u8>| [key, vec![AFTER]].concat();
    let low = joined(prefix, &fields.start, descends);
    let high = fields.end.as_ref().map(|end| joined(prefix, end, descends));
    match descends {
        false => KeyRange { start: low, end: Some(high.unwrap_or_else(|| past(prefix.into()))) },
        true => KeyRange { start: high.map_or_else(|| prefix.into(), past), end: Some(past(low)) },
    }
}
