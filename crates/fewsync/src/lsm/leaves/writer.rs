//! Writes what a merge yields to the data file, as a delta or as new leaves.

use std::sync::Arc;

use super::Leaf;
use crate::Result;
use crate::ids::Seq;
use crate::key::KeyRef;
use crate::lsm::memtable::Merge;
use crate::lsm::run::{Content, Run, RunBuilder, Style, lower_bound};
use crate::store::Store;

/// Progress is reported, and leaves are cut, at steps of about this much.
const STEP_BYTES: u64 = 128 << 10;

/// Entries in key order.
pub(crate) trait Ascending {
    fn is_over(&self) -> bool;

    /// Visits each entry until `visit` gives `false`, and moves past all that it visited.
    fn drain(&mut self, visit: impl FnMut(KeyRef<'_>, Content<'_>) -> Result<bool>) -> Result<()>;
}

impl Ascending for Merge<'_> {
    fn is_over(&self) -> bool {
        self.current().is_none()
    }

    #[inline(always)]
    fn drain(&mut self, visit: impl FnMut(KeyRef<'_>, Content<'_>) -> Result<bool>) -> Result<()> {
        Merge::drain(self, visit)
    }
}

fn shortened(mut run: Arc<Run>) -> Arc<Run> {
    Arc::get_mut(&mut run).expect("it was just built").shorten_bounds();
    run
}

/// After an error it must be dropped.
pub(crate) struct LeafWriter {
    builder: RunBuilder,
    pub(crate) leaf_bytes: u64,
    births: u8,
}

impl LeafWriter {
    pub(crate) fn new(store: &Arc<Store>) -> Self {
        let births = store.new_id().0 as u8;
        Self { builder: RunBuilder::in_file(store), leaf_bytes: store.budget.leaf_bytes(), births }
    }

    pub(crate) fn store(&self) -> &Arc<Store> {
        &self.builder.store
    }

    /// Sets the style of the runs from now on.
    pub(crate) fn set_style(&mut self, style: Style) {
        self.builder.set_style(style);
    }

    /// One run, with its tombstones. `progress` hears of the bytes as they are written.
    pub(crate) fn write_delta(
        &mut self,
        merge: &mut impl Ascending,
        seq: Seq,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Option<Arc<Run>>> {
        self.fill(merge, u64::MAX, true, progress)?;
        Ok(self.builder.finish(seq)?.map(shortened))
    }

    /// Runs of about a leaf's size, in order and with their tombstones. Cutting them bounds the
    /// memory that each one's index and filter take.
    pub(crate) fn write_runs(
        &mut self,
        merge: &mut impl Ascending,
        seq: Seq,
    ) -> Result<Vec<Arc<Run>>> {
        let mut runs = Vec::new();
        while !merge.is_over() {
            self.fill(merge, self.leaf_bytes, true, &mut |_| {})?;
            runs.extend(self.builder.finish(seq)?);
        }
        Ok(runs)
    }

    /// Leaves of one run each, without tombstones. `expected` is their total size, at most.
    pub(crate) fn write_bases(
        &mut self,
        merge: &mut impl Ascending,
        start: &[u8],
        seq: Seq,
        expected: u64,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Vec<Arc<Leaf>>> {
        let splits = expected > 2 * self.leaf_bytes;
        let cut = if splits {
            expected.div_ceil(expected / self.leaf_bytes)
        } else {
            3 * self.leaf_bytes
        };
        let (mut leaves, mut last_key) = (Vec::new(), Box::<[u8]>::default());
        loop {
            self.fill(merge, cut, false, progress)?;
            let Some(run) = self.builder.finish(seq)? else { return Ok(leaves) };
            let patience = if splits { self.next_patience() } else { u8::MAX };
            let start = if leaves.is_empty() { start } else { lower_bound(&run.first, &last_key) };
            let start = start.to_vec();
            last_key.clone_from(&run.last);
            leaves.push(Leaf::new(&start, vec![shortened(run)], patience));
        }
    }

    /// Merges neighbouring leaves, or a single one, into bases.
    pub(crate) fn rewrite(&mut self, leaves: &[Arc<Leaf>]) -> Result<Vec<Arc<Leaf>>> {
        let runs: Vec<_> = leaves.iter().flat_map(|leaf| &leaf.runs).cloned().collect();
        let mut merge = Merge::of_runs(&runs)?;
        let seq = leaves.iter().map(|leaf| leaf.seq()).max().unwrap_or_default();
        let expected = leaves.iter().map(|leaf| leaf.bytes()).sum();
        self.write_bases(&mut merge, &leaves[0].start, seq, expected, &mut |_| {})
    }

    fn fill(
        &mut self,
        merge: &mut impl Ascending,
        limit: u64,
        keep_tombstones: bool,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        while !merge.is_over() && self.builder.weight() < limit {
            let before = self.builder.bytes();
            let step_end = limit.min(self.builder.weight() + STEP_BYTES);
            merge.drain(
                #[inline(always)]
                |key, content| {
                    if keep_tombstones || !content.is_tombstone() {
                        self.builder.push(key, content)?;
                    }
                    Ok(self.builder.weight() < step_end)
                },
            )?;
            progress(self.builder.bytes() - before);
        }
        Ok(())
    }

    /// Steps of the golden ratio spread any number of neighbours evenly.
    fn next_patience(&mut self) -> u8 {
        self.births = self.births.wrapping_add(157);
        self.births
    }
}
