//! Renames, replacements, creations and removals that survive a power cut.

use std::path::{Path, PathBuf};

use crate::volume::parent_of;
use crate::{Access, DirId, Error, ErrorKind, FilePolicy, Process, Result, SyncSite, Volume};

const CONTENT: SyncSite = SyncSite("batch.content");
const NAMES: SyncSite = SyncSite("batch.names");

/// A batch keeps each directory that it changes open. At this many it syncs them early.
const MAX_OPEN_DIRS: usize = 64;

/// Changes to names that share one sync of each directory.
///
/// Each change shows at once, and is durable when [`commit`](Self::commit) returns. A batch is not
/// atomic: a power cut before then keeps any subset of its changes. So a file that must outlast
/// another goes in an earlier batch than the other's removal.
#[derive(Debug, Default)]
#[must_use = "nothing is durable until the batch is committed"]
pub struct Batch {
    volume: Volume,
    changed: Vec<Changed>,
    process: Process,
    /// A sync that failed, after which another would prove nothing.
    failure: Option<Error>,
}

/// A directory that needs a sync. It is held, so the commit finds it wherever it is by then.
#[derive(Debug)]
struct Changed {
    id: DirId,
    volume: Volume,
    name: PathBuf,
    need: Need,
}

/// What a directory's sync is for, in the order of the syncs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    /// It is new, so the directories above it need syncs.
    OwnName,
    /// A file moved into it, and must have its new name before it loses the old.
    Arrival,
    Entries,
}

fn dir_of(path: &Path) -> &Path {
    parent_of(path).unwrap_or(path)
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn on(volume: Volume) -> Self {
        Self { volume, ..Self::default() }
    }

    /// Syncs the file `from`, and renames it, replacing any `to`. Flush any buffer of its writer first.
    /// Do not move files both ways between two directories in one batch.
    pub fn rename(&mut self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        let (from, to) = (from.as_ref(), to.as_ref());
        self.make_room()?;
        self.volume.open(from, Access::Read, FilePolicy::BUFFERED)?.sync_all(CONTENT)?;
        let source = self.hold(dir_of(from), Need::Entries)?;
        let target = self.hold(dir_of(to), Need::Arrival)?;
        self.volume.rename(from, to)?;
        self.note(target);
        self.note(source);
        Ok(())
    }

    /// Makes `path` hold `bytes`. A reader or a power cut finds the old file or the new, whole.
    ///
    /// The new file gets the old one's permission bits, but not its owner or other attributes. A
    /// symbolic link is itself replaced. A crash may leave a file named `.fewsync-*.tmp` beside it.
    pub fn replace(&mut self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> Result<()> {
        let path = path.as_ref();
        let about_path = |error: Error| match error.kind() {
            ErrorKind::SyncFailed => error,
            kind => error.restated(kind, path, format!("cannot replace it: {error}")),
        };
        self.make_room()?;
        let dir = self.hold(dir_of(path), Need::Entries).map_err(about_path)?;
        let mut policy = FilePolicy::BUFFERED;
        policy.permissions = match dir.volume.permissions(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            found => found.map_err(about_path)?,
        };
        let draft = path.with_file_name(format!(".fewsync-{:016x}.tmp", self.volume.nonce()));
        write_new(&dir.volume, &draft, bytes.as_ref(), policy).map_err(about_path)?;
        let renamed = dir.volume.rename(&draft, path).map_err(about_path);
        renamed.inspect_err(|_| dir.volume.discard(&draft))?;
        self.note(dir);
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
        self.make_room()?;
        let path = path.as_ref();
        let dir = self.hold(dir_of(path), Need::Entries)?;
        write_new(&dir.volume, path, bytes.as_ref(), FilePolicy::BUFFERED)?;
        self.note(dir);
        Ok(())
    }

    /// Makes a directory and any missing ancestors. The commit syncs every directory above it,
    /// since a process that died may have made some of them.
    pub fn create_dir_all(&mut self, dir: impl AsRef<Path>) -> Result<()> {
        self.make_room()?;
        self.volume.create_dirs(dir.as_ref())?;
        self.note(self.hold(dir.as_ref(), Need::OwnName)?);
        Ok(())
    }

    /// Removes a file. One that is gone already is no error, so a removal can be tried again.
    pub fn remove(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.make_room()?;
        let path = path.as_ref();
        let dir = match self.hold(dir_of(path), Need::Entries) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            held => held?,
        };
        match dir.volume.remove(path) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => self.note(dir),
        }
        Ok(())
    }

    /// Syncs each directory that changed, once. After an error the changes may or may not survive.
    pub fn commit(mut self) -> Result<()> {
        self.check()?;
        self.sync_all()
    }

    fn check(&self) -> Result<()> {
        self.process.check(Path::new(""))?;
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Opens a directory before it is changed, so that nothing is changed if that fails.
    fn hold(&self, dir: &Path, need: Need) -> Result<Changed> {
        let volume = self.volume.hold(dir)?;
        Ok(Changed { id: volume.identify(dir)?, volume, name: dir.into(), need })
    }

    fn note(&mut self, dir: Changed) {
        let is_new_dir = |dir: &Changed| dir.need == Need::OwnName;
        let is_same = |known: &Changed| known.id == dir.id && is_new_dir(known) == is_new_dir(&dir);
        match self.changed.iter().position(is_same) {
            Some(at) if self.changed[at].need <= dir.need => return,
            // Arrivals are synced in the order in which they came.
            Some(at) => _ = self.changed.remove(at),
            None => {}
        }
        self.changed.push(dir);
    }

    fn make_room(&mut self) -> Result<()> {
        self.check()?;
        if self.changed.len() < MAX_OPEN_DIRS {
            return Ok(());
        }
        self.sync_all().inspect_err(|error| {
            self.failure = (error.kind() == ErrorKind::SyncFailed).then(|| error.clone());
        })
    }

    /// After an error the directories stay listed.
    fn sync_all(&mut self) -> Result<()> {
        self.changed.sort_by_key(|dir| dir.need);
        for Changed { volume, name, need, .. } in &self.changed {
            match need {
                Need::OwnName => volume.sync_ancestors(name, NAMES)?,
                Need::Arrival | Need::Entries => volume.sync_dir(name, NAMES)?,
            }
        }
        self.changed.clear();
        Ok(())
    }
}

fn write_new(volume: &Volume, path: &Path, bytes: &[u8], policy: FilePolicy) -> Result<()> {
    let file = volume.open(path, Access::CreateNew, policy)?;
    let written = file.write(bytes, 0).and_then(|()| file.sync_all(CONTENT));
    written.inspect_err(|_| volume.discard(path))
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
