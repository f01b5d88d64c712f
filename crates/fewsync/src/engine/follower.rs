//! Reads the files of a database that another process may be writing.
//!
//! Each try takes the writer's durable position first and the root second, and replays the log no
//! further than that position or the root's floor. The root's pages are leased. The log is not, so
//! a try that the writer overtakes fails, and the next begins from a newer root.

use std::sync::Arc;
use std::time::Duration;

use fewsync_disk::{RangeLocks, SlotFile, Volume};
use fewsync_log::{Follow, Log, Position, published_end};

use super::open::{DATA_FILE, Files, Opening, ROOT_FILE, no_database, unfinished_restore};
use super::writer_lock::{check_no_old_writer, has_writer};
use crate::ids::Seq;
use crate::maintenance::{Contents, ROOT_FORMAT, Root, RootFile, Stage};
use crate::store::{Lease, Store};
use crate::{Error, ErrorKind, Result};

/// Tries aim at one position, and after a checkpoint or two the root holds that. So few are needed.
const MAX_TRIES: u32 = 100;

/// A read beside a write may see a part of it. What still looks damaged after these pauses is.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(1), Duration::from_millis(10), Duration::from_millis(100)];

pub(super) struct Follower {
    pub(super) opening: Opening,
    /// For the reads that only watch the writer, which the statistics leave out.
    volume: Volume,
    /// On the directory. It locks nothing, and finds the writer's locks.
    locks: RangeLocks,
}

/// What changes when a writer does anything that could fail a try. A record that cannot be read is `None`.
#[derive(PartialEq)]
struct Observation {
    has_writer: bool,
    has_published: bool,
    root: Option<Vec<u8>>,
    control: Option<Vec<u8>>,
}

impl Follower {
    /// `None` where the system has no range locks.
    pub(super) fn new(opening: &Opening) -> Result<Option<Arc<Self>>> {
        let volume = opening.data_volume.counted_apart();
        let Some(locks) = volume.range_locks(&opening.dir)? else { return Ok(None) };
        // A network file system may lock directories and not files.
        match volume.range_locks(&opening.path(DATA_FILE)) {
            Ok(None) => Ok(None),
            Err(error) if error.kind() != fewsync_disk::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(Some(Arc::new(Self { opening: opening.clone(), volume, locks }))),
        }
    }

    /// How much of the log is durable, if a writer has it open.
    pub(super) fn published_end(&self) -> Result<Option<Position>> {
        Ok(published_end(&self.locks)?)
    }

    /// Calls `attempt` with the writer's durable position, and again for as long as the writer may
    /// be why it fails.
    pub(super) fn retry<T>(
        &self,
        mut attempt: impl FnMut(Option<Position>) -> Result<T>,
    ) -> Result<T> {
        let (mut durable, mut pauses, mut tries) = (None, PAUSES.iter(), 0);
        loop {
            let before = self.observe()?;
            if durable.is_none() {
                durable = self.published_end()?;
            }
            let error = match attempt(durable) {
                Err(error) if may_be_a_race(&error) => error,
                outcome => return outcome,
            };
            tries += 1;
            if self.observe()? == before {
                let pause = pauses.next().filter(|_| before.has_writer);
                std::thread::sleep(*pause.ok_or_else(|| error.clone())?);
            } else if tries >= MAX_TRIES {
                return Err(error.within("the writer changed the files during every try"));
            }
            tracing::debug!(%error, "the writer may have overtaken a reader, which tries again");
        }
    }

    fn observe(&self) -> Result<Observation> {
        let readable = |read: fewsync_disk::Result<Vec<u8>>| match read {
            Err(error) if error.kind() == fewsync_disk::ErrorKind::Io => Err(error),
            // The try itself says what is wrong with the file.
            read => Ok(read.ok()),
        };
        Ok(Observation {
            has_writer: has_writer(&self.locks)?,
            has_published: self.published_end()?.is_some(),
            root: readable(self.read_root_once())?,
            control: readable(Follow::control_record(&self.volume, &self.opening.dir))?,
        })
    }

