//! A full disk. Commits that add data need the reserve to be whole, and the rest may use it up.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fewsync_log::{Log, Position};

use super::Failures;
use crate::store::{LOG_RESERVE_BYTES, Store};
use crate::{Error, ErrorKind, Result};

/// A generous guess, for both copies.
const DIRECTORY_BYTES_PER_LEAF: u64 = 1024;

/// Keeps the reserve large enough for the next checkpoint.
pub(crate) struct DiskSpace {
    log: Arc<Log>,
    store: Arc<Store>,
    failures: Arc<Failures>,
    promised_bytes: Arc<AtomicU64>,
}

/// Has the reserve cover a commit that is yet to come and cannot be refused, for as long as it lives.
pub(crate) struct Promise {
    total: Arc<AtomicU64>,
    bytes: u64,
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}

impl DiskSpace {
    pub(crate) fn new(log: &Arc<Log>, store: &Arc<Store>, failures: &Arc<Failures>) -> Self {
        Self {
            log: Arc::clone(log),
            store: Arc::clone(store),
            failures: Arc::clone(failures),
            promised_bytes: Arc::default(),
        }
    }

    pub(crate) fn promise(&self, bytes: u64) -> Promise {
        self.promised_bytes.fetch_add(bytes, Relaxed);
        Promise { total: Arc::clone(&self.promised_bytes), bytes }
    }

    /// Enough to write out the memtables, and to rewrite a leaf and the directory beside their old selves.
    fn need(&self, unwritten_bytes: u64) -> u64 {
        let unwritten_bytes = unwritten_bytes + self.promised_bytes.load(Relaxed);
        let holes = self.store.noted_free_bytes();
        let stored = self.store.file.size().saturating_sub(holes);
        let leaf_bytes = self.store.budget.leaf_bytes();
        let directory = stored / leaf_bytes * DIRECTORY_BYTES_PER_LEAF;
        let written = unwritten_bytes + (stored + unwritten_bytes).min(3 * leaf_bytes) + directory;
        written.saturating_sub(holes) + LOG_RESERVE_BYTES
    }

    /// Appends a record to the log, and gives its end. One that `adds` data is refused unless the
    /// reserve is enough for a checkpoint of `unwritten_bytes`.
    pub(crate) fn append(
        &self,
        record: &[u8],
        adds: bool,
        unwritten_bytes: u64,
    ) -> Result<Position> {
        let (reserve, need) = (&self.store.reserve, self.need(unwritten_bytes));
        if adds && !reserve.covers(need) {
            reserve.cover(need).map_err(|error| explain(error.into()))?;
        }
        // Failing this has room made before the next transaction, and so before any is refused.
        let headroom = need.min(self.store.budget.leaf_bytes()).max(LOG_RESERVE_BYTES / 2);
        if !reserve.covers(need + headroom) {
            self.try_to_cover(need + headroom);
        }
        let kept = if adds { need } else { 0 };
        loop {
            if let Some(error) = reserve.failed_sync() {
                return Err(self.failures.fail(error.clone().into()));
            }
            match self.log.append(record) {
                Err(error) if error.kind() == fewsync_log::ErrorKind::Full => {
                    if !reserve.spend(record.len() as u64 + LOG_RESERVE_BYTES / 4, kept) {
                        return Err(explain(error.into()));
                    }
                }
                appended => return Ok(appended?.end),
            }
        }
    }

    /// Says whether the reserve now covers `need`. A full disk is an answer here, and no failure.
    fn try_to_cover(&self, need: u64) -> bool {
        match self.store.reserve.cover(need) {
            Err(error) if error.kind() == fewsync_disk::ErrorKind::Full => false,
            covered => self.failures.report(covered.map_err(Error::from)).is_some(),
        }
    }

    /// Looks at the disk at an opening, so that the first deletes on a full one are known to be urgent.
    pub(crate) fn survey(&self, unwritten_bytes: u64) {
        self.store.note_free_bytes();
        if !self.try_to_cover(self.need(unwritten_bytes)) {
            // A crash may have left the free end of the file a hole, which a full disk cannot fill.
            self.failures.report(self.trim(0));
        }
    }

    /// Makes the reserve what is needed now.
    pub(super) fn fit_reserve(&self) {
        let need = self.need(self.store.pool.memtable_bytes() as u64);
        self.failures.report(self.store.reserve.fit_to(need).map_err(Error::from));
    }

    /// Takes back what was spent of the reserve, after a checkpoint has emptied the memtables.
    pub(super) fn refill_reserve(&self) {
        self.fit_reserve();
        self.try_to_cover(self.need(0));
    }

    /// Removes the log's spare files.
    pub(crate) fn shrink_log(&self) -> Result<()> {
        Ok(self.log.shrink()?)
    }

    /// Gives back the free end of the data file. Nothing depends on that, but a failed sync is final.
    pub(super) fn trim(&self, slack_percent: u64) -> Result<()> {
        let trimmed = self.store.trim(slack_percent);
        self.store.note_free_bytes();
        match trimmed {
            Err(error) if error.kind() == ErrorKind::SyncFailed => Err(self.failures.fail(error)),
            _ => {
                self.failures.report(trimmed);
                Ok(())
            }
        }
    }
}

fn explain(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Full => error.within("the disk is full; delete some data, or free some space"),
        _ => error,
    }
}
