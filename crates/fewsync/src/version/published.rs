use std::sync::{Arc, Weak};

use fewsync_disk::sync::{Condvar, Mutex};
use fewsync_log::Position;

use super::{PinnedVersion, remember_pin};
use crate::{Error, Result};

/// The version that a new snapshot gets, and the older ones that are still in use.
pub(crate) struct Versions {
    state: Mutex<State>,
    /// Snapshots see a newer version, or never will.
    advanced: Condvar,
}

struct State {
    newest: Arc<PinnedVersion>,
    older: Vec<Weak<PinnedVersion>>,
    /// Why a commit that is in the log will never be published.
    abandoned: Option<Error>,
}

impl Versions {
    pub(crate) fn new(newest: Arc<PinnedVersion>) -> Self {
        let state = State { newest, older: Vec::new(), abandoned: None };
        Self { state: Mutex::new(state), advanced: Condvar::new() }
    }

    pub(crate) fn newest(&self) -> Arc<PinnedVersion> {
        Arc::clone(&self.state.lock().newest)
    }

    /// The older versions that snapshots and cursors still hold.
    pub(crate) fn older(&self) -> Vec<Arc<PinnedVersion>> {
        self.state.lock().older.iter().filter_map(Weak::upgrade).collect()
    }

    /// Makes `pin` what snapshots see. Commits that share a sync wake in any order, so one that
    /// comes after a newer is ignored.
    pub(crate) fn publish(&self, pin: Arc<PinnedVersion>) {
        let mut state = self.state.lock();
        if pin.seq > state.newest.seq {
            debug_assert!(pin.log_end >= state.newest.log_end);
            let old = std::mem::replace(&mut state.newest, pin);
            if Arc::strong_count(&old) > 1 {
                remember_pin(&mut state.older, Arc::downgrade(&old));
            }
            drop(state);
            self.advanced.notify_all();
        }
    }

    /// Lists a version that was never the newest, so that its memory can be moved to disk too.
    pub(crate) fn watch(&self, pin: Weak<PinnedVersion>) {
        remember_pin(&mut self.state.lock().older, pin);
    }

    /// Ends the waits for a commit that has failed. A sync that was under way may yet make it durable.
    pub(crate) fn abandon(&self, cause: &Error) {
        self.state.lock().abandoned.get_or_insert_with(|| cause.clone());
        self.advanced.notify_all();
    }

    /// Returns once snapshots see the durable commit that ends at `end`, which is about to happen.
    pub(crate) fn await_visible(&self, end: Position) -> Result<()> {
        let mut state = self.state.lock();
        while state.newest.log_end < end {
            if let Some(cause) = &state.abandoned {
                return Err(cause.clone());
            }
            self.advanced.wait(&mut state);
        }
        Ok(())
    }
}
