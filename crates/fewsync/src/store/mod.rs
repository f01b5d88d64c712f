//! The data file, its free space, and the memory that holds parts of it.

mod blob;
mod cache;
mod free_map;
pub(crate) mod header;
mod pool;
mod space;

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fewsync_disk::{AlignedBuf, DirLock, File, PAGE_BYTES};
use parking_lot::Mutex;

pub(crate) use blob::{Blob, MAX_INLINE_BYTES, Seal, StoredBytes};
use cache::Cache;
use free_map::{Extent, FreeMap};
pub(crate) use pool::{Buffer, Charge, Pool};
pub(crate) use space::Space;

use crate::budget::Budget;
use crate::ids::ObjectId;
use crate::{Error, Result};

pub(crate) const PAGE: u64 = PAGE_BYTES as u64;

const MAX_GROWTH_PAGES: u64 = (64 << 20) / PAGE;

pub(crate) struct Store {
    pub(crate) file: File,
    pub(crate) budget: Budget,
    pub(crate) pool: Arc<Pool>,
    pub(crate) cache: Cache,
    free_map: Mutex<FreeMap>,
    next_id: AtomicU64,
    /// Here, so that the database stays locked for as long as any snapshot can read the file.
    _lock: Arc<DirLock>,
}

impl Store {
    /// All pages after the header are free until the directory claims its own.
    pub(crate) fn new(file: File, lock: Arc<DirLock>, budget: Budget, first_id: u64) -> Arc<Self> {
        let mut free_map = FreeMap::default();
        free_map.free(Extent { start: 1, pages: (file.size() / PAGE).saturating_sub(1) });
        Arc::new(Self {
            file,
            budget,
            pool: Pool::new(budget.cache_bytes(0)),
            cache: Cache::new(budget.cache_bytes(0)),
            free_map: Mutex::new(free_map),
            next_id: first_id.into(),
            _lock: lock,
        })
    }

    pub(crate) fn new_id(&self) -> ObjectId {
        ObjectId(self.next_id.fetch_add(1, Relaxed))
    }

    /// Gives the cache what the memtables do not hold now.
    pub(crate) fn rebalance(&self) {
        self.cache.resize(self.budget.cache_bytes(self.pool.memtable_bytes()));
    }

    /// Shrinks the cache by `bytes` for as long as the result lives.
    pub(crate) fn borrow_from_cache(&self, bytes: usize) -> Charge {
        let mut charge = Charge::new(&self.pool);
        charge.set(bytes);
        self.rebalance();
        charge
    }

    pub(crate) fn free_bytes(&self) -> u64 {
        self.free_map.lock().free_pages() * PAGE
    }

    pub(crate) fn damage(&self, offset: u64, cause: &str) -> Error {
        fewsync_disk::Error::damaged(self.file.path(), offset, cause).into()
    }

    /// Gives back the free end of the file, if it is more than `slack_percent` of it.
    pub(crate) fn trim(&self, slack_percent: u64) -> Result<()> {
        let mut free_map = self.free_map.lock();
        let pages = self.file.size() / PAGE;
        if let Some(tail) = free_map.last().filter(|hole| hole.end() == pages)
            && tail.pages * 100 > pages * slack_percent
        {
            self.file.truncate(tail.start * PAGE)?;
            free_map.claim(tail);
        }
        Ok(())
    }

    /// Takes up to `pages`, or exactly that many if `whole`, at `near` if they are free there.
    fn allocate(&self, pages: u64, near: Option<u64>, whole: bool) -> Result<Extent> {
        let mut free_map = self.free_map.lock();
        loop {
            let found = near
                .and_then(|start| free_map.claim(Extent { start, pages }))
                .or_else(|| free_map.take_whole(pages))
                .or_else(|| if whole { None } else { free_map.take_piece() });
            if let Some(extent) = found {
                return Ok(extent);
            }
            let start = self.file.size() / PAGE;
            let grow = |pages: u64| self.file.reserve((start + pages) * PAGE).map(|()| pages);
            let grown = grow(pages.max((start / 32).min(MAX_GROWTH_PAGES))).or_else(|error| {
                if error.kind() == fewsync_disk::ErrorKind::Full { grow(pages) } else { Err(error) }
            });
            free_map.free(Extent { start, pages: grown? });
        }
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
