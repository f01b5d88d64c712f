//! The only part of a tree that changes in place. A write only appends to it. The entries are put
//! in order when someone reads, so an index that is only written is sorted once, in bulk.

use std::sync::Arc;

use fewsync_disk::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::arena::{Arena, Entry, Slot};
use super::order::{Order, Place};
use super::pieces::Pieces;
use crate::Result;
use crate::ids::Seq;
use crate::key::KeyRef;
use crate::lsm::run::{Found, RunBuilder, Settled};
use crate::range::KeyRange;
use crate::store::{Blob, Charge, MAX_INLINE_BYTES, Pool};

/// Sorting everything again beats inserting one by one once this share of the entries is new.
const RESORT_DIVISOR: usize = 3;

/// An estimate looks at this many entries at most. A query planner asks for several with each query.
const SAMPLED_SLOTS: usize = 128;

/// The room that a head begins with. It spares a small transaction growing by many small steps.
const FIRST_BYTES: usize = 512;
const FIRST_ENTRIES: usize = 8;

/// It keeps every version of a key, newest first, so a reader needs only a sequence number.
pub(crate) struct Head(pub(super) RwLock<Entries>);

/// What adding an entry did to a head.
pub(crate) struct Insertion {
    pub(crate) added_bytes: usize,
    pub(crate) filled_bytes: usize,
    /// No entry before it is newer.
    pub(crate) previous: Seq,
}

pub(super) struct Entries {
    pub(super) arena: Arena,
    pub(super) order: Order,
    /// Oldest first, and all newer than those in `order`.
    unsorted: Vec<Slot>,
    count: usize,
    /// No entry is newer.
    pub(super) newest: Seq,
    /// What has been copied to the data file for old snapshots.
    pub(super) pieces: Pieces,
    /// Counts changes to `order`, so that a cursor knows when its place has moved.
    pub(super) version: u64,
    charge: Charge,
}

impl Head {
    pub(crate) fn new(pool: &Arc<Pool>) -> Arc<Self> {
        Arc::new(Self(RwLock::new(Entries {
            arena: Arena::default(),
            order: Order::default(),
            unsorted: Vec::new(),
            count: 0,
            newest: Seq::default(),
            pieces: Pieces::default(),
            version: 0,
            charge: Charge::new(pool, 0),
        })))
    }

    /// An empty head with room for what this one holds. Growing by steps would leave an allocator
    /// with a hole of each size.
    pub(crate) fn successor(&self, pool: &Arc<Pool>) -> Arc<Self> {
        let (old, head) = (self.0.read(), Self::new(pool));
        let mut new = head.0.write();
        new.arena = old.arena.successor();
        if old.order.pages.is_empty() {
            new.unsorted.reserve_exact(old.count + old.count / 16);
        }
        new.update_charge();
        drop(new);
        head
    }

