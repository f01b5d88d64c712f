//! A read-only opening of a hosted log that another process writes.
//!
//! Such an opening holds nothing back, and shows the log as it was when it was opened. To see more,
//! the host opens the log again, and has its first opening [advance](Log::advance_to) to the new one.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use fewsync_disk::{Result, SlotFile, Volume};

use crate::segments::Pending;
use crate::state::Shared;
use crate::{Log, Position, control};

/// What a host knows of the process that writes its log.
#[derive(Clone)]
pub struct Follow {
    /// What the writer has published. Without a writer, the log ends after its last whole batch.
    pub durable: Option<Position>,
    /// Reads where the wanted records begin by now. The writer reuses only what lies before that.
    pub current_start: Arc<dyn Fn() -> Result<Position> + Send + Sync>,
}

impl Follow {
    /// The record of the control file. It changes when a writer opens or closes the log, and when
    /// it adds or removes a segment file.
    pub fn control_record(volume: &Volume, dir: &Path) -> Result<Vec<u8>> {
        SlotFile::read(volume, &control::path(dir), control::FORMAT)
    }
}

impl fmt::Debug for Follow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Follow").field("durable", &self.durable).finish_non_exhaustive()
    }
}

impl Shared {
    /// After a failed read, learns what the writer has dropped, so that this is not taken for damage.
    pub(crate) fn refresh_start(&self) -> Result<()> {
        if let Some(follow) = &self.options.follow {
            let start = (follow.current_start)()?;
            let mut state = self.state.lock();
            state.start = state.start.max(start);
        }
        Ok(())
    }
}

#[doc(hidden)]
impl Log {
    /// Whether this read-only log ends with records that may never have been synced.
    pub fn has_unconfirmed_tail(&self) -> bool {
        self.own().is_ok_and(|shared| shared.state.lock().has_unconfirmed_tail)
    }

    /// Whether `newer`, a later opening, is sure to have the same records as far as this one goes.
    /// A recovery may have lost an unconfirmed tail, and given its positions to other records.
    pub fn is_prefix_of(&self, newer: &Self) -> bool {
        let epoch = newer.shared.state.lock().identity.epoch;
        let state = self.shared.state.lock();
        !state.has_unconfirmed_tail || state.identity.epoch == epoch
    }

    /// Makes this read-only log show what `newer` does. Its readers go on, as far as is known to be durable.
    pub fn advance_to(&self, newer: &Self) {
        assert!(self.shared.options.read_only, "a log that is written advances by itself");
        let (mut state, newer) = (self.shared.state.lock(), newer.shared.state.lock());
        let end = newer.pending.whole();
        state.durable = match newer.has_unconfirmed_tail {
            true => state.durable.max(newer.start),
            false => end,
        };
        (state.identity, state.start) = (newer.identity, state.start.max(newer.start));
        state.pending = Pending::new(state.pending.pool(), end, &[]);
        (state.reserved, state.filed, state.written) = (end, end, end);
        state.live.clone_from(&newer.live);
        state.spares.clone_from(&newer.spares);
        state.has_unconfirmed_tail = newer.has_unconfirmed_tail;
        state.has_other_writer = newer.has_other_writer;
        drop((state, newer));
        self.shared.wake_all();
    }
}
