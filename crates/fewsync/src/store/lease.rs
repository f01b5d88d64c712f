//! How a read-only opening keeps the writer from reusing the pages that it reads.

use std::sync::Arc;

use fewsync_disk::{ALL_BYTES, RangeLocks};

use super::free_map::{Extent, FreeMap};
use super::{PAGE, Store};
use crate::Result;
use crate::ids::Seq;

/// The kernel keeps a file's locks in a list, which the writer walks once for each of them.
const MAX_RANGES: usize = 512;

/// Read locks on the pages that one root reaches. Each [`Space`](super::Space) of that root holds it.
pub(crate) struct Lease(RangeLocks);

/// What the runs of a root get while it is read.
pub(super) struct Loading {
    pub(super) lease: Arc<Lease>,
    seq: Seq,
}

impl Lease {
    /// Locks every page. The root must be read only after this, so that the writer sees the lock
    /// before it frees any page of that root.
    pub(crate) fn take(locks: RangeLocks) -> Result<Self> {
        locks.lock(ALL_BYTES)?;
        Ok(Self(locks))
    }

    /// Unlocks the largest holes. The others stay locked with the pages around them.
    fn narrow(&self, mut holes: Vec<Extent>) -> Result<()> {
        holes.sort_by_key(|hole| std::cmp::Reverse(hole.pages));
        for hole in holes.iter().take(MAX_RANGES - 1) {
            self.0.unlock(hole.start * PAGE..hole.end() * PAGE)?;
        }
        Ok(())
    }
}

impl Store {
    /// Runs `decode`, which reads the directory of a root that was read under `lease`, and then
    /// narrows the lease to the pages that it has claimed. Its runs get the sequence number `seq`.
    pub(crate) fn load_leased<T>(
        &self,
        lease: Lease,
        seq: Seq,
        decode: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.file.refresh_size()?;
        let (lease, size) = (Arc::new(lease), self.file.size());
        lease.0.unlock(size..ALL_BYTES.end)?;
        // Roots share pages, so each claims its own from a new map.
        *self.free_map.lock() = FreeMap::of_file(size / PAGE);
        *self.loading.lock() = Some(Loading { lease: Arc::clone(&lease), seq });
        let decoded = decode();
        *self.loading.lock() = None;
        let decoded = decoded?;
        let holes = self.free_map.lock().holes().collect();
        lease.narrow(holes)?;
        Ok(decoded)
    }

    /// The sequence number of a run that is decoded now. Dead spans hide runs that are no newer than
    /// they are, so those of a later root must be newer than every version before it.
    pub(crate) fn decoded_seq(&self) -> Seq {
        self.loading.lock().as_ref().map_or_else(Seq::default, |loading| loading.seq)
    }
}
