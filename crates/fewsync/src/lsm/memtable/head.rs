//! The only part of a tree that changes in place. A write only appends to it. The entries are put
//! in order when someone reads, so an index that is only written is sorted once, in bulk.

use std::sync::Arc;

use fewsync_disk::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::arena::{Arena, Entry, Slot};
use super::order::{Order, Place};
use crate::Result;
use crate::ids::Seq;
use crate::key::KeyRef;
use crate::lsm::run::RunBuilder;
use crate::store::{Blob, Charge, MAX_INLINE_BYTES, Pool};

/// Sorting everything again beats inserting one by one once this share of the entries is new.
const RESORT_DIVISOR: usize = 3;

/// It keeps every version of a key, newest first, so a reader needs only a sequence number.
pub(crate) struct Head(RwLock<Entries>);

pub(super) struct Entries {
    pub(super) arena: Arena,
    pub(super) order: Order,
    /// Oldest first, and all newer than those in `order`.
    unsorted: Vec<Slot>,
    count: usize,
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
            version: 0,
            charge: Charge::new(pool),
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

    /// Adds a version, or with `None` a tombstone. Says how much memory that took, and how
    /// much of the head is filled.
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
        let room = (entries.arena.capacity(), entries.unsorted.capacity());
        entries.unsorted.push(entries.arena.push(seq, key, value, blob));
        entries.count += 1;
        if room != (entries.arena.capacity(), entries.unsorted.capacity()) {
            entries.update_charge();
        }
        (entries.memory_bytes() - before, entries.filled_bytes())
    }

    /// `Some` if the head says anything about `key` as of `seq`.
    pub(crate) fn get(&self, key: KeyRef<'_>, seq: Seq) -> Result<Option<Option<Vec<u8>>>> {
        let entries = self.read(seq);
        let mut place = entries.order.place_before(&entries.arena, key);
        while let Some(at) = entries.order.slot_after(place) {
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
        let entries = self.0.read();
        let mut last: Option<KeyRef<'_>> = None;
        let ascends = entries.order.pages.is_empty()
            && entries.unsorted.is_sorted_by(|one, next| { one.prefix } < { next.prefix });
        let sorted = (!ascends).then(|| entries.all_in_order());
        for &slot in sorted.as_ref().unwrap_or(&entries.unsorted) {
            let entry = entries.arena.entry(slot);
            if entry.seq <= seq && last.is_none_or(|last| last.compare(entry.key).is_ne()) {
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
        entries.version += 1;
    }
}

impl Entries {
    #[inline]
    pub(super) fn entry(&self, at: Place) -> Entry<'_> {
        self.arena.entry(self.order.slot(at))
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
