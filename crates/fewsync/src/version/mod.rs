//! Versions: unchanging states of the whole database, and the reads of them.

mod batch;
mod estimate;
mod filter_hints;
mod get;
mod overlay;
mod patched;
mod pinned;
mod published;
mod resources;
mod scan;

use std::sync::Arc;

use fewsync_log::Position;

pub(crate) use batch::{Batch, BatchCursor};
pub(crate) use filter_hints::FilterHints;
pub(crate) use get::Expect;
pub(crate) use overlay::{CommittedReads, Overlay, Request};
pub(crate) use pinned::{PinnedVersion, remember_pin};
pub(crate) use published::Versions;
pub(crate) use resources::Resources;

use crate::catalog::Catalog;
use crate::ids::{Seq, TreeId};
use crate::lsm::leaves::Directory;
use crate::lsm::memtable::{Memtable, TreeChanges};
use crate::striped::ReadCell;

/// The database as it stood when a memtable was begun. Its content never changes. Its form does:
/// a checkpoint moves the frozen memtable into the leaves, tree by tree.
#[derive(Clone, Default)]
pub(crate) struct Base {
    pub(crate) frozen: Memtable,
    pub(crate) directory: Directory,
}

impl Base {
    pub(crate) fn into_cell(self) -> Arc<BaseCell> {
        Arc::new(ReadCell::new(self))
    }
}

/// The current form of one [`Base`].
pub(crate) type BaseCell = ReadCell<Base>;

/// One state of the database: the changes up to `seq`, over a base.
#[derive(Clone)]
pub(crate) struct Version {
    pub(crate) memtable: Arc<Memtable>,
    pub(crate) seq: Seq,
    pub(crate) base: Arc<BaseCell>,
    pub(crate) catalog: Arc<Catalog>,
    /// The end of the last commit in it.
    pub(crate) log_end: Position,
}

impl Version {
    /// One with no data, at `seq`.
    pub(crate) fn empty(seq: Seq, catalog: Arc<Catalog>) -> Self {
        let base = Base::default().into_cell();
        Self { memtable: Arc::default(), seq, base, catalog, log_end: Position::START }
    }

    /// Newest first.
    pub(crate) fn changes<'a>(
        &'a self,
        base: &'a Base,
        tree: TreeId,
    ) -> impl Iterator<Item = &'a TreeChanges> {
        [&*self.memtable, &base.frozen].into_iter().filter_map(move |memtable| memtable.get(&tree))
    }
}
