//! A receiver's directory: a store for the current timeline, beside the finished WAL of earlier ones.

mod abandoned;
mod archive;
mod availability;
mod catalog;
mod files;
mod holdings;
mod path;
mod retention;
mod shared;
mod state;
mod takeover;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use fewsync_disk::{DirLock, SyncSite, Volume};
use fewsync_log::segments::Pool;

pub(crate) use abandoned::Abandoned;
pub use abandoned::abandon;
pub(crate) use archive::{Uploader, decode_catalog, encode_catalog};
pub(crate) use availability::Availability;
pub(crate) use catalog::Catalog;
pub use catalog::{Cluster, Stretch};
pub(crate) use files::WalFiles;
pub use files::read_segment;
pub use holdings::{Holdings, SavedSlot, holdings, verify_holdings};
pub(crate) use path::{Commit, WalPath};
pub use retention::Retention;
pub use shared::SharedDir;
pub(crate) use state::Slot;
pub(crate) use takeover::end_in;
pub use takeover::unpack_partials_on;

use crate::store::{
    CONTROL_NAME, Control, Folder, NODE_NAME, Place, Resources, Role, SPARE, Store,
};
use crate::wal::{Boundary, Lineage, Tli};
use crate::{Error, Lsn, Result};
use catalog::DirectoryId;
use state::DirState;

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
pub struct WalDir {
    shared: Arc<SharedDir>,
    resources: Resources,
    store: Option<Store>,
    is_tentative: bool,
    _lock: DirLock,
}

impl WalDir {
    /// Makes `dir` if need be, and locks it.
    pub fn lock(volume: &Volume, dir: &Path, has_threads: bool) -> Result<Self> {
        let volume = &volume.create_and_hold(dir)?;
        Ok(Self {
            _lock: volume.lock(dir, true)?,
            shared: Arc::new(SharedDir::new(Place::new(volume, dir))),
            resources: Resources { pool: Pool::new(2, HUGE_BUFFERS), has_threads },
            store: None,
            is_tentative: false,
        })
    }

    /// The side that other threads use.
    pub fn shared(&self) -> &Arc<SharedDir> {
        &self.shared
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.shared.place.dir
    }

    pub(crate) fn pool(&self) -> &Arc<Pool> {
        &self.resources.pool
    }

    /// Opens the files afresh, and takes over any that `pg_receivewal` wrote.
    pub fn recover(&mut self) -> Result<()> {
        let shared = Arc::clone(&self.shared);
        let (_tidying, _saving, place) = (shared.tidying(), shared.saving(), &shared.place);
        self.store = None;
        let control = read_control(place)?;
        place.remove_drafts()?;
        takeover::unpack_partials(place)?;
        if let Some(control) = control {
            let store = Store::open(place, &self.resources)?;
            let state = DirState::decode(place, store.shared().saver().annex())?;
            self.install(Cluster::of(&control), store, state);
        }
        let mut catalog = shared.catalog();
        if let (true, Some(Catalog { cluster, mut stretches, lineage, .. })) =
            (takeover::extend(place, &mut catalog)?, catalog)
        {
            let start = stretches.pop().map_or(Lsn::ZERO, |own| own.wal.start);
            let state = self.next_state(stretches, lineage)?;
            self.take_over(cluster, state.control(cluster, start), state)?;
        }
        Ok(())
    }

    fn next_state(&self, mut closed: Vec<Stretch>, lineage: Lineage) -> Result<DirState> {
        let (place, before) = (&self.shared.place, self.shared.state());
        // The control file comes last, so whoever finds it knows that the directory is durable.
        if before.is_none() {
            place.volume.sync_ancestors(&place.dir, SyncSite("receiver.create.name"))?;
        }
        catalog::drop_empty(&mut closed, lineage.timeline);
        let fresh = || DirState::new(DirectoryId(place.volume.nonce()), lineage.clone());
        let before = before.unwrap_or_else(fresh);
        Ok(DirState { closed, lineage, ..before })
    }

