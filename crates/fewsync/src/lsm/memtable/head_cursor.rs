//! Walks a head while the writer changes it. Each move locks it briefly and copies one entry out.

use std::sync::Arc;

use super::arena::Entry;
use super::head::{Entries, Head};
use super::order::Place;
use crate::ids::Seq;
use crate::key::{KeyBuf, KeyRef};
use crate::lsm::dead_spans::DeadSpan;
use crate::lsm::run::Content;
use crate::range::{Direction, Edge};
use crate::store::Blob;

pub(crate) struct HeadCursor<'a> {
    head: &'a Head,
    seq: Seq,
    /// The head's entries that are as old as this span, and inside it, are passed over.
    pub(crate) dead: Option<Arc<DeadSpan>>,
    at: Place,
    version: u64,
    pub(crate) entry_seq: Seq,
    key: KeyBuf,
    kind: Kind,
    value: Vec<u8>,
}

enum Kind {
    Tombstone,
    Inline,
    Blob(Arc<Blob>),
}

impl<'a> HeadCursor<'a> {
    pub(crate) fn new(head: &'a Head, seq: Seq) -> Self {
        let (at, key, kind) = (Place::default(), KeyBuf::default(), Kind::Tombstone);
        Self { head, seq, dead: None, at, version: 0, entry_seq: seq, key, kind, value: Vec::new() }
    }

    #[inline]
    pub(crate) fn key(&self) -> KeyRef<'_> {
        self.key.get()
    }

    #[inline]
    pub(crate) fn content(&self) -> Content<'_> {
        match &self.kind {
            Kind::Tombstone => Content::Tombstone,
            Kind::Inline => Content::Inline(&self.value),
            Kind::Blob(blob) => Content::Blob(blob),
        }
    }

    pub(crate) fn seek(&mut self, edge: Edge<'_>, direction: Direction) -> bool {
        let entries = self.head.read(self.seq);
        let gap = edge.map_or_else(
            || entries.order.end(),
            |edge| entries.order.place_before(&entries.arena, KeyRef::new(edge)),
        );
        self.walk(&entries, gap, direction)
    }

    #[inline(never)]
    pub(crate) fn step(&mut self, direction: Direction) -> bool {
        let entries = self.head.read(self.seq);
        if entries.version != self.version {
            // The entry is still there: the first that this cursor may see among its key's.
            let Some(at) = entries.newest_visible(self.key.get(), self.seq) else { return false };
            self.at = at;
        }
        self.walk(&entries, gap_past(self.at, direction), direction)
    }

    fn walk(&mut self, entries: &Entries, mut gap: Place, direction: Direction) -> bool {
        loop {
            let next = match direction {
                Direction::Forward => entries.order.slot_after(gap),
                Direction::Backward => entries.order.slot_before(gap),
            };
            let Some(mut at) = next else { return false };
            let entry = entries.entry(at);
            if let Some(dead) = &self.dead
                && entry.seq <= dead.seq
                && dead.range.contains(entry.key.bytes)
            {
                let page = &entries.order.pages[at.page];
                let far = Place {
                    slot: if direction == Direction::Forward { page.len - 1 } else { 0 },
                    ..at
                };
                if page.newest <= dead.seq && dead.range.contains(entries.entry(far).key.bytes) {
                    at = far;
                }
            } else if entry.seq <= self.seq {
                if !self.is_superseded(entries, at, entry.key) {
                    (self.at, self.version) = (at, entries.version);
                    self.copy(entry);
                    return true;
                }
                // Forward, the rest of the key's versions are older still. Backward, the next to count is its newest.
                gap = match direction {
                    Direction::Forward => entries.pass_versions(at, entry.key, |_| true),
                    Direction::Backward => {
                        let newest = entries.newest_visible(entry.key, self.seq);
                        gap_past(newest.expect("it supersedes this one"), Direction::Forward)
                    }
                };
                continue;
            }
            gap = gap_past(at, direction);
        }
    }

    fn is_superseded(&self, entries: &Entries, at: Place, key: KeyRef<'_>) -> bool {
        let newer = entries.order.slot_before(at).map(|before| entries.entry(before));
        newer.is_some_and(|newer| newer.seq <= self.seq && newer.key.compare(key).is_eq())
    }

    fn copy(&mut self, entry: Entry<'_>) {
        self.entry_seq = entry.seq;
        self.key.set(entry.key);
        self.kind = match entry.content {
            Content::Tombstone => Kind::Tombstone,
            Content::Blob(blob) => Kind::Blob(Arc::clone(blob)),
            Content::Inline(value) => {
                self.value.clear();
                self.value.extend_from_slice(value);
                Kind::Inline
            }
        };
    }
}

fn gap_past(at: Place, direction: Direction) -> Place {
    Place { slot: at.slot + usize::from(direction == Direction::Forward), ..at }
}
