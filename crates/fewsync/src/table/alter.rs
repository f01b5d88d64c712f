//! Schema changes. Each is a few operations of its transaction, whatever the size of the table.

use std::sync::Arc;

use super::expiry;
use crate::catalog::{Alteration, Catalog, Definition, Schema, TableDef};
use crate::commit::Op;
use crate::ids::TreeId;
use crate::txn::{Mode, Session, VacatedName};
use crate::{Compression, Result};

impl Session {
    /// The id of a tree, which is created if the name is free.
    pub(crate) fn tree(&mut self, name: &str) -> Result<TreeId> {
        // Two that each began with a shared lock could not both go on to create it.
        let is_new = !self.contains(name);
        self.lock_name(name, if is_new { Mode::Exclusive } else { Mode::Shared })?;
        if !self.catalog().contains(name) {
            let id = self.new_ids(1)?[0];
            self.define(name, &Definition::Tree(id, Compression::None), &[])?;
        }
        self.catalog().tree(name)
    }

    pub(crate) fn table(&mut self, name: &str) -> Result<Arc<TableDef>> {
        self.lock_name(name, Mode::Shared).map_err(|error| error.in_table(name))?;
        self.catalog().table(name).cloned()
    }

    pub(crate) fn create_table(&mut self, name: &str, schema: Schema) -> Result<()> {
        self.check_free(name)?;
        let table = TableDef::created(name, schema, |count| self.new_ids(count))?;
        self.define(name, &Definition::Table(Arc::new(table)), &[])
    }

    /// For a change that needs no new tree. A migration that is filling trees for the table begins again.
    pub(crate) fn alter(&mut self, table: &str, change: &Alteration) -> Result<()> {
        let old = self.table_def(table)?;
        let new = old.altered(change, || unreachable!("only a migration adds an index"))?;
        if matches!(change, Alteration::Rename(to) if to == table) {
            return self.check_free(table);
        }
        self.replace_table(&old, &Arc::new(new))
    }

    /// Makes `new` the table's definition, and removes the trees that only `old` has.
    pub(super) fn replace_table(&mut self, old: &TableDef, new: &Arc<TableDef>) -> Result<()> {
        let (old_key, counter) =
            (Catalog::definition_key(&old.name)?, Catalog::counter_key(old.id));
        let kept = Vec::from_iter(new.all_tree_ids());
        let gone = old.all_tree_ids().filter(|id| !kept.contains(id));
        let mut ops = Vec::from_iter(gone.map(|id| (id, Op::EVERYTHING)));
        if new.name != old.name {
            self.check_free(&new.name).map_err(|error| error.in_table(&new.name))?;
            ops.push((TreeId::CATALOG, Op::Delete { key: &old_key }));
        }
        if new.id != old.id {
            ops.push((old.id.patches(), Op::EVERYTHING));
            ops.push((TreeId::CATALOG, Op::Delete { key: &counter }));
        }
        let moves = old.assigns_keys() && (new.name != old.name || new.id != old.id);
        let next_key = moves.then(|| self.next_key(old.id)).transpose()?;
        self.define(&new.name, &Definition::Table(Arc::clone(new)), &ops)?;
        let Some(next_key) = next_key else { return Ok(()) };
        if new.id != old.id {
            self.forget_counter(old.id);
            return self.raise_next_key(new.id, next_key);
        }
        // A copy that takes its original's name must not give out that one's keys again.
        self.vacate(old, next_key);
        let is_original =
            |it: &&VacatedName| it.name == new.name && it.table != new.id && new.id <= it.last_id;
        let keys = Vec::from_iter(self.vacated.iter().filter(is_original).map(|it| it.next_key));
        keys.into_iter().try_for_each(|next_key| self.raise_next_key(new.id, next_key))
    }

    fn vacate(&mut self, table: &TableDef, next_key: Option<i64>) {
        let (name, last_id) = (table.name.clone(), self.catalog().last_id());
        self.vacated.push(VacatedName { name, table: table.id, next_key, last_id });
    }

