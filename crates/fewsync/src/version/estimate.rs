//! Guesses the number of keys in a range from what is in memory.

use super::Overlay;
use crate::ids::TreeId;
use crate::lsm::run::Run;
use crate::range::{Direction, KeyRange, RangeSet, is_before, min_edge};

impl Overlay<'_> {
    /// A value adds one and a tombstone takes one away. So a key that was overwritten counts twice
    /// until its runs are merged.
    pub(crate) fn estimate_count(self, tree: TreeId, range: &KeyRange) -> u64 {
        let (base, end) = (self.committed.base.read(), range.end.as_deref());
        let (mut count, mut deletes) = (0.0, Vec::new());
        for (changes, seq) in self.changes(&base, tree) {
            // A transaction's range deletes are not laid over the heads below it, which are small.
            count += changes.heads().map(|head| head.net_entries(range, seq)).sum::<f64>();
            for layer in &changes.layers {
                let runs = layer.runs_between(&range.start, end).iter();
                count += runs.map(|run| net_entries(run, range, &deletes)).sum::<f64>();
                deletes.extend(Some(&layer.deleted).filter(|set| !set.ranges().is_empty()));
            }
        }
        if let Some(leaves) = base.directory.get(&tree) {
            let first = leaves.entered_at(Some(&range.start), Direction::Forward);
            let numbers = (first..leaves.len()).take_while(|n| is_before(leaves.start_of(*n), end));
            let runs = numbers.flat_map(|number| &leaves[number].runs);
            count += runs.map(|run| net_entries(run, range, &deletes)).sum::<f64>();
        }
        count.round() as u64
    }
}

fn net_entries(run: &Run, range: &KeyRange, newer_deletes: &[&RangeSet]) -> f64 {
    let (start, end) = (&range.start[..], range.end.as_deref());
    let deleted = newer_deletes.iter().flat_map(|set| set.overlapping(&run.first, &run.last));
    let hidden: f64 = deleted
        .map(|gone| run.share_between(start.max(&gone.start), min_edge(end, gone.end.as_deref())))
        .sum();
    let share = (run.share_between(start, end) - hidden).max(0.0);
    share * (run.entries as f64 - 2.0 * run.tombstones as f64)
}
