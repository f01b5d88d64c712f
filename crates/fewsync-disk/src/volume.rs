use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::counters::Counters;
use crate::{
    Access, Buffering, DirLock, Disk, Error, ErrorKind, File, FilePolicy, IoCounts, OpenMode,
    OsDisk, Result, SyncSite,
};

/// A [`Disk`] with counters. Clones share both.
#[derive(Clone, Debug)]
pub struct Volume {
    disk: Arc<dyn Disk>,
    counters: Arc<Counters>,
}

impl Default for Volume {
    /// The real disk.
    fn default() -> Self {
        Self::new(OsDisk::new())
    }
}

impl Volume {
    /// Wraps `disk`, counting from zero.
    pub fn new(disk: impl Disk + 'static) -> Self {
        Self { disk: Arc::new(disk), counters: Arc::default() }
    }

    /// The same disk, with counters of its own.
    #[must_use]
    pub fn counted_apart(&self) -> Self {
        Self { disk: Arc::clone(&self.disk), counters: Arc::default() }
    }

    /// The I/O so far.
    pub fn counts(&self) -> IoCounts {
        self.counters.read()
    }

    /// A number that is unlikely ever to be given again. It is not secret.
    pub fn nonce(&self) -> u64 {
        self.disk.nonce()
    }

    /// Opens a file.
    pub fn open(&self, path: &Path, access: Access, policy: FilePolicy) -> Result<File> {
        let mode = OpenMode {
            access,
            direct: policy.buffering == Buffering::Off,
            write_through: policy.write_through && access != Access::Read,
        };
        let raw = self.disk.open(path, mode).map_err(|cause| Error::io("open", path, &cause))?;
        File::new(raw, path, policy.sync, Arc::clone(&self.counters))
    }

    /// Makes `dir` and any missing ancestors. Their names are durable on return, except that of
    /// `dir` itself: [`sync_parent`](Self::sync_parent) does that, once there is a reason to.
    pub fn create_dirs(&self, dir: &Path) -> Result<()> {
        let mut made = self.disk.create_dir(dir);
        if made.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::NotFound)
            && let Some(parent) = dir.parent().filter(|parent| !parent.as_os_str().is_empty())
        {
            self.create_dirs(parent)?;
            self.sync_parent(parent, SyncSite("dir.ancestor"))?;
            made = self.disk.create_dir(dir);
        }
        match made {
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => {
                Err(Error::io("create the directory", dir, &cause))
            }
            _ => Ok(()),
        }
    }

    /// The names in a directory, sorted.
    pub fn list(&self, dir: &Path) -> Result<Vec<String>> {
        let listed = self.disk.list(dir);
        let mut names = listed.map_err(|cause| Error::io("list the directory", dir, &cause))?;
        names.sort();
        Ok(names)
    }

    /// Renames a file, replacing `to`. Nothing is synced.
    pub fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.disk.rename(from, to).map_err(|cause| Error::io("rename", from, &cause))
    }

    /// Removes a file. Nothing is synced.
    pub fn remove(&self, path: &Path) -> Result<()> {
        self.disk.remove(path).map_err(|cause| Error::io("remove", path, &cause))
    }

    /// Makes a directory's entries durable.
    pub fn sync_dir(&self, dir: &Path, site: SyncSite) -> Result<()> {
        self.counters.count_sync();
        self.disk.sync_dir(dir, site).map_err(|cause| Error::sync_failed(dir, &cause))
    }

    /// Makes the name `path` durable, by syncing the directory that holds it.
    pub fn sync_parent(&self, path: &Path, site: SyncSite) -> Result<()> {
        match (path.file_name(), path.parent()) {
            (Some(_), Some(parent)) if parent.as_os_str().is_empty() => {
                self.sync_dir(Path::new("."), site)
            }
            (Some(_), Some(parent)) => self.sync_dir(parent, site),
            // A path such as `.` does not spell out its parent.
            _ => self.sync_dir(&path.join(".."), site),
        }
    }

    /// Locks a directory for one writer or for any number of readers, without waiting.
    pub fn lock(&self, dir: &Path, exclusive: bool) -> Result<DirLock> {
        self.disk.lock(dir, exclusive).map_err(|cause| match cause.kind() {
            io::ErrorKind::WouldBlock => Error::new(
                ErrorKind::InUse,
                dir,
                "in use by another process or handle; close that one and try again",
            ),
            _ => Error::io("open the directory", dir, &cause),
        })
    }
}
