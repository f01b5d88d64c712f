//! Takes a migration from its plan to its last commit.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fewsync_disk::sync::{Mutex, thread};
use fewsync_log::Durability;

use super::backfill::{backfill, verify_unique};
use super::plan::{Edit, Plan};
use super::{Migration, sorted};
use crate::catalog::{Catalog, Definition, TableDef};
use crate::commit::Op;
use crate::ids::TreeId;
use crate::maintenance::Feature;
use crate::txn::{Mode, Session, Transactions};
use crate::version::PinnedVersion;
use crate::{Error, ErrorKind, Result};

/// How long a migration waits for a table's lock at first. New transactions wait behind it meanwhile.
const FIRST_PATIENCE: Duration = Duration::from_millis(25);

/// Between two such waits, writers get this many times as long to themselves.
const PAUSES_PER_WAIT: u32 = 4;

/// The version of the last migration that had one, or 0.
pub(crate) fn schema_version(pin: &PinnedVersion) -> Result<u64> {
    let stored = pin.get(TreeId::CATALOG, Catalog::SCHEMA_VERSION_KEY)?;
    stored.map_or(Ok(0), |stored| Catalog::decode_schema_version(&stored))
}

/// Says whether it ran, which it does unless the database has `version` or a later one.
pub(crate) fn migrate(
    shared: &Arc<Transactions>,
    migration: &Migration,
    version: Option<u64>,
) -> Result<bool> {
    let _turn = shared.begin_migration()?;
    let (engine, run) = (&shared.engine, Run { shared, migration, version });
    let outcome = loop {
        let newest = engine.pin_ordered();
        if version.is_some() && Some(schema_version(&newest)?) >= version {
            break Ok(false);
        }
        shared.check_none_in_doubt()?;
        engine.pipeline.check_writable()?;
        let catalog = Arc::clone(&newest.catalog);
        drop(newest);
        // Another schema change that overtakes it makes it begin again.
        match run.attempt(catalog) {
            Ok(false) => {}
            ended => break ended,
        }
    };
    // What it found may come from a commit that is still on its way to the disk.
    let needs_proof =
        |error: &Error| matches!(error.kind(), ErrorKind::Duplicate | ErrorKind::AlreadyExists);
    if outcome.as_ref().map_or_else(needs_proof, |has_run| !has_run) {
        engine.pipeline.empty_commit(Durability::Durable).publish()?;
    }
    outcome
}

struct Run<'a> {
    shared: &'a Arc<Transactions>,
    migration: &'a Migration,
    version: Option<u64>,
}

