//! A transaction that runs beside others: strict two-phase locking over a private write set.
//!
//! It locks each key before it changes it, index entries included, and reads what it replaces only
//! under that lock. So at its commit the record applies as it stands, and no conflict can show.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use fewsync_log::Durability;

use super::gate::Pass;
use super::locker::{Locker, conflict};
use super::reads::{LockingReads, SnapshotReads};
use super::{Isolation, Lock, Mode, Target, Transactions};
use crate::catalog::row_patch::MIN_KEPT_BYTES;
use crate::catalog::{Catalog, Definition, IndexKeys, TableDef, encoding};
use crate::commit::{Counter, FinishedChanges, Op, PendingCommit, RowChange, Savepoint, WriteSet};
use crate::engine::Engine;
use crate::ids::{Seq, TreeId};
use crate::lsm::run::Probe;
use crate::range::KeyRange;
use crate::version::{CommittedReads, Expect, Overlay, PinnedVersion, Version};
use crate::{Error, Result};

pub(super) struct Concurrent {
    pub(super) locker: Arc<Locker>,
    pub(super) changes: WriteSet,
    isolation: Isolation,
    plain_reads: PlainReads,
    /// This transaction's part of `Resources::private_bytes`.
    counted_bytes: usize,
    /// Buffers for a row's old and new index entries.
    entries: [IndexKeys; 2],
    /// `None` once a prepare has taken it over, together with the locks.
    pub(super) pass: Option<Pass>,
}

/// How reads that ask for no lock are served.
enum PlainReads {
    Locking(Lock),
    Snapshot(Arc<PinnedVersion>),
    Newest,
}

/// What locking a name does if its definition is newer than the transaction's snapshot.
#[derive(Clone, Copy)]
pub(super) enum NewName {
    Conflicts,
    IsAccepted,
}