    fn install(&mut self, cluster: Cluster, store: Store, state: DirState) {
        self.is_tentative = store.shared().saver().is_tentative();
        self.shared.install(cluster, store.shared(), state);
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
        let shared = Arc::clone(&self.shared);
        let _saving = shared.saving();
        let state = self.next_state(
            shared.catalog().map(|catalog| catalog.stretches).unwrap_or_default(),
            lineage,
        )?;
        let control = state.control(cluster, start);
        self.store = None;
        self.install(
            cluster,
            Store::create(&shared.place, &self.resources, control.tentative())?,
            state,
        );
        Ok(())
    }

    /// Keeps what it has as it is, and goes on from the end of a timeline that it had left.
    pub fn go_back(&mut self, lineage: Lineage) -> Result<()> {
        self.flush()?;
        self.recover()?;
        let shared = Arc::clone(&self.shared);
        let (_tidying, _saving) = (shared.tidying(), shared.saving());
        let files = shared.files()?;
        let (cluster, mut closed) = (files.catalog.cluster, files.catalog.stretches.clone());
        let is_wanted = |held: &Stretch| held.tli() == lineage.timeline && !held.wal.is_empty();
        let Some(at) = closed.iter().rposition(is_wanted) else {
            return Err(Error::Network(format!(
                "the WAL of timeline {} is gone",
                lineage.timeline
            )));
        };
        let Stretch { wal, .. } = closed.remove(at);
        // All of it was durable, so the store must take a flaw in it for damage, not for its end.
        let first = Boundary::first(wal.start);
        let whole = files.scanner(lineage.timeline).parser_at(first, wal.end)?.whole();
        let state = self.next_state(closed, lineage)?;
        let mut control = state.control(cluster, wal.start);
        control.confirmed = if whole.last.is_some() { whole } else { first };
        self.take_over(cluster, control, state)
    }

    /// Makes a store of files that are there already.
    fn take_over(&mut self, cluster: Cluster, control: Control, state: DirState) -> Result<()> {
        self.store = None;
        drop(Store::create(&self.shared.place, &self.resources, control)?);
        self.install(cluster, Store::open(&self.shared.place, &self.resources)?, state);
        Ok(())
    }

    /// Gives new files the cluster's group access, and the directory too if `is_new`.
    pub(crate) fn allow_group(&self, is_allowed: bool, is_new: bool) -> Result<()> {
        let place = &self.shared.place;
        place.has_group_access.store(is_allowed, Relaxed);
        if is_new {
            place.share(&place.dir)?;
        }
        Ok(())
    }

    /// Remembers what to tell those who stream from here.
    pub(crate) fn note_version(&self, version: &str) {
        let _ = self
            .shared
            .with_state(|state| state.server_version = version.chars().take(100).collect());
    }

    /// The timelines that have a history file.
    pub(crate) fn histories(&self) -> Result<Vec<Tli>> {
        Ok(self.shared.place.histories()?)
    }

    /// Stores a timeline's history file.
    pub fn put_history(&self, timeline: Tli, history: &[u8]) -> Result<()> {
        Ok(self.shared.place.put_file(&timeline.history_name(), |write| write(history))?)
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

    /// Goes on after a switch that was cut off in its padding. The server may have removed that segment.
    pub fn skip_padding(&mut self) {
        if let Some(store) = &mut self.store {
            store.skip_padding();
        }
    }

    pub(crate) fn last_commit(&self) -> Lsn {
        self.store.as_ref().map_or(Lsn::ZERO, Store::last_commit)
    }

    /// Buffers the next bytes of the WAL.
    pub fn append(&mut self, wal: &[u8]) -> Result<()> {
        self.store()?;
        self.store.iter_mut().try_for_each(|store| store.append(wal).map(drop))
    }

    pub(crate) fn write_ahead(&self, bytes: u64) -> Result<()> {
        Ok(self.store()?.shared().write_ahead(bytes)?)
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
            self.shared.save()?;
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
        self.shared.save()
    }
}
