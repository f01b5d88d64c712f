//! Mends the salvaged rows that depend on other entries: those with patches, and those that a migration converted.

use super::Loss;
use crate::catalog::row_patch::MIN_KEPT_BYTES;
use crate::catalog::{RebuiltRow, TableDef};
use crate::commit::Op;
use crate::range::KeyRange;
use crate::txn::Session;
use crate::version::BatchCursor;
use crate::{ErrorKind, Result};

/// Removes each patch whose row was lost, or is not the one that it was made for.
pub(super) fn drop_stale_patches(
    txn: &mut Session,
    table: &TableDef,
    losses: &mut Vec<Loss>,
) -> Result<()> {
    let (patches, mut count) = (table.id.patches(), 0);
    BatchCursor::new(txn.view(None), patches, KeyRange::default(), None).for_each(|key, _| {
        match txn.get(table.id, key) {
            Ok(Some(value)) if value.len() >= MIN_KEPT_BYTES => return Ok(()),
            Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
            _ => count += 1,
        }
        txn.restore(patches, Op::Delete { key })
    })?;
    if count > 0 {
        losses.push(Loss::of(
            &table.name,
            format!("updates to {count} large rows that are lost or outdated"),
        ));
    }
    Ok(())
}

/// Fills the tree of a rebuild's converted rows. The backfill that did so is in no commit.
pub(super) fn convert_rows(
    txn: &mut Session,
    table: &TableDef,
    losses: &mut Vec<Loss>,
) -> Result<()> {
    let Some(rebuild) = &table.rebuild else { return Ok(()) };
    drop_stale_patches(txn, table, losses)?;
    let (mut row, mut unfit) = (RebuiltRow::default(), 0);
    BatchCursor::new(txn.view(None), table.id, KeyRange::default(), None).for_each(
        |key, value| {
            if rebuild.derive(table, key, value, &mut row).is_err() {
                unfit += 1;
                return Ok(());
            }
            txn.change(rebuild.target.id, Op::Put { key: &row.key, value: &row.value })
        },
    )?;
    if unfit > 0 {
        let what = format!("{unfit} outdated rows that do not fit a column's new type");
        losses.push(Loss::of(&rebuild.target.name, what));
    }
    Ok(())
}
