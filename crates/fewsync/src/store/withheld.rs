//! How the writer keeps from reusing pages on which a reader holds a [lease](super::Lease).

use std::ops::Range;

use fewsync_disk::{ALL_BYTES, RangeLocks};

use super::free_map::{Extent, FreeMap};
use super::{PAGE, Store};
use crate::Result;

#[derive(Default)]
pub(super) struct Withheld {
    /// The pages that were leased at the last look. Both their starts and their ends ascend.
    leased: Vec<Range<u64>>,
    /// Those of them that the writer no longer needs. They are not in the free map.
    pages: FreeMap,
}

impl Withheld {
    /// Puts in `free_map` whatever of `extent` is not leased, and withholds the rest.
    pub(super) fn free(&mut self, extent: Extent, free_map: &mut FreeMap) {
        let between = |start, end| Extent { start, pages: end - start };
        let (mut page, end) = (extent.start, extent.end());
        let first = self.leased.partition_point(|leased| leased.end <= page);
        for leased in self.leased[first..].iter().take_while(|leased| leased.start < end) {
            let (from, to) = (leased.start.max(page), leased.end.min(end));
            free_map.free(between(page, from));
            self.pages.free(between(from, to));
            page = to;
        }
        free_map.free(between(page, end));
    }
}

impl Store {
    /// Begins to honour leases. Any page that is free now may be one of an older root, so all are
    /// withheld until the first [look](Self::look_for_leases).
    pub(crate) fn honour_leases(&self, locks: RangeLocks) {
        *self.lease_finder.lock() = Some(locks);
        let mut withheld = self.withheld.lock();
        withheld.leased = vec![pages_of(ALL_BYTES)];
        withheld.pages = std::mem::take(&mut self.free_map.lock());
    }

    /// Learns which pages are leased, and frees the withheld ones that no longer are. It must come
    /// between a root's update and the freeing of what the old root reached. If it fails, every page
    /// counts as leased until it next succeeds.
    pub(crate) fn look_for_leases(&self) -> Result<()> {
        // Held to the end, so that an older answer never replaces a newer one.
        let finder = self.lease_finder.lock();
        let Some(finder) = &*finder else { return Ok(()) };
        let found = finder.find_all();
        let mut withheld = self.withheld.lock();
        withheld.leased = match &found {
            Ok(locked) => locked.iter().cloned().map(pages_of).collect(),
            Err(_) => vec![pages_of(ALL_BYTES)],
        };
        let mut free_map = self.free_map.lock();
        for extent in std::mem::take(&mut withheld.pages).holes() {
            withheld.free(extent, &mut free_map);
        }
        Ok(found.map(drop)?)
    }

    /// Whether the last look found any lease.
    pub(crate) fn has_leases(&self) -> bool {
        !self.withheld.lock().leased.is_empty()
    }

    /// What only leases keep of the data file.
    pub(crate) fn withheld_bytes(&self) -> u64 {
        self.withheld.lock().pages.free_pages() * PAGE
    }
}

fn pages_of(bytes: Range<u64>) -> Range<u64> {
    bytes.start / PAGE..bytes.end.div_ceil(PAGE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_freed_page_is_either_free_or_withheld() {
        // Locks that are not on page boundaries may share a page.
        let leased = vec![0..3, 5..8, 7..9, 12..20];
        let mut withheld = Withheld { leased, pages: FreeMap::default() };
        let mut free_map = FreeMap::default();
        withheld.free(Extent { start: 2, pages: 12 }, &mut free_map);
        let ranges = |map: &FreeMap| Vec::from_iter(map.holes().map(|it| it.start..it.end()));
        assert_eq!(ranges(&free_map), [3..5, 9..12]);
        assert_eq!(ranges(&withheld.pages), [2..3, 5..9, 12..14]);
    }
}
