//! One open transaction: its snapshot, its savepoints, and the tables that it has changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use fewsync::{Savepoint, Transaction, TreeMut, TreeToken};

use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::table::{Epoch, IndexId, IndexTree, Table};
use crate::waits::Holder;

/// One that was set later is greater.
#[repr(transparent)]
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SavepointId(u64);

/// What a transaction has done to one table. A partial rollback does not correct the counts, which
/// serve only estimates.
struct Tally {
    table: Arc<Table>,
    added_rows: i64,
    changes: u64,
    /// Whether DDL has copied rows into it.
    is_copy: bool,
}

/// What is still needed of a transaction once it is prepared.
pub(crate) struct Effects {
    tallies: BTreeMap<IndexId, Tally>,
    _holder: Option<Holder>,
}

impl Effects {
    pub(crate) fn tables(&self) -> impl Iterator<Item = &Table> {
        self.tallies.values().map(|tally| &*tally.table)
    }

    /// Follows the commit.
    pub(crate) fn apply(self, catalog: &Catalog) {
        for Tally { table, added_rows, changes, is_copy } in self.tallies.into_values() {
            table.statistics.count(added_rows, changes);
            if is_copy && !table.is_temporary {
                catalog.mark_filled(&table.indexes);
            }
        }
    }
}

pub(crate) struct Work {
    pub(crate) txn: Transaction,
    pub(crate) effects: Effects,
    /// When plain reads got their snapshot. As in InnoDB, the first of them takes it.
    pub(crate) snapshot: Option<Epoch>,
    tokens: BTreeMap<IndexId, TreeToken>,
    savepoints: BTreeMap<SavepointId, Savepoint>,
    last_savepoint: SavepointId,
    /// The savepoint before the current statement's first change.
    statement: Option<SavepointId>,
}

impl Work {
    pub(crate) fn new(txn: Transaction, holder: Option<Holder>) -> Self {
        Self {
            txn,
            effects: Effects { tallies: BTreeMap::new(), _holder: holder },
            snapshot: None,
            tokens: BTreeMap::new(),
            savepoints: BTreeMap::new(),
            last_savepoint: SavepointId::default(),
            statement: None,
        }
    }

    pub(crate) fn token(&mut self, tree: &IndexTree) -> Result<TreeToken> {
        if let Some(token) = self.tokens.get(&tree.id) {
            return Ok(*token);
        }
        let token = self.txn.tree_token(&tree.name)?;
        self.tokens.insert(tree.id, token);
        Ok(token)
    }

    pub(crate) fn tree(&mut self, tree: &IndexTree) -> Result<TreeMut<'_>> {
        let token = self.token(tree)?;
        Ok(self.txn.tree_by_token(token))
    }

    pub(crate) fn has_used(&self, table: &Table) -> bool {
        table.indexes.iter().any(|index| self.tokens.contains_key(&index.id))
    }

    pub(crate) fn take_snapshot(&mut self, catalog: &Catalog) -> Result<Epoch> {
        if let Some(epoch) = self.snapshot {
            return Ok(epoch);
        }
        // In this order, the snapshot has all that the epoch stands for.
        let epoch = catalog.epoch();
        self.txn.renew_snapshot()?;
        Ok(*self.snapshot.insert(epoch))
    }

    /// The tree for plain reads.
    pub(crate) fn in_snapshot(
        &mut self,
        catalog: &Catalog,
        tree: &IndexTree,
    ) -> Result<TreeMut<'_>> {
        if self.take_snapshot(catalog)? < tree.filled_at() {
            return Err(Error::NewerThanSnapshot);
        }
        self.tree(tree)
    }

    pub(crate) fn has_changes(&self) -> bool {
        !self.effects.tallies.is_empty()
    }

    pub(crate) fn tally(&mut self, table: &Arc<Table>, added_rows: i64, is_copy: bool) {
        let new = || Tally { table: Arc::clone(table), added_rows: 0, changes: 0, is_copy };
        let tally = self.effects.tallies.entry(table.id).or_insert_with(new);
        tally.added_rows += added_rows;
        tally.changes += 1;
    }

    pub(crate) fn added_rows(&self, table: &Table) -> i64 {
        self.effects.tallies.get(&table.id).map_or(0, |tally| tally.added_rows)
    }

    pub(crate) fn set_savepoint(&mut self) -> SavepointId {
        self.last_savepoint.0 += 1;
        self.savepoints.insert(self.last_savepoint, self.txn.savepoint());
        self.last_savepoint
    }

    pub(crate) fn release_savepoint(&mut self, id: SavepointId) {
        self.savepoints.remove(&id);
    }

    pub(crate) fn rollback_to(&mut self, id: SavepointId) -> Result<()> {
        let unknown = || Error::Refused("the transaction has no such savepoint".into());
        self.txn.rollback_to(self.savepoints.get(&id).ok_or_else(unknown)?)?;
        self.savepoints.split_off(&SavepointId(id.0 + 1));
        self.statement.take_if(|statement| *statement > id);
        Ok(())
    }

    /// Comes before each change of a statement that can fail without ending the transaction.
    pub(crate) fn mark_statement(&mut self) {
        if self.statement.is_none() {
            self.statement = Some(self.set_savepoint());
        }
    }

    pub(crate) fn end_statement(&mut self, keeps_changes: bool) -> Result<()> {
        let Some(start) = self.statement.take() else { return Ok(()) };
        if !keeps_changes {
            self.rollback_to(start)?;
        }
        self.release_savepoint(start);
        Ok(())
    }
}