impl Run<'_> {
    /// Each part says whether the plan still held.
    fn attempt(&self, catalog: Arc<Catalog>) -> Result<bool> {
        let new_ids = |count| self.shared.new_ids(&catalog, count);
        let plan = &Plan::new(Arc::clone(&catalog), self.migration, &new_ids)?;
        if plan.rebuilds.is_empty() {
            return self.finish(plan);
        }
        // Sorted indexes join through the root alone, unless anything else must go with them.
        let needs_commit = self.version.is_some()
            || self.shared.engine.feed_bytes > 0
            || !sorted::only_adds_indexes(plan);
        let outcome = match sorted::build_if_idle(self.shared, plan, needs_commit) {
            Ok(true) if !needs_commit => return Ok(true),
            Ok(true) => self.finish(plan),
            Ok(false) => self.fill(plan).and_then(|holds| Ok(holds && self.finish(plan)?)),
            Err(error) => return Err(error.in_table(&plan.rebuilds[0].name)),
        };
        if !matches!(outcome, Ok(true)) {
            // If this fails, the next opening discards the trees. So a close may leave them to it.
            match self.abandon(plan) {
                Err(error) if error.kind() == ErrorKind::InDoubt => {}
                abandoned => _ = self.shared.engine.report(abandoned),
            }
        }
        outcome
    }

    fn fill(&self, plan: &Plan) -> Result<bool> {
        let engine = &self.shared.engine;
        // These may wait for a checkpoint, which is better done while no writer waits for them.
        engine.maintenance.enable(Feature::TableExtensions)?;
        engine.maintenance.enable(Feature::Staging)?;

        let Some(mut txn) = self.lock_if_it_holds(plan, false)? else { return Ok(false) };
        for table in &plan.rebuilds {
            txn.replace_table(plan.before.table(&table.name)?, table)?;
        }
        txn.durability = Durability::Buffered;
        txn.commit()?;
        for table in &plan.rebuilds {
            if !backfill(engine, table).map_err(|error| error.in_table(&table.name))? {
                return Ok(false);
            }
        }
        // A transaction that looked for a duplicate before the backfill had brought it must end first.
        if self.lock_if_it_holds(plan, true)?.is_none() {
            return Ok(false);
        }
        plan.rebuilds.iter().try_for_each(|table| verify_unique(engine, table))?;
        // The backfill is not in the log.
        engine.pipeline.checkpoint().map(|()| true)
    }

    fn finish(&self, plan: &Plan) -> Result<bool> {
        let Some(mut txn) = self.lock_if_it_holds(plan, true)? else { return Ok(false) };
        for edit in &plan.edits {
            match edit {
                Edit::Create(table) => {
                    txn.define(&table.name, &Definition::Table(Arc::clone(table)), &[])?;
                }
                Edit::Replace { old, new } => txn.replace_table(old, new)?,
                Edit::Drop(table) => txn.drop_table(&table.name)?,
            }
        }
        if let Some(version) = self.version {
            let put = Op::Put { key: Catalog::SCHEMA_VERSION_KEY, value: &version.to_le_bytes() };
            txn.change(TreeId::CATALOG, put)?;
        }
        txn.durability = Durability::Durable;
        txn.commit().map(|()| true)
    }

    fn abandon(&self, plan: &Plan) -> Result<()> {
        let mut txn = lock_names(self.shared, plan.rebuilds.iter().map(|table| &*table.name))?;
        for name in plan.rebuilds.iter().map(|table| &table.name) {
            if let Some(Definition::Table(table)) = txn.catalog().get(name).cloned()
                && table.rebuild.is_some()
            {
                txn.replace_table(&table, &Arc::new(table.with_rebuild(None)))?;
            }
        }
        txn.commit()
    }

    fn lock_if_it_holds(&self, plan: &Plan, has_begun: bool) -> Result<Option<Session>> {
        let txn = lock_names(self.shared, plan.names.iter().map(String::as_str))?;
        Ok(plan.holds_in(txn.catalog(), has_begun).then_some(txn))
    }
}

/// A transaction that has `names` to itself. It waits in short tries, so that one long transaction
/// does not make all the others wait behind this one.
fn lock_names<'a>(
    shared: &Arc<Transactions>,
    names: impl Iterator<Item = &'a str> + Clone,
) -> Result<Session> {
    let (mut patience, mut awaited) = (FIRST_PATIENCE, BTreeSet::new());
    loop {
        let (mut txn, blockers) =
            (shared.begin_for_migration()?, Arc::new(Mutex::new(BTreeSet::new())));
        let heard = Arc::clone(&blockers);
        txn.on_lock_wait(Box::new(move |blocker| _ = heard.lock().insert(blocker)))?;
        txn.set_lock_timeout(patience);
        match names.clone().try_for_each(|name| txn.lock_name(name, Mode::Exclusive)) {
            Err(error) if error.is_retryable() => drop(txn),
            locked => return locked.map(|()| txn),
        }
        // A close leaves prepared transactions as they are, and waits for this migration.
        shared.check_none_in_doubt()?;
        thread::sleep(patience * PAUSES_PER_WAIT);
        // If those that it waited for have all ended, the usual transaction outlasts its patience.
        let blockers = std::mem::take(&mut *blockers.lock());
        if blockers.is_disjoint(&awaited) {
            patience *= if awaited.is_empty() { 1 } else { 2 };
            awaited = blockers;
        }
    }
}

/// At an opening, removes what an interrupted migration was filling. It takes no locks, since a
/// prepared transaction may hold the table's.
pub(crate) fn discard_unfinished(shared: &Transactions) -> Result<()> {
    let catalog = Arc::clone(&shared.engine.newest().catalog);
    let unfinished: Vec<&Arc<TableDef>> =
        catalog.tables().filter(|it| it.rebuild.is_some()).collect();
    if unfinished.is_empty() || shared.engine.pipeline.check_writable().is_err() {
        return Ok(());
    }
    let mut guard = shared.engine.pipeline.lock();
    for table in unfinished {
        let key = Catalog::definition_key(&table.name)?;
        let value = Definition::Table(Arc::new(table.with_rebuild(None))).encode();
        guard.change_uncapped(TreeId::CATALOG, Op::Put { key: &key, value: &value })?;
        for tree in table.rebuild.iter().flat_map(|rebuild| rebuild.new_trees()) {
            guard.change_uncapped(tree, Op::EVERYTHING)?;
        }
    }
    guard.order(Durability::Buffered)?.publish().map(drop)
}
