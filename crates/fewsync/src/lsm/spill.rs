//! Moves a large transaction's part of a memtable to the data file.
//!
//! Each spill becomes one layer, and those are merged a few at a time. So a read looks at a number
//! of layers that grows with the logarithm of the transaction's size.

use std::sync::Arc;

use super::leaves::LeafWriter;
use super::memtable::{FAN_IN, Layer, Merge, SPILLED_TIER, TreeChanges};
use super::run::{Reading, Run};
use crate::Result;
use crate::ids::Seq;

/// The same changes as of `seq`, with all that came since the last spill in the data file.
pub(crate) fn spill(
    changes: &TreeChanges,
    writer: &mut LeafWriter,
    seq: Seq,
) -> Result<TreeChanges> {
    let mut layers = changes.to_layers(writer.store(), seq)?;
    let (mut count, mut tier) =
        (layers.iter().take_while(|layer| !layer.is_spilled()).count(), SPILLED_TIER);
    while count > 0 {
        let merged = merge(&layers[..count], writer, seq, tier)?;
        layers.splice(..count, [merged]);
        let peers = layers.iter().take_while(|layer| layer.tier == tier).count();
        count = if peers >= FAN_IN { peers } else { 0 };
        tier += 1;
    }
    Ok(TreeChanges { layers, ..TreeChanges::new(writer.store()) })
}

fn merge(layers: &[Arc<Layer>], writer: &mut LeafWriter, seq: Seq, tier: u8) -> Result<Arc<Layer>> {
    let deleted = Layer::deleted_by(layers);
    // Keys that come in order give runs that do not overlap, and those need no copying.
    if layers[0].is_spilled() && deleted.ranges().is_empty() {
        let mut runs: Vec<&Arc<Run>> = layers.iter().flat_map(|layer| &layer.runs).collect();
        runs.sort_by(|one, other| one.first.cmp(&other.first));
        if runs.windows(2).all(|pair| pair[0].last < pair[1].first) {
            return Ok(Layer::new(
                runs.iter().map(|run| run.with_seq(seq)).collect(),
                deleted,
                tier,
            ));
        }
    }
    let mut merge = Merge::of_layers(layers, &[], Reading::Bulk)?;
    Ok(Layer::new(writer.write_runs(&mut merge, seq)?, deleted, tier))
}
