//! A store's directory, and the names in it.

use std::path::PathBuf;

use fewsync_disk::{
    Access, Error, ErrorKind, File, FilePolicy, Result, SyncPolicy, SyncSite, Volume,
};

use super::CONTROL_NAME;
use crate::Lsn;
use crate::wal::{Flaw, Layout};

pub(super) const PARTIAL: &str = ".partial";
pub(super) const SPARE: &str = ".fewsync-spare.";

/// Where a store is, and how its files reach the device.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub(crate) volume: Volume,
    pub(crate) dir: PathBuf,
    pub(crate) policy: FilePolicy,
}

impl Place {
    /// Whether it has a control file or a segment. With only the latter, the store is damaged.
    pub(crate) fn holds_store(&self) -> Result<bool> {
        match self.volume.list(&self.dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            names => Ok(names?.iter().any(|name| name == CONTROL_NAME || is_segment(name))),
        }
    }

    /// Whether it has spares, or if WAL `is_removed` more than one segment.
    pub(crate) fn may_need_upkeep(&self, is_removed: bool) -> Result<bool> {
        let names = self.volume.list(&self.dir)?;
        let segments = names.iter().filter(|name| is_segment(name)).count();
        Ok(names.iter().any(|name| name.starts_with(SPARE)) || (is_removed && segments > 1))
    }
}

fn is_segment(name: &str) -> bool {
    let name = name.strip_suffix(PARTIAL).unwrap_or(name);
    name.len() == 24 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[derive(Clone, Debug)]
pub(super) struct Folder {
    pub(super) place: Place,
    pub(super) layout: Layout,
    /// PostgreSQL's timeline, which is the first part of each name.
    pub(super) timeline: u32,
}

impl Folder {
    /// A segment gets this name only once all of it is durable.
    pub(super) fn final_name(&self, segment: Lsn) -> String {
        self.layout.name(self.timeline, segment)
    }

    pub(super) fn partial_name(&self, segment: Lsn) -> String {
        self.final_name(segment) + PARTIAL
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.place.dir.join(name)
    }

    pub(super) fn open(&self, name: &str, access: Access) -> Result<File> {
        self.place.volume.open(&self.path(name), access, self.place.policy)
    }

    pub(super) fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.place.volume.rename(&self.path(from), &self.path(to))
    }

    pub(super) fn remove(&self, name: &str) -> Result<()> {
        self.place.volume.remove(&self.path(name))
    }

    pub(super) fn sync_names(&self, site: SyncSite) -> Result<()> {
        match self.place.policy.sync {
            SyncPolicy::Never => Ok(()),
            _ => self.place.volume.sync_dir(&self.place.dir, site),
        }
    }

    pub(super) fn offset(&self, at: Lsn) -> u64 {
        at.offset_in(self.layout.segment_bytes)
    }

    pub(super) fn damage(&self, flaw: &Flaw) -> Error {
        Error::damaged(&self.path(&self.final_name(flaw.at)), self.offset(flaw.at), flaw)
    }
}
