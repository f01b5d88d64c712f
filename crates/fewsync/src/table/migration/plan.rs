//! Works out all of a migration's definitions beforehand, so that a mistake in its last step costs no work.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Migration;
use super::steps::Step;
use crate::catalog::{Alteration, Catalog, Definition, Rebuild, TableDef};
use crate::ids::TreeId;
use crate::{Error, Result};

/// One part of the last commit.
pub(super) enum Edit {
    Create(Arc<TableDef>),
    Replace { old: Arc<TableDef>, new: Arc<TableDef> },
    Drop(Arc<TableDef>),
}

pub(super) struct Plan {
    /// The catalog that it was made from.
    pub(super) before: Arc<Catalog>,
    /// Every name that it reads or changes.
    pub(super) names: BTreeSet<String>,
    /// The tables that need new trees, as they are defined while those are filled.
    pub(super) rebuilds: Vec<Arc<TableDef>>,
    pub(super) edits: Vec<Edit>,
}

/// A table that was there before the migration, as far as the steps have changed it.
struct Changed {
    original: Arc<TableDef>,
    /// For each of its columns now, the original's.
    sources: Vec<Option<usize>>,
    is_retyped: bool,
}

type NewIds<'a> = &'a dyn Fn(usize) -> Result<Vec<TreeId>>;

impl Plan {
    pub(super) fn new(
        before: Arc<Catalog>,
        migration: &Migration,
        new_ids: NewIds<'_>,
    ) -> Result<Self> {
        let (mut catalog, mut changed) = (Catalog::clone(&before), BTreeMap::new());
        let mut plan =
            Self { before, names: BTreeSet::new(), rebuilds: Vec::new(), edits: Vec::new() };
        for (name, step) in &migration.steps {
            let edit = edit_for(&catalog, name, step, new_ids).map_err(|e| e.in_table(name))?;
            let (old, new) = match &edit {
                Edit::Create(new) => (None, Some(new)),
                Edit::Replace { old, new } => (Some(old), Some(new)),
                Edit::Drop(old) => (Some(old), None),
            };
            if let (Some(old), Step::Alter(change)) = (old, step)
                && let Some((_, Definition::Table(original))) = plan.before.by_id(old.id)
            {
                changed
                    .entry(old.id)
                    .or_insert_with(|| Changed::new(original))
                    .follow(old, change)?;
            }
            catalog.set(name, None)?;
            plan.names.insert(name.clone());
            if let Some(new) = new {
                Catalog::definition_key(&new.name).map_err(|error| error.in_table(&new.name))?;
                catalog.set(&new.name, Some(&Definition::Table(Arc::clone(new)).encode()))?;
                plan.names.insert(new.name.clone());
            }
            plan.edits.push(edit);
        }
        for (id, changed) in changed {
            if let Some((_, Definition::Table(last))) = catalog.by_id(id) {
                plan.add_rebuild(changed, last, new_ids)?;
            }
        }
        Ok(plan)
    }

    /// `last` is the table after every step, still under its old ids.
    fn add_rebuild(
        &mut self,
        changed: Changed,
        last: &Arc<TableDef>,
        new_ids: NewIds<'_>,
    ) -> Result<()> {
        let Changed { original, mut sources, is_retyped } = changed;
        let mut target = TableDef::clone(last);
        if is_retyped {
            let is_old = |id: &TreeId| original.tree_ids().any(|old| old == *id);
            let renew = |id: TreeId| if is_old(&id) { Ok(new_ids(1)?[0]) } else { Ok(id) };
            let ids = last.tree_ids().map(renew).collect::<Result<Vec<_>>>()?;
            target = TableDef::new(&last.name, last.schema.clone(), ids[0], ids[1..].to_vec())?;
            sources.extend(original.schema.key.is_empty().then_some(Some(original.key[0])));
            self.edits.push(Edit::Replace { old: Arc::clone(last), new: Arc::new(target.clone()) });
        }
        let rebuild = Rebuild::new(&original, target, sources).expect("each column has its source");
        if rebuild.new_trees().next().is_some() {
            let rebuild = Some(Arc::new(rebuild));
            self.rebuilds.push(Arc::new(original.with_rebuild(rebuild)));
        }
        Ok(())
    }

    /// Whether each of its names means in `now` what it expects: its rebuilds too, if it `has_begun`.
    pub(super) fn holds_in(&self, now: &Catalog, has_begun: bool) -> bool {
        self.names.iter().all(|name| {
            let rebuilt = self.rebuilds.iter().find(|table| has_begun && table.name == *name);
            let rebuilt = rebuilt.map(|table| Definition::Table(Arc::clone(table)));
            Definition::are_same(rebuilt.as_ref().or(self.before.get(name)), now.get(name))
        })
    }
}

fn edit_for(catalog: &Catalog, name: &str, step: &Step, new_ids: NewIds<'_>) -> Result<Edit> {
    Ok(match step {
        Step::Create(schema) => {
            catalog.check_free(name)?;
            Edit::Create(Arc::new(TableDef::created(name, schema.clone(), new_ids)?))
        }
        Step::Alter(change) => {
            let old = Arc::clone(catalog.table(name)?);
            if let Alteration::Rename(to) = change {
                catalog.check_free(to)?;
            }
            let new = Arc::new(old.altered(change, || Ok(new_ids(1)?[0]))?);
            Edit::Replace { old, new }
        }
        Step::Drop => Edit::Drop(Arc::clone(catalog.table(name)?)),
    })
}

impl Changed {
    fn new(original: &Arc<TableDef>) -> Self {
        let sources = (0..original.schema.columns.len()).map(Some).collect();
        Self { original: Arc::clone(original), sources, is_retyped: false }
    }

    /// `table` is its definition before `change`.
    fn follow(&mut self, table: &TableDef, change: &Alteration) -> Result<()> {
        match change {
            Alteration::AddColumn(_) => self.sources.push(None),
            Alteration::DropColumn(name) => _ = self.sources.remove(table.column(name)?),
            Alteration::RetypeColumn(name, to) => {
                let column = table.column(name)?;
                let original = self.sources[column].map(|source| self.original.types[source]);
                // Rows are converted in one go, which might not give what the two steps would.
                if original.is_some_and(|original| original != table.types[column]) {
                    let cause = "one migration can change its type only once; use two";
                    return Err(table.blame(column, &Error::invalid(cause)));
                }
                self.is_retyped |= table.types[column] != *to;
            }
            _ => {}
        }
        Ok(())
    }
}
