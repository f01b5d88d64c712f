//! Reads one consistent state of the database.

mod batch;
mod get;
mod overlay;
mod scan;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use fewsync_disk::PerProcess;
use fewsync_disk::sync::RwLock;
use fewsync_log::Position;

pub(crate) use batch::{Batch, BatchCursor};
pub(crate) use get::Expect;
pub(crate) use overlay::{Beneath, Overlay, Request};

use crate::dead_spans::DeadSpans;
use crate::ids::{Seq, TreeId};
use crate::leaves::{DEVICE_READ_HEAT, Directory, Leaf};
use crate::memtable::{Chores, Memtable, TreeChanges};
use crate::schema::Catalog;
use crate::signal::Signal;
use crate::store::Store;
use crate::{Error, ErrorKind, Result};

/// What all readers of a database share.
pub(crate) struct Readers {
    pub(crate) store: Arc<Store>,
    pub(crate) dead_spans: DeadSpans,
    pub(crate) sealings: Chores,
    pub(crate) merges: Chores,
    /// Wakes the background thread.
    pub(crate) signal: Signal,
    /// Readers have lost enough time on some leaf to pay for merging it.
    pub(crate) has_hot_leaf: AtomicBool,
    /// The time that scans have lost to the active memtable's layers, in rough nanoseconds.
    pub(crate) memtable_heat: AtomicU64,
    /// The memtables of concurrent transactions. They draw on the pool, but no spill frees them.
    pub(crate) private_bytes: AtomicUsize,
}

impl Readers {
    pub(crate) fn new(store: Arc<Store>) -> Arc<Self> {
        Arc::new(Self {
            dead_spans: DeadSpans::new(store.budget.dead_span_bytes()),
            store,
            sealings: Chores::default(),
            merges: Chores::default(),
            signal: Signal::default(),
            has_hot_leaf: false.into(),
            memtable_heat: 0.into(),
            private_bytes: 0.into(),
        })
    }

    /// The heat at which a checkpoint is worth its cost to the readers. That includes reading what
    /// is cached again, since the deltas that it leaves will get their leaves merged.
    pub(crate) fn memtable_heat_limit(&self) -> u64 {
        let cached_pages = self.store.cache.bytes() / fewsync_disk::PAGE_BYTES as u64;
        20_000_000 + 30 * self.store.pool.memtable_bytes() as u64 + cached_pages * DEVICE_READ_HEAT
    }

    /// Charges a leaf for work that one run in its place would have spared a reader.
    fn charge_leaf(&self, leaf: &Leaf, nanoseconds: u64) {
        if nanoseconds > 0 && leaf.add_heat(nanoseconds) {
            self.has_hot_leaf.store(true, Ordering::Relaxed);
            self.signal.raise();
        }
    }

    fn charge_memtable(&self, nanoseconds: u64) {
        // The limit moves, so the thread is asked to look at it now and then.
        const LOOK_EVERY: u64 = 1 << 24;
        if nanoseconds > 0
            && self.memtable_heat.fetch_add(nanoseconds, Ordering::Relaxed) % LOOK_EVERY
                + nanoseconds
                >= LOOK_EVERY
        {
            self.signal.raise();
        }
    }
}

/// The database as it stood when a memtable was begun. Its content never changes. Its form does:
/// a checkpoint moves the frozen memtable into the leaves, tree by tree.
#[derive(Clone, Default)]
pub(crate) struct Base {
    pub(crate) frozen: Memtable,
    pub(crate) directory: Directory,
}

/// The current form of one [`Base`].
pub(crate) struct BaseCell(RwLock<Arc<Base>>);

impl BaseCell {
    pub(crate) fn new(base: Base) -> Arc<Self> {
        Arc::new(Self(RwLock::new(Arc::new(base))))
    }

    pub(crate) fn get(&self) -> Arc<Base> {
        Arc::clone(&self.0.read())
    }

    /// Gives the old form, so that the caller can drop it outside any lock.
    #[must_use]
    pub(crate) fn replace(&self, base: Base) -> Arc<Base> {
        std::mem::replace(&mut self.0.write(), Arc::new(base))
    }
}

/// One state of the database: the changes up to `seq`, over a base.
#[derive(Clone)]
pub(crate) struct View {
    pub(crate) memtable: Arc<Memtable>,
    pub(crate) seq: Seq,
    pub(crate) base: Arc<BaseCell>,
    pub(crate) catalog: Arc<Catalog>,
    /// The end of the last commit in it.
    pub(crate) log_end: Position,
}

impl View {
    /// One with no data, at `seq`.
    pub(crate) fn empty(seq: Seq, catalog: Arc<Catalog>) -> Self {
        let base = BaseCell::new(Base::default());
        Self { memtable: Arc::default(), seq, base, catalog, log_end: Position::START }
    }