fn target_of(op: Op<'_>) -> Target<'_> {
    match op {
        Op::Put { key, .. }
        | Op::Delete { key }
        | Op::Row { key, .. }
        | Op::Patched { key, .. } => Target::Key(key.into()),
        Op::DeleteRange { start, end } => {
            Target::Range(Cow::Owned(KeyRange { start: start.into(), end: end.map(Vec::from) }))
        }
    }
}

/// These locks are what makes a writer wait for a scan of an index that its row enters or leaves.
fn lock_index_entries(
    locker: &Locker,
    [old_entries, new_entries]: &mut [IndexKeys; 2],
    table: &TableDef,
    RowChange { key, old, new }: RowChange<'_>,
) -> Result<()> {
    old_entries.derive(table, key, old)?;
    new_entries.derive(table, key, new)?;
    for number in 0..table.indexes.len() {
        let (old, new) = (old_entries.get(number), new_entries.get(number));
        for (index, entry) in old.into_iter().chain(new).filter(|_| old != new) {
            locker.lock(index, Target::Key(entry.into()), Lock::exclusive())?;
        }
    }
    Ok(())
}

impl Concurrent {
    pub(super) fn begin(
        shared: &Arc<Transactions>,
        pass: Pass,
        isolation: Isolation,
    ) -> Result<Self> {
        let engine = &shared.engine;
        engine.pipeline.check_writable()?;
        let (plain_reads, snapshot) = match isolation {
            Isolation::Serializable => (PlainReads::Locking(Lock::shared()), None),
            Isolation::ReadCommitted => (PlainReads::Newest, None),
            Isolation::RepeatableRead => (PlainReads::Snapshot(engine.pin_ordered()), None),
            Isolation::Snapshot => {
                let version = &shared.recent.open_snapshot(engine).version;
                (PlainReads::Snapshot(engine.pin(version)), Some(version.seq))
            }
        };
        let catalog = Arc::clone(&engine.pipeline.ordered().version.catalog);
        let version = Version::empty(Seq::PRIVATE, Arc::clone(&catalog));
        let mut txn = Self {
            locker: Locker::new(shared, snapshot),
            changes: WriteSet::new(engine.resources(), version, engine.limits),
            isolation,
            plain_reads,
            counted_bytes: 0,
            entries: Default::default(),
            pass: Some(pass),
        };
        txn.changes.rebase_catalog(catalog)?;
        Ok(txn)
    }

    pub(super) fn renew_snapshot(&mut self) -> Result<()> {
        if self.isolation != Isolation::RepeatableRead {
            return Err(Error::invalid(
                "only a transaction at RepeatableRead can renew its snapshot",
            ));
        }
        let engine = self.engine();
        self.plain_reads = PlainReads::Snapshot(engine.pin_ordered());
        Ok(())
    }

    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.locker.shared.engine
    }

    /// Has serializable reads take exclusive locks, which two transactions cannot both hold and then wait to raise.
    pub(super) fn read_exclusively(&mut self) {
        if let PlainReads::Locking(lock) = &mut self.plain_reads {
            *lock = Lock::exclusive();
        }
    }

    /// Whether the transaction has defined or dropped `name`.
    fn has_altered(&self, name: &str) -> bool {
        let Version { memtable, seq, .. } = &self.changes.version;
        let Some(changes) = memtable.get(&TreeId::CATALOG) else { return false };
        Catalog::definition_key(name)
            .and_then(|key| changes.find(Probe::for_key(&key), *seq))
            .is_ok_and(|own| own.is_some())
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        if self.locker.check_alive().is_err() || self.has_altered(name) {
            return self.changes.version.catalog.contains(name);
        }
        self.engine().pipeline.ordered().version.catalog.contains(name)
    }

    /// Locks the name of a tree or table, and brings the catalog up to date. The shared lock is what
    /// keeps the definition from changing under the transaction.
    pub(super) fn lock_name(&mut self, name: &str, mode: Mode, since: NewName) -> Result<()> {
        // No tree has or can get a name that is not valid, and the caller goes on to say so.
        let Ok(key) = Catalog::definition_key(name) else { return self.locker.check_alive() };
        self.locker.lock(
            TreeId::CATALOG,
            Target::Key(key.into()),
            Lock { mode, ..Lock::shared() },
        )?;
        let newest = Arc::clone(&self.engine().pipeline.ordered().version.catalog);
        // An old snapshot would lack a new table's rows, or a new index's entries.
        if let (PlainReads::Snapshot(snapshot), NewName::Conflicts) = (&self.plain_reads, since)
            && !Arc::ptr_eq(&snapshot.catalog, &newest)
            && !Definition::are_same(snapshot.catalog.get(name), newest.get(name))
        {
            return Err(self.locker.note(conflict(&format!("the definition of {name:?}"))));
        }
        if !self.changes.is_based_on(&newest) {
            self.changes.rebase_catalog(newest)?;
        }
        Ok(())
    }

    pub(super) fn get(&self, tree: TreeId, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.locker.check_alive()?;
        let own = &self.changes.version;
        match &self.plain_reads {
            PlainReads::Locking(lock) => self.get_locked(tree, key, *lock, Expect::Present),
            PlainReads::Newest => {
                self.locker.read_newest(own, |all| all.get(tree, key, Expect::Present))
            }
            PlainReads::Snapshot(pin) => {
                let (resources, committed) = (&**pin.resources, &*pin.version()?);
                Overlay { resources, committed, own: Some(own) }.get(tree, key, Expect::Present)
            }
        }
    }

    pub(super) fn get_locked(
        &self,
        tree: TreeId,
        key: &[u8],
        lock: Lock,
        expect: Expect,
    ) -> Result<Option<Vec<u8>>> {
        self.locker.lock(tree, Target::Key(key.into()), lock)?;
        self.locker.read_newest(&self.changes.version, |newest| newest.get(tree, key, expect))
    }

    /// The newest value, for a key that some other lock of this transaction keeps from changing.
    pub(super) fn get_covered(&self, tree: TreeId, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.locker.read_newest(&self.changes.version, |all| all.get(tree, key, Expect::Absent))
    }

    /// Under repeatable read, a patch to the newest row would be laid over the snapshot's.
    pub(super) fn may_patch_rows(&self) -> bool {
        self.isolation != Isolation::RepeatableRead
    }

    /// Locks `range`, which is the keys with the probe's prefix, and says whether there may be any.
    pub(super) fn claim_prefix(
        &self,
        tree: TreeId,
        range: &KeyRange,
        probe: Probe<'_>,
    ) -> Result<bool> {
        self.locker.lock(tree, Target::Range(Cow::Borrowed(range)), Lock::exclusive())?;
        self.locker.read_newest(&self.changes.version, |all| all.may_have_prefix(tree, probe))
    }

    pub(super) fn view(
        &mut self,
        asked: Option<(Lock, Option<Arc<TableDef>>)>,
    ) -> Arc<PinnedVersion> {
        let locking = |lock, table| -> Box<dyn CommittedReads> {
            Box::new(LockingReads { locker: Arc::clone(&self.locker), lock, table })
        };
        let committed = match (asked, &self.plain_reads) {
            (Some((lock, table)), _) => locking(lock, table),
            (None, PlainReads::Locking(lock)) => locking(*lock, None),
            // Its first lock reports what is wrong.
            _ if self.locker.check_alive().is_err() => locking(Lock::shared(), None),
            (None, PlainReads::Snapshot(pin)) => Box::new(SnapshotReads(Arc::clone(pin))),
            (None, PlainReads::Newest) => return self.view_of_newest(),
        };
        self.view_over(committed)
    }

    /// A view of the commits so far, which takes no locks.
    pub(super) fn view_of_newest(&mut self) -> Arc<PinnedVersion> {
        let newest = self.engine().pin_ordered();
        self.view_over(Box::new(SnapshotReads(newest)))
    }

    fn view_over(&mut self, committed: Box<dyn CommittedReads>) -> Arc<PinnedVersion> {
        let pin = PinnedVersion::over(
            &self.changes.resources,
            self.changes.version.clone(),
            Some(committed),
        );
        self.changes.lend(pin)
    }

    /// Takes every lock first, so that it makes all of the changes or none.
    pub(super) fn change_all(&mut self, ops: &[(TreeId, Op<'_>)]) -> Result<()> {
        let mut repairs = Vec::new();
        for &(tree, op) in ops {
            op.check_sizes()?;
            // A row's lock covers its patch.
            self.locker.lock(tree.owner(), target_of(op), Lock::exclusive())?;
            if let Some(change) = op.row() {
                let table = self.changes.version.catalog.table_by_id(tree)?;
                lock_index_entries(&self.locker, &mut self.entries, table, change)?;
                self.find_stale_entries(table, change, &mut repairs)?;
            }
        }
        if self.changes.is_due_to_spill_among_others() {
            self.spill()?;
        }
        let changed = if repairs.is_empty() {
            self.changes.change_all(ops)
        } else {
            let repairs = repairs.iter().map(|(index, key, exists)| {
                (*index, if *exists { Op::Put { key, value: &[] } } else { Op::Delete { key } })
            });
            // The repairs must come first, and must not stay if the row is refused.
            let savepoint = self.changes.savepoint();
            let all = Vec::from_iter(repairs.chain(ops.iter().copied()));
            self.changes
                .change_all(&all)
                .or_else(|error| self.rollback_to(&savepoint).and(Err(error)))
        };
        self.count_as_private(self.changes.memtable_bytes());
        changed
    }

    /// Under repeatable read, a row that is written shows as it is now, but its index entries would
    /// show as they were in the snapshot. This lists those that differ, and whether each exists now.
    /// It also lists the patch that the snapshot may have, which would not fit the new row.
    fn find_stale_entries(
        &self,
        table: &TableDef,
        RowChange { key, old: current, new }: RowChange<'_>,
        stale: &mut Vec<(TreeId, Vec<u8>, bool)>,
    ) -> Result<()> {
        if self.isolation != Isolation::RepeatableRead {
            return Ok(());
        }
        if new.is_some_and(|new| new.len() >= MIN_KEPT_BYTES) {
            stale.push((table.id.patches(), key.to_vec(), false));
        }
        if table.indexes.is_empty() {
            return Ok(());
        }
        let (mut seen_entries, mut entries) = (IndexKeys::default(), IndexKeys::default());
        seen_entries.derive(table, key, self.get(table.id, key)?.as_deref())?;
        entries.derive(table, key, current)?;
        for number in 0..table.indexes.len() {
            let (seen, now) = (seen_entries.get(number), entries.get(number));
            if seen != now {
                stale.extend(seen.map(|(index, entry)| (index, entry.to_vec(), false)));
                stale.extend(now.map(|(index, entry)| (index, entry.to_vec(), true)));
            }
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        let spilled = self.locker.shared.engine.pipeline.spill(&mut self.changes);
        self.count_as_private(self.changes.memtable_bytes());
        spilled
    }

    fn count_as_private(&mut self, bytes: usize) {
        let growth = bytes.wrapping_sub(std::mem::replace(&mut self.counted_bytes, bytes));
        self.changes.resources.private_bytes.fetch_add(growth, Relaxed);
    }

    /// Locks `given` or a new automatic key. Gives the key and whether no row has it, unless none is left.
    pub(super) fn claim_key(
        &mut self,
        table: TreeId,
        given: Option<i64>,
    ) -> Result<Option<(i64, bool)>> {
        self.locker.check_alive()?;
        let (stored, numbers) = (self.stored_counter(table)?, &self.locker.shared.numbers);
        while let Some(claim) = numbers.claim(table, stored, given) {
            let mut key = Vec::new();
            encoding::put_integer(&mut key, claim.key);
            self.locker.lock(table, Target::Key(key[..].into()), Lock::exclusive())?;
            let is_fresh = numbers.is_fresh(&claim);
            if is_fresh || given.is_some() {
                return Ok(Some((claim.key, is_fresh)));
            }
            if self.get_locked(table, &key, Lock::exclusive(), Expect::Absent)?.is_none() {
                return Ok(Some((claim.key, true)));
            }
        }
        Ok(None)
    }

    pub(super) fn stored_counter(&mut self, table: TreeId) -> Result<Option<i64>> {
        if let Some(counter) = self.changes.counters.get(&table) {
            return Ok(counter.next);
        }
        let key = Catalog::counter_key(table);
        let get = |newest: Overlay<'_>| newest.get(TreeId::CATALOG, &key, Expect::Present);
        let next = Catalog::decode_counter(
            self.locker.read_newest(&self.changes.version, get)?.as_deref(),
        );
        self.changes.counters.insert(table, Counter { next, changed: false });
        Ok(next)
    }

    pub(super) fn rollback_to(&mut self, savepoint: &Savepoint) -> Result<()> {
        let ordered = self.engine().pipeline.ordered();
        let undone = self.changes.rollback_to(savepoint, &ordered.version);
        self.count_as_private(self.changes.memtable_bytes());
        undone
    }

    /// Takes the changes for a commit or a prepare. One that has spilled, or whose record is longer
    /// than `most_bytes`, spills the rest.
    pub(super) fn finish(&mut self, most_bytes: u64) -> Result<FinishedChanges> {
        if self.changes.staged().is_some() || self.changes.logged_bytes() > most_bytes {
            self.spill()?;
        }
        Ok(self.changes.finish())
    }

    /// Gives the changes their place in the log. The locks go when this returns, before the sync:
    /// whoever reads the changes then commits later in the log, and so waits for the same sync or a later one.
    pub(super) fn order(mut self, level: Durability) -> Result<PendingCommit> {
        self.locker.seal()?;
        if self.changes.logged_bytes() == 0 {
            return Ok(self.engine().pipeline.empty_commit(level));
        }
        let finished = self.finish(u64::MAX)?;
        let mut guard = self.engine().pipeline.begin()?;
        guard.check_room(finished.record.len())?;
        guard.take_in(&finished)?;
        for (table, counter) in self.changes.counters.iter().filter(|(_, own)| own.changed) {
            guard.raise_counter(*table, counter.next)?;
        }
        let pending = guard.order(level)?;
        self.changes.disown_stage();
        if finished.staged.is_some() {
            // Its keys are on disk, and would be summed up as ranges in any case.
            self.locker.shared.tell_snapshots_of_locks(self.locker.id, pending.seq);
        } else {
            self.tell_open_snapshots(pending.seq);
        }
        Ok(pending)
    }

    fn tell_open_snapshots(&self, seq: Seq) {
        let (recent, own) = (&self.locker.shared.recent, &self.changes.version);
        if !recent.wants(seq) {
            return;
        }
        // Definitions are compared when their names are locked.
        for (&tree, changes) in own.memtable.iter().filter(|(tree, _)| **tree != TreeId::CATALOG) {
            let tree = tree.owner();
            let told = changes.to_layers(self.engine().store(), own.seq).and_then(|layers| {
                let mut tell = |op: Op<'_>| {
                    recent.add(tree, target_of(op), seq);
                    Ok(())
                };
                layers.iter().try_for_each(|layer| Op::each_in(layer, &mut tell))
            });
            // The commit stands, so the most that can be done is to call the whole tree changed.
            if self.engine().report(told).is_none() {
                recent.add(tree, Target::Range(Cow::Owned(KeyRange::default())), seq);
            }
        }
    }
}

impl Drop for Concurrent {
    fn drop(&mut self) {
        self.changes.end_reads();
        self.count_as_private(0);
        if let Some(staged) = self.changes.staged() {
            self.engine().pipeline.discard_stage(staged.id);
        }
        if self.pass.is_some() {
            self.locker.release_all();
        }
        if let (Isolation::Snapshot, PlainReads::Snapshot(pin)) =
            (self.isolation, &self.plain_reads)
        {
            self.locker.shared.recent.close_snapshot(pin.seq);
        }
    }
}
