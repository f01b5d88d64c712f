//! Block memory. The cache, the memtables and merges all draw on one pool, because memory that an
//! allocator got back from one thread stays resident and is not offered to another.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
// The cache calls in under locks of its own, so a scheduler must not switch threads here.
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fewsync_disk::PAGE_BYTES;

pub(crate) struct Pool {
    limit: usize,
    pages: Mutex<Pages>,
    /// What memtables hold, in blocks and otherwise, including those that only snapshots keep.
    memtable_bytes: AtomicUsize,
    /// The part of that which is filters. Readers add those, so no writer has counted them.
    filter_bytes: AtomicUsize,
}

#[derive(Default)]
struct Pages {
    free: Vec<Box<[u8]>>,
    lent_bytes: usize,
}

impl Pool {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            pages: Mutex::default(),
            memtable_bytes: 0.into(),
            filter_bytes: 0.into(),
        })
    }

    fn pages(&self) -> MutexGuard<'_, Pages> {
        self.pages.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn memtable_bytes(&self) -> usize {
        self.memtable_bytes.load(Relaxed)
    }

    pub(crate) fn filter_bytes(&self) -> usize {
        self.filter_bytes.load(Relaxed)
    }

    /// A buffer with any content.
    pub(crate) fn buffer(self: &Arc<Self>, len: usize, for_memtable: bool) -> Buffer {
        let mut pages = self.pages();
        pages.lent_bytes += len;
        let reused = if len == PAGE_BYTES {
            pages.free.pop()
        } else {
            let kept = pages.free.len().saturating_sub(len / PAGE_BYTES);
            pages.free.truncate(kept);
            None
        };
        drop(pages);
        let charge = Charge::new(self, if for_memtable { len } else { 0 });
        Buffer { bytes: reused.unwrap_or_else(|| vec![0; len].into()), charge }
    }
}

/// Counts some memory as the memtables' for as long as it lives.
pub(crate) struct Charge {
    pool: Arc<Pool>,
    bytes: usize,
}

impl Charge {
    #[inline]
    pub(crate) fn new(pool: &Arc<Pool>, bytes: usize) -> Self {
        let mut charge = Self { pool: Arc::clone(pool), bytes: 0 };
        charge.set(bytes);
        charge
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub(crate) fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            self.pool.memtable_bytes.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
            self.bytes = bytes;
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// The charge for a filter of a run in memory.
pub(crate) struct FilterCharge(Charge);

impl FilterCharge {
    pub(crate) fn new(pool: &Arc<Pool>, bytes: usize) -> Self {
        pool.filter_bytes.fetch_add(bytes, Relaxed);
        Self(Charge::new(pool, bytes))
    }
}

impl Drop for FilterCharge {
    fn drop(&mut self) {
        self.0.pool.filter_bytes.fetch_sub(self.0.bytes, Relaxed);
    }
}

pub(crate) struct Buffer {
    bytes: Box<[u8]>,
    charge: Charge,
}

impl Buffer {
    pub(crate) fn pool(&self) -> &Arc<Pool> {
        &self.charge.pool
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let pool = &self.charge.pool;
        let mut pages = pool.pages();
        pages.lent_bytes -= self.bytes.len();
        if self.bytes.len() == PAGE_BYTES
            && pages.lent_bytes + pages.free.len() * PAGE_BYTES < pool.limit
        {
            pages.free.push(std::mem::take(&mut self.bytes));
        }
    }
}
