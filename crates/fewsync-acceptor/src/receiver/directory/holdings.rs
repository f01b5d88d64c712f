//! What is in a receiver's directory. Nothing here writes or locks, so the receiver may be running.

use std::ops::Range;
use std::path::Path;

use fewsync_disk::{ErrorKind, Volume};

use super::catalog::Stretch;
use super::files::WalFiles;
use crate::store::Place;
use crate::store::inspect::steadily;
use crate::wal::{Boundary, Tli};
use crate::{Error, Lsn, Result, Verified};

/// What a receiver's directory holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Holdings {
    /// The cluster's id.
    pub system_id: u64,
    /// The size of a segment.
    pub segment_bytes: u64,
    /// The current timeline.
    pub timeline: u32,
    /// Its ancestors, each with the position at which it was left. WAL beyond that was abandoned.
    pub ancestors: Vec<(u32, Lsn)>,
    /// Where the oldest WAL begins.
    pub start_lsn: Lsn,
    /// The end of the last whole record of the current timeline.
    pub flush_lsn: Lsn,
    /// In the order in which they were received.
    pub stretches: Vec<Stretch>,
    /// The WAL that was never received, or whose files are missing.
    pub gaps: Vec<Range<Lsn>>,
    /// Those that standbys have made on this receiver, as they were last saved.
    pub slots: Vec<SavedSlot>,
}

/// A replication slot on a receiver.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SavedSlot {
    /// Its name.
    pub name: String,
    /// No WAL from here on is removed.
    pub restart_lsn: Option<Lsn>,
}

fn is_damage<T>(found: &Result<T>) -> bool {
    matches!(found, Err(Error::Store(error)) if error.kind() == ErrorKind::Damaged)
}

/// Looks at a directory that a receiver or `pg_receivewal` wrote, even while it runs. It reads only the newest WAL.
pub fn holdings(dir: impl AsRef<Path>) -> Result<Holdings> {
    let place = Place::new(&Volume::default(), dir.as_ref());
    let has_gaps = |found: &Result<Holdings>| found.as_ref().is_ok_and(|own| !own.gaps.is_empty());
    steadily(&place, || look(&place), |found| is_damage(found) || has_gaps(found))
}

fn look(Place { volume, dir, .. }: &Place) -> Result<Holdings> {
    let files = WalFiles::of_directory(volume, dir, None)?;
    let mut gaps = files.catalog.gaps();
    gaps.extend(files.missing()?.into_iter().map(|missing| missing.wal));
    let WalFiles { catalog, slots, .. } = files;
    let layout = catalog.layout();
    Ok(Holdings {
        system_id: catalog.cluster.system_id,
        segment_bytes: layout.segment_bytes,
        timeline: catalog.lineage.timeline.0,
        ancestors: catalog
            .lineage
            .ancestors
            .iter()
            .map(|(ancestor, fork)| (ancestor.0, *fork))
            .collect(),
        start_lsn: catalog.start(),
        flush_lsn: catalog.end(),
        stretches: catalog.stretches,
        gaps,
        slots,
    })
}

/// Checks every record and history in such a directory. Damage and gaps are errors.
pub fn verify_holdings(dir: impl AsRef<Path>) -> Result<Verified> {
    let place = Place::new(&Volume::default(), dir.as_ref());
    steadily(&place, || verify(&place), is_damage)
}

fn verify(Place { volume, dir, .. }: &Place) -> Result<Verified> {
    let (files, mut records) = (WalFiles::of_directory(volume, dir, None)?, 0);
    let catalog = &files.catalog;
    for stretch in &catalog.stretches {
        let mut scanner = files.scanner(stretch.tli());
        let mut parser = scanner.folder.parser(Boundary::first(stretch.wal.start));
        scanner.follow(&mut parser, stretch.wal.end)?;
        records += parser.records();
        if stretch.tli() > Tli::FIRST && files.history(stretch.tli())?.is_none() {
            let path = scanner.folder.path(&stretch.tli().history_name());
            return Err(fewsync_disk::Error::new(ErrorKind::NotFound, &path, "")
                .missing_is_damage()
                .into());
        }
    }
    match catalog.gaps().first() {
        Some(gap) => Err(Error::Refused(format!(
            "{}: there is a gap from {} to {}",
            dir.display(),
            gap.start,
            gap.end
        ))),
        None => Ok(Verified { wal: catalog.start()..catalog.end(), records }),
    }
}
