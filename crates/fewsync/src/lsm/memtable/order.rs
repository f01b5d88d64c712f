//! A head's entries in key order: a B+tree of two levels.

use super::arena::{Arena, Slot};
use crate::ids::Seq;
use crate::key::{KeyRef, count_before};

const PAGE_SLOTS: usize = 32;

#[derive(Default)]
pub(super) struct Order {
    /// None is empty. They are boxed so that a split moves only pointers.
    #[expect(clippy::vec_box)]
    pub(super) pages: Vec<Box<Page>>,
    /// The first prefix of each page.
    firsts: Vec<u128>,
}

#[derive(Default)]
pub(super) struct Page {
    prefixes: [u128; PAGE_SLOTS],
    offsets: [u32; PAGE_SLOTS],
    pub(super) len: usize,
    /// No entry in it is newer.
    pub(super) newest: Seq,
}

/// A slot, or the gap before it. As a gap, `slot` may be the page's length.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Place {
    pub(super) page: usize,
    pub(super) slot: usize,
}

impl Page {
    fn of(slots: impl Iterator<Item = Slot>, newest: Seq) -> Self {
        let mut page = Self { newest, ..Self::default() };
        slots.for_each(|slot| page.insert(page.len, slot));
        page
    }

    #[inline]
    fn slot(&self, number: usize) -> Slot {
        Slot { prefix: self.prefixes[number], offset: self.offsets[number] }
    }

    fn slots(&self) -> impl Iterator<Item = Slot> + Clone {
        (0..self.len).map(|number| self.slot(number))
    }

    #[inline]
    fn insert(&mut self, at: usize, slot: Slot) {
        if at < self.len {
            self.prefixes.copy_within(at..self.len, at + 1);
            self.offsets.copy_within(at..self.len, at + 1);
        }
        (self.prefixes[at], self.offsets[at]) = (slot.prefix, slot.offset);
        self.len += 1;
    }
}

impl Order {
    pub(super) fn from_sorted(arena: &Arena, slots: &[Slot]) -> Self {
        let page = |slots: &[Slot]| {
            let newest =
                slots.iter().max_by_key(|slot| slot.offset).map(|slot| arena.entry(*slot).seq);
            Box::new(Page::of(slots.iter().copied(), newest.unwrap_or_default()))
        };
        let pages = slots.chunks(PAGE_SLOTS).map(page).collect();
        Self { pages, firsts: slots.iter().step_by(PAGE_SLOTS).map(|slot| slot.prefix).collect() }
    }

    #[inline]
    pub(super) fn memory_bytes(&self) -> usize {
        self.pages.len() * size_of::<Page>()
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = Slot> {
        self.pages.iter().flat_map(|page| page.slots())
    }

    #[inline]
    pub(super) fn slot(&self, at: Place) -> Slot {
        self.pages[at.page].slot(at.slot)
    }

    /// Adds an entry that is newer than all the others.
    pub(super) fn insert(&mut self, arena: &Arena, slot: Slot) {
        let entry = arena.entry(slot);
        let mut place = self.place_before(arena, entry.key);
        if self.pages.get(place.page).is_none_or(|page| page.len == PAGE_SLOTS) {
            place = self.split(place);
        }
        let page = &mut self.pages[place.page];
        page.insert(place.slot, slot);
        page.newest = entry.seq;
        self.firsts[place.page] = page.prefixes[0];
    }

    /// Moves the entries after `seq` to `removed`.
    pub(super) fn remove_after(&mut self, arena: &Arena, seq: Seq, removed: &mut Vec<Slot>) {
        for page in self.pages.iter_mut().filter(|page| page.newest > seq) {
            removed.extend(page.slots().filter(|slot| arena.entry(*slot).seq > seq));
            **page = Page::of(page.slots().filter(|slot| arena.entry(*slot).seq <= seq), seq);
        }
        self.pages.retain(|page| page.len > 0);
        self.firsts.clear();
        self.firsts.extend(self.pages.iter().map(|page| page.prefixes[0]));
    }

    /// Makes room at `place`, and says where that is now.
    fn split(&mut self, place: Place) -> Place {
        // An insert at the very end is likely the first of many, so the last page stays full.
        let appends = place.slot == PAGE_SLOTS && place.page + 1 == self.pages.len();
        let kept = if appends { PAGE_SLOTS } else { PAGE_SLOTS / 2 };
        let Some(lower) = self.pages.get_mut(place.page) else {
            self.pages.push(Box::default());
            self.firsts.push(0);
            return place;
        };
        let upper = Box::new(Page::of(lower.slots().skip(kept), lower.newest));
        lower.len = kept;
        self.firsts.insert(place.page + 1, upper.prefixes[0]);
        self.pages.insert(place.page + 1, upper);
        if place.slot < kept {
            place
        } else {
            Place { page: place.page + 1, slot: place.slot - kept }
        }
    }

    /// The gap before the newest version of `key`, or before where that would be.
    #[inline]
    pub(super) fn place_before(&self, arena: &Arena, key: KeyRef<'_>) -> Place {
        if self.pages.last().is_none_or(|last| last.prefixes[last.len - 1] < key.prefix) {
            return self.end();
        }
        let is_before = |page: &Page, slot| arena.entry(page.slot(slot)).key.compare(key).is_lt();
        let pages = count_before(&self.firsts, key.prefix, |page| is_before(&self.pages[page], 0));
        let Some(number) = pages.checked_sub(1) else { return Place::default() };
        let page = &self.pages[number];
        let slot =
            count_before(&page.prefixes[..page.len], key.prefix, |slot| is_before(page, slot));
        Place { page: number, slot }
    }

    pub(super) fn end(&self) -> Place {
        let last = self.pages.last();
        last.map_or_else(Place::default, |last| Place {
            page: self.pages.len() - 1,
            slot: last.len,
        })
    }

    /// At most `most` slots, spread evenly between two gaps, and how many slots each stands for.
    pub(super) fn sample(
        &self,
        start: Place,
        end: Place,
        most: usize,
    ) -> (f64, impl Iterator<Item = Place>) {
        let before_end = self.pages.get(start.page..end.page).unwrap_or_default();
        let count = match start.page <= end.page {
            true => before_end.iter().map(|page| page.len).sum::<usize>() + end.slot,
            false => 0,
        };
        let count = count.saturating_sub(start.slot);
        // An even step would see only one side of entries that alternate.
        let step = count.div_ceil(most) | 1;
        let (taken, mut next) = (count.div_ceil(step), start);
        let places = (0..taken).map(move |_| {
            while next.slot >= self.pages[next.page].len {
                next = Place { page: next.page + 1, slot: next.slot - self.pages[next.page].len };
            }
            let after = Place { slot: next.slot + step, ..next };
            std::mem::replace(&mut next, after)
        });
        (count as f64 / taken.max(1) as f64, places)
    }

    pub(super) fn slot_after(&self, gap: Place) -> Option<Place> {
        if gap.slot < self.pages.get(gap.page)?.len {
            return Some(gap);
        }
        (gap.page + 1 < self.pages.len()).then_some(Place { page: gap.page + 1, slot: 0 })
    }

    pub(super) fn slot_before(&self, gap: Place) -> Option<Place> {
        if gap.slot > 0 {
            return Some(Place { slot: gap.slot - 1, ..gap });
        }
        let page = gap.page.checked_sub(1)?;
        Some(Place { page, slot: self.pages[page].len - 1 })
    }
}
