//! What old snapshots hold of memory and of the data file.

use std::collections::HashSet;
use std::sync::Arc;

use super::Parts;
use crate::Result;
use crate::lsm::leaves::objects_of;
use crate::lsm::memtable::TreeChanges;
use crate::version::PinnedVersion;

/// Moves the oldest snapshot's memtable to the data file if snapshots hold too much, and says whether it did.
pub(super) fn spill_oldest(parts: &Parts) -> Result<bool> {
    if !parts.throttle.snapshots_hold_too_much() {
        return Ok(false);
    }
    let holds_memory = |pin: &Arc<PinnedVersion>| {
        pin.version()
            .is_ok_and(|version| version.memtable.values().any(TreeChanges::has_entries_in_memory))
    };
    let oldest = parts.versions.older().into_iter().filter(holds_memory).min_by_key(|pin| pin.seq);
    let Some(pin) = oldest else { return Ok(false) };

    let _span = tracing::info_span!("spill").entered();
    pin.move_to_file()?;
    Ok(true)
}

/// What only old snapshots keep of the data file.
pub(super) fn pinned_disk_bytes(parts: &Parts) -> u64 {
    let versions: Vec<_> =
        parts.versions.older().iter().filter_map(|pin| pin.version().ok()).collect();
    if versions.is_empty() {
        return 0;
    }
    // All are held at once, so no two objects end at the same page.
    let current = parts.throttle.base();
    let mut bases = Vec::from_iter(versions.iter().map(|version| version.base.get()));
    bases.sort_by_key(Arc::as_ptr);
    bases.dedup_by_key(|base| Arc::as_ptr(base));
    let mut seen: HashSet<_> = objects_of(&current.directory).map(|o| o.space.end()).collect();
    let changes = versions.iter().flat_map(|version| version.memtable.values());
    let spilled = changes.flat_map(|changes| &changes.layers).flat_map(|layer| &layer.runs);
    let all = bases.iter().flat_map(|base| objects_of(&base.directory));
    let all = all.chain(spilled.flat_map(|run| run.objects()));
    all.filter(|object| seen.insert(object.space.end())).map(|object| object.bytes()).sum()
}
