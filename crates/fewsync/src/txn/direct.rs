//! Reads for a layer that keeps its own tables on trees, and so chooses each lock itself.

use std::sync::Arc;

use super::concurrent::NewName;
use super::{Lock, Mode, Session};
use crate::Result;
use crate::ids::TreeId;
use crate::version::{Expect, PinnedVersion};

impl Session {
    /// The id of a tree that exists now, whether or not the snapshot has it.
    pub(crate) fn existing_tree(&mut self, name: &str) -> Result<TreeId> {
        self.concurrent()?.lock_name(name, Mode::Shared, NewName::IsAccepted)?;
        self.catalog().tree(name)
    }

    pub(crate) fn get_locked(
        &mut self,
        tree: TreeId,
        key: &[u8],
        lock: Lock,
        expect: Expect,
    ) -> Result<Option<Vec<u8>>> {
        self.concurrent()?.get_locked(tree, key, lock, expect)
    }

    pub(crate) fn view_of_newest(&mut self) -> Result<Arc<PinnedVersion>> {
        Ok(self.concurrent()?.view_of_newest())
    }
}
