//! What a receiver's threads know of its directory.

use std::sync::Arc;
use std::time::Duration;

use fewsync_disk::sync::{Condvar, FairMutex, Mutex, MutexGuard};

use super::catalog::{Catalog, Cluster, clip};
use super::files::WalFiles;
use super::state::DirState;
use crate::store::{Place, Shared};
use crate::{Error, Lsn, Result};

/// A running receiver's WAL, for those who read, save and remove it.
#[derive(Debug)]
pub struct SharedDir {
    pub(crate) place: Place,
    /// Held while files are made or removed beside the store, which may take long, and by a recovery.
    pub(super) tidying: FairMutex<()>,
    /// Held while the store is saved or replaced. It is taken second.
    saving: Mutex<()>,
    contents: Mutex<Option<Contents>>,
    moved: Condvar,
}

#[derive(Debug)]
struct Contents {
    cluster: Cluster,
    /// After a failure it still knows what was durable.
    wal: Arc<Shared>,
    state: DirState,
}

impl SharedDir {
    pub(super) fn new(place: Place) -> Self {
        Self {
            place,
            tidying: FairMutex::default(),
            saving: Mutex::default(),
            contents: Mutex::default(),
            moved: Condvar::new(),
        }
    }

    pub(super) fn tidying(&self) -> MutexGuard<'_, ()> {
        self.tidying.lock()
    }

    pub(super) fn saving(&self) -> MutexGuard<'_, ()> {
        self.saving.lock()
    }

    pub(super) fn install(&self, cluster: Cluster, wal: &Arc<Shared>, mut state: DirState) {
        let mut contents = self.contents.lock();
        // The slots in memory are newer than any others, and may be in use.
        if let Some(before) = contents.take() {
            state.slots = before.state.slots;
        }
        *contents = Some(Contents { cluster, wal: Arc::clone(wal), state });
        self.announce();
    }

    /// Wakes those who wait for more WAL.
    pub(crate) fn announce(&self) {
        self.moved.notify_all();
    }

    pub(super) fn state(&self) -> Option<DirState> {
        self.contents.lock().as_ref().map(|contents| contents.state.clone())
    }

    pub(super) fn wal(&self) -> Option<Arc<Shared>> {
        self.contents.lock().as_ref().map(|contents| Arc::clone(&contents.wal))
    }

    /// Changes or reads the state. A change is durable after the next [`save`](Self::save).
    pub(crate) fn with_state<T>(&self, work: impl FnOnce(&mut DirState) -> T) -> Result<T> {
        self.contents
            .lock()
            .as_mut()
            .map(|contents| work(&mut contents.state))
            .ok_or_else(Self::no_wal_yet)
    }

    pub(crate) fn no_wal_yet() -> Error {
        Error::Refused("this receiver has no WAL yet".into())
    }

    pub(crate) fn catalog(&self) -> Option<Catalog> {
        self.catalog_beyond(Lsn::ZERO, Duration::ZERO)
    }

    /// The catalog, after a wait for the current timeline to pass `position`.
    pub(crate) fn catalog_beyond(&self, position: Lsn, wait: Duration) -> Option<Catalog> {
        let mut contents = self.contents.lock();
        if !wait.is_zero()
            && contents.as_ref().is_some_and(|contents| contents.wal.durable() <= position)
        {
            self.moved.wait_for(&mut contents, wait);
        }
        let Contents { cluster, wal, state } = contents.as_ref()?;
        Some(state.catalog(*cluster, wal.start()..wal.durable()))
    }

    pub(crate) fn files(&self) -> Result<WalFiles> {
        Ok(self.files_of(self.catalog().ok_or_else(Self::no_wal_yet)?))
    }

    pub(crate) fn files_of(&self, catalog: Catalog) -> WalFiles {
        WalFiles::new(&self.place, catalog)
    }

    /// Saves the state and the durable position.
    pub fn save(&self) -> Result<()> {
        self.save_from(&self.saving(), Lsn::ZERO)
    }

    /// Also gives up the WAL before `start`, and lets the store reuse its files for that.
    pub(super) fn save_from(&self, _saving: &MutexGuard<'_, ()>, start: Lsn) -> Result<()> {
        let Some((wal, mut state)) = self.wal().zip(self.state()) else { return Ok(()) };
        clip(&mut state.closed, start, state.lineage.timeline);
        wal.saver().save(state.encode(), start)?;
        self.with_state(|own| own.closed = state.closed)
    }
}
