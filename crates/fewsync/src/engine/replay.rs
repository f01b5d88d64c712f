//! Applies the commits since the last checkpoint.

use std::path::Path;
use std::sync::Arc;

use fewsync_log::Position;

use super::record::Op;
use super::{Engine, Turn};
use crate::{Error, ErrorKind, Result};

impl Engine {
    pub(super) fn replay(self: &Arc<Self>) -> Result<()> {
        let mut turn = self.wait_for_turn();
        let _span =
            tracing::info_span!("replay", bytes = self.opened_at - turn.log_start).entered();
        let mut reader = self.log.read_from(turn.log_start)?;
        while let Some(record) = reader.next_record()? {
            turn.apply_all(record.bytes)
                .map_err(|cause| malformed_commit(&self.dir, record.position, cause))?;
            self.remember_schemas(&mut turn)?;
            turn.view.log_end = record.end;
            turn.keep_changes().for_each(drop);
            // The log may have been written under a larger budget. A database that is read-only, or
            // whose disk is full, still opens: it keeps the excess in memory.
            if turn.bytes >= self.budget.memtable_bytes() && self.state.lock().can_checkpoint() {
                self.report(self.checkpoint_holding(&mut turn));
            }
        }
        self.publish(turn.pin_committed());
        Ok(())
    }

    /// A read-only opening replays commits that may never have been synced.
    pub(crate) fn may_show_undurable_commits(&self) -> bool {
        let state = self.state.lock();
        let is_read_only = state.check().is_err_and(|error| error.kind() == ErrorKind::ReadOnly);
        is_read_only && state.log_start < self.opened_at
    }
}

/// The error for a commit that passed its checksum and still cannot be used.
pub(crate) fn malformed_commit(dir: &Path, position: Position, cause: Error) -> Error {
    if cause.kind() == ErrorKind::Unsupported || cause.is_shortage() {
        return cause;
    }
    let message = format!("the commit at log position {position} is malformed: {cause}");
    fewsync_disk::Error::new(fewsync_disk::ErrorKind::Damaged, dir, message).into()
}

impl Turn {
    fn apply_all(&mut self, record: &[u8]) -> Result<()> {
        Op::all_in(record).try_for_each(|op| op.and_then(|(tree, op)| self.apply(tree, op)))
    }
}
