//! What old snapshots hold of memory and of the data file.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use super::Parts;
use crate::Result;
use crate::lsm::leaves::{LeafWriter, objects_of};
use crate::lsm::memtable::TreeChanges;
use crate::version::PinnedVersion;

/// Moves the oldest snapshots' memtables to the data file until snapshots no longer hold too much,
/// and counts them in `spilled`. Those that are taken meanwhile wait, so a checkpoint gets its turn.
pub(super) fn spill_oldest(parts: &Parts, spilled: &AtomicU64) -> Result<bool> {
    if !parts.throttle.snapshots_hold_too_much() {
        return Ok(false);
    }
    let holds_memory = |pin: &Arc<PinnedVersion>| {
        pin.version()
            .is_ok_and(|version| version.memtable.values().any(TreeChanges::has_entries_in_memory))
    };
    let mut pins = parts.versions.older();
    pins.retain(holds_memory);
    if pins.is_empty() {
        return Ok(false);
    }
    let _span = tracing::info_span!("spill").entered();
    pins.sort_by_key(|pin| pin.seq);
    // One that its user drops meanwhile needs no copy.
    let pins = Vec::from_iter(pins.into_iter().map(|pin| Arc::downgrade(&pin)));
    let mut writer = LeafWriter::new(parts.store());
    let due = pins.iter().take_while(|_| parts.throttle.snapshots_hold_too_much());
    for pin in due.filter_map(Weak::upgrade) {
        pin.move_to_file(&mut writer)?;
        spilled.fetch_add(1, Relaxed);
    }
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
