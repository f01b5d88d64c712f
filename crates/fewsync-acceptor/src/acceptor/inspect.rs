//! What is in an acceptor's directory. Nothing here writes or locks, so the acceptor may be running.

use std::ops::Range;
use std::path::{Path, PathBuf};

use fewsync_disk::Volume;

use crate::acceptor::push::{State, TimelineId};
use crate::store::{Control, NODE_NAME, Place, Role, inspect};
use crate::{Error, Lsn, Result};

/// One timeline.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// Its tenant's id, in 32 hexadecimal digits.
    pub tenant_id: String,
    /// Its own id.
    pub timeline_id: String,
    /// Such as 170005.
    pub pg_version: u32,
    /// The cluster's id, once a proposer has given one.
    pub system_id: Option<u64>,
    /// The size of a segment.
    pub segment_bytes: u64,
    /// The generation of its set of acceptors, or 0.
    pub generation: u32,
    /// The highest term that this acceptor has voted for or heard of.
    pub term: u64,
    /// Each term that had a leader, and where its WAL begins.
    pub history: Vec<(u64, Lsn)>,
    /// Where the stored WAL begins.
    pub start_lsn: Lsn,
    /// The commit position as it was last saved, which a running acceptor does every few seconds.
    pub commit_lsn: Lsn,
    /// The end of the last whole record. If there is `damage`, the last that was saved as durable.
    pub flush_lsn: Lsn,
    /// The number of segment files.
    pub segments: u64,
    /// The stretches whose segments are missing.
    pub gaps: Vec<Range<Lsn>>,
    /// What keeps the timeline from opening. Only [`verify`] finds damage to older WAL.
    pub damage: Option<Error>,
}

/// What a check found sound.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verified {
    /// The stretch of WAL.
    pub wal: Range<Lsn>,
    /// The records in it.
    pub records: u64,
}

/// The directory of each timeline under an acceptor's. A timeline's own directory gives itself, and
/// any other directory `None`.
pub fn timelines(dir: impl AsRef<Path>) -> Result<Option<Vec<PathBuf>>> {
    let (dir, volume) = (dir.as_ref(), &Volume::default());
    let is_root =
        |dir: &Path| volume.list(dir).map(|names| names.iter().any(|name| name == NODE_NAME));
    if !is_root(dir)? {
        let is_timeline = match Control::read(&Place::new(volume, dir)) {
            Ok(control) => control.role == Role::Acceptor,
            Err(_) => is_root(&dir.join("../..")).unwrap_or(false),
        };
        return Ok(is_timeline.then(|| vec![dir.into()]));
    }
    let mut found = Vec::new();
    for timeline in TimelineId::all_in(volume, dir)?.into_iter().map(|id| id.dir(dir)) {
        found.extend(Place::new(volume, &timeline).holds_store()?.then_some(timeline));
    }
    Ok(Some(found))
}

/// The positions of the timeline in `dir`. It reads only the newest WAL.
pub fn status(dir: impl AsRef<Path>) -> Result<Status> {
    status_on(&Volume::default(), dir.as_ref())
}

/// Checks every page and record of the timeline in `dir`. Damage is an error that names its file.
pub fn verify(dir: impl AsRef<Path>) -> Result<Verified> {
    verify_on(&Volume::default(), dir.as_ref())
}

/// [`status`] on any disk.
pub fn status_on(volume: &Volume, dir: &Path) -> Result<Status> {
    let place = Place::new(volume, dir);
    let inspect::Extent { control, end, segments, gaps } = inspect::extent(&place)?;
    let state = State::decode(&control.annex).ok_or_else(|| Control::malformed(&place))?;
    Ok(Status {
        tenant_id: state.id.tenant.to_string(),
        timeline_id: state.id.timeline.to_string(),
        pg_version: state.pg_version,
        system_id: Some(state.system_id).filter(|id| *id != 0),
        segment_bytes: control.layout.segment_bytes,
        generation: state.membership.generation.0,
        term: state.term.0,
        history: state.history.0.iter().map(|(term, start)| (term.0, *start)).collect(),
        start_lsn: control.start,
        commit_lsn: state.commit,
        flush_lsn: *end.as_ref().unwrap_or(&control.confirmed.end),
        segments,
        gaps,
        damage: end.err().map(Error::Store),
    })
}

/// [`verify`] on any disk.
pub fn verify_on(volume: &Volume, dir: &Path) -> Result<Verified> {
    let (wal, records) = inspect::verify(&Place::new(volume, dir))?;
    Ok(Verified { wal, records })
}
