use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use fewsync_disk::PerProcess;
use fewsync_log::Position;

use super::{Batch, BatchCursor, CommittedReads, Expect, Overlay, Request, Resources, Version};
use crate::catalog::Catalog;
use crate::ids::{Seq, TreeId};
use crate::lsm::leaves::LeafWriter;
use crate::lsm::memtable::{Memtable, Merge};
use crate::lsm::run::{Found, Run};
use crate::range::KeyRange;
use crate::striped::ReadCell;
use crate::{Error, ErrorKind, Result};

/// A version that snapshots and cursors hold on to. They look through it only during a call, so it
/// can be swapped for an equal one that holds less memory.
pub(crate) struct PinnedVersion {
    pub(crate) resources: PerProcess<Arc<Resources>>,
    pub(crate) seq: Seq,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) log_end: Position,
    version: PerProcess<ReadCell<Version>>,
    /// Set once the transaction that it belongs to was rolled back, and before its changes go.
    has_ended: AtomicBool,
    /// If there is one, `version` has only a transaction's own changes, and this has the commits.
    committed: Option<PerProcess<Box<dyn CommittedReads>>>,
}

impl PinnedVersion {
    pub(crate) fn new(resources: &Arc<Resources>, version: Version) -> Arc<Self> {
        Self::over(resources, version, None)
    }

    pub(crate) fn over(
        resources: &Arc<Resources>,
        version: Version,
        committed: Option<Box<dyn CommittedReads>>,
    ) -> Arc<Self> {
        let process = resources.store.process;
        Arc::new(Self {
            resources: PerProcess::owned_by(process, Arc::clone(resources)),
            seq: version.seq,
            log_end: version.log_end,
            catalog: Arc::clone(&version.catalog),
            version: PerProcess::owned_by(process, ReadCell::new(version)),
            has_ended: false.into(),
            committed: committed.map(|committed| PerProcess::owned_by(process, committed)),
        })
    }

    /// One whose every read fails: for a forked child, or a transaction that has ended.
    pub(crate) fn ended(resources: &Arc<Resources>) -> Arc<Self> {
        let pin = Self::new(resources, Version::empty(Seq::default(), Arc::default()));
        pin.end();
        pin
    }

    pub(crate) fn version(&self) -> Result<Arc<Version>> {
        self.check_usable()?;
        let version = self.version.get();
        self.check_usable().map(|()| version)
    }

    #[inline]
    fn check_usable(&self) -> Result<()> {
        self.resources.store.check_process()?;
        if self.is_valid() {
            return Ok(());
        }
        let message = "the transaction that this cursor reads was rolled back, or has ended";
        Err(Error::new(ErrorKind::Closed, message))
    }

    /// Makes every read fail from now on, and lets go of the data.
    pub(crate) fn end(&self) {
        self.has_ended.store(true, SeqCst);
        drop(self.version.replace(Version::empty(self.seq, Arc::clone(&self.catalog))));
    }

    /// If it shows just what a checkpoint has written, has it read that in place of its memtable.
    /// `written` is the version that the freeze made, with the next sequence number.
    pub(crate) fn catch_up_with(&self, written: &Version) {
        if self.seq.0 + 1 == written.seq.0 && self.committed.is_none() {
            let same = Version { seq: self.seq, log_end: self.log_end, ..written.clone() };
            drop(self.version.replace(same));
        }
    }

    /// Frees its memory by copying its memtable to the data file. A layer is copied once, however
    /// many versions share it.
    pub(crate) fn move_to_file(&self, writer: &mut LeafWriter) -> Result<()> {
        let (version, store) = (self.version()?, &self.resources.store);
        let mut write = |run: &Arc<Run>| {
            writer.write_delta(
                &mut Merge::of_runs(std::slice::from_ref(run))?,
                run.seq,
                &mut |_| {},
            )
        };
        let mut memtable = Memtable::default();
        for (tree, changes) in version.memtable.iter() {
            let copy = store
                .reserve
                .withheld_from(|| changes.copy_to_file(store, version.seq, &mut write));
            memtable.insert_mut(*tree, copy?);
        }
        let moved = Version { memtable: Arc::new(memtable), ..Version::clone(&version) };
        drop(self.version.replace(moved));
        Ok(())
    }

