//! All that follows from a change to a row: its index entries, and its part of a rebuild.

use super::WriteSet;
use crate::catalog::{IndexKeys, RebuiltRow, TableDef};
use crate::commit::RowChange;
use crate::ids::TreeId;
use crate::version::Batch;
use crate::{ErrorKind, Result};

impl WriteSet {
    /// Unless it `stores_row`, the table's own tree is left alone. If the row is refused, nothing has changed.
    #[inline(always)]
    pub(super) fn change_row(
        &mut self,
        tree: TreeId,
        change: RowChange<'_>,
        stores_row: bool,
    ) -> Result<()> {
        let (table, RowChange { key, old, new }) =
            (self.version.catalog.table_by_id(tree)?, change);
        if table.indexes.is_empty() && table.rebuild.is_none() && stores_row {
            return self.insert(tree, key, new);
        }
        let (mut old_keys, mut new_keys) =
            (std::mem::take(&mut self.old_keys), std::mem::take(&mut self.new_keys));
        old_keys.derive(table, key, old)?;
        new_keys.derive(table, key, new)?;
        if table.rebuild.is_some() {
            self.update_rebuild(tree, change)?;
        }
        if stores_row {
            self.insert(tree, key, new)?;
        }
        self.update_indexes(&old_keys, &new_keys)?;
        (self.old_keys, self.new_keys) = (old_keys, new_keys);
        Ok(())
    }

    #[inline]
    fn update_indexes(&mut self, old: &IndexKeys, new: &IndexKeys) -> Result<()> {
        for number in 0..old.len().max(new.len()) {
            let (old, new) = (old.get(number), new.get(number));
            if old != new {
                if let Some((index, key)) = old {
                    self.insert(index, key, None)?;
                }
                if let Some((index, key)) = new {
                    self.insert(index, key, Some(&[]))?;
                }
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn update_rebuild(&mut self, tree: TreeId, change: RowChange<'_>) -> Result<()> {
        let table = self.version.catalog.table_by_id(tree)?;
        let rebuild = table.rebuild.as_deref().expect("the caller has seen it");
        let [mut old, mut new] = std::mem::take(&mut self.rebuilt_rows);
        let has_old = match change.old.map(|row| rebuild.derive(table, change.key, row, &mut old)) {
            // A row that does not fit was never copied, and its writer may be mending it.
            Some(Err(error)) if matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Limit) => {
                false
            }
            derived => derived.transpose()?.is_some(),
        };
        if let Some(row) = change.new {
            rebuild.derive(table, change.key, row, &mut new)?;
        }
        match (rebuild.new_rows(), change.new) {
            (Some(rows), Some(_)) => self.insert(rows, &new.key, Some(&new.value))?,
            (Some(rows), None) if has_old => self.insert(rows, &old.key, None)?,
            _ => {}
        }
        let none = &IndexKeys::default();
        self.update_indexes(
            if has_old { &old.entries } else { none },
            if change.new.is_some() { &new.entries } else { none },
        )?;
        self.rebuilt_rows = [old, new];
        Ok(())
    }

    /// Adds `rows` of `table`, as they are now, to the trees that its rebuild fills. The log gets none of it.
    pub(crate) fn backfill(&mut self, table: &TableDef, rows: &Batch) -> Result<()> {
        let Some(rebuild) = &table.rebuild else { return Ok(()) };
        let mut rebuilt = RebuiltRow::default();
        for (key, value) in rows.entries() {
            rebuild.derive(table, key, value, &mut rebuilt)?;
            if let Some(tree) = rebuild.new_rows() {
                self.insert(tree, &rebuilt.key, Some(&rebuilt.value))?;
            }
            for (index, entry) in rebuilt.entries.iter() {
                self.insert(index, entry, Some(&[]))?;
            }
        }
        Ok(())
    }
}
