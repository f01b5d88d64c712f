//! Creates a database, or recovers one from its root and its log.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use fewsync_disk::{Access, DirLock, SlotFile, SyncSite, Volume};
use fewsync_log::{Follow, Host, Log, LogOptions, Position};

use super::writer_lock::lock_for_writing;
use crate::budget::Budget;
use crate::limits::MAX_FEED_BYTES;
use crate::maintenance::{Contents, ROOT_FORMAT, Root, RootFile, Stage, kept_from};
use crate::store::{PAGE, RESERVE_FILE, Reserve, Store, header};
use crate::{Error, Options, Result};

/// A checkpoint frees whole segments, so large ones would keep much that is not needed.
const MAX_SEGMENT_BYTES: u64 = 16 << 20;

/// The log can have about twice as many files.
const MAX_FEED_SEGMENTS: u64 = MAX_FEED_BYTES / MAX_SEGMENT_BYTES;

pub(crate) const ROOT_FILE: &str = "fewsync.root";
pub(crate) const DATA_FILE: &str = "fewsync.data";

/// Whether a database keeps its data or its log under this name.
pub(super) fn is_content(name: &str) -> bool {
    [DATA_FILE, RESERVE_FILE].contains(&name) || Host::is_log_file(name)
}

/// A database's directory, which it holds, and how to open what is in it.
#[derive(Clone)]
pub(super) struct Opening {
    pub(super) dir: PathBuf,
    pub(super) options: Options,
    pub(super) budget: Budget,
    pub(super) data_volume: Volume,
    pub(super) log_volume: Volume,
}

/// The files of a database, as its last checkpoint left them.
pub(super) struct Files {
    /// Before the store, which holds the lock.
    pub(super) log: Log,
    pub(super) store: Arc<Store>,
    pub(super) root: RootFile,
}

pub(super) fn no_database(dir: &Path) -> Error {
    let kind = fewsync_disk::ErrorKind::NotFound;
    fewsync_disk::Error::new(kind, dir, "there is no database here").into()
}

pub(super) fn unfinished_restore(dir: &Path) -> Error {
    let cause = "damaged: a restore into it did not finish; restore again, or remove it";
    fewsync_disk::Error::new(fewsync_disk::ErrorKind::Damaged, dir, cause).into()
}

fn hold(dir: &Path, options: &Options) -> Result<Volume> {
    if options.may_create() {
        options.volume.create_dirs(dir)?;
    }
    options.volume.hold(dir).map_err(|error| match error.kind() {
        fewsync_disk::ErrorKind::NotFound => {
            error.restated(error.kind(), dir, "there is no database here").into()
        }
        _ => error.into(),
    })
}

impl Opening {
    pub(super) fn new(dir: &Path, options: &Options) -> Result<Self> {
        let held = hold(dir, options)?;
        Ok(Self {
            dir: dir.into(),
            options: options.clone(),
            budget: Budget { total: options.memory_bytes },
            data_volume: held.counted_apart(),
            log_volume: held.counted_apart(),
        })
    }

