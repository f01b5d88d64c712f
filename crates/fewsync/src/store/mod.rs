//! The data file, its free space, and the memory that holds parts of it.

mod blob;
pub(crate) mod block;
mod block_index;
mod cache;
mod compression;
mod free_map;
pub(crate) mod header;
mod lease;
mod pool;
mod reserve;
mod sealed;
mod space;
mod withheld;

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use fewsync_disk::sync::Mutex;
use fewsync_disk::{AlignedBuf, DirLock, File, PAGE_BYTES, Process, RangeLocks, SyncSite};

pub(crate) use blob::{Blob, MAX_INLINE_BYTES};
pub(crate) use block::Block;
pub(crate) use block_index::BlockIndex;
use cache::Cache;
pub use compression::Compression;
use free_map::{Extent, FreeMap};
pub(crate) use lease::Lease;
use lease::Loading;
pub(crate) use pool::{Buffer, Charge, FilterCharge, Pool};
pub(crate) use reserve::{RESERVE_FILE, Reserve};
pub(crate) use sealed::{Seal, StoredBytes, StoredTwice};
pub(crate) use space::{Destination, Layout, Space};
use withheld::Withheld;

use crate::budget::Budget;
use crate::ids::ObjectId;
use crate::{Error, ErrorKind, Result};

pub(crate) const PAGE: u64 = PAGE_BYTES as u64;

/// The part of the reserve that is for logging deletes. A checkpoint may take half of it.
pub(crate) const LOG_RESERVE_BYTES: u64 = 256 << 10;

const MAX_GROWTH_PAGES: u64 = (64 << 20) / PAGE;

pub(crate) struct Store {
    pub(crate) file: File,
    pub(crate) process: Process,
    pub(crate) reserve: Reserve,
    pub(crate) budget: Budget,
    pub(crate) pool: Arc<Pool>,
    pub(crate) cache: Cache,
    /// Whether anything has been looked up since the opening.
    has_readers: AtomicBool,
    /// Held while the file grows or shrinks, and taken before the free map.
    resizing: Mutex<()>,
    free_map: Mutex<FreeMap>,
    /// Finds the leases of readers, if this is a writer. Taken before `withheld`.
    lease_finder: Mutex<Option<RangeLocks>>,
    /// Taken before the free map.
    withheld: Mutex<Withheld>,
    /// Set while a read-only opening reads a root's directory.
    loading: Mutex<Option<Loading>>,
    /// The page after the end that was last synced, or 0 if the file has not grown since. It stays
    /// unwritten until the next sync, so that no extent of the file system's spans that end.
    gap: AtomicU64,
    /// The free bytes when they were last noted. A commit can read this without the lock.
    noted_free_bytes: AtomicU64,
    next_id: AtomicU64,
    /// A writer's store holds the directory's lock, so that the database stays locked for as long as any snapshot can read the file.
    _lock: Arc<DirLock>,
}

impl Store {
    /// All pages after the header are free until the directory claims its own.
    pub(crate) fn new(
        file: File,
        reserve: Reserve,
        lock: Arc<DirLock>,
        budget: Budget,
        first_id: u64,
    ) -> Arc<Self> {
        let free_map = FreeMap::of_file(file.size() / PAGE);
        Arc::new(Self {
            file,
            process: Process::current(),
            reserve,
            budget,
            pool: Pool::new(budget.cache_bytes(0)),
            cache: Cache::new(budget.cache_bytes(0), budget.pinned_index_bytes()),
            has_readers: false.into(),
            resizing: Mutex::new(()),
            free_map: Mutex::new(free_map),
            lease_finder: Mutex::default(),
            withheld: Mutex::default(),
            loading: Mutex::default(),
            gap: 0.into(),
            noted_free_bytes: 0.into(),
            next_id: first_id.into(),
            _lock: lock,
        })
    }

