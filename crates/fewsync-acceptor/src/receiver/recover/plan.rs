//! Which backup a recovery begins with, and the record with which it ends.

use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::time::SystemTime;

use jiff::Timestamp;

use super::{Recovery, RecoveryTarget};
use crate::error::quoted;
use crate::receiver::backup::{BackupStore, Record, find_all, no_such_backup};
use crate::receiver::directory::{Commit, WalFiles, WalPath};
use crate::wal::{Decoded, Layout, Lineage, Meaning, Tli};
use crate::{Backup, Error, Lsn, Result};

/// A recovery whose WAL has proved to be whole.
#[derive(Debug)]
#[non_exhaustive]
pub struct RecoveryPlan {
    /// It begins with this.
    pub backup: Backup,
    /// It follows this timeline.
    pub timeline: u32,
    /// It ends here. One to the end of the WAL also takes in what is stored later.
    pub end_lsn: Lsn,
    /// The last commit that it replays, by the server's clock.
    pub last_commit: Option<SystemTime>,
    /// What the operator should know before the server is started.
    pub warnings: Vec<String>,
    pub(super) recovery: Recovery,
    pub(super) record: Record,
    /// Those that have the backup, the nearest first.
    pub(super) stores: Vec<BackupStore>,
    pub(super) layout: Layout,
    pub(super) lineage: Lineage,
    /// Where the last record begins.
    pub(super) last_record: Lsn,
    /// The replay makes these, in the places that they had on the primary.
    pub(super) new_tablespaces: Vec<PathBuf>,
    /// Whether settings such as `max_connections` change on the way.
    pub(super) changes_settings: bool,
}

/// What a replay from one backup comes across.
#[derive(Default)]
struct Replay {
    last: Range<Lsn>,
    last_commit: Option<Commit>,
    new_tablespaces: Vec<PathBuf>,
    changes_settings: bool,
    has_met_target: bool,
}

