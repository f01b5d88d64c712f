//! Renames, replacements, creations and removals that survive a power cut.

use std::path::{Path, PathBuf};

use crate::volume::parent_of;
use crate::{Access, Error, ErrorKind, FilePolicy, Result, SyncSite, Volume};

const CONTENT: SyncSite = SyncSite("batch.content");
const NAMES: SyncSite = SyncSite("batch.names");

/// Changes to names that share one sync of each directory.
///
/// Each change shows at once, and is durable when [`commit`](Self::commit) returns. A batch is not
/// atomic: a power cut before then keeps any subset of its changes. So a file that must outlast
/// another goes in an earlier batch than the other's removal.
#[derive(Debug, Default)]
#[must_use = "nothing is durable until the batch is committed"]
pub struct Batch {
    volume: Volume,
    /// The directories that a file was renamed into, and the others that changed.
    targets: Vec<PathBuf>,
    others: Vec<PathBuf>,
    /// New directories, whose own names need syncs.
    made: Vec<PathBuf>,
}

fn note_parent(dirs: &mut Vec<PathBuf>, path: &Path) {
    let parent = parent_of(path).unwrap_or(path);
    if !dirs.iter().any(|dir| dir == parent) {
        dirs.push(parent.into());
    }
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn on(volume: Volume) -> Self {
        Self { volume, targets: Vec::new(), others: Vec::new(), made: Vec::new() }
    }

    /// Syncs the file `from`, and renames it, replacing any `to`. Flush any buffer of its writer first.
    /// Do not move files both ways between two directories in one batch.
    pub fn rename(&mut self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        let (from, to) = (from.as_ref(), to.as_ref());
        self.volume.open(from, Access::Read, FilePolicy::BUFFERED)?.sync_all(CONTENT)?;
        self.volume.rename(from, to)?;
        note_parent(&mut self.targets, to);
        note_parent(&mut self.others, from);
        Ok(())
    }

    /// Makes `path` hold `bytes`. A reader or a power cut finds the old file or the new, whole.
    ///
    /// The new file gets the old one's permission bits, but not its owner or other attributes. A
    /// symbolic link is itself replaced. A crash may leave a file named `.fewsync-*.tmp` beside it.
    pub fn replace(&mut self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> Result<()> {
        let path = path.as_ref();
        let mut policy = FilePolicy::BUFFERED;
        policy.permissions = match self.volume.disk.permissions(path) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => None,
            found => found.map_err(|cause| Error::io("read the permissions", path, cause))?,
        };
        let draft = path.with_file_name(format!(".fewsync-{:016x}.tmp", self.volume.nonce()));
        let about_path = |error: Error| match error.kind() {
            ErrorKind::SyncFailed => error,
            kind => Error::new(kind, path, format!("cannot replace it: {error}")),
        };
        self.write_new(&draft, bytes.as_ref(), policy).map_err(about_path)?;
        let renamed = self.volume.rename(&draft, path).map_err(about_path);
        renamed.inspect_err(|_| _ = self.volume.remove(&draft))?;
        note_parent(&mut self.others, path);
        Ok(())
    }

    /// Whether a name is one that a crash in [`replace`](Self::replace) may leave.
    #[doc(hidden)]
    pub fn is_leftover(name: &str) -> bool {
        name.starts_with(".fewsync-") && name.ends_with(".tmp")
    }

    /// Makes a file that holds `bytes`, or fails with [`ErrorKind::AlreadyExists`]. A crash before
    /// the commit may leave a part of it; [`replace`](Self::replace) never does.
    pub fn create(&mut self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.write_new(path.as_ref(), bytes.as_ref(), FilePolicy::BUFFERED)?;
        note_parent(&mut self.others, path.as_ref());
        Ok(())
    }

    /// Makes a directory and any missing ancestors. The commit syncs every directory above it,
    /// since a process that died may have made some of them.
    pub fn create_dir_all(&mut self, dir: impl AsRef<Path>) -> Result<()> {
        self.volume.create_dirs(dir.as_ref())?;
        self.volume.list(dir.as_ref())?;
        self.made.push(dir.as_ref().into());
        Ok(())
    }

    /// Removes a file. One that is gone already is no error, so a removal can be tried again.
    pub fn remove(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        match self.volume.remove(path) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            Err(_)
                if parent_of(path).is_some_and(|dir| {
                    self.volume.list(dir).is_err_and(|error| error.kind() == ErrorKind::NotFound)
                }) => {}
            _ => note_parent(&mut self.others, path),
        }
        Ok(())
    }

    /// Syncs each directory that changed, once. After an error the changes may or may not survive.
    pub fn commit(self) -> Result<()> {
        self.made.iter().try_for_each(|dir| self.volume.sync_ancestors(dir, NAMES))?;
        // A file that moves has its new name before it loses the old.
        let others = self.others.iter().filter(|dir| !self.targets.contains(dir));
        self.targets.iter().chain(others).try_for_each(|dir| self.volume.sync_dir(dir, NAMES))
    }

    fn write_new(&self, path: &Path, bytes: &[u8], policy: FilePolicy) -> Result<()> {
        let file = self.volume.open(path, Access::CreateNew, policy)?;
        let written = file.write(bytes, 0).and_then(|()| file.sync_all(CONTENT));
        written.inspect_err(|_| _ = self.volume.remove(path))
    }
}

fn alone(change: impl FnOnce(&mut Batch) -> Result<()>) -> Result<()> {
    let mut batch = Batch::new();
    change(&mut batch)?;
    batch.commit()
}

/// [`Batch::rename`], committed: two syncs, or three between directories.
pub fn durable_rename(from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
    alone(|batch| batch.rename(from, to))
}

/// [`Batch::replace`], committed: two syncs.
pub fn durable_replace(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> Result<()> {
    alone(|batch| batch.replace(path, bytes))
}

/// [`Batch::create`], committed: two syncs.
pub fn durable_create(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> Result<()> {
    alone(|batch| batch.create(path, bytes))
}

/// [`Batch::create_dir_all`], committed: a sync for each directory above.
pub fn durable_create_dir_all(dir: impl AsRef<Path>) -> Result<()> {
    alone(|batch| batch.create_dir_all(dir))
}

/// [`Batch::remove`], committed: one sync.
pub fn durable_remove(path: impl AsRef<Path>) -> Result<()> {
    alone(|batch| batch.remove(path))
}