    /// Fails in a forked child, which must not even take a lock.
    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        Ok(self.process.check(self.file.path())?)
    }

    pub(crate) fn new_id(&self) -> ObjectId {
        ObjectId(self.next_id.fetch_add(1, Relaxed))
    }

    /// Gives the cache what the memtables do not hold now.
    pub(crate) fn rebalance(&self) {
        self.cache.resize(self.budget.cache_bytes(self.pool.memtable_bytes()));
    }

    /// Whether the cache could hold about all of the data file.
    #[inline]
    pub(crate) fn fits_in_budget(&self) -> bool {
        self.file.size() <= self.budget.total as u64
    }

    #[inline]
    pub(crate) fn has_readers(&self) -> bool {
        self.has_readers.load(Relaxed)
    }

    pub(crate) fn note_reader(&self) {
        // Readers would contend for a flag that each of them wrote.
        if !self.has_readers() {
            self.has_readers.store(true, Relaxed);
        }
    }

    /// Shrinks the cache by `bytes` for as long as the result lives.
    pub(crate) fn borrow_from_cache(&self, bytes: usize) -> Charge {
        let charge = Charge::new(&self.pool, bytes);
        self.rebalance();
        charge
    }

    pub(crate) fn free_bytes(&self) -> u64 {
        self.free_map.lock().free_pages() * PAGE
    }

    pub(crate) fn note_free_bytes(&self) {
        self.noted_free_bytes.store(self.free_bytes(), Relaxed);
    }

    pub(crate) fn noted_free_bytes(&self) -> u64 {
        self.noted_free_bytes.load(Relaxed)
    }

    #[cold]
    pub(crate) fn damage(&self, offset: u64, cause: &str) -> Error {
        fewsync_disk::Error::damaged(self.file.path(), offset, cause).into()
    }

    /// A merge cannot tell which of its runs is at fault, so this names no place in the file.
    #[cold]
    pub(crate) fn disorder(&self) -> Error {
        let message = "damaged: the keys of a run are out of order; `check` finds which";
        fewsync_disk::Error::new(fewsync_disk::ErrorKind::Damaged, self.file.path(), message).into()
    }

    /// Makes all that was written durable.
    pub(crate) fn sync(&self, site: SyncSite) -> fewsync_disk::Result<()> {
        // Growth during the sync gets a gap of its own.
        let gap = {
            let _no_growth = self.free_map.lock();
            self.gap.swap(0, Relaxed)
        };
        self.file.sync(site)?;
        if gap > 0 {
            self.free_map.lock().free(Extent { start: gap, pages: 1 });
        }
        Ok(())
    }

    /// Fails once a sync of the file has, whoever asked for it.
    pub(crate) fn check(&self) -> Result<()> {
        Ok(self.file.check_usable()?)
    }

    /// Gives back the free end of the file, if it is more than `slack_percent` of it.
    pub(crate) fn trim(&self, slack_percent: u64) -> Result<()> {
        let _resizing = self.resizing.lock();
        let (mut free_map, pages) = (self.free_map.lock(), self.file.size() / PAGE);
        let is_due =
            |hole: &Extent| hole.end() == pages && hole.pages * 100 > pages * slack_percent;
        let Some(tail) = free_map.last().filter(is_due) else { return Ok(()) };
        // Whatever fails, pages that may have no space behind them are not handed out again.
        free_map.claim(tail);
        // A reader who drops a snapshot frees pages, and must not wait for the sync.
        drop(free_map);
        let end = tail.start * PAGE;
        if self.file.punch_from(end)? {
            self.file.sync_inherited(SyncSite("data.trim"))?;
        }
        Ok(self.file.truncate(end)?)
    }

    /// The page at which the file would end if it had no holes.
    pub(crate) fn packed_end(&self) -> u64 {
        let free_map = self.free_map.lock();
        self.file.size() / PAGE - free_map.free_pages()
    }

    /// Whether a hole before `space` could hold all of it.
    pub(crate) fn has_hole_before(&self, space: &Space) -> bool {
        self.free_map.lock().lowest(space.pages()).is_some_and(|hole| hole.end() < space.end())
    }

    /// Adds free pages at the very end of the file, which must hold nothing worth keeping yet.
    pub(crate) fn grow_draft(&self, pages: u64) -> Result<()> {
        let _resizing = self.resizing.lock();
        self.add_pages(&mut self.free_map.lock(), self.file.size() / PAGE, pages).map(drop)
    }

    fn grow_locked(&self, free_map: &mut FreeMap, pages: u64) -> Result<Extent> {
        let (size, has_gap) = (self.file.size(), self.gap.load(Relaxed) > 0);
        // A crash may have left part of a page, which is written and so cannot be the gap.
        let end = size.div_ceil(PAGE);
        let added = self.add_pages(free_map, end + u64::from(!has_gap), pages)?;
        if !size.is_multiple_of(PAGE) {
            free_map.free(Extent { start: end - 1, pages: 1 });
        }
        if !has_gap {
            self.gap.store(end, Relaxed);
        }
        Ok(added)
    }

    fn add_pages(&self, free_map: &mut FreeMap, start: u64, pages: u64) -> Result<Extent> {
        let added = Extent { start, pages };
        self.file.reserve(added.end().saturating_mul(PAGE))?;
        free_map.free(added);
        Ok(added)
    }

    /// Grows the file by `pages` or more until `take` finds what it wants.
    fn allocate(
        &self,
        pages: u64,
        take: impl Fn(&mut FreeMap) -> Option<Extent>,
    ) -> Result<Extent> {
        if let Some(extent) = take(&mut self.free_map.lock()) {
            return Ok(extent);
        }
        let _resizing = self.resizing.lock();
        let free_map = &mut *self.free_map.lock();
        loop {
            if let Some(extent) = take(free_map) {
                return Ok(extent);
            }
            let is_full = |error: &Error| error.kind() == ErrorKind::Full;
            let step = match self.reserve.is_tight() {
                true => 0,
                false => (self.file.size() / PAGE / 32).min(MAX_GROWTH_PAGES),
            };
            let mut grown = self.grow_locked(free_map, pages.max(step));
            if step > pages && grown.as_ref().is_err_and(is_full) {
                grown = self.grow_locked(free_map, pages);
            }
            while grown.as_ref().is_err_and(is_full)
                && self.reserve.spend_on_data(pages * PAGE, LOG_RESERVE_BYTES / 2)
            {
                grown = self.grow_locked(free_map, pages);
            }
            grown?;
        }
    }

    /// For a salvage: lets the directory claim pages that a shortened file no longer has.
    pub(crate) fn ignore_the_end(&self) {
        let start = (self.file.size() / PAGE).max(1);
        self.free_map.lock().free(Extent { start, pages: (1 << 40) - start });
    }
}

/// Lends this thread's aligned buffer, with any content.
pub(crate) fn with_scratch<T>(len: usize, work: impl FnOnce(&mut [u8]) -> T) -> T {
    thread_local!(static SCRATCH: Cell<AlignedBuf> = Cell::default());
    let mut buf = SCRATCH.try_with(Cell::take).unwrap_or_default();
    let result = work(buf.scratch(len));
    let _ = SCRATCH.try_with(|scratch| scratch.set(buf));
    result
}
