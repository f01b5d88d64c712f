//! Write buffers, lent to streams only while they hold unwritten bytes.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fewsync_disk::AlignedBuf;

const SMALL_BYTES: usize = 512 << 10;
const KEPT_HUGE: usize = 2 * (super::MAX_PENDING_BYTES as usize / AlignedBuf::HUGE_BYTES) + 2;

/// Small buffers for commits, and huge ones for streams.
#[derive(Debug)]
pub struct Pool {
    kept_small: usize,
    most_huge: usize,
    stock: Mutex<Stock>,
}

#[derive(Debug, Default)]
struct Stock {
    small: Vec<AlignedBuf>,
    huge: Vec<AlignedBuf>,
    huge_lent: usize,
}

/// A buffer that goes back to its pool when dropped.
#[derive(Debug)]
pub(super) struct Lent {
    pub(super) buf: AlignedBuf,
    pool: Arc<Pool>,
}

impl Pool {
    /// A pool that keeps `kept_small` small buffers, and lends at most `most_huge` huge ones.
    pub fn new(kept_small: usize, most_huge: usize) -> Arc<Self> {
        Arc::new(Self { kept_small, most_huge, stock: Mutex::default() })
    }

    fn stock(&self) -> MutexGuard<'_, Stock> {
        self.stock.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether it can lend `bytes` without asking the system for memory.
    pub(super) fn has_in_stock(&self, bytes: usize) -> bool {
        let stock = self.stock();
        bytes <= stock.small.len() * SMALL_BYTES
    }

    /// Frees the huge buffers, unless a stream is using some.
    pub fn shrink(&self) {
        let mut stock = self.stock();
        if stock.huge_lent == 0 {
            stock.huge.clear();
        }
    }

    pub(super) fn small(self: &Arc<Self>) -> Lent {
        let kept = self.stock().small.pop();
        Lent {
            buf: kept.unwrap_or_else(|| AlignedBuf::mapped(SMALL_BYTES)),
            pool: Arc::clone(self),
        }
    }

    pub(super) fn huge(self: &Arc<Self>) -> Option<Lent> {
        let mut stock = self.stock();
        if stock.huge_lent >= self.most_huge {
            return None;
        }
        let buf = stock.huge.pop().or_else(AlignedBuf::try_huge)?;
        stock.huge_lent += 1;
        Some(Lent { buf, pool: Arc::clone(self) })
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let stock = &mut *self.pool.stock();
        let (free, kept) = if self.buf.len() == SMALL_BYTES {
            (&mut stock.small, self.pool.kept_small)
        } else {
            stock.huge_lent -= 1;
            (&mut stock.huge, KEPT_HUGE)
        };
        if free.len() < kept {
            free.push(std::mem::take(&mut self.buf));
        }
    }
}
