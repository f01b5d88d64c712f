//! What a receiver's threads know of its directory.

use std::sync::Arc;
use std::time::Duration;

use fewsync_disk::sync::{Condvar, FairMutex, Mutex, MutexGuard};

use super::catalog::{Catalog, Cluster, clip};
use super::ledger::Ledger;
use super::library::Library;
use crate::store::{Place, Shared};
use crate::{Error, Lsn, Result};

/// A running receiver's WAL, for those who read, save and remove it.
#[derive(Debug)]
pub struct Shelf {
    pub(super) place: Place,
    /// Held while files are made or removed beside the store, which may take long, and by a recovery.
    pub(super) tidying: FairMutex<()>,
    /// Held while the store is saved or replaced. It is taken second.
    turn: Mutex<()>,
    contents: Mutex<Option<Contents>>,
    moved: Condvar,
}

#[derive(Debug)]
struct Contents {
    cluster: Cluster,
    /// After a failure it still knows what was durable.
    wal: Arc<Shared>,
    ledger: Ledger,
}

impl Shelf {
    pub(super) fn new(place: Place) -> Self {
        Self {
            place,
            tidying: FairMutex::default(),
            turn: Mutex::default(),
            contents: Mutex::default(),
            moved: Condvar::new(),
        }
    }

    pub(super) fn tidying(&self) -> MutexGuard<'_, ()> {
        self.tidying.lock()
    }

    pub(super) fn turn(&self) -> MutexGuard<'_, ()> {
        self.turn.lock()
    }

    pub(super) fn install(&self, cluster: Cluster, wal: &Arc<Shared>, mut ledger: Ledger) {
        let mut contents = self.contents.lock();
        // The slots in memory are newer than any others, and may be in use.
        if let Some(before) = contents.take() {
            ledger.slots = before.ledger.slots;
        }
        *contents = Some(Contents { cluster, wal: Arc::clone(wal), ledger });
        self.announce();
    }

    /// Wakes those who wait for more WAL.
    pub(crate) fn announce(&self) {
        self.moved.notify_all();
    }

    pub(super) fn ledger(&self) -> Option<Ledger> {
        self.contents.lock().as_ref().map(|contents| contents.ledger.clone())
    }

    pub(super) fn wal(&self) -> Option<Arc<Shared>> {
        self.contents.lock().as_ref().map(|contents| Arc::clone(&contents.wal))
    }

    /// Changes or reads the ledger. A change is durable after the next [`save`](Self::save).
    pub(crate) fn with_ledger<T>(&self, work: impl FnOnce(&mut Ledger) -> T) -> Result<T> {
        self.contents
            .lock()
            .as_mut()
            .map(|contents| work(&mut contents.ledger))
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
        let Contents { cluster, wal, ledger } = contents.as_ref()?;
        Some(ledger.catalog(*cluster, wal.start()..wal.durable()))
    }

    pub(crate) fn library(&self) -> Result<Library> {
        Ok(self.library_of(self.catalog().ok_or_else(Self::no_wal_yet)?))
    }

    pub(crate) fn library_of(&self, catalog: Catalog) -> Library {
        Library::new(&self.place, catalog)
    }

    /// Saves the ledger and the durable position.
    pub fn save(&self) -> Result<()> {
        self.save_from(&self.turn(), Lsn::ZERO)
    }

    /// Also gives up the WAL before `start`, and lets the store reuse its files for that.
    pub(super) fn save_from(&self, _turn: &MutexGuard<'_, ()>, start: Lsn) -> Result<()> {
        let Some((wal, mut ledger)) = self.wal().zip(self.ledger()) else { return Ok(()) };
        clip(&mut ledger.closed, start);
        wal.saver().save(ledger.encode(), start)?;
        self.with_ledger(|own| own.closed = ledger.closed)
    }
}
