//! PostgreSQL's timelines, and their history files.

use std::fmt;

use super::Lsn;
use crate::Result;
use crate::error::require;

/// The number of one of PostgreSQL's timelines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tli(pub u32);

impl Tli {
    pub(crate) const FIRST: Self = Self(1);

    pub(crate) fn history_name(self) -> String {
        format!("{:08X}.history", self.0)
    }

    pub(crate) fn of_history(name: &str) -> Option<Self> {
        let timeline = Self(u32::from_str_radix(name.strip_suffix(".history")?, 16).ok()?);
        (timeline.history_name() == name).then_some(timeline)
    }
}

impl fmt::Display for Tli {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A timeline, and how it came about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lineage {
    pub(crate) timeline: Tli,
    /// Oldest first, each with the position at which the next one forked from it.
    pub(crate) ancestors: Vec<(Tli, Lsn)>,
}

impl Lineage {
    /// From the timeline's history file, which for the first one is empty.
    pub fn parse(timeline: Tli, history: &[u8]) -> Result<Self> {
        let (mut ancestors, name) = (Vec::<(Tli, Lsn)>::new(), timeline.history_name());
        for line in String::from_utf8_lossy(history).lines().map(str::trim) {
            let mut words = line.split_whitespace();
            let Some(first) = words.next().filter(|first| !first.starts_with('#')) else {
                continue;
            };
            let entry =
                first.parse().ok().map(Tli).zip(words.next().and_then(|end| end.parse().ok()));
            let follows = |(ancestor, _): &(Tli, Lsn)| {
                *ancestor < timeline && ancestors.last().is_none_or(|last| last.0 < *ancestor)
            };
            require!(
                entry.as_ref().is_some_and(follows),
                "{name} has the bad line {}",
                crate::error::quoted(line)
            );
            ancestors.extend(entry);
        }
        Ok(Self { timeline, ancestors })
    }

    /// Every timeline in it, oldest first.
    pub(crate) fn timelines(&self) -> impl DoubleEndedIterator<Item = Tli> {
        self.ancestors.iter().map(|(ancestor, _)| *ancestor).chain([self.timeline])
    }

    pub(crate) fn includes(&self, timeline: Tli) -> bool {
        self.timelines().any(|own| own == timeline)
    }

    /// Where an ancestor was left, and for which timeline.
    pub(crate) fn fork_from(&self, ancestor: Tli) -> Option<(Lsn, Tli)> {
        let at = self.ancestors.iter().position(|(own, _)| *own == ancestor)?;
        Some((self.ancestors[at].1, self.timelines().nth(at + 1)?))
    }

    /// The parent of a timeline, and where that was left.
    pub(crate) fn parent_of(&self, timeline: Tli) -> Option<(Tli, Lsn)> {
        let at = self.timelines().position(|own| own == timeline)?;
        self.ancestors.get(at.checked_sub(1)?).copied()
    }

    /// Whether the two agree on how each timeline that they share came about.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        let parents = |timeline| self.parent_of(timeline).zip(other.parent_of(timeline));
        self.timelines().filter_map(parents).all(|(own, other)| own == other)
    }

    /// Where its own timeline begins.
    pub(crate) fn birth(&self) -> Lsn {
        self.ancestors.last().map_or(Lsn::ZERO, |(_, fork)| *fork)
    }

    /// How far it follows `timeline`: to a fork, for ever if that is its own, or not at all.
    pub(crate) fn leaves_at(&self, timeline: Tli) -> Lsn {
        match self.fork_from(timeline) {
            Some((fork, _)) => fork,
            None if timeline == self.timeline => Lsn::MAX,
            None => Lsn::ZERO,
        }
    }

    /// How far the two have the same WAL.
    pub(crate) fn parts_from(&self, other: &Self) -> Lsn {
        let shared = self.timelines().rfind(|timeline| other.includes(*timeline));
        shared.map_or(Lsn::ZERO, |shared| self.leaves_at(shared).min(other.leaves_at(shared)))
    }

    /// The timeline that wrote the byte at `at`.
    pub(crate) fn timeline_at(&self, at: Lsn) -> Tli {
        self.ancestors.iter().find(|(_, fork)| at < *fork).map_or(self.timeline, |own| own.0)
    }

    /// That of one of its timelines.
    pub(crate) fn up_to(&self, timeline: Tli) -> Self {
        Self {
            timeline,
            ancestors: self
                .ancestors
                .iter()
                .copied()
                .take_while(|(own, _)| *own < timeline)
                .collect(),
        }
    }
}
