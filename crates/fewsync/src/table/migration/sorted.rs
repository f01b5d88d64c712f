//! Builds indexes by sorting, which is several times quicker than a backfill but cannot follow writers.
//! So it serves while nobody writes, and gives up at the first commit.

use std::sync::Arc;
use std::time::Duration;

use super::plan::{Edit, Plan};
use crate::catalog::definition::IndexDef;
use crate::catalog::{Catalog, Definition, TableDef, UniqueCheck};
use crate::commit::Op;
use crate::ids::TreeId;
use crate::lsm::leaves::Leaf;
use crate::lsm::memtable::Merge;
use crate::lsm::sort::{Items, Sorted, Sorters, Workers, sort_derived};
use crate::store::Store;
use crate::txn::Transactions;
use crate::version::Overlay;
use crate::{Error, ErrorKind, Result};

/// How long the finished indexes wait for transactions that have only read so far.
const PATIENCE: Duration = Duration::from_millis(25);

/// Says whether the indexes have joined the database: still hidden in the plan's rebuild if a
/// commit is to follow, and otherwise ready.
pub(super) fn build_if_idle(
    shared: &Transactions,
    plan: &Plan,
    commit_follows: bool,
) -> Result<bool> {
    let (engine, pipeline) = (&shared.engine, &shared.engine.pipeline);
    let [table] = &plan.rebuilds[..] else { return Ok(false) };
    let Some(rebuild) = table.rebuild.as_ref().filter(|it| it.new_rows().is_none()) else {
        return Ok(false);
    };
    let commits = pipeline.commits();
    let is_overtaken = &|| pipeline.commits() != commits;
    if shared.has_open_transactions() || plan.before.table(&table.name)?.rebuild.is_some() {
        return Ok(false);
    }
    pipeline.checkpoint()?;
    let version = pipeline.ordered().version.clone();
    // The plan is older than the count of commits.
    if is_overtaken()
        || !plan.holds_in(&version.catalog, false)
        || Overlay::of(engine.resources(), &version).may_have_patches(table.id)
    {
        return Ok(false);
    }
    let rows = version.base.get().directory.get(&table.id).map_or(Vec::new(), |it| it.to_vec());
    drop(version);
    let (store, workers) = (engine.store(), engine.sort_workers());
    let build = Build { store, workers, table: &rebuild.target, rows, is_overtaken };
    let trees = match build.all(&rebuild.new_indexes) {
        Err(error) if error.kind() == ErrorKind::Cancelled => return Ok(false),
        trees => trees?,
    };

    let Some(_alone) = shared.try_to_be_alone(PATIENCE).filter(|_| !is_overtaken()) else {
        return Ok(false);
    };
    let guard = pipeline.begin_checkpointed()?;
    if is_overtaken() || !plan.holds_in(&guard.version.catalog, false) {
        return Ok(false);
    }
    let defined = if commit_follows { Arc::clone(table) } else { Arc::new(rebuild.target.clone()) };
    let (key, value) = (Catalog::definition_key(&table.name)?, Definition::Table(defined).encode());
    guard.attach(trees, Some(Op::Put { key: &key, value: &value })).map(|()| true)
}

/// Whether all that the plan does is to add indexes to one table.
pub(super) fn only_adds_indexes(plan: &Plan) -> bool {
    let adds_one = |edit: &Edit| {
        matches!(edit, Edit::Replace { old, new }
            if new.indexes.len() > old.indexes.len() && new.schema.expiry == old.schema.expiry)
    };
    plan.names.len() == 1 && plan.edits.iter().all(adds_one)
}

struct Build<'a> {
    store: &'a Arc<Store>,
    workers: Workers,
    table: &'a TableDef,
    /// After a checkpoint they hold the whole table.
    rows: Vec<Arc<Leaf>>,
    is_overtaken: &'a (dyn Fn() -> bool + Sync),
}

impl Build<'_> {
    fn all(self, indexes: &[IndexDef]) -> Result<Vec<(TreeId, Vec<Arc<Leaf>>)>> {
        let mut trees = Vec::new();
        for indexes in indexes.chunks(self.store.budget.sorts_at_once()) {
            for (index, sorted) in indexes.iter().zip(self.sort(indexes)?) {
                self.check_idle()?;
                let leaves = self.leaves(index, sorted).map_err(|e| e.in_index(&index.name))?;
                trees.push((index.id, leaves));
            }
        }
        Ok(trees)
    }

    fn check_idle(&self) -> Result<()> {
        match (self.is_overtaken)() {
            true => Err(Error::new(ErrorKind::Cancelled, "a commit has overtaken the sort")),
            false => Ok(()),
        }
    }

    /// Sorts the entries of several indexes in one pass over the table.
    fn sort(&self, indexes: &[IndexDef]) -> Result<Vec<Sorted>> {
        sort_derived(self.store, self.workers, &self.rows, indexes.len(), || {
            let mut entry = Vec::new();
            move |key: &[u8], value: &[u8], sorters: &mut Sorters<'_>| {
                self.check_idle()?;
                let mut fields = self.table.null_fields();
                self.table.split_row(key, value, &mut fields)?;
                for (number, index) in indexes.iter().enumerate() {
                    entry.clear();
                    index.put_entry(self.table, key, &fields, &mut entry)?;
                    sorters.push(number, &entry)?;
                }
                Ok(())
            }
        })
    }

    fn leaves(&self, index: &IndexDef, sorted: Sorted) -> Result<Vec<Arc<Leaf>>> {
        let leaves = sorted.into_leaves(self.store, self.workers, &index.style(), Items::Keys)?;
        let mut unique = UniqueCheck::new(self.table, index);
        for leaf in leaves.iter().filter(|_| index.unique) {
            Merge::of_runs(&leaf.runs)?.drain(|key, _| unique.next(key.bytes).map(|()| true))?;
        }
        Ok(leaves)
    }
}