    /// Newest first.
    pub(crate) fn changes<'a>(
        &'a self,
        base: &'a Base,
        tree: TreeId,
    ) -> impl Iterator<Item = &'a TreeChanges> {
        [&*self.memtable, &base.frozen].into_iter().filter_map(move |memtable| memtable.get(&tree))
    }
}

/// A view that snapshots and cursors hold on to. They look through it only during a call, so it
/// can be swapped for an equal one that holds less memory.
pub(crate) struct Pin {
    pub(crate) readers: PerProcess<Arc<Readers>>,
    pub(crate) seq: Seq,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) log_end: Position,
    /// `None` once the transaction that it belongs to was rolled back.
    view: PerProcess<RwLock<Option<Arc<View>>>>,
    /// If there is one, `view` has only a transaction's own changes, and this has the commits.
    beneath: Option<PerProcess<Box<dyn Beneath>>>,
}

impl Pin {
    pub(crate) fn new(readers: &Arc<Readers>, view: View) -> Arc<Self> {
        Self::over(readers, view, None)
    }

    pub(crate) fn over(
        readers: &Arc<Readers>,
        view: View,
        beneath: Option<Box<dyn Beneath>>,
    ) -> Arc<Self> {
        let process = readers.store.process;
        Arc::new(Self {
            readers: PerProcess::owned_by(process, Arc::clone(readers)),
            seq: view.seq,
            log_end: view.log_end,
            catalog: Arc::clone(&view.catalog),
            view: PerProcess::owned_by(process, RwLock::new(Some(Arc::new(view)))),
            beneath: beneath.map(|beneath| PerProcess::owned_by(process, beneath)),
        })
    }

    /// For a forked child, which cannot look at the parent's state. Every read of it fails.
    pub(crate) fn empty(readers: &Arc<Readers>) -> Arc<Self> {
        Self::new(readers, View::empty(Seq::default(), Arc::default()))
    }

    pub(crate) fn view(&self) -> Result<Arc<View>> {
        self.readers.store.check_process()?;
        self.view.read().clone().ok_or_else(|| {
            Error::new(
                ErrorKind::Closed,
                "the transaction that this cursor reads was rolled back, or has ended",
            )
        })
    }

    pub(crate) fn replace(&self, view: Option<View>) {
        let _old = std::mem::replace(&mut *self.view.write(), view.map(Arc::new));
    }

    /// The catalog as its tree holds it.
    pub(crate) fn load_catalog(self: Arc<Self>) -> Result<Arc<Catalog>> {
        let mut catalog = Arc::default();
        let definitions = BatchCursor::new(self, TreeId::CATALOG, Catalog::definition_keys(), None);
        definitions.for_each(|key, value| Catalog::apply(&mut catalog, key, Some(value)))?;
        Ok(catalog)
    }

    pub(crate) fn disk_bytes(&self, tree: TreeId) -> u64 {
        let bytes = |view: Arc<View>| Some(view.base.get().directory.get(&tree)?.disk_bytes());
        let committed = |own| self.beneath.as_ref().map_or(Ok(own), |beneath| beneath.view());
        self.view().and_then(committed).ok().and_then(bytes).unwrap_or(0)
    }

    pub(crate) fn get(&self, tree: TreeId, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.read(|view| match &self.beneath {
            None => view.get(&self.readers, tree, key, Expect::Present),
            Some(beneath) => Ok(beneath.get_many(view, tree, &[key])?.pop().flatten()),
        })
    }

    pub(crate) fn get_many(
        &self,
        tree: TreeId,
        keys: &[impl AsRef<[u8]>],
    ) -> Result<Vec<Option<Vec<u8>>>> {
        self.read(|view| match &self.beneath {
            None => Overlay::of(&self.readers, view).get_many(tree, keys),
            Some(beneath) => {
                beneath.get_many(view, tree, &Vec::from_iter(keys.iter().map(AsRef::as_ref)))
            }
        })
    }

    /// Adds what `request` asks for to `batch`, and says whether more may follow.
    fn fill(&self, request: Request<'_>, batch: &mut Batch) -> Result<bool> {
        self.read(|view| match &self.beneath {
            None => Overlay::of(&self.readers, view).fill(request, batch, &|| self.is_valid()),
            Some(beneath) => beneath.fill(view, request, batch),
        })
    }

    /// Whether a scan locks what it reads, and so should read little ahead.
    pub(crate) fn locks_reads(&self) -> bool {
        self.beneath.as_ref().is_some_and(|beneath| beneath.locks_reads())
    }

    fn is_valid(&self) -> bool {
        self.view.read().is_some()
    }

    /// Runs a read, and discards its result if a rollback on another thread overtook it.
    fn read<T>(&self, read: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        let result = read(&*self.view()?);
        if self.is_valid() { result } else { self.view().and(result) }
    }
}
