//! Commits that a change of timeline has left behind, and the operator's word that they may go.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;
use std::path::Path;

use fewsync_disk::Volume;

use super::{Commit, Stretch, WalFiles, WalPath};
use crate::wal::{Lineage, Tli};
use crate::{Error, Lsn, Result};

/// An empty file of this name, a timeline and a position gives up that timeline's commits so far.
const MARKER: &str = "fewsync.abandoned.";

/// WAL of one timeline that holds commits, and that a recovery to another would not replay.
#[derive(Clone, Debug)]
pub(crate) struct Abandoned {
    pub(crate) timeline: Tli,
    pub(crate) wal: Range<Lsn>,
    pub(crate) first: Commit,
    /// Whether a recovery to a target left it, and not the promotion of a server that was behind.
    pub(crate) is_deliberate: bool,
}

impl fmt::Display for Abandoned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { timeline, wal: Range { start, end }, first, .. } = self;
        write!(
            f,
            "the abandoned WAL of timeline {timeline} from {start} to {end} holds commits, the first at {}",
            first.time
        )
    }
}

fn parse_marker(name: &str) -> Option<(Tli, Lsn)> {
    let (timeline, end) = name.strip_prefix(MARKER)?.split_once('.')?;
    let end = Lsn::new(u64::from_str_radix(end, 16).ok()?);
    Some((Tli(u32::from_str_radix(timeline, 16).ok()?), end))
}

/// Gives up the commits that a receiver's directory holds so far on `timeline` alone, and gives the
/// position that this goes up to. No WAL is removed, and the receiver may be running.
///
/// They then no longer count against `fewsync wal check`. If it is the current timeline, the
/// receiver may leave it for a primary on an earlier one.
pub fn abandon(dir: impl AsRef<Path>, timeline: u32) -> Result<Lsn> {
    let files = WalFiles::of_directory(&Volume::default(), dir.as_ref(), None)?;
    let Some(end) = files.catalog.of_timeline(Tli(timeline)).map(|held| held.wal.end).max() else {
        let dir = dir.as_ref().display();
        return Err(Error::Settings(format!("{dir}: there is no WAL of timeline {timeline} here")));
    };
    let name = format!("{MARKER}{timeline:08X}.{:016X}", end.get());
    files.place.put_file::<Error>(&name, |_| Ok(()))?;
    Ok(end)
}

impl WalFiles {
    /// How far the commits of each timeline have been given up. Only a directory knows.
    pub(crate) fn given_up(&self) -> Result<BTreeMap<Tli, Lsn>> {
        if self.archive.is_some() {
            return Ok(BTreeMap::new());
        }
        // The names are sorted, so each timeline's furthest comes last.
        Ok(self
            .place
            .volume
            .list(&self.place.dir)?
            .iter()
            .filter_map(|name| parse_marker(name))
            .collect())
    }

    /// What a recovery along `chosen` would leave behind, but for what has been given up.
    pub(crate) fn abandoned(&self, chosen: &Lineage) -> Result<Vec<Abandoned>> {
        if !self.catalog.along(chosen).has_abandoned_wal() {
            return Ok(Vec::new());
        }
        let (given_up, mut found) = (self.given_up()?, Vec::new());
        for timeline in BTreeSet::from_iter(self.catalog.stretches.iter().map(Stretch::tli)) {
            let own = self.lineage_of(timeline)?;
            let start = own.birth().max(chosen.leaves_at(timeline));
            let start = start.max(given_up.get(&timeline).copied().unwrap_or_default());
            let Some(first) = WalPath::of(self, &own).first_commit(start)? else { continue };
            // It was left when the first of the chosen timelines with a higher number began.
            let is_deliberate = match chosen.timelines().find(|later| *later > timeline) {
                Some(later) => self.began_at_a_target(later)?,
                None => false,
            };
            let wal = start..self.catalog.along(&own).end();
            found.push(Abandoned { timeline, wal, first, is_deliberate });
        }
        Ok(found)
    }

    /// The first commit on the way to the current timeline that `other` lacks, and that has not been given up.
    pub(crate) fn first_commit_off(&self, other: &Lineage) -> Result<Option<Commit>> {
        let current = &self.catalog.lineage;
        let given_up = self.given_up()?.get(&current.timeline).copied().unwrap_or_default();
        WalPath::of(self, current).first_commit(current.parts_from(other).max(given_up))
    }

    /// PostgreSQL ends each line of a history with the reason for the fork, which it does not translate.
    fn began_at_a_target(&self, timeline: Tli) -> Result<bool> {
        let history = self.history(timeline)?.unwrap_or_default();
        let history = String::from_utf8_lossy(&history);
        let reason = history.trim_end().lines().last().and_then(|line| line.splitn(3, '\t').nth(2));
        let targets = ["before ", "after ", "at restore point ", "reached consistency"];
        Ok(reason.is_some_and(|reason| targets.iter().any(|target| reason.starts_with(target))))
    }
}
