//! Remembers where scans found only tombstones, so that a queue's dead head is walked once.
//!
//! A span says that nothing in it was alive as of one sequence number. That stays true for ever, so
//! the writer need not know of spans: a later scan skips the layers that are no newer than the span,
//! and reads the rest as usual.

use std::collections::BTreeMap;
use std::sync::Arc;

use fewsync_disk::sync::RwLock;

use crate::ids::{Seq, TreeId};
use crate::range::{Direction, Edge, KeyRange, is_before};

pub(crate) struct DeadSpan {
    pub(crate) range: KeyRange,
    pub(crate) seq: Seq,
}

impl DeadSpan {
    fn memory_bytes(&self) -> usize {
        192 + 2 * self.range.start.len() + self.range.end.as_ref().map_or(0, Vec::len)
    }
}

pub(crate) struct DeadSpans {
    limit_bytes: usize,
    spans: RwLock<Spans>,
}

#[derive(Default)]
struct Spans {
    /// Each tree's spans, by their first key. None overlap.
    trees: BTreeMap<TreeId, BTreeMap<Vec<u8>, Arc<DeadSpan>>>,
    bytes: usize,
    newest: Seq,
}

impl DeadSpans {
    pub(crate) fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, spans: RwLock::default() }
    }

    /// The span that a walk from `edge` begins in, if a reader at `seq` may use it.
    pub(crate) fn entered_at(
        &self,
        tree: TreeId,
        edge: Edge<'_>,
        direction: Direction,
        seq: Seq,
    ) -> Option<Arc<DeadSpan>> {
        use std::ops::Bound::{Excluded, Included, Unbounded};
        let end = match (edge, direction) {
            (None, _) => Unbounded,
            (Some(edge), Direction::Forward) => Included(edge),
            (Some(edge), Direction::Backward) => Excluded(edge),
        };
        let spans = self.spans.read();
        let (_, span) = spans.trees.get(&tree)?.range::<[u8], _>((Unbounded, end)).next_back()?;
        (span.seq <= seq && span.range.is_entered_at(edge, direction)).then(|| Arc::clone(span))
    }

    /// Adds a span, unless a newer one overlaps it or `is_valid` says that its reader was rolled back.
    pub(crate) fn remember(&self, tree: TreeId, new: DeadSpan, is_valid: impl FnOnce() -> bool) {
        let spans = &mut *self.spans.write();
        if spans.bytes > self.limit_bytes {
            *spans = Spans::default();
        }
        let of_tree = spans.trees.entry(tree).or_default();
        let candidates = match &new.range.end {
            Some(end) => of_tree.range::<Vec<u8>, _>(..end),
            None => of_tree.range::<Vec<u8>, _>(..),
        };
        let overlapped: Vec<_> = candidates
            .rev()
            .map(|(_, old)| Arc::clone(old))
            .take_while(|old| is_before(&new.range.start, old.range.end.as_deref()))
            .collect();
        if !is_valid() || overlapped.iter().any(|old| old.seq > new.seq) {
            return;
        }
        let mut kept = Vec::new();
        for old in overlapped {
            of_tree.remove(&old.range.start);
            spans.bytes -= old.memory_bytes();
            let before =
                KeyRange { start: old.range.start.clone(), end: Some(new.range.start.clone()) };
            let after =
                new.range.end.clone().map(|start| KeyRange { start, end: old.range.end.clone() });
            kept.extend(
                after.into_iter().chain([before]).map(|range| DeadSpan { range, seq: old.seq }),
            );
        }
        spans.newest = spans.newest.max(new.seq);
        for span in kept.into_iter().chain([new]).filter(|span| !span.range.is_empty()) {
            spans.bytes += span.memory_bytes();
            of_tree.insert(span.range.start.clone(), Arc::new(span));
        }
    }

    /// Forgets what was learned from changes after `seq`, which have been rolled back.
    pub(crate) fn roll_back(&self, seq: Seq) {
        let spans = &mut *self.spans.write();
        if spans.newest > seq {
            for of_tree in spans.trees.values_mut() {
                let gone = of_tree.extract_if(.., |_, span| span.seq > seq);
                spans.bytes -= gone.map(|(_, span)| span.memory_bytes()).sum::<usize>();
            }
            spans.newest = seq;
        }
    }
}