impl Replay {
    /// Takes in the next record, unless it lies beyond the target.
    fn take(&mut self, record: Decoded, target: &RecoveryTarget) -> ControlFlow<()> {
        let (is_beyond, is_last) = match (target, &record.meaning) {
            (RecoveryTarget::Time(target), Meaning::Commit(time) | Meaning::Abort(time)) => {
                (SystemTime::from(*time) > *target, false)
            }
            (RecoveryTarget::Lsn(target), _) => {
                (record.wal.end > *target, record.wal.end == *target)
            }
            (RecoveryTarget::Name(target), Meaning::RestorePoint(name)) => {
                (false, name == target.as_bytes())
            }
            _ => (false, false),
        };
        if !is_beyond {
            self.last_commit = Commit::of(&record).or(self.last_commit);
            self.changes_settings |= record.meaning == Meaning::SettingsChange;
            if let Meaning::CreateTablespace(location) = record.meaning {
                // One without a location lies in the data directory.
                self.new_tablespaces.extend(Some(location).filter(|path| path.is_absolute()));
            }
            self.last = record.wal;
        }
        self.has_met_target = is_beyond || is_last;
        if self.has_met_target { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

fn time_text(time: SystemTime) -> String {
    Timestamp::try_from(time).map_or("that time".into(), |time| time.to_string())
}

impl Recovery {
    /// The timeline to follow, and what there is to say of the commits on others.
    fn choose_timeline(&self, sources: &[WalFiles]) -> Result<(Lineage, Vec<String>)> {
        let lineage = match self.timeline.map(Tli) {
            None => WalFiles::newest(sources).catalog.lineage.clone(),
            Some(timeline) => {
                let knows = |files: &&WalFiles| {
                    files.catalog.lineage.includes(timeline)
                        || files.catalog.end_of(timeline).is_some()
                };
                let unknown =
                    || Error::Settings(format!("no WAL of timeline {timeline} is stored"));
                sources.iter().find(knows).ok_or_else(unknown)?.lineage_of(timeline)?
            }
        };
        let mut warnings = Vec::new();
        for files in WalFiles::distinct(sources) {
            let abandoned = match files.abandoned(&lineage) {
                Ok(abandoned) => abandoned,
                Err(error) if self.timeline.is_some() => {
                    warnings.push(format!("abandoned WAL cannot be read: {error}"));
                    continue;
                }
                Err(error) => {
                    return Err(Error::Refused(format!(
                        "abandoned WAL may hold commits, and cannot be read: {error}; give --timeline {} to go on",
                        lineage.timeline
                    )));
                }
            };
            for left in abandoned {
                if self.timeline.is_none() && !left.is_deliberate {
                    return Err(Error::Refused(format!(
                        "{left}; give --timeline {} to recover them, or --timeline {} to leave them behind",
                        left.timeline, lineage.timeline
                    )));
                }
                let warning = format!("{left}; --timeline {} would recover them", left.timeline);
                if !warnings.contains(&warning) {
                    warnings.push(warning);
                }
            }
        }
        Ok((lineage, warnings))
    }

    /// Whether a recovery from `record` could stop at the target.
    fn may_begin_with(&self, record: &Record) -> bool {
        match self.target {
            RecoveryTarget::Time(time) => SystemTime::from(record.finished()) <= time,
            RecoveryTarget::Lsn(position) => record.end_lsn() <= position,
            RecoveryTarget::End | RecoveryTarget::Name(_) => true,
        }
    }

    /// How far to read the WAL of a timeline that ends at `end`.
    fn limit(&self, timeline: Tli, end: Lsn) -> Result<Lsn> {
        match self.target {
            RecoveryTarget::Lsn(position) if position > end => Err(Error::Refused(format!(
                "the WAL of timeline {timeline} ends at {end}, before {position}"
            ))),
            RecoveryTarget::Lsn(position) => Ok(position),
            _ => Ok(end),
        }
    }

    /// Follows the WAL from `record` to the target, and no further than `limit`.
    fn replay(&self, record: &Record, path: &WalPath<'_>, limit: Lsn) -> Result<Replay> {
        let mut replay = Replay::default();
        let scanned =
            path.scan(record.start_lsn()..limit, &mut |found| match self.stopper.is_stopped() {
                true => ControlFlow::Break(()),
                false => replay.take(found, &self.target),
            });
        self.check_stopper()?;
        scanned.map_err(|error| {
            let remedy = match replay.last.end >= record.end_lsn() {
                true => format!("--target-lsn {} recovers what comes before", replay.last.end),
                false => "an older backup may reach an earlier target".into(),
            };
            Error::Refused(format!(
                "the WAL from backup {} on is not whole: {error}; {remedy}",
                record.name
            ))
        })?;
        Ok(replay)
    }

    fn unreachable(&self, oldest: Option<&Record>, timeline: Tli) -> Error {
        Error::Refused(match (oldest, &self.target) {
            (None, _) if self.backup.is_some() => {
                format!("that backup is not on the way to timeline {timeline}")
            }
            (None, _) => format!(
                "there is no backup on the way to timeline {timeline}; `fewsync wal backup` takes one"
            ),
            (Some(oldest), RecoveryTarget::Time(time)) => format!(
                "no backup was finished by {}; the earliest time that can be reached is {}",
                time_text(*time),
                oldest.finished()
            ),
            (Some(oldest), RecoveryTarget::Lsn(position)) => {
                format!(
                    "no backup ends by {position}; the earliest position that can be reached is {}",
                    oldest.end_lsn()
                )
            }
            (Some(oldest), RecoveryTarget::Name(name)) => {
                format!(
                    "there is no restore point {} on timeline {timeline} after backup {}",
                    quoted(name),
                    oldest.name
                )
            }
            (Some(oldest), RecoveryTarget::End) => {
                format!("the stored WAL ends before backup {} does", oldest.name)
            }
        })
    }
}

impl RecoveryPlan {
    pub(super) fn make(recovery: Recovery) -> Result<Self> {
        let sources = recovery.sources.open()?;
        let (lineage, mut warnings) = recovery.choose_timeline(&sources)?;
        let (path, mut unread) = (WalPath::new(&sources, &lineage), Vec::new());
        let mut backups = find_all(&sources, &mut unread);
        warnings.extend(unread.iter().map(|error| format!("a backup is passed over: {error}")));
        if let Some(name) = &recovery.backup {
            backups.retain(|(record, _)| record.name == *name);
            backups.first().ok_or_else(|| unread.pop().unwrap_or(no_such_backup(name)))?;
        }
        backups.retain(|(record, _)| record.is_on(&path));
        let (timeline, end) = (lineage.timeline, path.end());
        let mut limit = recovery.limit(timeline, end)?;
        for (record, stores) in
            backups.iter().rev().filter(|(record, _)| recovery.may_begin_with(record))
        {
            let replay = recovery.replay(record, &path, limit)?;
            // A server is not consistent before the end of its backup.
            let is_consistent = replay.last.end >= record.end_lsn();
            if !is_consistent
                || (matches!(recovery.target, RecoveryTarget::Name(_)) && !replay.has_met_target)
            {
                // What follows this backup has been searched.
                limit = limit.min(record.end_lsn());
                continue;
            }
            WalFiles::check_histories(&sources, &lineage, record.start_lsn())?;
            if let Some((newest, _)) = backups.last().filter(|_| !replay.has_met_target) {
                recovery.sources.check_covers(&newest.standby_names)?;
            }
            if let (RecoveryTarget::Time(time), false) = (&recovery.target, replay.has_met_target) {
                warnings.push(format!(
                    "no commit after {} is stored, so this replays all the WAL",
                    time_text(*time)
                ));
            }
            return Ok(Self {
                backup: record.to_backup(true),
                timeline: timeline.0,
                end_lsn: replay.last.end,
                last_commit: replay.last_commit.map(|commit| commit.time.into()),
                warnings,
                record: record.clone(),
                stores: stores.clone(),
                layout: sources[0].catalog.layout(),
                last_record: replay.last.start,
                new_tablespaces: replay.new_tablespaces,
                changes_settings: replay.changes_settings,
                lineage,
                recovery,
            });
        }
        let oldest = backups.first().map(|(record, _)| record);
        Err(unread.pop().unwrap_or_else(|| recovery.unreachable(oldest, timeline)))
    }
}
