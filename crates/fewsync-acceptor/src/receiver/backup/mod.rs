//! Base backups: taken over the replication protocol, and kept beside the WAL that they need.

mod codec;
mod manifest;
mod pieces;
mod record;
mod retention;
mod store;
mod take;
mod writer;

use std::path::Path;
use std::time::SystemTime;

use fewsync_disk::Volume;

pub use codec::BackupCompression;
pub(crate) use manifest::FileSum;
pub(crate) use record::{Record, Tablespace};
pub(crate) use retention::{BackupRetention, mirror};
pub(crate) use store::{BackupStore, FILE_PREFIX, find_all};
pub use take::BackupOptions;
pub use writer::BackupWriter;

use super::directory::{WalFiles, WalPath};
use crate::{Error, Lsn, Restore, Result};

/// A base backup.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backup {
    /// When it began, such as `20260131T021500Z`. Later backups have greater names.
    pub name: String,
    /// The timeline on which it ended.
    pub timeline: u32,
    /// A recovery replays the WAL from here on.
    pub start_lsn: Lsn,
    /// No recovery can stop before this position.
    pub end_lsn: Lsn,
    /// Nor before this time.
    pub finished: SystemTime,
    /// The size of the cluster's files.
    pub bytes: u64,
    /// Their size after compression.
    pub stored_bytes: u64,
    /// Whether it is on the way to the current timeline, with no recorded gap in the WAL since.
    pub usable: bool,
}

/// The times to which a cluster can be recovered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecoveryWindow {
    /// When the oldest usable backup was finished.
    pub start: SystemTime,
    /// The last commit since, or else when the newest backup was finished.
    pub end: SystemTime,
}

/// The backups that the sources hold, oldest first.
pub fn backups(sources: &Restore) -> Result<Vec<Backup>> {
    let sources = sources.open_any()?;
    let lineage = &sources[0].catalog.lineage;
    let path = WalPath::new(&sources, lineage);
    let mut failures = Vec::new();
    let found = find_all(&sources, &mut failures).into_iter();
    if let Some(failure) = failures.pop() {
        return Err(failure);
    }
    Ok(found.map(|(record, _)| record.to_backup(record.is_usable(&path))).collect())
}

/// Of a receiver's directory, unless it has no usable backup.
pub fn recovery_window(dir: impl AsRef<Path>) -> Result<Option<RecoveryWindow>> {
    let files = WalFiles::of_directory(&Volume::default(), dir.as_ref(), None)?;
    let (path, missing) = (WalPath::of(&files, &files.catalog.lineage), files.missing()?);
    let mut usable = BackupStore::of(&files).records()?;
    usable.retain(|record| record.is_usable(&path) && !record.needs_any(&missing, path.lineage()));
    let (Some(oldest), Some(newest)) = (usable.first(), usable.last()) else { return Ok(None) };
    let last_commit = path.last_commit(newest.start_lsn())?.map(|commit| commit.time);
    let end = newest.finished().max(last_commit.unwrap_or_default());
    Ok(Some(RecoveryWindow { start: oldest.finished().into(), end: end.into() }))
}

/// Reads a backup in a receiver's directory, and checks it against its checksums and its manifest.
pub fn verify_backup(dir: impl AsRef<Path>, name: &str) -> Result<()> {
    let files = WalFiles::of_directory(&Volume::default(), dir.as_ref(), None)?;
    let store = BackupStore::of(&files);
    let record = store.records()?.into_iter().find(|record| record.name == name);
    store.verify(&record.ok_or_else(|| no_such_backup(name))?)
}

pub(crate) fn no_such_backup(name: &str) -> Error {
    Error::Settings(format!("there is no backup {}", crate::error::quoted(name)))
}