    /// Opens the files for the writer, or for a reader that has to keep writers out.
    pub(super) fn open_locked(&self) -> Result<Files> {
        let (dir, options, volume) = (&*self.dir, &self.options, &self.data_volume);
        // Declared first, so that on an error the log closes while the lock is still held.
        let lock = Arc::new(match options.read_only {
            true => volume.lock(dir, false)?,
            false => lock_for_writing(volume, dir)?,
        });
        let (mut slots, mut root) = match &options.draft {
            Some(draft) => draft.begin(volume, dir, options.data_policy())?,
            None => self.open_root()?,
        };
        let log = match (&mut slots, root.stage) {
            (_, Stage::Ready) => self.open_log(&root, false, None)?,
            (None, Stage::Creating) => return Err(no_database(dir)),
            (Some(slots), Stage::Creating) => self.finish_creation(slots, &mut root)?,
            (_, Stage::Draft) if options.draft.is_some() => self.create_files(&root)?,
            (_, Stage::Draft) => return Err(unfinished_restore(dir)),
        };
        let store = self.open_store(&root, Arc::clone(&lock))?;
        let rooted = Contents::read(&store, &root, &self.path(ROOT_FILE))?;
        if !options.read_only
            && let Some(locks) = volume.range_locks(&self.path(DATA_FILE))?
        {
            store.honour_leases(locks);
        }
        if let (Some(slots), Some(bytes), Stage::Ready) =
            (&mut slots, options.feed_bytes, root.stage)
            && bytes != root.feed_bytes
        {
            (root.feed_bytes, root.feed_start) = (bytes, kept_from(&log, root.log_start, bytes));
            slots.update(&root.encode(), SyncSite("open.feed"))?;
            log.release(root.feed_start);
        }
        Ok(Files { store, log, root: RootFile::new(slots, root, rooted) })
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    /// Whether the directory has any file of a database.
    pub(super) fn has_files(&self) -> Result<bool> {
        let names = self.data_volume.list(&self.dir)?;
        Ok(names.iter().any(|name| name == ROOT_FILE || is_content(name)))
    }

    fn open_root(&self) -> Result<(Option<SlotFile>, Root)> {
        let (volume, path, policy) =
            (&self.data_volume, self.path(ROOT_FILE), self.options.data_policy());
        if !self.has_files()? {
            if !self.options.may_create() {
                return Err(no_database(&self.dir));
            }
            let id = volume.nonce();
            let mut root = Root::new(id, id, Stage::Creating, Position::START);
            root.feed_bytes = self.options.feed_bytes.unwrap_or(0);
            return Ok((
                Some(SlotFile::create(volume, &path, ROOT_FORMAT, policy, &root.encode())?),
                root,
            ));
        }
        let missing = fewsync_disk::Error::missing_is_damage;
        if self.options.read_only {
            let record = SlotFile::read(volume, &path, ROOT_FORMAT).map_err(missing)?;
            return Ok((None, Root::decode(&path, &record)?));
        }
        let slots = SlotFile::open(volume, &path, ROOT_FORMAT, policy).map_err(missing)?;
        let root = Root::decode(&path, slots.record())?;
        Ok((Some(slots), root))
    }

    /// The root comes first and is marked last, so a creation that a crash cut short can be told
    /// from a database that has lost a file.
    fn finish_creation(&self, slots: &mut SlotFile, root: &mut Root) -> Result<Log> {
        let (volume, path, policy) =
            (&self.data_volume, self.path(DATA_FILE), self.options.data_policy());
        let size = match volume.open(&path, Access::Read, policy) {
            Err(error) if error.kind() == fewsync_disk::ErrorKind::NotFound => 0,
            opened => opened?.size(),
        };
        if size > PAGE {
            let cause = "it is older than the data file";
            return Err(fewsync_disk::Error::damaged(&self.path(ROOT_FILE), 0, cause).into());
        }
        let log = self.create_files(root)?;
        root.stage = Stage::Ready;
        slots.update(&root.encode(), SyncSite("create.root"))?;
        Ok(log)
    }

    fn create_files(&self, root: &Root) -> Result<Log> {
        let volume = &self.data_volume;
        volume.sync_ancestors(&self.dir, SyncSite("create.name"))?;
        let file =
            volume.open(&self.path(DATA_FILE), Access::Create, self.options.data_policy())?;
        header::write(&file, root.database_id)?;
        file.sync(SyncSite("create.data"))?;
        // Opening the log syncs the directory, and with it the data file's name.
        self.open_log(root, true, None)
    }

    pub(super) fn open_log(
        &self,
        root: &Root,
        create: bool,
        follow: Option<Follow>,
    ) -> Result<Log> {
        let feed_bytes = self.options.feed_bytes.unwrap_or(root.feed_bytes);
        let segment_bytes = (self.budget.log_bytes() / 4).max(feed_bytes / MAX_FEED_SEGMENTS);
        let mut options = LogOptions::new()
            .volume(self.log_volume.clone())
            .flush(self.options.flush)
            .create(create)
            .read_only(self.options.read_only)
            .hosted(Host { id: root.database_id, start: root.feed_start, durable: root.log_floor })
            .segment_bytes(segment_bytes.min(MAX_SEGMENT_BYTES))
            .spare_bytes(self.budget.log_bytes() / 2)
            .background_threads(self.options.background_threads);
        if let Some(follow) = follow {
            options = options.following(follow);
        }
        Ok(options.open(&self.dir).map_err(fewsync_disk::Error::missing_is_damage)?)
    }

    pub(super) fn open_store(&self, root: &Root, lock: Arc<DirLock>) -> Result<Arc<Store>> {
        let access = if self.options.read_only { Access::Read } else { Access::Write };
        let file = self.data_volume.open(&self.path(DATA_FILE), access, self.options.data_policy());
        let file = file.map_err(fewsync_disk::Error::missing_is_damage)?;
        header::verify(&file, root.database_id)?;
        if !self.options.read_only {
            // The last writer may have used an unsafe flush method.
            file.sync_inherited(SyncSite("open.data"))?;
        }
        let reserve = Reserve::new(&self.data_volume, &self.dir);
        Ok(Store::new(file, reserve, lock, self.budget, self.data_volume.nonce()))
    }
}