    fn read_root_once(&self) -> fewsync_disk::Result<Vec<u8>> {
        SlotFile::read(&self.volume, &self.opening.path(ROOT_FILE), ROOT_FORMAT)
    }

    /// A root that was the newest at some moment of this call. One read that several updates overtake
    /// could give an older one, so it reads until two agree.
    fn read_root(&self) -> fewsync_disk::Result<Root> {
        let (path, mut pauses, mut last) = (self.opening.path(ROOT_FILE), PAUSES.iter(), None);
        loop {
            match self.read_root_once() {
                Ok(record) if last.as_ref() == Some(&record) => {
                    return Root::decode(&path, &record);
                }
                Ok(record) => last = Some(record),
                Err(error) if error.kind() == fewsync_disk::ErrorKind::Damaged => {
                    let pause = if has_writer(&self.locks)? { pauses.next() } else { None };
                    std::thread::sleep(*pause.ok_or(error)?);
                }
                Err(error) => return Err(error.missing_is_damage()),
            }
        }
    }

    /// The root, without a lease, if the database may be read now.
    pub(super) fn peek_root(&self) -> Result<Root> {
        let (root, dir) = (self.read_root()?, &self.opening.dir);
        match root.stage {
            Stage::Ready => check_no_old_writer(&self.volume, dir, &self.locks)?,
            Stage::Creating => return Err(no_database(dir)),
            Stage::Draft if has_writer(&self.locks)? => {
                let message = "in use by a restore; wait until that has finished";
                let kind = fewsync_disk::ErrorKind::InUse;
                return Err(fewsync_disk::Error::new(kind, dir, message).into());
            }
            Stage::Draft => return Err(unfinished_restore(dir)),
        }
        Ok(root)
    }

    /// The newest root and its leaves, under a lease. Their runs get the sequence number `seq`.
    pub(super) fn load_root(&self, store: &Arc<Store>, seq: Seq) -> Result<RootFile> {
        let (data_path, root_path) = (self.opening.path(DATA_FILE), self.opening.path(ROOT_FILE));
        let locks = self.volume.range_locks(&data_path);
        let locks = locks.map_err(fewsync_disk::Error::missing_is_damage)?.ok_or_else(|| {
            fewsync_disk::Error::io("lock", &data_path, std::io::ErrorKind::Unsupported.into())
        })?;
        let lease = Lease::take(locks)?;
        let root = self.read_root()?;
        let contents =
            store.load_leased(lease, seq, || Contents::read(store, &root, &root_path))?;
        Ok(RootFile::new(None, root, contents))
    }

    /// The log that goes with `root`, up to `durable`, which was taken before the root was read.
    /// It reaches at least to `floor`.
    pub(super) fn open_log(
        self: &Arc<Self>,
        root: &Root,
        durable: Option<Position>,
        floor: Position,
    ) -> Result<Log> {
        let follower = Arc::clone(self);
        let current_start = Arc::new(move || Ok(follower.read_root()?.feed_start));
        let floored = Root { log_floor: root.log_floor.max(floor), ..root.clone() };
        let log =
            self.opening.open_log(&floored, false, Some(Follow { durable, current_start }))?;
        // A writer that has started meanwhile may have added commits that are not durable, or that need a newer root.
        if durable.is_none() && (self.published_end()?.is_some() || self.read_root()? != *root) {
            let message = format!("{}: a writer opened it meanwhile", self.opening.dir.display());
            return Err(Error::new(ErrorKind::Io, message));
        }
        Ok(log)
    }

    /// One try at an opening.
    pub(super) fn open_files(self: &Arc<Self>, durable: Option<Position>) -> Result<Files> {
        if !self.opening.has_files()? {
            return Err(no_database(&self.opening.dir));
        }
        let store = self.opening.open_store(&self.peek_root()?, Arc::new(Box::new(())))?;
        let root = self.load_root(&store, Seq::default())?;
        let log = self.open_log(root.root(), durable, Position::START)?;
        Ok(Files { log, store, root })
    }
}

fn may_be_a_race(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Damaged | ErrorKind::NotFound | ErrorKind::Io)
        && !error.is_shortage()
}
