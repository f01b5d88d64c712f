//! Which WAL a directory or an archive holds, and which it should.

use std::ops::Range;

use fewsync_disk::codec::{Decoder, put_varint};

use crate::Lsn;
use crate::wal::{Layout, Lineage, Tli};

/// One PostgreSQL cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cluster {
    /// Its id.
    pub system_id: u64,
    /// The layout of its WAL.
    pub layout: Layout,
}

/// WAL of one timeline, with no gap in it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stretch {
    /// PostgreSQL's timeline.
    pub timeline: u32,
    /// It begins with a segment, so it may repeat some of its parent's WAL.
    pub wal: Range<Lsn>,
}

impl Stretch {
    pub(crate) fn new(timeline: Tli, wal: Range<Lsn>) -> Self {
        Self { timeline: timeline.0, wal }
    }

    pub(crate) fn tli(&self) -> Tli {
        Tli(self.timeline)
    }
}

/// Random. Two directories may hold different WAL for one position, if the primary lost some between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct DirectoryId(pub(super) u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Catalog {
    /// Of the directory that received it. The default, where only `pg_receivewal` has written.
    pub(crate) directory: DirectoryId,
    pub(crate) cluster: Cluster,
    /// In the order in which they were received. The last is of the lineage's own timeline, and may be empty.
    pub(crate) stretches: Vec<Stretch>,
    pub(crate) lineage: Lineage,
}

/// What a catalog knows of one segment.
#[derive(Debug, Default)]
pub(crate) struct SegmentStatus {
    /// The stretch whose file has it, as far as that is WAL of the timeline that was asked for.
    pub(crate) held: Option<Stretch>,
    /// The WAL is known to go on this far.
    pub(crate) known_end: Lsn,
}

impl Catalog {
    pub(crate) fn layout(&self) -> Layout {
        self.cluster.layout
    }

    /// Where the oldest WAL begins.
    pub(crate) fn start(&self) -> Lsn {
        let (current, stretches) = (self.lineage.timeline, self.stretches.iter());
        let held = stretches.filter(|held| !held.wal.is_empty() || held.tli() == current);
        held.map(|held| held.wal.start).min().unwrap_or_default()
    }

    /// Whether one is an upload or a copy of the other.
    pub(crate) fn is_of_same_directory(&self, other: &Self) -> bool {
        self.directory == other.directory && self.directory != DirectoryId::default()
    }

    /// The same WAL, with another timeline for the current one.
    pub(crate) fn along(&self, lineage: &Lineage) -> Self {
        Self { lineage: lineage.clone(), ..self.clone() }
    }

    /// Where the WAL of one timeline ends, if any is held.
    pub(crate) fn end_of(&self, timeline: Tli) -> Option<Lsn> {
        self.of_timeline(timeline)
            .filter(|held| !held.wal.is_empty())
            .map(|held| held.wal.end)
            .max()
    }

    /// Whether any WAL lies off the way to the current timeline.
    pub(crate) fn has_abandoned_wal(&self) -> bool {
        let is_off =
            |held: &Stretch| held.wal.end > self.lineage.leaves_at(held.tli()).max(held.wal.start);
        self.stretches.iter().any(is_off)
    }

    /// The first position from `from` on that is held on the way to the current timeline.
    pub(crate) fn next_held(&self, from: Lsn) -> Option<Lsn> {
        let later = self
            .leading_to(self.lineage.timeline)
            .filter(|held| held.wal.end > from.max(held.wal.start));
        later.map(|held| held.wal.start.max(from)).min()
    }

    pub(crate) fn highest_timeline(&self) -> Tli {
        self.stretches.iter().map(Stretch::tli).fold(self.lineage.timeline, Tli::max)
    }

    pub(crate) fn of_timeline(&self, timeline: Tli) -> impl Iterator<Item = &Stretch> {
        self.stretches.iter().filter(move |stretch| stretch.tli() == timeline)
    }

    /// The stretches on the way to `timeline`, each up to where that way leaves it, newest first.
    fn leading_to(&self, timeline: Tli) -> impl Iterator<Item = Stretch> {
        let way = if self.lineage.includes(timeline) {
            self.lineage.up_to(timeline)
        } else {
            Lineage { timeline, ancestors: Vec::new() }
        };
        self.stretches.iter().rev().filter_map(move |stretch| {
            let end = way
                .fork_from(stretch.tli())
                .map_or(stretch.wal.end, |(fork, _)| fork.min(stretch.wal.end));
            way.includes(stretch.tli()).then(|| Stretch::new(stretch.tli(), stretch.wal.start..end))
        })
    }

