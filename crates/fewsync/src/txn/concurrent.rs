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
use crate::Result;
use crate::engine::{Counter, Engine, Mark, Op, PendingCommit, WriteSet};
use crate::ids::{Seq, TreeId};
use crate::range::KeyRange;
use crate::read::{Beneath, Expect, Overlay, Pin, View};
use crate::schema::{Catalog, Definition, IndexKeys, TableDef, encoding};

pub(super) struct Concurrent {
    pub(super) locker: Arc<Locker>,
    /// Its catalog is `base_catalog` with the transaction's own definitions.
    pub(super) changes: WriteSet,
    /// `None` if the catalog must be built again.
    base_catalog: Option<Arc<Catalog>>,
    plain_reads: PlainReads,
    /// Its part of `Readers::private_bytes`.
    counted_bytes: usize,
    _pass: Pass,
}

/// How reads that ask for no lock are served.
enum PlainReads {
    Locking(Lock),
    Snapshot(Arc<Pin>),
    Newest,
}

/// A snapshot whose memory the engine may spill.
fn pin_of(engine: &Engine, view: &View) -> Arc<Pin> {
    let pin = Pin::new(&engine.readers, view.clone());
    engine.watch(Arc::downgrade(&pin));
    pin
}

fn target_of(op: Op<'_>) -> Target<'_> {
    match op {
        Op::Put { key, .. } | Op::Delete { key } | Op::Row { key, .. } => Target::Key(key.into()),
        Op::DeleteRange { start, end } => {
            Target::Range(Cow::Owned(KeyRange { start: start.into(), end: end.map(Vec::from) }))
        }
    }
}

impl Concurrent {
    pub(super) fn begin(
        shared: &Arc<Transactions>,
        pass: Pass,
        isolation: Isolation,
    ) -> Result<Self> {
        let engine = &shared.engine;
        engine.check_writable()?;
        let (plain_reads, snapshot) = match isolation {
            Isolation::Serializable => (PlainReads::Locking(Lock::shared()), None),
            Isolation::ReadCommitted => (PlainReads::Newest, None),
            Isolation::Snapshot => {
                let view = &shared.recent.open_snapshot(engine).view;
                (PlainReads::Snapshot(pin_of(engine, view)), Some(view.seq))
            }
        };
        let catalog = Arc::clone(&engine.ordered().view.catalog);
        let view = View::empty(Seq::PRIVATE, Arc::clone(&catalog));
        Ok(Self {
            locker: Locker::new(shared, snapshot),
            changes: WriteSet::new(&engine.readers, view, shared.transaction_bytes),
            base_catalog: Some(catalog),
            plain_reads,
            counted_bytes: 0,
            _pass: pass,
        })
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

    /// What the transaction itself has made of a key of the catalog, if anything.
    fn own_definition(&self, key: &[u8]) -> Result<Option<Option<Vec<u8>>>> {
        let View { memtable, seq, .. } = &self.changes.view;
        let Some(changes) = memtable.get(&TreeId::CATALOG) else { return Ok(None) };
        changes.get(crate::key::KeyRef::new(key), *seq)
    }

    /// Whether the transaction has defined or dropped `name`.
    fn has_altered(&self, name: &str) -> bool {
        Catalog::definition_key(name)
            .and_then(|key| self.own_definition(&key))
            .is_ok_and(|own| own.is_some())
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        if self.locker.check_alive().is_err() || self.has_altered(name) {
            return self.changes.view.catalog.contains(name);
        }
        self.engine().ordered().view.catalog.contains(name)
    }

    /// Locks the name of a tree or table, and brings the catalog up to date. The shared lock is what
    /// keeps the definition from changing under the transaction.
    pub(super) fn lock_name(&mut self, name: &str, mode: Mode) -> Result<()> {
        // No tree has or can get a name that is not valid, and the caller goes on to say so.
        let Ok(key) = Catalog::definition_key(name) else { return self.locker.check_alive() };
        self.locker.lock(
            TreeId::CATALOG,
            Target::Key(key.into()),
            Lock { mode, ..Lock::shared() },
        )?;
        let newest = Arc::clone(&self.engine().ordered().view.catalog);
        // An old snapshot would lack a new table's rows, or a new index's entries.
        if let PlainReads::Snapshot(snapshot) = &self.plain_reads
            && !Arc::ptr_eq(&snapshot.catalog, &newest)
            && snapshot.catalog.get(name).map(Definition::encode)
                != newest.get(name).map(Definition::encode)
        {
            return Err(self.locker.note(conflict(&format!("the definition of {name:?}"))));
        }
        if !self.base_catalog.as_ref().is_some_and(|base| Arc::ptr_eq(base, &newest)) {
            self.rebase_catalog(newest)?;
        }
        Ok(())
    }

    fn rebase_catalog(&mut self, base: Arc<Catalog>) -> Result<()> {
        let mut catalog = Arc::clone(&base);
        if self.changes.view.memtable.contains_key(&TreeId::CATALOG) {
            for op in Op::all_in(&self.changes.record) {
                match op? {
                    (TreeId::CATALOG, Op::Put { key, value }) => {
                        Catalog::apply(&mut catalog, key, Some(value))?
                    }
                    (TreeId::CATALOG, Op::Delete { key }) => {
                        Catalog::apply(&mut catalog, key, None)?
                    }
                    _ => {}
                }
            }
        }
        (self.changes.view.catalog, self.base_catalog) = (catalog, Some(base));
        Ok(())
    }

    pub(super) fn get(&self, tree: TreeId, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.locker.check_alive()?;
        let own = &self.changes.view;
        match &self.plain_reads {
            PlainReads::Locking(lock) => self.get_locked(tree, key, *lock, Expect::Present),
            PlainReads::Newest => {
                self.locker.read_newest(own, |all| all.get(tree, key, Expect::Present))
            }
            PlainReads::Snapshot(pin) => {
                let (readers, committed) = (&**pin.readers, &*pin.view()?);
                Overlay { readers, committed, own: Some(own) }.get(tree, key, Expect::Present)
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
        self.locker.read_newest(&self.changes.view, |newest| newest.get(tree, key, expect))
    }

    pub(super) fn view(&mut self, asked: Option<(Lock, Option<Arc<TableDef>>)>) -> Arc<Pin> {
        let locking = |lock, table| -> Box<dyn Beneath> {
            Box::new(LockingReads { locker: Arc::clone(&self.locker), lock, table })
        };
        let beneath = match (asked, &self.plain_reads) {
            (Some((lock, table)), _) => locking(lock, table),
            (None, PlainReads::Locking(lock)) => locking(*lock, None),
            // Its first lock reports what is wrong.
            _ if self.locker.check_alive().is_err() => locking(Lock::shared(), None),
            (None, PlainReads::Snapshot(pin)) => Box::new(SnapshotReads(Arc::clone(pin))),
            (None, PlainReads::Newest) => {
                Box::new(SnapshotReads(pin_of(self.engine(), &self.engine().ordered().view)))
            }
        };
        let pin = Pin::over(&self.changes.readers, self.changes.view.clone(), Some(beneath));
        self.changes.lend(pin)
    }

    /// Takes every lock first, so that it makes all of the changes or none.
    pub(super) fn change_all(&mut self, ops: &[(TreeId, Op<'_>)]) -> Result<()> {
        for &(tree, op) in ops {
            op.check_sizes()?;
            self.locker.lock(tree, target_of(op), Lock::exclusive())?;
            if let Op::Row { key, old, new } = op {
                self.lock_index_entries(
                    self.changes.view.catalog.table_by_id(tree)?,
                    key,
                    old,
                    new,
                )?;
            }
        }
        let changed = self.changes.change_all(ops);
        self.count_as_private(self.changes.bytes);
        changed
    }

    fn count_as_private(&mut self, bytes: usize) {
        let growth = bytes.wrapping_sub(std::mem::replace(&mut self.counted_bytes, bytes));
        self.changes.readers.private_bytes.fetch_add(growth, Relaxed);
    }

    /// These locks are what makes a writer wait for a scan of an index that its row enters or leaves.
    fn lock_index_entries(
        &self,
        table: &TableDef,
        key: &[u8],
        old: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<()> {
        let (mut old_entries, mut new_entries) = (IndexKeys::default(), IndexKeys::default());
        old_entries.derive(table, key, old)?;
        new_entries.derive(table, key, new)?;
        for number in 0..table.indexes.len() {
            let (old, new) = (old_entries.get(number), new_entries.get(number));
            for (index, entry) in old.into_iter().chain(new).filter(|_| old != new) {
                self.locker.lock(index, Target::Key(entry.into()), Lock::exclusive())?;
            }
        }
        Ok(())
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

    fn stored_counter(&mut self, table: TreeId) -> Result<Option<i64>> {
        if let Some(counter) = self.changes.counters.get(&table) {
            return Ok(counter.next);
        }
        let key = Catalog::counter_key(table);
        let get = |newest: Overlay<'_>| newest.get(TreeId::CATALOG, &key, Expect::Present);
        let next =
            Catalog::decode_counter(self.locker.read_newest(&self.changes.view, get)?.as_deref());
        self.changes.counters.insert(table, Counter { next, changed: false });
        Ok(next)
    }

    pub(super) fn roll_back_to(&mut self, mark: &Mark) {
        let catalog = Arc::clone(&self.changes.view.catalog);
        self.changes.roll_back_to(mark);
        self.count_as_private(self.changes.bytes);
        if !Arc::ptr_eq(&catalog, &self.changes.view.catalog) {
            self.base_catalog = None;
        }
    }

    /// Gives the changes their place in the log. The locks go when this returns, before the sync:
    /// whoever reads the changes then commits later in the log, and so waits for the same sync or a later one.
    pub(super) fn order(self, level: Durability) -> Result<PendingCommit> {
        self.locker.seal()?;
        if self.changes.record.is_empty() {
            return Ok(self.engine().empty_commit(level));
        }
        let mut turn = self.engine().begin()?;
        turn.check_room(self.changes.record.len())?;
        for op in Op::all_in(&self.changes.record) {
            let (tree, op) = op?;
            turn.change_uncapped(tree, op)?;
        }
        for (table, counter) in self.changes.counters.iter().filter(|(_, own)| own.changed) {
            turn.raise_counter(*table, counter.next)?;
        }
        let pending = turn.order(level)?;
        self.tell_open_snapshots(pending.seq);
        Ok(pending)
    }

    fn tell_open_snapshots(&self, seq: Seq) {
        let (recent, own) = (&self.locker.shared.recent, &self.changes.view);
        if !recent.wants(seq) {
            return;
        }
        // Definitions are compared when their names are locked.
        for (&tree, changes) in own.memtable.iter().filter(|(tree, _)| **tree != TreeId::CATALOG) {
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
        self.locker.release_all();
        if let PlainReads::Snapshot(pin) = &self.plain_reads {
            self.locker.shared.recent.close_snapshot(pin.seq);
        }
    }
}