    /// The catalog as its tree holds it.
    pub(crate) fn load_catalog(self: Arc<Self>) -> Result<Arc<Catalog>> {
        let mut catalog = Arc::default();
        let definitions = BatchCursor::new(self, TreeId::CATALOG, Catalog::definition_keys(), None);
        definitions.for_each(|key, value| Catalog::apply(&mut catalog, key, Some(value)))?;
        Ok(catalog)
    }

    pub(crate) fn disk_bytes(&self, tree: TreeId) -> u64 {
        let bytes =
            |version: Arc<Version>| Some(version.base.get().directory.get(&tree)?.disk_bytes());
        let committed =
            |own| self.committed.as_ref().map_or(Ok(own), |committed| committed.version());
        self.version().and_then(committed).ok().and_then(bytes).unwrap_or(0)
    }

    /// See [`Overlay::estimate_count`]. It takes no locks on keys.
    pub(crate) fn estimate_count(&self, tree: TreeId, range: &KeyRange) -> Result<u64> {
        self.read(|version| {
            let below = self.committed.as_ref().map(|committed| committed.version()).transpose()?;
            let (committed, own) =
                below.as_deref().map_or((version, None), |it| (it, Some(version)));
            Ok(Overlay { resources: &self.resources, committed, own }.estimate_count(tree, range))
        })
    }

    pub(crate) fn get(&self, tree: TreeId, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.find(tree, key)?.map(Found::into_vec).transpose()
    }

    #[inline]
    pub(crate) fn find(&self, tree: TreeId, key: &[u8]) -> Result<Option<Found>> {
        self.read(|version| match &self.committed {
            None => Overlay::of(&self.resources, version).find(tree, key, Expect::Present),
            Some(committed) => Ok(committed.find_many(version, tree, &[key])?.pop().flatten()),
        })
    }

    pub(crate) fn find_many(
        &self,
        tree: TreeId,
        keys: &[impl AsRef<[u8]>],
    ) -> Result<Vec<Option<Found>>> {
        self.read(|version| match &self.committed {
            None => Overlay::of(&self.resources, version).find_many(tree, keys),
            Some(committed) => {
                committed.find_many(version, tree, &Vec::from_iter(keys.iter().map(AsRef::as_ref)))
            }
        })
    }

    /// Adds what `request` asks for to `batch`, and says whether more may follow.
    pub(super) fn fill(&self, request: Request<'_>, batch: &mut Batch) -> Result<bool> {
        self.read(|version| match &self.committed {
            None => Overlay::of(&self.resources, version).fill(request, batch, &|| self.is_valid()),
            Some(committed) => committed.fill(version, request, batch),
        })
    }

    /// Whether a scan locks what it reads, and so should read little ahead.
    pub(crate) fn locks_reads(&self) -> bool {
        self.committed.as_ref().is_some_and(|committed| committed.locks_reads())
    }

    #[inline]
    fn is_valid(&self) -> bool {
        !self.has_ended.load(SeqCst)
    }

    /// Runs a read, and discards its result if a rollback on another thread overtook it.
    #[inline]
    fn read<T>(&self, read: impl FnOnce(&Version) -> Result<T>) -> Result<T> {
        self.check_usable()?;
        let result = read(&self.version.read());
        self.check_usable().and(result)
    }
}

/// Adds to a list, which is cleared of dead pins whenever it would have to grow.
pub(crate) fn remember_pin(pins: &mut Vec<Weak<PinnedVersion>>, pin: Weak<PinnedVersion>) {
    if pins.len() == pins.capacity() {
        pins.retain(|pin| pin.strong_count() > 0);
        pins.reserve(pins.len());
    }
    pins.push(pin);
}
