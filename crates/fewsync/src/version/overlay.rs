//! A concurrent transaction's own changes, read on top of a committed state.

use std::sync::Arc;

use super::{Base, Batch, Resources, Version};
use crate::Result;
use crate::ids::{Seq, TreeId};
use crate::lsm::memtable::TreeChanges;
use crate::lsm::run::Found;
use crate::range::{Direction, KeyRange};

/// All that one read looks at.
#[derive(Clone, Copy)]
pub(crate) struct Overlay<'a> {
    pub(crate) resources: &'a Resources,
    pub(crate) committed: &'a Version,
    /// Only its memtable counts. Its sequence numbers lie above all of `committed`'s.
    pub(crate) own: Option<&'a Version>,
}

/// One batch of a scan.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub(crate) tree: TreeId,
    pub(crate) range: &'a KeyRange,
    pub(crate) direction: Direction,
    /// The most entries to give.
    pub(crate) wanted: usize,
    /// Whether to give empty values, and so read no large ones.
    pub(crate) keys_only: bool,
}

/// Chooses the committed state under a transaction's `own` changes for each read, and takes its locks.
pub(crate) trait CommittedReads: Send + Sync {
    fn find_many(&self, own: &Version, tree: TreeId, keys: &[&[u8]]) -> Result<Vec<Option<Found>>>;

    /// Fills the empty `batch`, and says whether more may follow. It gives no entry only at the end.
    fn fill(&self, own: &Version, request: Request<'_>, batch: &mut Batch) -> Result<bool>;

    /// The state that a read would see now.
    fn version(&self) -> Result<Arc<Version>>;

    fn locks_reads(&self) -> bool;
}

impl<'a> Overlay<'a> {
    /// A read of `committed` alone.
    pub(crate) fn of(resources: &'a Resources, committed: &'a Version) -> Self {
        Self { resources, committed, own: None }
    }

    pub(super) fn own_changes(self, tree: TreeId) -> Option<(&'a TreeChanges, Seq)> {
        let own = self.own?;
        Some((own.memtable.get(&tree)?, own.seq))
    }

    /// The memtables of `tree`, newest first, each with the last sequence number that counts in it.
    #[inline]
    pub(super) fn changes(
        self,
        base: &'a Base,
        tree: TreeId,
    ) -> impl Iterator<Item = (&'a TreeChanges, Seq)> {
        let seq = self.committed.seq;
        let committed = self.committed.changes(base, tree).map(move |changes| (changes, seq));
        self.own_changes(tree).into_iter().chain(committed)
    }
}
