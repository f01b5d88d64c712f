//! Fills one batch of a scan, leaf by leaf.

use std::sync::Arc;

use super::{Base, Batch, Overlay, Request};
use crate::Result;
use crate::ids::TreeId;
use crate::lsm::dead_spans::DeadSpan;
use crate::lsm::leaves::{DEVICE_READ_HEAT, Leaf, SEEK_HEAT, SKIP_HEAT};
use crate::lsm::memtable::Merge;
use crate::lsm::run::{Content, Reading};
use crate::range::{Direction, Edge, KeyRange, is_before, min_edge, successor};

/// This many tombstones in a row are worth remembering.
const REMEMBERED_STREAK: u64 = 8;

/// A batch that has entries ends at this many, as its reader may want no more.
const LONG_STREAK: u64 = 256;

struct Scan<'a> {
    overlay: Overlay<'a>,
    /// Whether the state has not been rolled back since the scan began.
    is_valid: &'a dyn Fn() -> bool,
    tree: TreeId,
    range: &'a KeyRange,
    direction: Direction,
    wanted: usize,
    keys_only: bool,
    batch: &'a mut Batch,
    /// Tombstones and deleted ranges since the last live entry.
    streak: u64,
    dead: Option<Arc<DeadSpan>>,
}

impl Overlay<'_> {
    /// Adds what `request` asks for to `batch`, and says whether more may follow.
    pub(crate) fn fill(
        self,
        Request { tree, range, direction, wanted, keys_only }: Request<'_>,
        batch: &mut Batch,
        is_valid: &dyn Fn() -> bool,
    ) -> Result<bool> {
        let (streak, dead) = (0, None);
        let mut scan = Scan {
            overlay: self,
            is_valid,
            tree,
            range,
            direction,
            wanted,
            keys_only,
            batch,
            streak,
            dead,
        };
        self.resources.charge_memtable(self.committed, tree, SEEK_HEAT / 2);
        let more = scan.run(&self.committed.base.read())?;
        self.patch_batch(tree, batch)?;
        // The next batch goes on from the last key, so one that lies behind would never let it end.
        match batch.last_key() {
            Some(last) if !range.contains(last) => Err(self.resources.store.disorder()),
            _ => Ok(more),
        }
    }
}

impl Scan<'_> {
    fn run(&mut self, base: &Base) -> Result<bool> {
        let (range, forward) = (self.range, self.direction == Direction::Forward);
        let leaves = base.directory.get(&self.tree);
        let mut number = leaves
            .map_or(0, |leaves| leaves.entered_at(range.entrance(self.direction), self.direction));
        loop {
            let (leaf, low, high) = match leaves {
                Some(leaves) => {
                    (Some(&*leaves[number]), leaves.start_of(number), leaves.end_of(number))
                }
                None => (None, &[][..], None),
            };
            let (start, end) = (low.max(&range.start), min_edge(high, range.end.as_deref()));
            if self.scan_leaf(base, leaf, start, end)? {
                return Ok(true);
            }
            let goes_on = match forward {
                true => high.is_some_and(|high| is_before(high, range.end.as_deref())),
                false => *range.start < *low,
            };
            if !goes_on {
                self.end_streak(None);
                return Ok(false);
            }
            number = if forward { number + 1 } else { number - 1 };
        }
    }

    /// Says whether the batch is complete.
    fn scan_leaf(
        &mut self,
        base: &Base,
        leaf: Option<&Leaf>,
        start: &[u8],
        end: Edge<'_>,
    ) -> Result<bool> {
        let resources = self.overlay.resources;
        let mut merge = Merge::new(self.direction, start, end);
        for (changes, seq) in self.overlay.changes(base, self.tree) {
            merge.add_changes(changes, seq);
        }
        let in_memory = merge.source_count();
        merge.add_runs(leaf.map_or(&[], |leaf| &leaf.runs), Reading::Cached);
        if end.is_some() && end == self.range.end.as_deref() {
            merge.ends_the_scan();
        }
        let extra_runs = (merge.source_count() - in_memory).saturating_sub(1) as u64;

        self.dead = self.span_at(merge.entrance(), self.direction);
        merge.start(self.dead.as_ref())?;
        let extra_reads = u64::from(merge.device_reads()).saturating_sub(1).min(extra_runs);
        let (complete, skipped) = self.collect(&mut merge)?;

        if let Some(leaf) = leaf.filter(|_| extra_runs > 0) {
            let heat =
                extra_runs * SEEK_HEAT + extra_reads * DEVICE_READ_HEAT + skipped * SKIP_HEAT;
            resources.charge_leaf(leaf, heat);
        }
        Ok(complete)
    }

    /// Says whether the batch is complete, and how many tombstones were passed.
    fn collect(&mut self, merge: &mut Merge<'_>) -> Result<(bool, u64)> {
        let mut skipped = 0;
        loop {
            self.streak += merge.take_leaps();
            let Some((key, content)) = merge.current() else { return Ok((false, skipped)) };
            if !content.is_tombstone() {
                if self.streak > 0 {
                    self.end_streak(Some(key.bytes));
                }
                let content = if self.keys_only { Content::Inline(&[]) } else { content };
                self.batch.push(key.bytes, content)?;
                if self.batch.len() >= self.wanted || self.batch.is_full() {
                    return Ok((true, skipped));
                }
                merge.advance()?;
                continue;
            }
            skipped += 1;
            self.streak += 1;
            if self.streak >= LONG_STREAK && self.batch.len() > 0 {
                return Ok((true, skipped));
            }
            let known = self.dead.as_ref().is_some_and(|dead| dead.range.contains(key.bytes));
            let found = (!known && self.streak % 8 == 3)
                .then(|| self.span_at(Some(key.bytes), Direction::Forward));
            merge.advance()?;
            if let Some(dead) = found.flatten() {
                merge.skip(&dead)?;
                self.dead = Some(dead);
            }
        }
    }

    fn span_at(&self, edge: Edge<'_>, direction: Direction) -> Option<Arc<DeadSpan>> {
        let Overlay { resources, committed, .. } = self.overlay;
        resources.dead_spans.entered_at(self.tree, edge, direction, committed.seq)
    }

    /// The tombstones end at `live`, or else at the end of the range.
    fn end_streak(&mut self, live: Option<&[u8]>) {
        // What a transaction has deleted for itself is alive for everyone else.
        let is_private = self.overlay.own_changes(self.tree).is_some();
        if std::mem::take(&mut self.streak) < REMEMBERED_STREAK || is_private {
            return;
        }
        let mut range = self.range.clone();
        if let Some(last) = self.batch.last_key() {
            range.move_past(last, self.direction);
        }
        match (live, self.direction) {
            (Some(live), Direction::Forward) => range.end = Some(live.to_vec()),
            (Some(live), Direction::Backward) => range.start = successor(live),
            (None, _) => {}
        }
        let span = DeadSpan { range, seq: self.overlay.committed.seq };
        self.overlay.resources.dead_spans.remember(self.tree, span, self.is_valid);
    }
}
