//! Schema changes. Each is a few operations of its transaction, whatever the size of the table.

use std::sync::Arc;

use crate::catalog::{Catalog, Column, Definition, Schema, TableDef};
use crate::commit::Op;
use crate::ids::TreeId;
use crate::txn::{Mode, Session};
use crate::{Compression, Error, Result};

const EVERYTHING: Op<'static> = Op::DeleteRange { start: &[], end: None };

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
        let ids = self.new_ids(1 + schema.indexes.len())?;
        let table = TableDef::new(name, schema, ids[0], ids[1..].iter().copied())?;
        self.define(name, &Definition::Table(Arc::new(table)), &[])
    }

    pub(crate) fn add_column(&mut self, table: &str, column: Column) -> Result<()> {
        let mut schema = self.table_def(table)?.schema.clone();
        if !column.nullable && column.default.is_none() {
            let name = &column.name;
            let message = format!(
                "the new column {name:?} of table {table:?} must be nullable or have a default"
            );
            return Err(Error::invalid(message).in_table(table).in_column(name));
        }
        schema.columns.push(column);
        self.alter(table, schema, &[])
    }

    pub(crate) fn drop_index(&mut self, table: &str, index: &str) -> Result<()> {
        let old = self.table_def(table)?;
        let (number, mut schema) = (old.index(index)?, old.schema.clone());
        schema.indexes.remove(number);
        self.alter(table, schema, &[(old.indexes[number].id, EVERYTHING)])
    }

    pub(crate) fn clear_table(&mut self, table: &str) -> Result<()> {
        let ops: Vec<_> = self.table_def(table)?.tree_ids().map(|id| (id, EVERYTHING)).collect();
        self.change_all(&ops).map_err(|error| error.in_table(table))
    }

    pub(crate) fn rename_table(&mut self, table: &str, to: &str) -> Result<()> {
        let old = self.table_def(table)?;
        let new = Definition::Table(Arc::new(old.altered(to, old.schema.clone())?));
        self.rename(table, to, &new).map_err(|error| error.in_table(to))
    }

    pub(crate) fn drop_table(&mut self, table: &str) -> Result<()> {
        let old = self.table_def(table)?;
        self.remove(table, &Definition::Table(old)).map_err(|error| error.in_table(table))
    }

    pub(crate) fn rename_tree(&mut self, tree: &str, to: &str) -> Result<()> {
        let definition = self.tree_def(tree)?;
        self.rename(tree, to, &definition)
    }

    pub(crate) fn drop_tree(&mut self, tree: &str) -> Result<()> {
        let definition = self.tree_def(tree)?;
        self.remove(tree, &definition)
    }

    pub(crate) fn set_compression(&mut self, name: &str, compression: Compression) -> Result<()> {
        if let Some(&Definition::Tree(id, _)) = self.catalog_to_alter(name)?.get(name) {
            return self.define(name, &Definition::Tree(id, compression), &[]);
        }
        let schema = self.table_def(name)?.schema.clone().compression(compression);
        self.alter(name, schema, &[])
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

    fn alter(&mut self, name: &str, schema: Schema, then: &[(TreeId, Op<'_>)]) -> Result<()> {
        let table = self.table_def(name)?.altered(name, schema)?;
        self.define(name, &Definition::Table(Arc::new(table)), then)
    }

    fn rename(&mut self, from: &str, to: &str, new: &Definition) -> Result<()> {
        self.check_free(to)?;
        let key = Catalog::definition_key(from)?;
        self.define(to, new, &[(TreeId::CATALOG, Op::Delete { key: &key })])
    }

    pub(crate) fn remove(&mut self, name: &str, old: &Definition) -> Result<()> {
        let (key, counter) = (Catalog::definition_key(name)?, Catalog::counter_key(old.id()));
        let mut ops =
            [&key[..], &counter].map(|key| (TreeId::CATALOG, Op::Delete { key })).to_vec();
        ops.extend(old.tree_ids().into_iter().map(|id| (id, EVERYTHING)));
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
