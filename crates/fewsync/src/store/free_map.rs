//! The free pages of the data file. It is never stored: opening rebuilds it from the directory.

use std::collections::{BTreeMap, BTreeSet};

/// A run is not cut into pieces smaller than this to fill holes.
const MIN_PIECE_PAGES: u64 = 4;

/// Consecutive pages of the data file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub(crate) start: u64,
    pub(crate) pages: u64,
}

impl Extent {
    pub(crate) fn end(self) -> u64 {
        self.start + self.pages
    }
}

#[derive(Debug, Default)]
pub(crate) struct FreeMap {
    by_start: BTreeMap<u64, u64>,
    by_size: BTreeSet<(u64, u64)>,
    free_pages: u64,
}

impl FreeMap {
    /// All but the header of a file of `pages`.
    pub(crate) fn of_file(pages: u64) -> Self {
        let mut map = Self::default();
        map.free(Extent { start: 1, pages: pages.saturating_sub(1) });
        map
    }

    pub(crate) fn holes(&self) -> impl Iterator<Item = Extent> {
        self.by_start.iter().map(|(&start, &pages)| Extent { start, pages })
    }

    pub(crate) fn free_pages(&self) -> u64 {
        self.free_pages
    }

    pub(crate) fn last(&self) -> Option<Extent> {
        self.by_start.last_key_value().map(|(&start, &pages)| Extent { start, pages })
    }

    pub(crate) fn free(&mut self, mut extent: Extent) {
        if extent.pages == 0 {
            return;
        }
        if let Some(before) = self.hole_by(extent.start).filter(|hole| hole.end() == extent.start) {
            self.remove(before);
            extent = Extent { start: before.start, pages: before.pages + extent.pages };
        }
        if let Some(&pages) = self.by_start.get(&extent.end()) {
            self.remove(Extent { start: extent.end(), pages });
            extent.pages += pages;
        }
        self.insert(extent);
    }

    /// Takes exactly `extent`, if all of it is free.
    pub(crate) fn claim(&mut self, extent: Extent) -> Option<Extent> {
        let end = extent.start.checked_add(extent.pages)?;
        let hole = self.hole_by(extent.start).filter(|hole| end <= hole.end())?;
        self.remove(hole);
        self.insert(Extent { start: hole.start, pages: extent.start - hole.start });
        self.insert(Extent { start: end, pages: hole.end() - end });
        Some(extent)
    }

    /// Takes `pages` from the smallest hole that has them.
    pub(crate) fn take_whole(&mut self, pages: u64) -> Option<Extent> {
        let &(_, start) = self.by_size.range((pages, 0)..).next()?;
        self.claim(Extent { start, pages })
    }

    /// Takes the largest hole, if it is worth the extra request that each piece costs, or `any_size`.
    pub(crate) fn take_piece(&mut self, any_size: bool) -> Option<Extent> {
        let largest = self.by_size.last();
        let &(pages, start) = largest.filter(|(pages, _)| any_size || *pages >= MIN_PIECE_PAGES)?;
        self.claim(Extent { start, pages })
    }

    /// The start of the lowest hole that has `pages`.
    pub(crate) fn lowest(&self, pages: u64) -> Option<Extent> {
        let (&start, _) = self.by_start.iter().find(|(_, size)| **size >= pages)?;
        Some(Extent { start, pages })
    }

    /// Takes the lowest `pages`, if that many are free before `limit`.
    pub(crate) fn take_below(&mut self, mut pages: u64, limit: u64) -> Option<Vec<Extent>> {
        let pieces = self.by_start.range(..limit).map_while(|(&start, &size)| {
            let piece = Extent { start, pages: size.min(limit - start).min(pages) };
            pages -= piece.pages;
            (piece.pages > 0).then_some(piece)
        });
        let pieces: Vec<_> = pieces.collect();
        (pages == 0).then(|| pieces.into_iter().filter_map(|piece| self.claim(piece)).collect())
    }

    fn hole_by(&self, page: u64) -> Option<Extent> {
        self.by_start.range(..=page).next_back().map(|(&start, &pages)| Extent { start, pages })
    }

    fn insert(&mut self, hole: Extent) {
        if hole.pages > 0 {
            self.by_start.insert(hole.start, hole.pages);
            self.by_size.insert((hole.pages, hole.start));
            self.free_pages += hole.pages;
        }
    }

    fn remove(&mut self, hole: Extent) {
        self.by_start.remove(&hole.start);
        self.by_size.remove(&(hole.pages, hole.start));
        self.free_pages -= hole.pages;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_page_is_given_twice_and_freeing_all_leaves_one_hole() {
        let mut rng = fastrand::Rng::with_seed(1);
        let whole = Extent { start: 1, pages: 1000 };
        let mut map = FreeMap::default();
        map.free(whole);
        let mut taken: Vec<Extent> = Vec::new();
        for _ in 0..5000 {
            if rng.bool() && !taken.is_empty() {
                map.free(taken.swap_remove(rng.usize(..taken.len())));
            } else if let Some(new) =
                map.take_whole(rng.u64(1..60)).or_else(|| map.take_piece(false))
            {
                assert!(taken.iter().all(|old| old.end() <= new.start || new.end() <= old.start));
                assert_eq!(map.claim(new), None);
                taken.push(new);
            }
            assert_eq!(map.free_pages() + taken.iter().map(|e| e.pages).sum::<u64>(), 1000);
        }
        taken.into_iter().for_each(|extent| map.free(extent));
        assert_eq!(map.last(), Some(whole));
    }
}
