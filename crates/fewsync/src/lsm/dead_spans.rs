//! Remembers where scans found only tombstones, so that a queue's dead head is walked once.
//!
//! A span says that nothing in it was alive as of one sequence number. That stays true for ever, so
//! the writer need not know of spans: a later scan skips the layers that are no newer than the span,
//! and reads the rest as usual.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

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
    /// Spares scans the lock where nothing is ever deleted.
    has_any: AtomicBool,
    /// No change up to this one can be rolled back.
    committed: AtomicU64,
    levels: RwLock<Levels>,
}

#[derive(Default)]
struct Levels {
    newest: Spans,
    /// Committed spans that an open transaction's have replaced. They serve again if it rolls back.
    replaced: Spans,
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
        Self { limit_bytes, has_any: false.into(), committed: 0.into(), levels: RwLock::default() }
    }

    pub(crate) fn note_commit(&self, seq: Seq) {
        self.committed.store(seq.0, Relaxed);
    }

    /// The span that a walk from `edge` begins in, if a reader at `seq` may use it.
    #[inline]
    pub(crate) fn entered_at(
        &self,
        tree: TreeId,
        edge: Edge<'_>,
        direction: Direction,
        seq: Seq,
    ) -> Option<Arc<DeadSpan>> {
        let levels = self.has_any.load(Relaxed).then(|| self.levels.read())?;
        let mut spans = [&levels.newest, &levels.replaced].into_iter();
        spans.find_map(|spans| spans.entered_at(tree, edge, direction, seq))
    }

    /// Adds a span, unless a newer one overlaps it or `is_valid` says that its reader was rolled back.
    pub(crate) fn remember(&self, tree: TreeId, new: DeadSpan, is_valid: impl FnOnce() -> bool) {
        let levels = &mut *self.levels.write();
        if !is_valid() {
            return;
        }
        if levels.newest.bytes + levels.replaced.bytes > self.limit_bytes {
            *levels = Levels::default();
        }
        self.has_any.store(true, Relaxed);
        let (seq, committed) = (new.seq, Seq(self.committed.load(Relaxed)));
        for old in levels.newest.insert(tree, Arc::new(new)) {
            if old.seq <= committed && seq > committed {
                levels.replaced.insert(tree, old);
            }
        }
    }

    /// Forgets what was learned from changes after `seq`, which have been rolled back.
    pub(crate) fn roll_back(&self, seq: Seq) {
        let spans = &mut self.levels.write().newest;
        if spans.newest > seq {
            for of_tree in spans.trees.values_mut() {
                let gone = of_tree.extract_if(.., |_, span| span.seq > seq);
                spans.bytes -= gone.map(|(_, span)| span.memory_bytes()).sum::<usize>();
            }
            spans.newest = seq;
        }
    }
}

impl Spans {
    fn entered_at(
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
        let (_, span) = self.trees.get(&tree)?.range::<[u8], _>((Unbounded, end)).next_back()?;
        (span.seq <= seq && span.range.is_entered_at(edge, direction)).then(|| Arc::clone(span))
    }

    /// Adds a span unless a newer one overlaps it. Gives those that it has cut or replaced.
    fn insert(&mut self, tree: TreeId, new: Arc<DeadSpan>) -> Vec<Arc<DeadSpan>> {
        let of_tree = self.trees.entry(tree).or_default();
        let candidates = match &new.range.end {
            Some(end) => of_tree.range::<Vec<u8>, _>(..end),
            None => of_tree.range::<Vec<u8>, _>(..),
        };
        let overlapped: Vec<_> = candidates
            .rev()
            .map(|(_, old)| Arc::clone(old))
            .take_while(|old| is_before(&new.range.start, old.range.end.as_deref()))
            .collect();
        if overlapped.iter().any(|old| old.seq > new.seq) {
            return Vec::new();
        }
        let mut kept = Vec::new();
        for old in &overlapped {
            of_tree.remove(&old.range.start);
            self.bytes -= old.memory_bytes();
            let before =
                KeyRange { start: old.range.start.clone(), end: Some(new.range.start.clone()) };
            let after =
                new.range.end.clone().map(|start| KeyRange { start, end: old.range.end.clone() });
            let rest = after.into_iter().chain([before]);
            kept.extend(rest.map(|range| Arc::new(DeadSpan { range, seq: old.seq })));
        }
        self.newest = self.newest.max(new.seq);
        for span in kept.into_iter().chain([new]).filter(|span| !span.range.is_empty()) {
            self.bytes += span.memory_bytes();
            of_tree.insert(span.range.start.clone(), span);
        }
        overlapped
    }
}