    pub(crate) fn clear_table(&mut self, table: &str) -> Result<()> {
        let old = self.table_def(table)?;
        let trees = old.all_tree_ids().chain([old.id.patches()]);
        let ops = Vec::from_iter(trees.map(|id| (id, Op::EVERYTHING)));
        self.change_all(&ops).map_err(|error| error.in_table(table))
    }

    pub(crate) fn drop_table(&mut self, table: &str) -> Result<()> {
        let old = self.table_def(table)?;
        if old.assigns_keys() {
            let next_key = self.next_key(old.id)?;
            self.vacate(&old, next_key);
        }
        self.remove(table, &Definition::Table(old)).map_err(|error| error.in_table(table))
    }

    pub(crate) fn rename_tree(&mut self, tree: &str, to: &str) -> Result<()> {
        let definition = self.tree_def(tree)?;
        self.check_free(to)?;
        let key = Catalog::definition_key(tree)?;
        self.define(to, &definition, &[(TreeId::CATALOG, Op::Delete { key: &key })])
    }

    pub(crate) fn drop_tree(&mut self, tree: &str) -> Result<()> {
        let definition = self.tree_def(tree)?;
        self.remove(tree, &definition)
    }

    pub(crate) fn set_compression(&mut self, name: &str, compression: Compression) -> Result<()> {
        if let Some(&Definition::Tree(id, _)) = self.catalog_to_alter(name)?.get(name) {
            return self.define(name, &Definition::Tree(id, compression), &[]);
        }
        self.alter(name, &Alteration::SetCompression(compression))
    }

    /// The catalog, once no other transaction uses `name`.
    fn catalog_to_alter(&mut self, name: &str) -> Result<&Catalog> {
        self.lock_name(name, Mode::Exclusive)?;
        Ok(self.catalog())
    }

    fn table_def(&mut self, name: &str) -> Result<Arc<TableDef>> {
        self.catalog_to_alter(name)?.table(name).cloned()
    }

    fn tree_def(&mut self, name: &str) -> Result<Definition> {
        let catalog = self.catalog_to_alter(name)?;
        catalog.tree(name).map(|id| Definition::Tree(id, catalog.style(id).compression))
    }

    pub(crate) fn remove(&mut self, name: &str, old: &Definition) -> Result<()> {
        let (key, counter) = (Catalog::definition_key(name)?, Catalog::counter_key(old.id()));
        let mut ops =
            [&key[..], &counter].map(|key| (TreeId::CATALOG, Op::Delete { key })).to_vec();
        ops.extend(old.tree_ids().into_iter().map(|id| (id, Op::EVERYTHING)));
        if let Definition::Table(table) = old {
            ops.push((table.id.patches(), Op::EVERYTHING));
        }
        self.change_all(&ops)?;
        self.forget_counter(old.id());
        Ok(())
    }

    pub(crate) fn check_free(&mut self, name: &str) -> Result<()> {
        let checked = self.catalog_to_alter(name)?.check_free(name);
        checked.map_err(|error| self.confirm(error, |seen| Ok(seen.catalog.contains(name))))
    }

    /// Puts a definition in the catalog, and `then` makes more changes. It does all or nothing.
    pub(crate) fn define(
        &mut self,
        name: &str,
        definition: &Definition,
        then: &[(TreeId, Op<'_>)],
    ) -> Result<()> {
        let outcome = Catalog::definition_key(name).and_then(|key| {
            if matches!(definition, Definition::Table(table) if table.schema.expiry.is_some()) {
                expiry::start(self.shared())?;
            }
            let value = definition.encode();
            let put = (TreeId::CATALOG, Op::Put { key: &key, value: &value });
            self.change_all(&[&[put], then].concat())
        });
        match definition {
            Definition::Table(_) => outcome.map_err(|error| error.in_table(name)),
            Definition::Tree(..) => outcome,
        }
    }
}
