//! Applies row patches as rows are read, so that no layer above need know of them.

use super::{Batch, Expect, Overlay, Version};
use crate::Result;
use crate::catalog::row_patch::{self, MIN_KEPT_BYTES};
use crate::ids::TreeId;
use crate::lsm::run::{Content, Found};

impl Version {
    pub(crate) fn may_have_row_patches(&self) -> bool {
        let base = self.base.get();
        let in_memory = [&*self.memtable, &base.frozen].map(|all| all.last().map(|(id, _)| id));
        let stored = base.directory.last().map(|(id, _)| id);
        in_memory.into_iter().chain([stored]).flatten().any(|tree| tree.holds_patches())
    }
}

impl Overlay<'_> {
    pub(crate) fn may_have_patches(self, table: TreeId) -> bool {
        let (base, patches) = (self.committed.base.read(), table.patches());
        !table.holds_patches()
            && (self.changes(&base, patches).next().is_some()
                || base.directory.contains_key(&patches))
    }

    #[inline]
    pub(super) fn patch(self, tree: TreeId, key: &[u8], value: &mut Found) -> Result<()> {
        if !matches!(value.content(), Content::Inline(bytes) if bytes.len() < MIN_KEPT_BYTES)
            && let Some(patched) = self.patched(tree, key, value.content())?
        {
            *value = Found::Copied(patched);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn patch_batch(self, tree: TreeId, batch: &mut Batch) -> Result<()> {
        if batch.bytes() < MIN_KEPT_BYTES || !self.may_have_patches(tree) {
            return Ok(());
        }
        let mut all = Batch::with_capacity(batch.len());
        for (key, value) in batch.entries() {
            let patched = match value.len() {
                ..MIN_KEPT_BYTES => None,
                _ => self.patched(tree, key, Content::Inline(value))?,
            };
            all.push(key, Content::Inline(patched.as_deref().unwrap_or(value)))?;
        }
        *batch = all;
        Ok(())
    }

    /// What the row's patch makes of `base`, if it has one.
    #[inline(never)]
    fn patched(self, tree: TreeId, key: &[u8], base: Content<'_>) -> Result<Option<Vec<u8>>> {
        if !self.may_have_patches(tree) {
            return Ok(None);
        }
        let Some(patch) = self.find_stored(tree.patches(), key, Expect::Absent)? else {
            return Ok(None);
        };
        let mut large = Vec::new();
        let base = match base {
            Content::Inline(bytes) => bytes,
            stored => stored.append_to(&mut large).map(|()| &large[..])?,
        };
        row_patch::apply(base, &patch.into_vec()?).map(Some)
    }
}
