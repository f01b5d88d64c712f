use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::counters::Counters;
use crate::{
    Access, Batch, Buffering, DirLock, Disk, Error, ErrorKind, File, FilePolicy, IoCounts,
    OpenMode, OsDisk, Result, SyncSite,
};

/// A [`Disk`] with counters. Clones share both.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct Volume {
    pub(crate) disk: Arc<dyn Disk>,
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

    /// An empty batch of durable changes to files on this disk.
    pub fn batch(&self) -> Batch {
        Batch::on(self.clone())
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
            permissions: policy.permissions,
        };
        let raw = self.disk.open(path, mode).map_err(|cause| Error::io("open", path, cause))?;
        File::new(raw, path, policy.sync, Arc::clone(&self.counters))
    }

    /// Makes `dir` and any missing ancestors. Nothing is synced.
    pub fn create_dirs(&self, dir: &Path) -> Result<()> {
        if parent_of(dir).is_some_and(|parent| self.disk.is_unreadable(parent))
            && self.disk.list(dir).is_err()
        {
            return Err(Error::new(
                ErrorKind::Io,
                dir,
                "its parent cannot be read, and so cannot be synced",
            ));
        }
        let mut made = self.disk.create_dir(dir);
        if made.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::NotFound)
            && let Some(parent) = dir.parent().filter(|parent| !parent.as_os_str().is_empty())
        {
            self.create_dirs(parent)?;
            made = self.disk.create_dir(dir);
        }
        match made {
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => {
                Err(Error::io("create the directory", dir, cause))
            }
            _ => Ok(()),
        }
    }

    /// The names in a directory, sorted.
    pub fn list(&self, dir: &Path) -> Result<Vec<String>> {
        let listed = self.disk.list(dir);
        let mut names = listed.map_err(|cause| Error::io("list the directory", dir, cause))?;
        names.sort();
        Ok(names)
    }

    /// When a file was last written, where that is known.
    pub fn modified(&self, path: &Path) -> Result<Option<std::time::SystemTime>> {
        self.disk.modified(path).map_err(|cause| Error::io("read the time", path, cause))
    }

    /// How much more this process may store in a directory, where that is known.
    pub fn available_bytes(&self, dir: &Path) -> Option<u64> {
        self.disk.available_bytes(dir)
    }

    /// Renames a file, replacing `to`. Nothing is synced.
    pub fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.disk.rename(from, to).map_err(|cause| Error::io("rename", from, cause))
    }

    /// Removes a file. Nothing is synced.
    pub fn remove(&self, path: &Path) -> Result<()> {
        self.disk.remove(path).map_err(|cause| Error::io("remove", path, cause))
    }

    /// Makes a directory's entries durable.
    pub fn sync_dir(&self, dir: &Path, site: SyncSite) -> Result<()> {
        self.counters.count_sync();
        let _span = site.enter(dir);
        self.disk.sync_dir(dir, site).map_err(|cause| Error::sync_failed(dir, cause))
    }

    /// Makes the name `path` durable, by syncing the directory that holds it.
    pub fn sync_parent(&self, path: &Path, site: SyncSite) -> Result<()> {
        self.sync_dir(parent_of(path).unwrap_or(path), site)
    }

    /// Makes each name in `path` durable, since a process that died may have made any of them.
    /// A directory that cannot be read or synced at all holds no name that fewsync made.
    pub fn sync_ancestors(&self, path: &Path, site: SyncSite) -> Result<()> {
        use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
        // A path such as `.` has names above it too.
        let whole = std::path::absolute(path);
        for parent in whole.as_deref().unwrap_or(path).ancestors().filter_map(parent_of) {
            self.counters.count_sync();
            let _span = site.enter(parent);
            match self.disk.sync_dir(parent, site) {
                Err(cause)
                    if !matches!(
                        cause.kind(),
                        PermissionDenied | ReadOnlyFilesystem | InvalidInput
                    ) =>
                {
                    return Err(Error::sync_failed(parent, cause));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Locks a directory for one writer or for any number of readers, without waiting.
    pub fn lock(&self, dir: &Path, exclusive: bool) -> Result<DirLock> {
        self.disk.lock(dir, exclusive).map_err(|cause| match cause.kind() {
            io::ErrorKind::WouldBlock => Error::new(
                ErrorKind::InUse,
                dir,
                "in use by another process or handle; close that one and try again",
            ),
            _ => Error::io("open the directory", dir, cause),
        })
    }
}

pub(crate) fn parent_of(path: &Path) -> Option<&Path> {
    path.parent().map(|parent| if parent.as_os_str().is_empty() { Path::new(".") } else { parent })
}
