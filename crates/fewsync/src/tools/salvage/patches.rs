//! Removes the row patches that a loss has left without their rows.

use super::Loss;
use crate::catalog::TableDef;
use crate::catalog::row_patch::MIN_KEPT_BYTES;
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
