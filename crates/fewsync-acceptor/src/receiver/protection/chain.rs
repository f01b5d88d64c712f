//! Whether a directory has a backup, and all the WAL from it on.

use std::ops::ControlFlow;

use super::{ProblemKind, Protection};
use crate::receiver::backup::{BackupStore, Record};
use crate::receiver::directory::{WalFiles, WalPath};
use crate::{Lsn, Result};

const TAKE_A_BACKUP: &str = "take a backup with `fewsync wal backup`";

/// How closely the files are looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Depth {
    Names,
    Contents,
}

/// A receiver's renames and removals can look like a loss, so one counts only if a second look finds it too.
pub(crate) fn with_fresh_files(
    open: impl Fn() -> Result<WalFiles>,
    mut judge: impl FnMut(&WalFiles) -> Result<Protection>,
) -> Result<Protection> {
    let is_lost = |found: &Protection| {
        found
            .problems
            .iter()
            .any(|problem| matches!(problem.kind, ProblemKind::MissingWal | ProblemKind::Damage))
    };
    match open().and_then(|files| judge(&files)) {
        Ok(found) if !is_lost(&found) => Ok(found),
        _ => judge(&open()?),
    }
}

pub(crate) fn judge_chain(files: &WalFiles, depth: Depth) -> Result<Protection> {
    let (catalog, mut found) = (&files.catalog, Protection::default());
    let (path, store, missing) =
        (WalPath::of(files, &catalog.lineage), BackupStore::of(files), files.missing()?);
    for stretch in &missing {
        let (first, end) =
            (catalog.layout().name(stretch.tli(), stretch.wal.start), stretch.wal.end);
        found.add(
            ProblemKind::MissingWal,
            format!("the files of the WAL from {} to {end} are missing, beginning with {first}", stretch.wal.start),
            format!("put them back; or {TAKE_A_BACKUP}, and let the older backups expire and the WAL before it go"),
        );
    }
    let records = store.records().unwrap_or_else(|error| {
        found.add(ProblemKind::Damage, error, TAKE_A_BACKUP);
        Vec::new()
    });
    let Some(newest) = records.iter().rfind(|record| record.is_on(&path)) else {
        let cause = match records.is_empty() {
            true => "there is no base backup".into(),
            false => {
                format!("no base backup is on the way to timeline {}", catalog.lineage.timeline)
            }
        };
        found.add(ProblemKind::NoBackup, cause, TAKE_A_BACKUP);
        return Ok(found);
    };
    if !newest.is_usable(&path) {
        let end = path.whole_up_to(newest.start_lsn());
        let cause = format!("the WAL from the newest backup, {}, has a gap at {end}", newest.name);
        found.add(ProblemKind::MissingWal, cause, TAKE_A_BACKUP);
    } else if !newest.needs_any(&missing, &catalog.lineage)
        && let Err(error) = check_files(files, newest, &path, depth)
    {
        found.add(
            ProblemKind::Damage,
            error,
            format!("put a sound copy in its place, or {TAKE_A_BACKUP}"),
        );
    }
    Ok(found)
}

fn check_files(files: &WalFiles, record: &Record, path: &WalPath<'_>, depth: Depth) -> Result<()> {
    let store = BackupStore::of(files);
    WalFiles::check_histories(std::slice::from_ref(files), path.lineage(), record.start_lsn())?;
    store.check_sizes(record)?;
    if depth == Depth::Contents {
        store.check_checksums(record)?;
        path.scan(record.start_lsn()..Lsn::MAX, &mut |_| ControlFlow::Continue(()))?;
    }
    Ok(())
}
