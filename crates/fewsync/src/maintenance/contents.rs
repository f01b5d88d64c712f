//! What a root points to: the directory, and a copy of the schemas. Opening reads those from the
//! catalog; the copy lets a salvage do without it.
//!
//! Small contents are stored whole. Larger ones are a chain of patches, of which the first starts
//! from nothing, so that a checkpoint writes only what it has changed.

use std::path::Path;
use std::sync::Arc;

use fewsync_disk::PAGE_BYTES;
use fewsync_disk::codec::{Decoder, put_bytes};

use super::Root;
use super::patch::{Resolved, put_leaves, put_schemas};
use crate::Result;
use crate::catalog::Catalog;
use crate::lsm::leaves::{Directory, decode_directory, encode_directory, has_short_bounds};
use crate::store::{Layout, PAGE, Space, Store, StoredTwice};

/// Writing this much costs about the same as writing one page.
const MAX_WHOLE_BYTES: usize = 4 * PAGE_BYTES;

/// Holding it keeps its pages from being reused.
#[derive(Default)]
pub(crate) struct Contents {
    pub(crate) directory: Directory,
    pub(crate) catalog: Arc<Catalog>,
    /// The patches, oldest first, or the one whole string. Empty before the first checkpoint.
    stored: Vec<Arc<StoredTwice>>,
    /// The next contents must not build on these, because a copy is damaged or their pages are wanted.
    pub(super) ends_chain: bool,
}

impl Contents {
    pub(super) fn spaces(&self) -> impl Iterator<Item = &Space> {
        self.stored.iter().map(|stored| &stored.space)
    }

    /// What the stored form takes of the data file, without the runs that it lists.
    pub(super) fn stored_bytes(&self) -> u64 {
        self.spaces().map(|space| space.pages() * PAGE).sum()
    }

    /// Verifies both copies of everything that is stored.
    pub(super) fn verify(&self) -> Result<()> {
        self.stored.iter().try_for_each(|stored| stored.verify())
    }

    /// Writes the contents that follow these, and points `root` to them. Nothing is synced.
    pub(super) fn write_next(
        &self,
        store: &Arc<Store>,
        directory: Directory,
        catalog: Arc<Catalog>,
        root: &mut Root,
    ) -> Result<Self> {
        let mut next = Self { directory, catalog, ..Self::default() };
        let may_extend = !self.ends_chain && root.uses_patches;
        let patch = may_extend.then(|| next.patch_to(self, &root.directory));
        let bytes = match patch.filter(|patch| self.has_room_for(patch)) {
            Some(patch) => {
                next.stored.clone_from(&self.stored);
                patch
            }
            None => next.restart(root),
        };
        let stored = StoredTwice::write(store, &bytes)?;
        root.directory.clear();
        stored.encode(&mut root.directory);
        next.stored.push(Arc::new(stored));
        Ok(next)
    }

    /// The later patches together stay smaller than the first. That bounds the space that they take
    /// and the reads of an opening, and they pay for the next first one.
    fn has_room_for(&self, patch: &[u8]) -> bool {
        let mut pages = self.spaces().map(Space::pages);
        let first = pages.next().unwrap_or(0);
        pages.sum::<u64>() + 2 * (patch.len().div_ceil(PAGE_BYTES) as u64) < first
    }

    /// `reference` says where the last patch of `old` lies.
    fn patch_to(&self, old: &Self, reference: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        put_bytes(&mut out, reference);
        put_schemas(&old.catalog, &self.catalog, &mut out);
        put_leaves(&old.directory, &self.directory, &mut out);
        out
    }

    /// All of the contents, in the form that it notes in `root`.
    fn restart(&self, root: &mut Root) -> Vec<u8> {
        let first_patch = self.patch_to(&Self::default(), &[]);
        root.uses_patches =
            first_patch.len() > MAX_WHOLE_BYTES || has_short_bounds(&self.directory);
        if root.uses_patches {
            return first_patch;
        }
        let mut whole = Vec::new();
        put_schemas(&Catalog::default(), &self.catalog, &mut whole);
        whole.extend(encode_directory(&self.directory, &mut Layout::Actual));
        whole
    }

    pub(crate) fn read(store: &Arc<Store>, root: &Root, root_path: &Path) -> Result<Self> {
        let too_short = || {
            let cause = format!("the file ends before what {} points to", root_path.display());
            store.damage(store.file.size(), &cause)
        };
        let (mut stored, mut strings, mut ends_chain) = (Vec::new(), Vec::new(), false);
        // A chain cannot go round, because each string claims its pages.
        let mut reference = root.directory.clone();
        while !reference.is_empty() {
            let string = StoredTwice::decode(store, &mut Decoder::new(&reference));
            let string = string.ok_or_else(too_short)?;
            // Either file may be an older copy of itself.
            let (bytes, is_sound) = string.read().map_err(|error| {
                error.within(format_args!("what {} points to is not there", root_path.display()))
            })?;
            ends_chain |= !is_sound;
            let mut fields = Decoder::new(&bytes);
            reference = match root.uses_patches {
                true => fields.bytes().ok_or_else(too_short)?.to_vec(),
                false => Vec::new(),
            };
            stored.push(Arc::new(string));
            strings.push(fields.rest().to_vec());
        }
        stored.reverse();

        let mut resolved = Resolved::default();
        let directory = match &strings[..] {
            [whole] if !root.uses_patches => {
                let mut fields = Decoder::new(whole);
                resolved.apply_schemas(&mut fields).ok_or_else(too_short)?;
                decode_directory(store, fields.rest())
            }
            patches => {
                let applied = patches.iter().rev().try_for_each(|patch| resolved.apply(patch));
                applied.and_then(|()| resolved.directory(store))
            }
        };
        let directory = directory.ok_or_else(too_short)?;
        Ok(Self { directory, catalog: resolved.catalog()?, stored, ends_chain })
    }
}
