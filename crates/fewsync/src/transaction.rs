use std::sync::Arc;

use fewsync_log::Durability;

use crate::engine::{Op, Turn};
use crate::ids::TreeId;
use crate::table::{Catalog, Definition, TableDef};
use crate::{Database, Result, Schema, TableMut, TreeMut};

/// A write transaction across any trees and tables. It sees its own changes, and every commit
/// before it. Dropping it rolls it back.
///
/// A call that fails changes nothing, unless its own docs say so, and the transaction can go on.
/// What it reads may come from a commit that is still on its way to the disk; its own
/// [`commit`](Self::commit) waits for that one, even if there is nothing to write.
#[must_use = "a transaction that is dropped is rolled back"]
pub struct Transaction {
    pub(crate) turn: Turn,
    pub(crate) durability: Durability,
    /// Declared after the turn, so that closing never waits for this transaction.
    _database: Database,
}

impl Transaction {
    pub(crate) fn new(turn: Turn, database: Database, durability: Durability) -> Self {
        Self { turn, durability, _database: database }
    }

    /// Sets the level of this transaction's commit.
    pub fn set_durability(&mut self, durability: Durability) {
        self.durability = durability;
    }

    /// A tree of byte keys and values, which is created if the name is free.
    pub fn tree(&mut self, name: &str) -> Result<TreeMut<'_>> {
        if !self.turn.view.catalog.contains(name) {
            let id = self.turn.view.catalog.next_id();
            self.define(name, &Definition::Tree(id))?;
        }
        let id = self.turn.view.catalog.tree(name)?;
        Ok(TreeMut::new(&mut self.turn, id))
    }

    /// Creates a table, with its indexes. Trees and tables share one set of names.
    pub fn create_table(&mut self, name: &str, schema: Schema) -> Result<TableMut<'_>> {
        self.turn
            .view
            .catalog
            .check_free(name)
            .map_err(|error| self.turn.confirm(error, self.durability))?;
        let table = TableDef::new(name, schema, self.turn.view.catalog.next_id())?;
        self.define(name, &Definition::Table(Arc::new(table)))?;
        self.table(name)
    }

    /// A table that exists.
    pub fn table(&mut self, name: &str) -> Result<TableMut<'_>> {
        let table = Arc::clone(self.turn.view.catalog.table(name)?);
        Ok(TableMut::new(self, table))
    }

    /// Whether a tree or table has this name.
    pub fn contains(&self, name: &str) -> bool {
        self.turn.view.catalog.contains(name)
    }

    /// Roughly the memory that the changes so far take, for sizing batches.
    pub fn memory_bytes(&self) -> usize {
        self.turn.transaction_bytes()
    }

    /// Commits, and returns once the changes have reached the durability level and snapshots see
    /// them. Only after [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown) may a failed commit
    /// turn out to have happened.
    pub fn commit(self) -> Result<()> {
        self.turn.commit(self.durability)
    }

    /// Undoes the changes, as dropping does.
    pub fn rollback(self) {}

    fn define(&mut self, name: &str, definition: &Definition) -> Result<()> {
        let (key, value) = (Catalog::definition_key(name)?, definition.encode());
        self.turn.change(TreeId::CATALOG, Op::Put { key: &key, value: &value })
    }
}

crate::opaque_debug!(Transaction);
