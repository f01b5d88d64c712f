//! Creates a database, or recovers one from its root and its log.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use fewsync_disk::codec::Decoder;
use fewsync_disk::{Access, DirLock, SlotFile, SyncSite, Volume};
use fewsync_log::{Log, LogOptions, Position};

use super::Engine;
use super::checkpointer::Checkpointer;
use super::record::Op;
use crate::budget::Budget;
use crate::checkpoint::{Directory, ROOT_FORMAT, Root, decode_directory};
use crate::store::{PAGE, Store, StoredBytes, header};
use crate::{Error, ErrorKind, Options, Result};

/// A checkpoint frees whole segments, so large ones would keep much that is not needed.
const MAX_SEGMENT_BYTES: u64 = 16 << 20;

const ROOT_FILE: &str = "fewsync.root";
const DATA_FILE: &str = "fewsync.data";

struct Opening<'a> {
    dir: &'a Path,
    options: &'a Options,
    budget: Budget,
    data_volume: Volume,
    log_volume: Volume,
}

/// The files of a database, as its last checkpoint left them.
pub(super) struct Files {
    /// Before the store, which holds the lock.
    pub(super) log: Log,
    pub(super) store: Arc<Store>,
    pub(super) checkpointer: Checkpointer,
    pub(super) data_volume: Volume,
    pub(super) log_volume: Volume,
}

pub(super) fn open_files(dir: &Path, options: &Options, budget: Budget) -> Result<Files> {
    let (data_volume, log_volume) =
        (options.volume.counted_apart(), options.volume.counted_apart());
    let opening = Opening { dir, options, budget, data_volume, log_volume };
    // Declared first, so that on an error the log closes while the lock is still held.
    let lock = Arc::new(opening.lock()?);
    let (mut slots, mut root) = opening.open_root()?;
    let log = match &mut slots {
        Some(slots) if !root.created => opening.finish_creation(slots, &mut root)?,
        None if !root.created => return Err(opening.no_database()),
        _ => opening.open_log(root.log_start, false)?,
    };
    let store = opening.open_store(&root, Arc::clone(&lock))?;
    let rooted = read_directory(&store, &root, &opening.path(ROOT_FILE))?;
    let checkpointer =
        Checkpointer { slots, root, rooted, perhaps_rooted: Vec::new(), unrooted_bytes: 0 };
    Ok(Files {
        store,
        log,
        checkpointer,
        data_volume: opening.data_volume,
        log_volume: opening.log_volume,
    })
}

