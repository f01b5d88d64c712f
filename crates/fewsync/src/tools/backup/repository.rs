//! Where backups are kept: a directory or an object store, with errors that name the file.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fewsync_disk::{
    Access, Archive, DirLock, Error, ErrorKind, FilePolicy, Result, SyncSite, Volume,
    reserve_memory,
};

use super::pack::PackName;

/// Each name, and for a pack its size.
pub(super) type Listing = BTreeMap<String, u64>;

#[derive(Clone, Debug)]
pub(super) enum Repository {
    Directory(Volume, PathBuf),
    Archive(Arc<dyn Archive>),
}

impl Repository {
    pub(super) fn path(&self) -> PathBuf {
        match self {
            Self::Directory(_, dir) => dir.clone(),
            Self::Archive(archive) => archive.to_string().into(),
        }
    }

    fn failure(&self, action: &str, name: &str, cause: io::Error) -> Error {
        Error::io_only(action, &self.path().join(name), cause)
    }

    /// The same place for one job, even if its directory is renamed meanwhile.
    pub(super) fn hold(&self) -> Result<Self> {
        let Self::Directory(volume, dir) = self else { return Ok(self.clone()) };
        match volume.hold(dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(self.clone()),
            held => Ok(Self::Directory(held?, dir.clone())),
        }
    }

    /// Makes a directory durably, holds it, and keeps other writers out of it.
    pub(super) fn lock(&self) -> Result<(Self, Option<DirLock>)> {
        let Self::Directory(volume, dir) = self else { return Ok((self.clone(), None)) };
        let held = volume.create_and_hold(dir)?;
        let lock = held.lock(dir, true)?;
        let mut batch = held.batch();
        batch.create_dir_all(dir)?;
        batch.commit()?;
        Ok((Self::Directory(held, dir.clone()), Some(lock)))
    }

    /// Makes durable what a run that died may have left.
    pub(super) fn confirm(&self) -> Result<()> {
        let Self::Directory(volume, dir) = self else { return Ok(()) };
        volume.sync_dir(dir, SyncSite("backup.inherit"))
    }

    pub(super) fn list(&self) -> Result<Listing> {
        let (volume, dir) = match self {
            Self::Directory(volume, dir) => (volume, dir),
            Self::Archive(archive) => {
                return archive
                    .list()
                    .map(|files| files.into_iter().map(|file| (file.name, file.bytes)).collect())
                    .map_err(|e| self.failure("list", "", e));
            }
        };
        let is_absent = |error: &Error| error.kind() == ErrorKind::NotFound;
        let names =
            volume.list(dir).or_else(|e| if is_absent(&e) { Ok(Vec::new()) } else { Err(e) })?;
        let sized = |name: String| {
            // Only packs are opened, since other names may be directories or none of our business.
            let pack = PackName::parse(&name)
                .map(|_| volume.open(&dir.join(&name), Access::Read, FilePolicy::BUFFERED));
            match pack.transpose() {
                Err(error) if is_absent(&error) => None,
                opened => Some(opened.map(|file| (name, file.map_or(0, |file| file.size())))),
            }
        };
        names.into_iter().filter_map(sized).collect()
    }

    /// Stores all of it durably, or nothing.
    pub(super) fn put(&self, name: &str, mut bytes: &[u8]) -> Result<()> {
        match self {
            Self::Directory(volume, dir) => {
                let mut batch = volume.batch();
                batch.replace(dir.join(name), bytes)?;
                batch.commit()
            }
            Self::Archive(archive) => {
                archive.put(name, &mut bytes).map_err(|cause| self.failure("store it", name, cause))
            }
        }
    }

    /// The first `limit` bytes of a file that ought to be there, or all if it has fewer.
    pub(super) fn get(&self, name: &str, limit: u64) -> Result<Vec<u8>> {
        let (path, mut bytes) = (self.path().join(name), Vec::new());
        match self {
            Self::Directory(volume, _) => {
                let file = volume.open(&path, Access::Read, FilePolicy::BUFFERED);
                let file = file.map_err(Error::missing_is_damage)?;
                let len = file.size().min(limit) as usize;
                reserve_memory(&path, &mut bytes, len)?;
                bytes.resize(len, 0);
                file.read(&mut bytes, 0)?;
            }
            Self::Archive(archive) => {
                let unreadable = |cause| self.failure("read it", name, cause);
                let content =
                    archive.get(name).map_err(unreadable)?.ok_or_else(|| missing(&path))?;
                content.take(limit).read_to_end(&mut bytes).map_err(unreadable)?;
            }
        }
        Ok(bytes)
    }

    /// Removes files durably.
    pub(super) fn remove(&self, names: &[String]) -> Result<()> {
        match self {
            Self::Directory(volume, dir) => {
                let mut batch = volume.batch();
                names.iter().try_for_each(|name| batch.remove(dir.join(name)))?;
                batch.commit()
            }
            Self::Archive(archive) => names.iter().try_for_each(|name| {
                archive.remove(name).map_err(|cause| self.failure("remove it", name, cause))
            }),
        }
    }
}

pub(super) fn missing(path: &Path) -> Error {
    Error::new(ErrorKind::NotFound, path, "").missing_is_damage()
}