    /// The entries, with at least those up to `seq` in order.
    #[inline]
    pub(super) fn read(&self, seq: Seq) -> RwLockReadGuard<'_, Entries> {
        let entries = self.0.read();
        if entries.unsorted.first().is_none_or(|oldest| entries.arena.entry(*oldest).seq > seq) {
            return entries;
        }
        drop(entries);
        let mut entries = self.0.write();
        entries.sort();
        RwLockWriteGuard::downgrade(entries)
    }

    /// Puts a head that is being read in order now, so that no reader has to wait for a copy to end.
    pub(crate) fn prepare_for_copy(&self, seq: Seq) {
        if !self.0.read().order.pages.is_empty() {
            drop(self.read(seq));
        }
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.0.read().memory_bytes()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.read().count == 0
    }

    /// Adds a version, or with `None` a tombstone.
    #[inline]
    pub(crate) fn insert(
        &self,
        pool: &Arc<Pool>,
        seq: Seq,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Insertion {
        let blob = value
            .filter(|value| value.len() > MAX_INLINE_BYTES)
            .map(|value| Blob::in_memory(pool, value));
        let entries = &mut *self.0.write();
        let before = entries.memory_bytes();
        let room = (entries.arena.capacity(), entries.unsorted.capacity());
        if room.0 == 0 {
            entries.arena.reserve(FIRST_BYTES);
            entries.unsorted.reserve(FIRST_ENTRIES);
        }
        entries.unsorted.push(entries.arena.push(seq, key, value, blob));
        entries.count += 1;
        if room != (entries.arena.capacity(), entries.unsorted.capacity()) {
            entries.update_charge();
        }
        Insertion {
            added_bytes: entries.memory_bytes() - before,
            filled_bytes: entries.filled_bytes(),
            previous: std::mem::replace(&mut entries.newest, seq),
        }
    }

    /// What it says about `key` as of `seq`.
    pub(crate) fn find(&self, key: KeyRef<'_>, seq: Seq) -> Settled {
        let entries = self.read(seq);
        let entry = entries.entry(entries.newest_visible(key, seq)?);
        entry.key.compare(key).is_eq().then(|| Found::copy_of(entry.content))
    }

    /// Whether any entry begins with `prefix`. It may be one that is newer than `seq`.
    pub(crate) fn has_prefix(&self, prefix: KeyRef<'_>, seq: Seq) -> bool {
        let entries = self.read(seq);
        let first = entries.order.slot_after(entries.order.place_before(&entries.arena, prefix));
        first.is_some_and(|at| entries.entry(at).key.bytes.starts_with(prefix.bytes))
    }

    /// About how many more of its keys in `range` have a value than a tombstone, as of `seq`.
    pub(crate) fn net_entries(&self, range: &KeyRange, seq: Seq) -> f64 {
        let entries = self.read(seq);
        let order = &entries.order;
        let place_of = |key: &[u8]| order.place_before(&entries.arena, KeyRef::new(key));
        let end = range.end.as_deref().map_or(order.end(), place_of);
        let is_visible = |at: &Place| {
            let entry = entries.entry(*at);
            let newer = order.slot_before(*at).map(|before| entries.entry(before));
            entry.seq <= seq
                && newer.is_none_or(|newer| newer.seq > seq || newer.key.compare(entry.key).is_ne())
        };
        let (weight, sample) = order.sample(place_of(&range.start), end, SAMPLED_SLOTS);
        let net = |at| if entries.entry(at).content.is_tombstone() { -weight } else { weight };
        sample.filter(is_visible).map(net).sum()
    }

    /// Pushes the newest version of each key as of `seq`, if that came `after` a number.
    pub(crate) fn copy_to(&self, builder: &mut RunBuilder, after: Seq, seq: Seq) -> Result<()> {
        let entries = self.0.read();
        let mut last: Option<KeyRef<'_>> = None;
        let ascends = entries.order.pages.is_empty()
            && entries.unsorted.is_sorted_by(|one, next| { one.prefix } < { next.prefix });
        let sorted = (!ascends).then(|| entries.all_in_order());
        for &slot in sorted.as_ref().unwrap_or(&entries.unsorted) {
            let entry = entries.arena.entry(slot);
            if (entry.seq > after && entry.seq <= seq)
                && last.is_none_or(|last| last.compare(entry.key).is_ne())
            {
                builder.push(entry.key, entry.content)?;
                last = Some(entry.key);
            }
        }
        Ok(())
    }

    /// Removes every version after `seq`.
    pub(crate) fn roll_back(&self, seq: Seq) {
        let entries = &mut *self.0.write();
        let kept = entries.unsorted.partition_point(|slot| entries.arena.entry(*slot).seq <= seq);
        let mut removed = entries.unsorted.split_off(kept);
        entries.order.remove_after(&entries.arena, seq, &mut removed);
        entries.arena.remove(&removed);
        entries.count -= removed.len();
        entries.newest = entries.newest.min(seq);
        entries.pieces.forget_after(seq);
        entries.version += 1;
    }
}

