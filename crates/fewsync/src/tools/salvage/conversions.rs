//! The copies of tables that a migration was converting to a column's new type.
//!
//! The backfill is in no commit, so a copy's rows come from its leaves, and the log's writes are applied
//! to it as recovery would. If the log ends the migration, the original fills in what the copy lacks.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Loss;
use super::leaf::LeafRemains;
use crate::catalog::{Rebuild, RebuiltRow, TableDef};
use crate::commit::{Op, RowChange};
use crate::ids::TreeId;
use crate::range::KeyRange;
use crate::txn::Session;
use crate::version::BatchCursor;
use crate::{ErrorKind, Result};

/// By the id of each copy.
#[derive(Default)]
pub(super) struct Conversions(BTreeMap<TreeId, Conversion>);

struct Conversion {
    original: Arc<TableDef>,
    rebuild: Arc<Rebuild>,
    is_damaged: bool,
}

impl Conversions {
    /// Takes note of `table` if it is being converted.
    pub(super) fn add(&mut self, table: &Arc<TableDef>) {
        if let Some(rebuild) = table.rebuild.clone()
            && let Some(copy) = rebuild.new_rows()
        {
            let conversion = Conversion { original: Arc::clone(table), rebuild, is_damaged: false };
            self.0.entry(copy).or_insert(conversion);
        }
    }

    pub(super) fn has(&self, tree: TreeId) -> bool {
        self.0.contains_key(&tree)
    }

    /// Takes the rows of a leaf of the copy `tree`. Those that do not fit yet come again from the log.
    pub(super) fn copy_leaf(
        &mut self,
        txn: &mut Session,
        tree: TreeId,
        remains: &LeafRemains,
    ) -> Result<()> {
        let Some(conversion) = self.0.get_mut(&tree) else { return Ok(()) };
        conversion.is_damaged |= !remains.holes.is_empty();
        for (key, value) in &remains.certain {
            let Some(value) = value else { continue };
            let put = Op::Put { key, value };
            if put.check_sizes().is_ok() && conversion.rebuild.target.verify_row(key, value).is_ok()
            {
                txn.restore(tree, put)?;
            }
        }
        Ok(())
    }

    /// Makes a change to a row of `table` in its copy, if it has one.
    pub(super) fn follow(
        &self,
        txn: &mut Session,
        table: &TableDef,
        change: RowChange<'_>,
    ) -> Result<()> {
        let Some(rebuild) = &table.rebuild else { return Ok(()) };
        let (Some(copy), Some(value)) = (rebuild.new_rows(), change.new.or(change.old)) else {
            return Ok(());
        };
        let mut row = RebuiltRow::default();
        // An old row that does not fit was never copied, and the original's own write counts a new one as lost.
        if rebuild.derive(table, change.key, value, &mut row).is_err() {
            return Ok(());
        }
        match change.new {
            Some(_) => txn.restore(copy, Op::Put { key: &row.key, value: &row.value }),
            None => txn.restore(copy, Op::Delete { key: &row.key }),
        }
    }

    /// Completes the copy `tree`, if it is one, as it takes its original's place.
    pub(super) fn finish(
        &mut self,
        txn: &mut Session,
        tree: TreeId,
        losses: &mut Vec<Loss>,
    ) -> Result<()> {
        let Some(Conversion { original, rebuild, is_damaged }) = self.0.remove(&tree) else {
            return Ok(());
        };
        let (mut row, mut has_unread) = (RebuiltRow::default(), false);
        let keys = BatchCursor::new(txn.view(None), original.id, KeyRange::default(), None);
        keys.keys_only(true).for_each(|key, _| {
            let value = match txn.get(original.id, key) {
                Err(error) if error.kind() == ErrorKind::Damaged => None,
                value => value?,
            };
            if value.is_none_or(|value| rebuild.derive(&original, key, &value, &mut row).is_err()) {
                has_unread = true;
            } else if txn.get(tree, &row.key)?.is_none() {
                txn.change(tree, Op::Put { key: &row.key, value: &row.value })?;
            }
            Ok(())
        })?;
        // A checkpoint may have begun to remove the original, so it need not have all that the copy lost.
        if is_damaged || has_unread {
            let what = "perhaps rows that were being converted to a column's new type".to_owned();
            losses.push(Loss::of(&rebuild.target.name, what));
        }
        Ok(())
    }

    /// Removes the copies of the migrations that never ended.
    pub(super) fn discard(&mut self, txn: &mut Session) -> Result<()> {
        let mut copies = std::mem::take(&mut self.0).into_keys();
        copies.try_for_each(|copy| txn.restore(copy, Op::EVERYTHING))
    }
}
