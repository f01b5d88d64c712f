//! Copies a head to the data file for many old snapshots, each of which sees more of it than the last.
//!
//! A whole copy for each would take space that grows with the square of their number. So a
//! snapshot's copy is a few pieces, each of the changes between two sequence numbers, and it shares
//! all but the newest with the snapshot before. Pieces of like size are joined, as in a binary
//! counter, which keeps both their number and the copying logarithmic.

use std::sync::Arc;

use fewsync_disk::PAGE_BYTES;

use super::{Head, Layer, WriteRun};
use crate::Result;
use crate::ids::Seq;
use crate::lsm::run::{Run, RunBuilder};
use crate::range::RangeSet;
use crate::store::Store;

/// The pieces of the last copy, oldest first.
#[derive(Clone, Default)]
pub(super) struct Pieces(Vec<Piece>);

#[derive(Clone)]
struct Piece {
    /// It has the changes up to this one, from those of the piece before.
    end: Seq,
    bytes: usize,
    layer: Arc<Layer>,
}

impl Pieces {
    #[inline]
    pub(super) fn forget_after(&mut self, seq: Seq) {
        self.0.retain(|piece| piece.end <= seq);
    }

    fn end(&self) -> Seq {
        self.0.last().map_or(Seq::default(), |last| last.end)
    }
}

impl Head {
    /// Layers in the data file that say what it does as of `seq`, newest first.
    pub(super) fn copy_to_file(
        &self,
        store: &Arc<Store>,
        seq: Seq,
        write: &mut WriteRun<'_>,
    ) -> Result<Vec<Arc<Layer>>> {
        // Sorting it once spares each copy that.
        let entries = self.read(seq);
        let (mut pieces, version) = (entries.pieces.clone(), entries.version);
        // A rollback visits only the heads that it wrote to, so no other may have a piece that ends among its numbers.
        let seq = seq.min(entries.newest);
        drop(entries);
        pieces.forget_after(seq);
        let changes_after = |after| -> Result<Option<Arc<Run>>> {
            let mut builder = RunBuilder::in_memory(store);
            self.copy_to(&mut builder, after, seq)?;
            builder.finish(seq)
        };
        if let Some(mut run) = changes_after(pieces.end())? {
            let (mut bytes, count) = (run.memory_bytes(), pieces.0.len());
            while let Some(last) = pieces.0.pop_if(|last| last.bytes < bytes + PAGE_BYTES) {
                bytes += last.bytes;
            }
            if pieces.0.len() < count {
                run = changes_after(pieces.end())?.unwrap_or(run);
            }
            let layer = Layer::new(Vec::from_iter(write(&run)?), RangeSet::default(), 0);
            pieces.0.push(Piece { end: seq, bytes: run.memory_bytes(), layer });
        }
        let layers = pieces.0.iter().rev().map(|piece| Arc::clone(&piece.layer)).collect();
        let mut entries = self.0.write();
        // After a rollback, other changes may get the numbers of those that were copied.
        if entries.version == version {
            std::mem::swap(&mut entries.pieces, &mut pieces);
        }
        drop(entries);
        Ok(layers)
    }
}
