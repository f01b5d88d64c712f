//! The only part of a tree that changes in place: a small two-level B+tree over an arena.
//!
//! It keeps every version of a key, newest first, so a reader needs only a sequence number.

use std::sync::Arc;

use parking_lot::{RwLock, RwLockReadGuard};

use crate::Result;
use crate::ids::Seq;
use crate::key::{KeyRef, count_before};
use crate::run::{Content, RunBuilder};
use crate::store::{Blob, Charge, MAX_INLINE_BYTES, Pool};

const PAGE_SLOTS: usize = 32;

/// An arena entry begins with its sequence number, key length, kind, and value length or number.
const ENTRY_HEADER_BYTES: usize = 15;
const TOMBSTONE: u8 = 0;
const INLINE: u8 = 1;
const BLOB: u8 = 2;

pub(crate) struct Head(RwLock<Entries>);

pub(super) struct Entries {
    arena: Vec<u8>,
    blobs: Vec<Arc<Blob>>,
    blob_bytes: usize,
    /// None is empty. They are boxed so that a split moves only pointers.
    #[expect(clippy::vec_box)]
    pub(super) pages: Vec<Box<Page>>,
    /// The first prefix of each page.
    firsts: Vec<u128>,
    /// Counts changes, so that a cursor knows when its place has moved.
    pub(super) version: u64,
    charge: Charge,
}

#[derive(Clone, Default)]
pub(super) struct Page {
    prefixes: [u128; PAGE_SLOTS],
    offsets: [u32; PAGE_SLOTS],
    pub(super) len: usize,
    /// No entry in it is newer.
    pub(super) newest: Seq,
}

/// The gap before a slot. `slot` may be the page's length.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Place {
    pub(super) page: usize,
    pub(super) slot: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub(super) seq: Seq,
    pub(super) key: KeyRef<'a>,
    pub(super) content: Content<'a>,
}

impl Head {
    pub(crate) fn new(pool: &Arc<Pool>) -> Arc<Self> {
        Arc::new(Self(RwLock::new(Entries {
            arena: Vec::new(),
            blobs: Vec::new(),
            blob_bytes: 0,
            pages: Vec::new(),
            firsts: Vec::new(),
            version: 0,
            charge: Charge::new(pool),
        })))
    }

    pub(super) fn read(&self) -> RwLockReadGuard<'_, Entries> {
        self.0.read()
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.read().memory_bytes()
    }

    /// Adds a version, or with `None` a tombstone. Gives the head's size before and after.
    #[inline]
    pub(crate) fn insert(
        &self,
        pool: &Arc<Pool>,
        seq: Seq,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> (usize, usize) {
        let blob = value
            .filter(|value| value.len() > MAX_INLINE_BYTES)
            .map(|value| Blob::in_memory(pool, value));
        let entries = &mut *self.0.write();
        let before = entries.memory_bytes();
        entries.insert(seq, KeyRef::new(key), value, blob);
        (before, entries.memory_bytes())
    }

    /// `Some` if the head says anything about `key` as of `seq`.
    pub(crate) fn get(&self, key: KeyRef<'_>, seq: Seq) -> Result<Option<Option<Vec<u8>>>> {
        let entries = self.read();
        let mut place = entries.place_before(key);
        while let Some(at) = entries.slot_after(place) {
            let entry = entries.entry(at);
            if entry.key.compare(key).is_ne() {
                break;
            }
            if entry.seq <= seq {
                return entry.content.to_value().map(Some);
            }
            place = Place { slot: at.slot + 1, ..at };
        }
        Ok(None)
    }

    /// Pushes the newest version of each key as of `seq`.
    pub(crate) fn copy_to(&self, builder: &mut RunBuilder, seq: Seq) -> Result<()> {
        let entries = self.read();
        let mut last: Option<KeyRef<'_>> = None;
        for page in &entries.pages {
            for slot in 0..page.len {
                let entry = entries.entry_of(page, slot);
                if entry.seq <= seq && last.is_none_or(|last| last.compare(entry.key).is_ne()) {
                    builder.push(entry.key, entry.content)?;
                    last = Some(entry.key);
                }
            }
        }
        Ok(())
    }

    /// Removes every version after `seq`.
    pub(crate) fn roll_back(&self, seq: Seq) {
        let entries = &mut *self.0.write();
        let mut arena_len = entries.arena.len();
        let mut blobs = entries.blobs.len();
        let mut pages = std::mem::take(&mut entries.pages);
        for page in pages.iter_mut().filter(|page| page.newest > seq) {
            let old = std::mem::replace(&mut **page, Page { newest: seq, ..Page::default() });
            for slot in 0..old.len {
                let entry = entries.entry_of(&old, slot);
                if entry.seq <= seq {
                    page.insert(page.len, old.prefixes[slot], old.offsets[slot]);
                } else {
                    arena_len = arena_len.min(old.offsets[slot] as usize);
                    blobs -= usize::from(matches!(entry.content, Content::Blob(_)));
                }
            }
        }
        pages.retain(|page| page.len > 0);
        entries.firsts = pages.iter().map(|page| page.prefixes[0]).collect();
        entries.pages = pages;
        entries.arena.truncate(arena_len);
        entries.blob_bytes -=
            entries.blobs.drain(blobs..).map(|blob| blob.memory_bytes()).sum::<usize>();
        entries.version += 1;
    }
}

