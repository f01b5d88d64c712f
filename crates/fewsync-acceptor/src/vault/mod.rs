//! A receiver's directory: a store for the current timeline, beside the finished WAL of earlier ones.

mod archive;
mod catalog;
mod foreign;
mod holdings;
mod ledger;
mod library;
mod offer;
mod shelf;
mod upkeep;

use std::path::Path;
use std::sync::Arc;

use fewsync_disk::{DirLock, SyncSite, Volume};
use fewsync_log::segments::Pool;

pub(crate) use archive::Uploader;
pub(crate) use catalog::Catalog;
pub use catalog::{Cluster, Stretch};
pub(crate) use foreign::end_in;
pub use holdings::{Holdings, SavedSlot, holdings, verify_holdings};
pub(crate) use ledger::Slot;
pub(crate) use library::Library;
pub use library::read_segment;
pub(crate) use offer::Offer;
pub use shelf::Shelf;
pub use upkeep::Retention;

use crate::store::{
    CONTROL_NAME, Control, Folder, NODE_NAME, Place, Resources, Role, SPARE, Store,
};
use crate::wal::{Lineage, Tli};
use crate::{Error, Lsn, Result};
use catalog::DirectoryId;
use ledger::Ledger;

const HUGE_BUFFERS: usize = 8;

impl Cluster {
    pub(crate) fn folder(self, place: &Place, timeline: Tli) -> Folder {
        Folder {
            place: place.clone(),
            archive: None,
            layout: self.layout,
            timeline,
            system_id: Some(self.system_id),
        }
    }

    fn of(control: &Control) -> Self {
        Self { system_id: control.system_id, layout: control.layout }
    }
}

/// A receiver's control record, if the directory has one.
fn read_control(place: &Place) -> Result<Option<Control>> {
    let names = place.volume.list(&place.dir)?;
    // Spares may hold WAL, and only the control file says which.
    let control = names
        .iter()
        .any(|name| name == CONTROL_NAME || name.starts_with(SPARE))
        .then(|| Control::read(place))
        .transpose()?;
    if names.iter().any(|name| name == NODE_NAME)
        || control.as_ref().is_some_and(|control| control.role != Role::Receiver)
    {
        return Err(Error::Settings(format!(
            "{}: this is an acceptor's directory",
            place.dir.display()
        )));
    }
    Ok(control)
}

/// The writing side. After an error of its files, it must be [`recover`](Self::recover)ed.
#[derive(Debug)]
pub struct Vault {
    shelf: Arc<Shelf>,
    resources: Resources,
    store: Option<Store>,
    is_tentative: bool,
    _lock: DirLock,
}

impl Vault {
    /// Makes `dir` if need be, and locks it.
    pub fn lock(volume: &Volume, dir: &Path, has_threads: bool) -> Result<Self> {
        let volume = &volume.create_and_hold(dir)?;
        Ok(Self {
            _lock: volume.lock(dir, true)?,
            shelf: Arc::new(Shelf::new(Place::new(volume, dir))),
            resources: Resources { pool: Pool::new(2, HUGE_BUFFERS), has_threads },
            store: None,
            is_tentative: false,
        })
    }

    /// The side that other threads use.
    pub fn shelf(&self) -> &Arc<Shelf> {
        &self.shelf
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.shelf.place.dir
    }

    pub(crate) fn pool(&self) -> &Arc<Pool> {
        &self.resources.pool
    }

    /// Opens the files afresh, and takes over any that `pg_receivewal` wrote.
    pub fn recover(&mut self) -> Result<()> {
        let shelf = Arc::clone(&self.shelf);
        let (_tidying, _turn, place) = (shelf.tidying(), shelf.turn(), &shelf.place);
        self.store = None;
        let control = read_control(place)?;
        place.remove_drafts()?;
        foreign::unpack_partials(place)?;
        if let Some(control) = control {
            let store = Store::open(place, &self.resources)?;
            let ledger = Ledger::decode(place, store.shared().saver().annex())?;
            self.install(Cluster::of(&control), store, ledger);
        }
        let mut catalog = shelf.catalog();
        if let (true, Some(Catalog { cluster, mut stretches, lineage, .. })) =
            (foreign::extend(place, &mut catalog)?, catalog)
        {
            let start = stretches.pop().map_or(Lsn::ZERO, |own| own.wal.start);
            let ledger = self.next_ledger(stretches, lineage)?;
            let control = ledger.control(cluster, start);
            self.store = None;
            drop(Store::create(place, &self.resources, control)?);
            self.install(cluster, Store::open(place, &self.resources)?, ledger);
        }
        Ok(())
    }