impl Entries {
    #[inline]
    pub(super) fn entry(&self, at: Place) -> Entry<'_> {
        self.arena.entry(self.order.slot(at))
    }

    /// The newest version of `key` as of `seq`, or else the next key's newest.
    #[inline]
    pub(super) fn newest_visible(&self, key: KeyRef<'_>, seq: Seq) -> Option<Place> {
        let newest = self.order.place_before(&self.arena, key);
        self.order.slot_after(self.pass_versions(newest, key, |its| its > seq))
    }

    /// The gap after those versions of `key`, from `gap` on, whose number `passes`. A row that is
    /// updated again and again has thousands, so this leaps over whole pages of them.
    #[inline]
    pub(super) fn pass_versions(
        &self,
        mut gap: Place,
        key: KeyRef<'_>,
        passes: impl Fn(Seq) -> bool,
    ) -> Place {
        let is_passed = |at: Place| {
            let entry = self.entry(at);
            entry.key.compare(key).is_eq() && passes(entry.seq)
        };
        while let Some(at) = self.order.slot_after(gap).filter(|at| is_passed(*at)) {
            let last = Place { slot: self.order.pages[at.page].len - 1, ..at };
            let passed = if is_passed(last) { last } else { at };
            gap = Place { slot: passed.slot + 1, ..at };
        }
        gap
    }

    #[inline]
    fn memory_bytes(&self) -> usize {
        self.filled_bytes() + self.arena.unused_bytes()
    }

    #[inline]
    fn filled_bytes(&self) -> usize {
        self.arena.bytes() + self.count * size_of::<Slot>()
    }

    #[inline]
    fn update_charge(&mut self) {
        let unsorted = self.unsorted.capacity() * size_of::<Slot>();
        self.charge.set(self.arena.capacity() + unsorted + self.order.memory_bytes());
    }

    fn all_in_order(&self) -> Vec<Slot> {
        let mut slots = Vec::with_capacity(self.count);
        slots.extend(self.order.slots().chain(self.unsorted.iter().copied()));
        if !self.unsorted.is_empty() {
            self.arena.sort(&mut slots);
        }
        slots
    }

    #[inline(never)]
    fn sort(&mut self) {
        if self.unsorted.len() * RESORT_DIVISOR > self.count {
            self.order = Order::from_sorted(&self.arena, &self.all_in_order());
            self.unsorted = Vec::new();
        }
        for slot in self.unsorted.drain(..) {
            self.order.insert(&self.arena, slot);
        }
        self.version += 1;
        self.update_charge();
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn an_estimate_of_many_entries_comes_from_a_sample() {
        let pool = Pool::new(0);
        let head = Head::new(&pool);
        for number in 0..9000u64 {
            let value = (number % 4 != 0).then_some(&b""[..]);
            head.insert(&pool, Seq(number + 1), &(number % 6000).to_be_bytes(), value);
        }
        let net = |end: u64, seq| head.net_entries(&KeyRange::of(..end.to_be_bytes()), Seq(seq));
        assert_eq!([net(0, 9000), net(40, 9000), net(40, 20)], [0.0, 20.0, 10.0]);
        assert!((net(6000, 9000) - 3000.0).abs() < 400.0, "{}", net(6000, 9000));
        let entries = head.read(Seq(9000));
        let (_, sample) = entries.order.sample(Place::default(), entries.order.end(), 100);
        assert!((50..=100).contains(&sample.count()));
    }

    #[test]
    fn the_versions_of_a_hot_key_are_passed_by_the_page() {
        let pool = Pool::new(0);
        let (head, key, looks) = (Head::new(&pool), KeyRef::new(b"hot"), Cell::new(0));
        (1..=5000).for_each(|seq| _ = head.insert(&pool, Seq(seq), key.bytes, Some(b"")));
        let entries = head.read(Seq(5000));
        let gap = entries.pass_versions(Place::default(), key, |seq| {
            looks.update(|count| count + 1);
            seq > Seq(100)
        });
        assert_eq!(entries.entry(entries.order.slot_after(gap).unwrap()).seq, Seq(100));
        assert!(looks.get() < 400, "{looks:?}");
    }
}
