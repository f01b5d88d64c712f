//! Merges heads and runs into one walk that shows only the newest entry of each key.

use std::cmp::Ordering;
use std::sync::Arc;

use super::{HeadCursor, Layer, TreeChanges};
use crate::Result;
use crate::ids::Seq;
use crate::key::KeyRef;
use crate::lsm::dead_spans::DeadSpan;
use crate::lsm::run::{Content, Reading, Run, RunCursor, fetch_together};
use crate::range::{Direction, Edge, KeyRange, RangeSet, is_before};

enum Cursor<'a> {
    Run(RunCursor<'a>),
    Head(HeadCursor<'a>),
}

struct Source<'a> {
    cursor: Cursor<'a>,
    /// For a layer of several runs, those that the walk has yet to enter.
    rest: &'a [Arc<Run>],
    /// How many of the merge's range deletes are newer than this source.
    deletes: usize,
    /// The first of those that lies ahead of it, once that is known. Until it gets there, no key needs a search.
    next_delete: Option<Option<&'a KeyRange>>,
}

impl Source<'_> {
    #[inline(always)]
    fn key(&self) -> KeyRef<'_> {
        match &self.cursor {
            Cursor::Run(cursor) => cursor.key(),
            Cursor::Head(cursor) => cursor.key(),
        }
    }

    #[inline(always)]
    fn prefix(&self) -> u128 {
        match &self.cursor {
            Cursor::Run(cursor) => cursor.prefix(),
            Cursor::Head(cursor) => cursor.key().prefix,
        }
    }

    #[inline(always)]
    fn content(&self) -> Content<'_> {
        match &self.cursor {
            Cursor::Run(cursor) => cursor.content(),
            Cursor::Head(cursor) => cursor.content(),
        }
    }

    fn seek(&mut self, edge: Edge<'_>, direction: Direction) -> Result<bool> {
        self.pass_runs_before(edge, direction);
        match &mut self.cursor {
            Cursor::Run(cursor) => cursor.seek(edge, direction),
            Cursor::Head(cursor) => Ok(cursor.seek(edge, direction)),
        }
    }

    /// Turns to the first of its runs that reaches `edge`, or else to the last. It reads nothing.
    #[inline]
    fn pass_runs_before(&mut self, edge: Edge<'_>, direction: Direction) {
        while let Cursor::Run(cursor) = &mut self.cursor
            && !self.rest.is_empty()
            && !cursor.reaches(edge, direction)
        {
            self.turn_to_next_run(direction);
        }
    }

    fn turn_to_next_run(&mut self, direction: Direction) {
        if let (Cursor::Run(cursor), Some(run)) =
            (&mut self.cursor, take_next(&mut self.rest, direction))
        {
            *cursor = RunCursor::new(run, cursor.reading);
        }
    }

    /// Goes on from the end of one run to the start of the next, and says whether there was one.
    #[cold]
    fn enter_next_run(&mut self, direction: Direction) -> Result<bool> {
        if self.rest.is_empty() {
            return Ok(false);
        }
        self.turn_to_next_run(direction);
        self.seek((direction == Direction::Forward).then_some(&[]), direction)
    }
}

fn take_next<'a>(runs: &mut &'a [Arc<Run>], direction: Direction) -> Option<&'a Arc<Run>> {
    match direction {
        Direction::Forward => runs.split_off_first(),
        Direction::Backward => runs.split_off_last(),
    }
}

/// A source that stands on an entry.
#[derive(Clone, Copy)]
struct Rank {
    /// The key's prefix, inverted for a backward walk.
    prefix: u128,
    source: usize,
}

/// Sources are added newest first. The walk covers the keys from `start` up to `end`.
pub(crate) struct Merge<'a> {
    direction: Direction,
    start: &'a [u8],
    end: Edge<'a>,
    /// Where the walk stops.
    exit: Option<KeyRef<'a>>,
    sources: Vec<Source<'a>>,
    deletes: Vec<&'a RangeSet>,
    /// In the order of the walk, and for equal keys newest first.
    ranks: Vec<Rank>,
    /// The deleted ranges that sources have leapt over.
    leaps: u64,
}

