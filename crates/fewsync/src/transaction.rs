use std::sync::Arc;

use fewsync_log::Durability;

use crate::engine::Turn;
use crate::schema::{Definition, TableDef};
use crate::{Compression, Database, Result, Schema, TableMut, TreeMut};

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
        self.turn.check_process()?;
        if !self.turn.view.catalog.contains(name) {
            let id = self.turn.view.catalog.new_ids(1)?[0];
            self.define(name, &Definition::Tree(id, Compression::None), &[])?;
        }
        let id = self.turn.view.catalog.tree(name)?;
        Ok(TreeMut::new(&mut self.turn, id))
    }

    /// Creates a table, with its indexes. Trees and tables share one set of names.
    pub fn create_table(&mut self, name: &str, schema: Schema) -> Result<TableMut<'_>> {
        self.check_free(name)?;
        let ids = self.turn.view.catalog.new_ids(1 + schema.indexes.len())?;
        let table = TableDef::new(name, schema, ids[0], ids[1..].iter().copied())?;
        self.define(name, &Definition::Table(Arc::new(table)), &[])?;
        self.table(name)
    }

    /// A table that exists.
    pub fn table(&mut self, name: &str) -> Result<TableMut<'_>> {
        self.turn.check_process()?;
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

    /// Like [`commit`](Self::commit), but no thread of the caller's waits for the disk.
    ///
    /// This call begins the commit. It goes on, and snapshots come to see it, whether or not the
    /// future is polled: dropping that only gives up knowing the outcome.
    pub fn commit_async(self) -> impl Future<Output = Result<()>> + Send + use<> {
        let (answer, database) = (self.turn.commit_async(self.durability), self._database);
        async move {
            let _keeps_it_open = database;
            answer.await
        }
    }

    /// Undoes the changes, as dropping does.
    pub fn rollback(self) {}
}

crate::opaque_debug!(Transaction);