impl Page {
    #[inline]
    fn insert(&mut self, slot: usize, prefix: u128, offset: u32) {
        if slot < self.len {
            self.prefixes.copy_within(slot..self.len, slot + 1);
            self.offsets.copy_within(slot..self.len, slot + 1);
        }
        (self.prefixes[slot], self.offsets[slot]) = (prefix, offset);
        self.len += 1;
    }
}

impl Entries {
    #[inline]
    fn memory_bytes(&self) -> usize {
        self.arena.len() + self.pages.len() * size_of::<Page>() + self.blob_bytes
    }

    #[inline]
    fn insert(&mut self, seq: Seq, key: KeyRef<'_>, value: Option<&[u8]>, blob: Option<Arc<Blob>>) {
        let mut place = self.place_before(key);
        if self.pages.get(place.page).is_none_or(|page| page.len == PAGE_SLOTS) {
            place = self.split(place);
        }
        let page = &mut self.pages[place.page];
        page.insert(place.slot, key.prefix, self.arena.len() as u32);
        page.newest = seq;
        self.firsts[place.page] = page.prefixes[0];

        let (kind, number, inline) = match (blob, value) {
            (Some(blob), _) => {
                self.blob_bytes += blob.memory_bytes();
                self.blobs.push(blob);
                (BLOB, self.blobs.len() - 1, &[][..])
            }
            (None, Some(value)) => (INLINE, value.len(), value),
            (None, None) => (TOMBSTONE, 0, &[][..]),
        };
        let mut header = [kind; ENTRY_HEADER_BYTES];
        header[..8].copy_from_slice(&seq.0.to_le_bytes());
        header[8..10].copy_from_slice(&(key.bytes.len() as u16).to_le_bytes());
        header[11..].copy_from_slice(&(number as u32).to_le_bytes());
        self.arena.extend_from_slice(&header);
        self.arena.extend_from_slice(key.bytes);
        if !inline.is_empty() {
            self.arena.extend_from_slice(inline);
        }
        self.version += 1;
        self.charge.set(self.arena.capacity() + self.pages.len() * size_of::<Page>());
    }

    /// Makes room at `place`, and says where that is now.
    fn split(&mut self, place: Place) -> Place {
        let mut upper = Box::<Page>::default();
        // An insert at the very end is likely the first of many, so the last page stays full.
        let appends = place.slot == PAGE_SLOTS && place.page + 1 == self.pages.len();
        let kept = if appends { PAGE_SLOTS } else { PAGE_SLOTS / 2 };
        let Some(lower) = self.pages.get_mut(place.page) else {
            self.pages.push(upper);
            self.firsts.push(0);
            return place;
        };
        upper.len = PAGE_SLOTS - kept;
        upper.prefixes[..PAGE_SLOTS - kept].copy_from_slice(&lower.prefixes[kept..]);
        upper.offsets[..PAGE_SLOTS - kept].copy_from_slice(&lower.offsets[kept..]);
        upper.newest = lower.newest;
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
    pub(super) fn place_before(&self, key: KeyRef<'_>) -> Place {
        if self.pages.last().is_none_or(|last| last.prefixes[last.len - 1] < key.prefix) {
            return self.end();
        }
        let is_before = |page: &Page, slot| self.entry_of(page, slot).key.compare(key).is_lt();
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

    pub(super) fn entry(&self, at: Place) -> Entry<'_> {
        self.entry_of(&self.pages[at.page], at.slot)
    }

    #[inline]
    fn entry_of(&self, page: &Page, slot: usize) -> Entry<'_> {
        let stored =
            self.arena[page.offsets[slot] as usize..].split_first_chunk::<ENTRY_HEADER_BYTES>();
        let (&[ref seq @ .., k0, k1, kind, n0, n1, n2, n3], rest) =
            stored.expect("slots point at entries");
        let (key, rest) = rest.split_at(u16::from_le_bytes([k0, k1]).into());
        let number = u32::from_le_bytes([n0, n1, n2, n3]) as usize;
        let content = match kind {
            TOMBSTONE => Content::Tombstone,
            INLINE => Content::Inline(&rest[..number]),
            _ => Content::Blob(&self.blobs[number]),
        };
        let key = KeyRef { bytes: key, prefix: page.prefixes[slot] };
        Entry { seq: Seq(u64::from_le_bytes(*seq)), key, content }
    }
}
