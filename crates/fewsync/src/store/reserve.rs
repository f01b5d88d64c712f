//! Space that is set aside on a nearly full disk, so that checkpoints and deletes can still finish.
//!
//! It is a file that holds nothing, and is never read.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use fewsync_disk::sync::{Mutex, thread_local};
use fewsync_disk::{Access, Error, ErrorKind, File, FilePolicy, Result, SyncSite, Volume};

pub(crate) const RESERVE_FILE: &str = "log.reserve";

const SITE: SyncSite = SyncSite("reserve");

/// A disk with this much room, and several times the need besides, gets no reserve.
const ROOMY_BYTES: u64 = 1 << 30;
const ROOMY_TIMES: u64 = 8;

/// The need may grow by this much before the disk is looked at again.
const STEP_BYTES: u64 = 64 << 10;

thread_local! {
    /// Whether this thread's writes to the data file must leave the reserve to the checkpoint.
    static IS_WITHHELD: Cell<bool> = const { Cell::new(false) };
}

pub(crate) struct Reserve {
    volume: Volume,
    dir: PathBuf,
    /// `None` until it is first used.
    file: Mutex<Option<File>>,
    /// A need that is known to be met.
    covered: AtomicU64,
    is_tight: AtomicBool,
    failed_sync: OnceLock<Error>,
}

impl Reserve {
    pub(crate) fn new(volume: &Volume, dir: &Path) -> Self {
        Self {
            volume: volume.clone(),
            dir: dir.into(),
            file: Mutex::default(),
            covered: 0.into(),
            is_tight: false.into(),
            failed_sync: OnceLock::new(),
        }
    }

    /// Whether the disk has been found full, and the reserve has not been made good since.
    pub(crate) fn is_tight(&self) -> bool {
        self.is_tight.load(Relaxed)
    }

    fn note_full(&self) {
        self.is_tight.store(true, Relaxed);
        self.look_again();
    }

    pub(crate) fn look_again(&self) {
        self.covered.store(0, Relaxed);
    }

    pub(crate) fn bytes(&self) -> u64 {
        let opened =
            || self.volume.open(&self.dir.join(RESERVE_FILE), Access::Read, FilePolicy::BUFFERED);
        self.file.lock().as_ref().map_or_else(|| opened().map_or(0, |file| file.size()), File::size)
    }

    #[inline]
    pub(crate) fn covers(&self, need: u64) -> bool {
        need <= self.covered.load(Relaxed)
    }

    /// Grows it to `need`, unless the disk has plenty of room.
    pub(crate) fn cover(&self, need: u64) -> Result<()> {
        let ample = need + need / 8 + STEP_BYTES;
        let roomy = ROOMY_BYTES + ROOMY_TIMES * need;
        let grown = match self.volume.available_bytes(&self.dir).is_none_or(|bytes| bytes >= roomy)
        {
            true => Ok(ample),
            false => self.with_file(true, |file| {
                file.reserve(ample).or_else(|_| file.reserve(need)).map(|()| file.size())
            }),
        };
        self.is_tight.store(grown.as_ref().is_err_and(|e| e.kind() == ErrorKind::Full), Relaxed);
        grown.map(|bytes| self.covered.store(bytes, Relaxed))
    }

    /// Gives back what it has beyond `bytes`. On a full disk, it takes back what it can of what was spent.
    pub(crate) fn fit_to(&self, bytes: u64) -> Result<()> {
        self.look_again();
        self.with_file(false, |file| match self.volume.available_bytes(&self.dir) {
            _ if file.size() > bytes => file.truncate(bytes),
            // A file system may need a little of what it calls available.
            Some(free) if self.is_tight() => file.reserve(bytes.min(file.size() + free / 16 * 15)),
            _ => Ok(()),
        })
    }

    /// Runs `work`, whose writes to the data file must leave the reserve to the checkpoint.
    pub(crate) fn withheld_from<T>(&self, work: impl FnOnce() -> T) -> T {
        let before = IS_WITHHELD.with(|is_withheld| is_withheld.replace(true));
        let done = work();
        IS_WITHHELD.with(|is_withheld| is_withheld.set(before));
        done
    }

    /// Like [`spend`](Self::spend), so that the data file can grow.
    pub(crate) fn spend_on_data(&self, bytes: u64, floor: u64) -> bool {
        !IS_WITHHELD.with(Cell::get) && self.spend(bytes, floor)
    }

    /// Gives up to `bytes` back to a disk that is full, but keeps `floor`. Says whether it had any.
    pub(crate) fn spend(&self, bytes: u64, floor: u64) -> bool {
        self.note_full();
        let spent = self.with_file(false, |file| {
            let (old, new) = (file.size(), file.size().saturating_sub(bytes).max(floor));
            if new < old { file.truncate(new).map(|()| true) } else { Ok(false) }
        });
        // The caller goes on to report the full disk.
        spent.inspect_err(|error| tracing::warn!(%error, "cannot use the reserve")).unwrap_or(false)
    }

    /// Most callers can do without the reserve, but a failed sync is final all the same.
    pub(crate) fn failed_sync(&self) -> Option<&Error> {
        self.failed_sync.get()
    }

    fn note_sync(&self, outcome: Result<()>) -> Result<()> {
        outcome.inspect_err(|error| _ = self.failed_sync.set(error.clone()))
    }

    /// Without `create`, a reserve that does not exist gives the default.
    fn with_file<T: Default>(
        &self,
        create: bool,
        work: impl FnOnce(&File) -> Result<T>,
    ) -> Result<T> {
        let open =
            |access| self.volume.open(&self.dir.join(RESERVE_FILE), access, FilePolicy::BUFFERED);
        let mut held = self.file.lock();
        let file = match &mut *held {
            Some(file) => file,
            unopened => match open(Access::Write) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                Err(_) if !create => return Ok(T::default()),
                opened => {
                    let file = opened.or_else(|_| open(Access::Create))?;
                    self.note_sync(self.volume.sync_dir(&self.dir, SITE))?;
                    unopened.insert(file)
                }
            },
        };
        let (old_size, done) = (file.size(), work(file)?);
        if file.size() != old_size {
            self.note_sync(file.sync(SITE))?;
        }
        Ok(done)
    }
}