impl<'a> Merge<'a> {
    pub(crate) fn new(direction: Direction, start: &'a [u8], end: Edge<'a>) -> Self {
        let exit = if direction == Direction::Forward { end } else { Some(start) }.map(KeyRef::new);
        let (sources, ranks) = (Vec::with_capacity(6), Vec::with_capacity(6));
        Self { direction, start, end, exit, sources, deletes: Vec::new(), ranks, leaps: 0 }
    }

    /// A started walk over the whole of some runs, past the cache.
    pub(crate) fn of_runs(runs: &'a [Arc<Run>]) -> Result<Self> {
        let mut merge = Self::new(Direction::Forward, &[], None);
        merge.add_runs(runs, Reading::Bulk);
        merge.start(None)?;
        Ok(merge)
    }

    /// A started walk over some layers, from `start` to their end.
    pub(crate) fn of_layers(
        layers: &'a [Arc<Layer>],
        start: &'a [u8],
        reading: Reading,
    ) -> Result<Self> {
        let mut merge = Self::new(Direction::Forward, start, None);
        merge.add_layers(layers, reading);
        merge.start(None)?;
        Ok(merge)
    }

    pub(crate) fn add_changes(&mut self, changes: &'a TreeChanges, seq: Seq) {
        for head in changes.heads() {
            self.add(Cursor::Head(HeadCursor::new(head, seq)), &[]);
        }
        self.add_layers(&changes.layers, Reading::Cached);
    }

    pub(crate) fn add_layers(&mut self, layers: &'a [Arc<Layer>], reading: Reading) {
        for layer in layers {
            let mut runs = layer.runs_between(self.start, self.end);
            if let Some(first) = take_next(&mut runs, self.direction) {
                self.add(Cursor::Run(RunCursor::new(first, reading)), runs);
            }
            if !layer.deleted.ranges().is_empty() {
                self.deletes.push(&layer.deleted);
            }
        }
    }

    pub(crate) fn add_runs(&mut self, runs: &'a [Arc<Run>], reading: Reading) {
        for run in runs {
            if run.overlaps(self.start, self.end) {
                self.add(Cursor::Run(RunCursor::new(run, reading)), &[]);
            }
        }
    }

    /// Says that the reader wants nothing beyond the end, so that a short walk reads its blocks at once.
    pub(crate) fn ends_the_scan(&mut self) {
        let until = self.end.filter(|_| self.direction == Direction::Forward);
        for source in &mut self.sources {
            if let Cursor::Run(cursor) = &mut source.cursor {
                cursor.until = until;
            }
        }
    }

    /// Adds a run that the range deletes so far do not hide.
    pub(crate) fn add_past_deletes(&mut self, run: &'a Run) {
        let cursor = Cursor::Run(RunCursor::new(run, Reading::Cached));
        self.sources.push(Source { cursor, rest: &[], deletes: 0, next_delete: None });
    }

    fn add(&mut self, cursor: Cursor<'a>, rest: &'a [Arc<Run>]) {
        self.sources.push(Source { cursor, rest, deletes: self.deletes.len(), next_delete: None });
    }