    fn next_ledger(&self, mut closed: Vec<Stretch>, lineage: Lineage) -> Result<Ledger> {
        let (place, before) = (&self.shelf.place, self.shelf.ledger());
        // The control file comes last, so whoever finds it knows that the directory is durable.
        if before.is_none() {
            place.volume.sync_ancestors(&place.dir, SyncSite("receiver.create.name"))?;
        }
        closed.retain(|stretch| !stretch.wal.is_empty());
        let fresh = || Ledger::new(DirectoryId(place.volume.nonce()), lineage.clone());
        let before = before.unwrap_or_else(fresh);
        Ok(Ledger { closed, lineage, ..before })
    }

    fn install(&mut self, cluster: Cluster, store: Store, ledger: Ledger) {
        self.is_tentative = store.shared().saver().is_tentative();
        self.shelf.install(cluster, store.shared(), ledger);
        self.store = Some(store);
    }

    /// Keeps what it has as it is, and goes on with the segment at `start` of another timeline, or
    /// after a gap. The timeline's history must be stored already.
    pub fn begin(&mut self, cluster: Cluster, lineage: Lineage, start: Lsn) -> Result<()> {
        if self.store.is_some() {
            self.flush()?;
            // This erases what follows the last record, and durably removes the spares.
            self.recover()?;
        }
        let shelf = Arc::clone(&self.shelf);
        let _turn = shelf.turn();
        let ledger = self.next_ledger(
            shelf.catalog().map(|catalog| catalog.stretches).unwrap_or_default(),
            lineage,
        )?;
        let control = ledger.control(cluster, start);
        self.store = None;
        self.install(
            cluster,
            Store::create(&shelf.place, &self.resources, control.tentative())?,
            ledger,
        );
        Ok(())
    }

    /// Remembers what to tell those who stream from here.
    pub(crate) fn note_version(&self, version: &str) {
        let _ = self
            .shelf
            .with_ledger(|ledger| ledger.server_version = version.chars().take(100).collect());
    }

    /// The timelines that have a history file.
    pub(crate) fn histories(&self) -> Result<Vec<Tli>> {
        Ok(self.shelf.place.histories()?)
    }

    /// Stores a timeline's history file.
    pub fn put_history(&self, timeline: Tli, history: &[u8]) -> Result<()> {
        Ok(self.shelf.place.put_file(&timeline.history_name(), |write| write(history))?)
    }

    fn store(&self) -> Result<&Store> {
        self.store
            .as_ref()
            .ok_or_else(|| Error::Protocol("WAL came before its store was opened".into()))
    }

    /// The timeline that appends go to, once there is any WAL.
    pub fn timeline(&self) -> Option<Tli> {
        self.store.as_ref().map(|store| store.shared().folder.timeline)
    }

    /// Where the next append must begin, once there is any WAL.
    pub fn received(&self) -> Option<Lsn> {
        self.store.as_ref().map(Store::received)
    }

    pub(crate) fn last_commit(&self) -> Lsn {
        self.store.as_ref().map_or(Lsn::ZERO, Store::last_commit)
    }

    /// Buffers the next bytes of the WAL.
    pub fn append(&mut self, wal: &[u8]) -> Result<()> {
        self.store()?;
        self.store.iter_mut().try_for_each(|store| store.append(wal).map(drop))
    }

    pub(crate) fn flush_soon(&self) -> Result<()> {
        Ok(self.store()?.shared().flush_soon()?)
    }

    /// Makes every whole record durable, and gives what may then be acknowledged.
    pub fn flush(&mut self) -> Result<Lsn> {
        self.store()?.shared().flush()?;
        self.acknowledgeable()
    }

    /// Likewise with an unfinished record, for a server that stops only once it hears of every byte.
    pub fn flush_unfinished(&mut self) -> Result<Lsn> {
        let (whole, store) = (self.flush()?, self.store()?);
        if whole == store.received() || self.is_tentative {
            return Ok(whole);
        }
        store.shared().flush_unfinished()?;
        Ok(store.received())
    }

    /// How far the WAL is sure to be found after a crash.
    pub fn acknowledgeable(&mut self) -> Result<Lsn> {
        let store = self.store()?;
        store.shared().check()?;
        let (durable, received) = (store.shared().durable(), store.received());
        if self.is_tentative && durable > store.shared().start() {
            self.shelf.save()?;
            self.is_tentative = false;
        }
        // The store pads a switch before the server has.
        Ok(durable.min(received))
    }

    /// Leaves the directory as `pg_receivewal` can go on from it.
    pub fn close(&mut self) -> Result<()> {
        let Some(store) = &self.store else { return Ok(()) };
        store.shared().flush()?;
        store.shared().rest()?;
        self.shelf.save()
    }
}
