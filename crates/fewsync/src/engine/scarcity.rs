//! A full disk. Commits that add data need the reserve to be whole, and the rest may use it up.

use std::sync::Arc;

use fewsync_log::Position;

use super::writer::Writer;
use super::{Engine, State};
use crate::store::{Destination, LOG_RESERVE_BYTES};
use crate::{Error, ErrorKind, Result};

/// A generous guess, for both copies.
const DIRECTORY_BYTES_PER_LEAF: u64 = 1024;

impl Engine {
    /// Enough to write out the memtables, and to rewrite a leaf and the directory beside their old selves.
    fn need(&self, memtable_bytes: usize) -> u64 {
        let (pending, holes) = (memtable_bytes as u64, self.store().noted_free_bytes());
        let stored = self.store().file.size().saturating_sub(holes);
        let leaf_bytes = self.budget.leaf_bytes();
        let directory = stored / leaf_bytes * DIRECTORY_BYTES_PER_LEAF;
        let written = pending + (stored + pending).min(3 * leaf_bytes) + directory;
        written.saturating_sub(holes) + LOG_RESERVE_BYTES
    }

    pub(super) fn need_now(&self, writer: &Writer, state: &State) -> u64 {
        let frozen = state.job.as_ref().map_or(0, |job| job.bytes.saturating_sub(job.freed_bytes));
        self.need(writer.bytes + frozen)
    }

    /// Appends the open transaction's record, and gives its end.
    pub(super) fn append(&self, writer: &Writer, need: u64) -> Result<Position> {
        let reserve = &self.store().reserve;
        if writer.adds && !reserve.covers(need) {
            reserve.cover(need).map_err(|error| self.explain(error.into()))?;
        }
        // Failing this has room made before the next transaction, and so before any is refused.
        let headroom = need.min(self.budget.leaf_bytes()).max(LOG_RESERVE_BYTES / 2);
        if !reserve.covers(need + headroom) {
            self.try_to_cover(need + headroom);
        }
        let kept = if writer.adds { need } else { 0 };
        loop {
            if let Some(error) = reserve.failed_sync() {
                return Err(self.fail(error.clone().into()));
            }
            match self.log.append(&writer.record) {
                Err(error) if error.kind() == fewsync_log::ErrorKind::Full => {
                    if !reserve.spend(writer.record.len() as u64 + LOG_RESERVE_BYTES / 4, kept) {
                        return Err(self.explain(error.into()));
                    }
                }
                appended => return Ok(appended?.end),
            }
        }
    }

    /// Says whether the reserve now covers `need`. A full disk is an answer here, and no failure.
    fn try_to_cover(&self, need: u64) -> bool {
        match self.store().reserve.cover(need) {
            Err(error) if error.kind() == fewsync_disk::ErrorKind::Full => false,
            covered => self.report(covered.map_err(Error::from)).is_some(),
        }
    }

    fn explain(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::Full => {
                error.within("the disk is full; delete some data, or free some space")
            }
            _ => error,
        }
    }

    /// Looks at the disk at an opening, so that the first deletes on a full one are known to be urgent.
    pub(super) fn survey_space(self: &Arc<Self>) {
        let turn = self.wait_for_turn();
        self.store().note_free_bytes();
        let need = self.need_now(&turn, &self.state.lock());
        if !self.try_to_cover(need) {
            // A crash may have left the free end of the file a hole, which a full disk cannot fill.
            self.report(self.trim(0));
        }
    }

    /// Makes the reserve what is needed now.
    pub(super) fn fit_reserve(&self) {
        let pending = self.store().pool.memtable_bytes();
        self.report(self.store().reserve.fit_to(self.need(pending)).map_err(Error::from));
    }

    /// On a full disk, gives the file system all that the commits so far have freed.
    pub(super) fn relieve(self: &Arc<Self>, writer: &mut Writer) {
        if !self.store().reserve.is_tight() || writer.relieved_at == Some(writer.view.log_end) {
            return;
        }
        let _span = tracing::warn_span!("relieve").entered();
        writer.relieved_at = Some(writer.view.log_end);
        // Whatever fails here fails the commit that needs the room, with its own error.
        self.report(self.log.shrink().map_err(Error::from));
        if self.report(self.checkpoint_holding(writer)).is_some() {
            self.report(self.log.shrink().map_err(Error::from));
            self.report(self.pack(Destination::Below));
            self.fit_reserve();
            self.try_to_cover(self.need(0));
        }
    }
}