    pub(crate) fn entrance(&self) -> Edge<'a> {
        if self.direction == Direction::Forward { Some(self.start) } else { self.end }
    }

    pub(crate) fn source_count(&self) -> usize {
        self.sources.len()
    }

    /// How many deleted ranges it has passed since the last call.
    #[inline]
    pub(crate) fn take_leaps(&mut self) -> u64 {
        std::mem::take(&mut self.leaps)
    }

    pub(crate) fn device_reads(&self) -> u32 {
        let reads = |source: &Source<'_>| match &source.cursor {
            Cursor::Run(cursor) => cursor.device_reads,
            Cursor::Head(_) => 0,
        };
        self.sources.iter().map(reads).sum()
    }

    /// Moves to the first entry. `dead` is a span that the walk begins in.
    pub(crate) fn start(&mut self, dead: Option<&Arc<DeadSpan>>) -> Result<()> {
        let (direction, entrance) = (self.direction, self.entrance());
        let mut aimed = smallvec::SmallVec::<[(usize, Edge<'_>); 16]>::new();
        for (number, source) in self.sources.iter_mut().enumerate() {
            let mut edge = entrance;
            match (&mut source.cursor, dead) {
                (Cursor::Head(cursor), dead) => cursor.dead = dead.cloned(),
                (Cursor::Run(cursor), Some(dead)) if cursor.run.seq <= dead.seq => {
                    edge = dead.range.exit(direction);
                }
                _ => {}
            }
            let deletes = &self.deletes[..source.deletes];
            while let Some(range) = deletes.iter().find_map(|set| set.entered_at(edge, direction)) {
                edge = range.exit(direction);
                self.leaps += 1;
            }
            source.pass_runs_before(edge, direction);
            let may_hold = match &mut source.cursor {
                Cursor::Run(cursor) => cursor.aim(edge, direction)?,
                Cursor::Head(_) => true,
            };
            if may_hold {
                aimed.push((number, edge));
            }
        }
        fetch_together(self.sources.iter_mut().filter_map(|source| match &mut source.cursor {
            Cursor::Run(cursor) => Some(cursor),
            Cursor::Head(_) => None,
        }))?;
        for (number, edge) in aimed {
            let found = match &mut self.sources[number].cursor {
                Cursor::Run(cursor) => cursor.land(edge, direction)?,
                Cursor::Head(cursor) => cursor.seek(edge, direction),
            };
            self.ranks.insert(0, Rank { prefix: 0, source: number });
            self.place(0, found)?;
        }
        Ok(())
    }

    /// Passes over what `dead` vouches for. The walk has reached it.
    pub(crate) fn skip(&mut self, dead: &Arc<DeadSpan>) -> Result<()> {
        for Rank { source: number, .. } in std::mem::take(&mut self.ranks) {
            let source = &mut self.sources[number];
            let inside = dead.range.contains(source.key().bytes);
            let found = match &mut source.cursor {
                Cursor::Run(cursor) if inside && cursor.run.seq <= dead.seq => {
                    source.seek(dead.range.exit(self.direction), self.direction)?
                }
                Cursor::Run(_) => true,
                Cursor::Head(cursor) => {
                    cursor.dead = Some(Arc::clone(dead));
                    !inside || cursor.entry_seq > dead.seq || cursor.step(self.direction)
                }
            };
            self.ranks.insert(0, Rank { prefix: 0, source: number });
            self.place(0, found)?;
        }
        Ok(())
    }

    /// The newest entry of the current key, which may be a tombstone.
    #[inline(always)]
    pub(crate) fn current(&self) -> Option<(KeyRef<'_>, Content<'_>)> {
        let source = &self.sources[self.ranks.first()?.source];
        let key = source.key();
        let forward = self.direction == Direction::Forward;
        if self.exit.is_some_and(|exit| key.compare(exit).is_lt() != forward) {
            return None;
        }
        Some((key, source.content()))
    }

    /// Moves to the next key.
    #[inline(always)]
    pub(crate) fn advance(&mut self) -> Result<()> {
        while let [newest, older, ..] = self.ranks[..]
            && newest.prefix == older.prefix
            && self.compare_keys(newest, older).is_eq()
        {
            self.step_older()?;
        }
        self.step(0)
    }

    /// Visits each entry until `visit` gives `false`, and moves past all that it visited.
    #[inline(always)]
    pub(crate) fn drain(
        &mut self,
        mut visit: impl FnMut(KeyRef<'_>, Content<'_>) -> Result<bool>,
    ) -> Result<()> {
        let mut more = true;
        while more && let Some(&top) = self.ranks.first() {
            let exit = self.exit.map_or(u128::MAX, |exit| exit.prefix);
            let rival = self.ranks.get(1).map_or(exit, |next| next.prefix.min(exit));
            if let Source { cursor: Cursor::Run(cursor), deletes: 0, .. } =
                &mut self.sources[top.source]
                && self.direction == Direction::Forward
                && top.prefix < rival
            {
                // While one run stays ahead of the rest, nothing else needs a look.
                let found = loop {
                    more = visit(cursor.key(), cursor.content())?;
                    let found = cursor.step(Direction::Forward)?;
                    if !(more && found && cursor.prefix() < rival) {
                        break found;
                    }
                };
                self.place(0, found)?;
            } else {
                let Some((key, content)) = self.current() else { break };
                more = visit(key, content)?;
                self.advance()?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn step_older(&mut self) -> Result<()> {
        self.step(1)
    }

    #[inline(always)]
    fn step(&mut self, at: usize) -> Result<()> {
        let found = match &mut self.sources[self.ranks[at].source].cursor {
            Cursor::Run(cursor) => cursor.step(self.direction)?,
            Cursor::Head(cursor) => cursor.step(self.direction),
        };
        self.place(at, found)
    }

    /// Puts the source at `at`, which has just moved, where it now belongs.
    #[inline(always)]
    fn place(&mut self, mut at: usize, found: bool) -> Result<()> {
        let number = self.ranks[at].source;
        let found = found || self.sources[number].enter_next_run(self.direction)?;
        if !found || (self.sources[number].deletes > 0 && !self.leave_deleted(number)?) {
            self.ranks.remove(at);
            return Ok(());
        }
        let prefix = self.sources[number].prefix();
        let prefix = if self.direction == Direction::Forward { prefix } else { !prefix };
        let moved = Rank { prefix, source: number };
        while let Some(&next) = self.ranks.get(at + 1)
            && (next.prefix < prefix || (next.prefix == prefix && self.wins_tie(next, moved)))
        {
            self.ranks[at] = next;
            at += 1;
        }
        self.ranks[at] = moved;
        Ok(())
    }

    #[inline(never)]
    fn wins_tie(&self, one: Rank, other: Rank) -> bool {
        let order = self.compare_keys(one, other);
        let order = if self.direction == Direction::Forward { order } else { order.reverse() };
        order.then(one.source.cmp(&other.source)).is_lt()
    }

    #[inline]
    fn compare_keys(&self, one: Rank, other: Rank) -> Ordering {
        self.sources[one.source].key().compare(self.sources[other.source].key())
    }

    /// Moves a source out of any range that a newer one deleted, and says whether it has an entry left.
    #[inline(never)]
    fn leave_deleted(&mut self, number: usize) -> Result<bool> {
        let (source, direction) = (&mut self.sources[number], self.direction);
        let forward = direction == Direction::Forward;
        let is_reached = |range: &KeyRange, key: &[u8]| match forward {
            true => *range.start <= *key,
            false => is_before(key, range.end.as_deref()),
        };
        loop {
            let key = source.key();
            if source
                .next_delete
                .is_some_and(|next| next.is_none_or(|it| !is_reached(it, key.bytes)))
            {
                return Ok(true);
            }
            if self.exit.is_some_and(|exit| key.compare(exit).is_lt() != forward) {
                return Ok(false);
            }
            let sets = self.deletes[..source.deletes].iter();
            let ahead = sets.filter_map(|set| set.next_from(key.bytes, direction));
            let next = match forward {
                true => ahead.min_by_key(|range| &range.start),
                false => ahead.max_by_key(|range| (range.end.is_none(), &range.end)),
            };
            let Some(range) = next.filter(|range| is_reached(range, key.bytes)) else {
                source.next_delete = Some(next);
                return Ok(true);
            };
            self.leaps += 1;
            if !source.seek(range.exit(direction), direction)? {
                return Ok(false);
            }
        }
    }
}
