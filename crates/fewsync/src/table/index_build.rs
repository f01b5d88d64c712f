//! Builds indexes on a filled table.

use std::sync::Arc;

use crate::Result;
use crate::catalog::definition::IndexDef;
use crate::catalog::{Catalog, Definition, Index, TableDef, UniqueCheck};
use crate::commit::Op;
use crate::engine::Engine;
use crate::lsm::leaves::Leaf;
use crate::lsm::memtable::Merge;
use crate::lsm::sort::{Items, Sorted, Sorters, Workers, sort_derived};
use crate::store::Store;

pub(crate) fn create_indexes(engine: &Arc<Engine>, name: &str, indexes: Vec<Index>) -> Result<()> {
    let _span = tracing::info_span!("create_indexes", table = name).entered();
    build_indexes(engine, name, indexes).map_err(|error| error.in_table(name))
}

fn build_indexes(engine: &Arc<Engine>, name: &str, indexes: Vec<Index>) -> Result<()> {
    let guard = engine.pipeline.begin_checkpointed()?;
    let mut table = TableDef::clone(guard.version.catalog.table(name)?);
    let (old_count, ids) = (table.indexes.len(), guard.version.catalog.new_ids(indexes.len())?);
    indexes.into_iter().zip(ids).try_for_each(|(index, id)| table.add_index(index, id))?;
    let rows = guard
        .version
        .base
        .get()
        .directory
        .get(&table.id)
        .map_or(Vec::new(), |leaves| leaves.to_vec());
    let build =
        Build { store: engine.store(), workers: engine.sort_workers(), table: &table, rows };
    let mut trees = Vec::new();
    for indexes in table.indexes[old_count..].chunks(build.store.budget.sorts_at_once()) {
        for (index, sorted) in indexes.iter().zip(build.sort(indexes)?) {
            let leaves =
                build.leaves(index, sorted).map_err(|error| error.in_index(&index.name))?;
            trees.push((index.id, leaves));
        }
    }
    drop(build);
    let (key, value) =
        (Catalog::definition_key(name)?, Definition::Table(Arc::new(table)).encode());
    guard.attach(trees, Some(Op::Put { key: &key, value: &value }))
}

struct Build<'a> {
    store: &'a Arc<Store>,
    workers: Workers,
    table: &'a TableDef,
    /// After a checkpoint they hold the whole table.
    rows: Vec<Arc<Leaf>>,
}

impl Build<'_> {
    /// Sorts the entries of several indexes in one pass over the table.
    fn sort(&self, indexes: &[IndexDef]) -> Result<Vec<Sorted>> {
        sort_derived(self.store, self.workers, &self.rows, indexes.len(), || {
            let mut entry = Vec::new();
            move |key: &[u8], value: &[u8], sorters: &mut Sorters<'_>| {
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