    /// The stretch that goes furthest from `at` on the way to `timeline`.
    pub(crate) fn holding(&self, timeline: Tli, at: Lsn) -> Option<Stretch> {
        self.leading_to(timeline)
            .filter(|stretch| stretch.wal.contains(&at))
            .max_by_key(|stretch| (stretch.wal.end, stretch.timeline))
    }

    /// Where the WAL of the current timeline ends, with what it shares with its ancestors.
    pub(crate) fn end(&self) -> Lsn {
        self.leading_to(self.lineage.timeline)
            .map(|stretch| stretch.wal.end)
            .max()
            .unwrap_or_default()
    }

    pub(crate) fn segment_status(&self, timeline: Tli, segment: Lsn) -> SegmentStatus {
        let born = self.lineage.parent_of(timeline).map_or(Lsn::ZERO, |(_, fork)| fork);
        let own_end = self.of_timeline(timeline).map(|stretch| stretch.wal.end).max();
        let known_end = match own_end.max(self.lineage.fork_from(timeline).map(|(fork, _)| fork)) {
            // Such a file never existed.
            _ if segment < self.layout().segment_of(born) => return SegmentStatus::default(),
            Some(end) => end.max(born),
            // Nothing is known of a timeline that a recovery has made since.
            None if timeline > self.lineage.timeline => return SegmentStatus::default(),
            None => self.layout().segment_end(segment),
        };
        SegmentStatus { held: self.holding(timeline, segment), known_end }
    }

    /// The WAL that is missing between the oldest and the end of the current timeline.
    pub(crate) fn gaps(&self) -> Vec<Range<Lsn>> {
        let mut held: Vec<_> =
            self.leading_to(self.lineage.timeline).map(|stretch| stretch.wal).collect();
        held.sort_by_key(|wal| wal.start);
        let (mut gaps, mut covered) = (Vec::new(), held.first().map_or(Lsn::ZERO, |wal| wal.start));
        for wal in held {
            gaps.extend((covered < wal.start).then_some(covered..wal.start));
            covered = covered.max(wal.end);
        }
        gaps
    }
}

/// Drops the WAL before `start`, which begins a segment.
pub(super) fn clip(stretches: &mut Vec<Stretch>, start: Lsn, current: Tli) {
    for Stretch { wal, .. } in stretches.iter_mut() {
        *wal = wal.start.max(start)..wal.end.max(start);
    }
    drop_empty(stretches, current);
}

/// The highest timeline stays listed, or its files would pass for new ones of `pg_receivewal`'s.
pub(super) fn drop_empty(stretches: &mut Vec<Stretch>, current: Tli) {
    let highest = stretches.iter().map(Stretch::tli).max().filter(|highest| *highest > current);
    stretches.retain(|stretch| !stretch.wal.is_empty() || Some(stretch.tli()) == highest);
}

pub(super) fn put_stretches(out: &mut Vec<u8>, stretches: &[Stretch], lineage: &Lineage) {
    put_varint(out, stretches.len() as u64);
    for Stretch { timeline, wal } in stretches {
        [u64::from(*timeline), wal.start.get(), wal.end.get()]
            .into_iter()
            .for_each(|field| put_varint(out, field));
    }
    put_varint(out, lineage.timeline.0.into());
    put_varint(out, lineage.ancestors.len() as u64);
    for (ancestor, fork) in &lineage.ancestors {
        [ancestor.0.into(), fork.get()].into_iter().for_each(|field| put_varint(out, field));
    }
}

pub(super) fn take_stretches(fields: &mut Decoder<'_>) -> Option<(Vec<Stretch>, Lineage)> {
    let lsn = |fields: &mut Decoder<'_>| fields.varint().map(Lsn::new);
    let stretches = fields.list(|fields| {
        Some(Stretch { timeline: fields.varint()?, wal: lsn(fields)?..lsn(fields)? })
    })?;
    let timeline = Tli(fields.varint()?);
    Some((
        stretches,
        Lineage {
            timeline,
            ancestors: fields.list(|fields| Some((Tli(fields.varint()?), lsn(fields)?)))?,
        },
    ))
}