impl Opening<'_> {
    fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    fn may_create(&self) -> bool {
        self.options.create && !self.options.read_only
    }

    fn no_database(&self) -> Error {
        let kind = fewsync_disk::ErrorKind::NotFound;
        fewsync_disk::Error::new(kind, self.dir, "there is no database here").into()
    }

    fn lock(&self) -> Result<DirLock> {
        if self.may_create() {
            self.data_volume.create_dirs(self.dir)?;
        }
        self.data_volume.lock(self.dir, !self.options.read_only).map_err(|error| {
            match error.kind() {
                fewsync_disk::ErrorKind::NotFound => self.no_database(),
                _ => error.into(),
            }
        })
    }

    fn open_root(&self) -> Result<(Option<SlotFile>, Root)> {
        let (volume, path, policy) =
            (&self.data_volume, self.path(ROOT_FILE), self.options.flush.data());
        let names = volume.list(self.dir)?;
        if !names.iter().any(|name| [ROOT_FILE, DATA_FILE, "log.control"].contains(&name.as_str()))
        {
            if !self.may_create() {
                return Err(self.no_database());
            }
            let root = Root {
                database_id: volume.nonce(),
                created: false,
                log_start: Position::START,
                directory: Vec::new(),
            };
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
            (&self.data_volume, self.path(DATA_FILE), self.options.flush.data());
        if volume.open(&path, Access::Read, policy).is_ok_and(|file| file.size() > PAGE) {
            let cause = "it is older than the data file";
            return Err(fewsync_disk::Error::damaged(&self.path(ROOT_FILE), 0, cause).into());
        }
        volume.sync_ancestors(self.dir, SyncSite("create.name"))?;
        let file = volume.open(&path, Access::Create, policy)?;
        header::write(&file, root.database_id)?;
        file.sync(SyncSite("create.data"))?;
        // Opening the log syncs the directory, and with it the data file's name.
        let log = self.open_log(root.log_start, true)?;
        root.created = true;
        slots.update(&root.encode(), SyncSite("create.root"))?;
        Ok(log)
    }

    fn open_log(&self, start: Position, create: bool) -> Result<Log> {
        let options = LogOptions::new()
            .volume(self.log_volume.clone())
            .flush(self.options.flush)
            .create(create)
            .read_only(self.options.read_only)
            .hosted(start)
            .segment_bytes((self.budget.log_bytes() / 4).min(MAX_SEGMENT_BYTES))
            .spare_bytes(self.budget.log_bytes() / 2)
            .background_threads(self.options.background_threads);
        Ok(options.open(self.dir).map_err(fewsync_disk::Error::missing_is_damage)?)
    }

    fn open_store(&self, root: &Root, lock: Arc<DirLock>) -> Result<Arc<Store>> {
        let access = if self.options.read_only { Access::Read } else { Access::Write };
        let file = self.data_volume.open(&self.path(DATA_FILE), access, self.options.flush.data());
        let file = file.map_err(fewsync_disk::Error::missing_is_damage)?;
        header::verify(&file, root.database_id)?;
        if !self.options.read_only {
            // The last writer may have used an unsafe flush method.
            file.sync_inherited(SyncSite("open.data"))?;
        }
        Ok(Store::new(file, lock, self.budget, self.data_volume.nonce()))
    }
}

fn read_directory(
    store: &Arc<Store>,
    root: &Root,
    root_path: &Path,
) -> Result<(Directory, Option<StoredBytes>)> {
    if root.directory.is_empty() {
        return Ok((Directory::new(), None));
    }
    let too_short = || {
        let cause = format!("the file ends before what {} points to", root_path.display());
        store.damage(store.file.size(), &cause)
    };
    let stored =
        StoredBytes::decode(store, &mut Decoder::new(&root.directory)).ok_or_else(too_short)?;
    let directory =
        decode_directory(store, &stored.read("the directory")?).ok_or_else(too_short)?;
    Ok((directory, Some(stored)))
}

impl Engine {
    /// Applies the commits since the last checkpoint.
    pub(super) fn replay(self: &Arc<Self>, dir: &Path) -> Result<()> {
        let mut turn = self.wait_for_turn();
        let mut reader = self.log.read_from(turn.log_start)?;
        while let Some(record) = reader.next_record()? {
            let malformed = |cause: &dyn std::fmt::Display| {
                let message = format!(
                    "{}: the commit at log position {} is malformed: {cause}",
                    dir.display(),
                    record.position
                );
                Error::new(ErrorKind::Damaged, message)
            };
            let mut fields = Decoder::new(record.bytes);
            while !fields.rest().is_empty() {
                let (tree, op) =
                    Op::decode(&mut fields).ok_or_else(|| malformed(&"unknown operation"))?;
                turn.apply(tree, op).map_err(|cause| malformed(&cause))?;
            }
            turn.log_end = record.end;
            turn.keep_changes().for_each(drop);
            // The log may have been written under a larger budget. A database that is read-only, or
            // whose disk is full, still opens: it keeps the excess in memory.
            if turn.bytes >= self.budget.memtable_bytes() && self.state.lock().can_checkpoint() {
                let _ = self.checkpoint_holding(&mut turn);
            }
        }
        self.publish(turn.pin_committed());
        Ok(())
    }
}
