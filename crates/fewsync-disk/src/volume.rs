use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::counters::Counters;
use crate::sync::Mutex;
use crate::{
    Access, Batch, Buffering, DirId, DirLock, Disk, Error, ErrorKind, File, FilePolicy, IoCounts,
    OpenMode, OsDisk, Process, RangeLocks, Result, SyncSite,
};

/// A [`Disk`] with counters. Clones share both.
///
/// Whatever keeps files for longer than one call must use a volume that [holds](Self::hold) their directory.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct Volume {
    disk: Arc<dyn Disk>,
    counters: Arc<Counters>,
    held: Option<Arc<HeldDir>>,
}

/// The directory at which the disk's relative paths begin.
#[derive(Debug)]
struct HeldDir {
    /// What it was called when it was opened. Paths and errors go on using that.
    name: PathBuf,
    process: Process,
    /// Why a sync of it failed. Held across each sync, because the kernel reports a failure only once.
    failure: Mutex<Option<Error>>,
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
        Self { disk: Arc::new(disk), counters: Arc::default(), held: None }
    }

    /// The same disk, with counters of its own.
    #[must_use]
    pub fn counted_apart(&self) -> Self {
        Self { counters: Arc::default(), ..self.clone() }
    }

    /// A volume that keeps `dir` open, and takes only paths that begin with `dir`. They lead into
    /// that very directory, even after it is renamed or the process changes its current directory.
    pub fn hold(&self, dir: &Path) -> Result<Self> {
        let opened = self.disk.open_dir(self.locate(dir)?);
        let disk = opened.map_err(|cause| Error::io("open the directory", dir, cause))?;
        let held =
            HeldDir { name: dir.into(), process: Process::current(), failure: Mutex::new(None) };
        Ok(Self { disk, counters: Arc::clone(&self.counters), held: Some(Arc::new(held)) })
    }

    /// Makes `dir` if need be, and holds it. Nothing is synced.
    pub fn create_and_hold(&self, dir: &Path) -> Result<Self> {
        self.create_dirs(dir)?;
        self.hold(dir)
    }

    /// `path` as the disk takes it.
    fn locate<'a>(&self, path: &'a Path) -> Result<&'a Path> {
        let Some(held) = &self.held else { return Ok(path) };
        held.process.check(path)?;
        match path.strip_prefix(&held.name) {
            Ok(inside) if inside.as_os_str().is_empty() => Ok(Path::new(".")),
            Ok(inside) => Ok(inside),
            Err(_) if held.name == Path::new(".") && path.is_relative() => Ok(path),
            Err(_) => {
                let message = format!("it lies outside {}", held.name.display());
                Err(Error::new(ErrorKind::Invalid, path, message))
            }
        }
    }

    /// Makes one call about `path`, and names `action` if that fails.
    fn call<T>(
        &self,
        action: &str,
        path: &Path,
        call: impl FnOnce(&dyn Disk, &Path) -> io::Result<T>,
    ) -> Result<T> {
        call(&*self.disk, self.locate(path)?).map_err(|cause| Error::io(action, path, cause))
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
        let raw = self.call("open", path, |disk, path| disk.open(path, mode))?;
        File::new(raw, path, policy.sync, Arc::clone(&self.counters))
    }

    /// Makes `dir` and any missing ancestors. Nothing is synced.
    pub fn create_dirs(&self, dir: &Path) -> Result<()> {
        let located = self.locate(dir)?;
        if parent_of(located).is_some_and(|parent| self.disk.is_unreadable(parent))
            && self.disk.identify(located).is_err()
        {
            let message = "its parent cannot be read, and so cannot be synced";
            return Err(Error::new(ErrorKind::Io, dir, message));
        }
        let mut made = self.disk.create_dir(located);
        if made.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::NotFound)
            && located.components().count() > 1
            && let Some(parent) = dir.parent()
        {
            self.create_dirs(parent)?;
            made = self.disk.create_dir(located);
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
        let mut names = self.call("list the directory", dir, |disk, dir| disk.list(dir))?;
        names.sort();
        Ok(names)
    }

    /// When a file was last written, where that is known.
    pub fn modified(&self, path: &Path) -> Result<Option<std::time::SystemTime>> {
        self.call("read the time", path, |disk, path| disk.modified(path))
    }

    pub(crate) fn permissions(&self, path: &Path) -> Result<Option<u32>> {
        self.call("read the permissions", path, |disk, path| disk.permissions(path))
    }

    pub(crate) fn identify(&self, dir: &Path) -> Result<DirId> {
        self.call("look at the directory", dir, |disk, dir| disk.identify(dir))
    }

    /// How much more this process may store in a directory, where that is known.
    pub fn available_bytes(&self, dir: &Path) -> Option<u64> {
        self.disk.available_bytes(self.locate(dir).ok()?)
    }

    /// Renames a file, replacing `to`. Nothing is synced.
    pub fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        let to = self.locate(to)?;
        self.call("rename", from, |disk, from| disk.rename(from, to))
    }

    /// Removes a file. Nothing is synced.
    pub fn remove(&self, path: &Path) -> Result<()> {
        self.call("remove", path, |disk, path| disk.remove(path))
    }

    /// Removes a file that a failed call left, where that call's own error is the one to report.
    pub fn discard(&self, path: &Path) {
        match self.remove(path) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                tracing::warn!(%error, "an unfinished file was left behind");
            }
            _ => {}
        }
    }

    /// Makes a directory's entries durable. The one that this volume holds needs no new descriptor,
    /// and after one failed sync of that, all fail.
    pub fn sync_dir(&self, dir: &Path, site: SyncSite) -> Result<()> {
        let Some(held) = self.held.as_ref().filter(|held| held.name == dir) else {
            return self.hold(dir)?.sync_dir(dir, site);
        };
        held.process.check(dir)?;
        let mut failure = held.failure.lock();
        if let Some(failure) = &*failure {
            return Err(failure.clone());
        }
        self.counters.count_sync();
        let _span = site.enter(dir);
        let synced = self.disk.sync_dir(site);
        synced.map_err(|cause| failure.insert(Error::sync_failed(dir, cause)).clone())
    }

    /// Makes the name `path` durable, by syncing the directory that holds it.
    pub fn sync_parent(&self, path: &Path, site: SyncSite) -> Result<()> {
        self.sync_dir(parent_of(path).unwrap_or(path), site)
    }

    /// Makes the names of `dir` and of each directory above it durable, since a process that died
    /// may have made any of them.
    pub fn sync_ancestors(&self, dir: &Path, site: SyncSite) -> Result<()> {
        use io::ErrorKind::PermissionDenied;
        // The way up is by `..`, since the names above may have changed or be symbolic links.
        let (mut located, mut name) = (self.locate(dir)?.to_owned(), dir.to_owned());
        let mut below = self.identify(dir)?;
        loop {
            located.push("..");
            name.push("..");
            let id = match self.disk.identify(&located) {
                Err(cause) if cause.kind() == PermissionDenied => return Ok(()),
                found => found.map_err(|cause| Error::io("look at the directory", &name, cause))?,
            };
            // Only the root is its own parent.
            if std::mem::replace(&mut below, id) == id {
                return Ok(());
            }
            let parent = match self.disk.open_dir(&located) {
                Err(cause) if cause.kind() == PermissionDenied => continue,
                opened => opened.map_err(|cause| Error::io("open the directory", &name, cause))?,
            };
            self.counters.count_sync();
            let _span = site.enter(&name);
            if let Err(cause) = parent.sync_dir(site)
                && !is_unsyncable(&cause)
            {
                return Err(Error::sync_failed(&name, cause));
            }
        }
    }

    /// A new owner of read locks on a file or a directory, or `None` where the system has no such locks.
    pub fn range_locks(&self, path: &Path) -> Result<Option<RangeLocks>> {
        match self.disk.range_locks(self.locate(path)?) {
            Ok(raw) => Ok(Some(RangeLocks::new(raw, path))),
            Err(cause) if cause.kind() == io::ErrorKind::Unsupported => Ok(None),
            Err(cause) => Err(Error::io("open", path, cause)),
        }
    }

    /// Locks a directory for one writer or for any number of readers, without waiting.
    pub fn lock(&self, dir: &Path, exclusive: bool) -> Result<DirLock> {
        self.disk.lock(self.locate(dir)?, exclusive).map_err(|cause| match cause.kind() {
            io::ErrorKind::WouldBlock => Error::new(
                ErrorKind::InUse,
                dir,
                "in use by another process or handle; close that one and try again",
            ),
            _ => Error::io("lock the directory", dir, cause),
        })
    }
}

/// Whether a directory cannot be read or synced at all. Such a one holds no name that fewsync made.
pub fn is_unsyncable(cause: &io::Error) -> bool {
    use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
    matches!(cause.kind(), PermissionDenied | ReadOnlyFilesystem | InvalidInput)
}

pub(crate) fn parent_of(path: &Path) -> Option<&Path> {
    path.parent().map(|parent| if parent.as_os_str().is_empty() { Path::new(".") } else { parent })
}
