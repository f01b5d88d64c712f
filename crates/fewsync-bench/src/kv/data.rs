//! The entries of a run, and what the store must hold at each moment.
//!
//! The range of keys is cut into slots of equal width, and a slot's key is a random one within it.
//! Slots are filled in a random order. So the keys come as random ones would, and yet the right
//! answer to a scan needs no sorted copy of them: only a byte for each slot.

use std::ops::Range;

use fastrand::Rng;

use super::{Reader, Settings, Writer};
use crate::{Error, Result};

pub(super) const KEY_BYTES: usize = 24;

/// A value begins with a hash of its slot and version. The rest is a piece of one random text.
pub(super) const STAMP_BYTES: usize = 8;

/// How many places in that text a value may begin at.
const OFFSETS: usize = 1 << 16;

/// A place in the order of the keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Slot(usize);

pub(super) struct Data {
    seed: u64,
    slot_bits: u32,
    text: Vec<u8>,
    value_bytes: usize,
    /// How often each slot has been written, counting round from 1 to 255. Zero if it is empty.
    versions: Vec<u8>,
    /// The entries that exist, numbered in the order in which they were added.
    pub(super) live: Range<u64>,
    value: Vec<u8>,
}

/// SplitMix64's finaliser.
#[inline]
pub(super) fn mix(number: u64) -> u64 {
    let number = (number ^ number >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let number = (number ^ number >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    number ^ number >> 31
}

impl Data {
    pub(super) fn new(&Settings { rows, value_bytes, seed, .. }: &Settings) -> Self {
        let slots = (2 * rows).next_power_of_two();
        let mut text = vec![0; OFFSETS + value_bytes];
        Rng::with_seed(seed).fill(&mut text);
        let (versions, value) = (vec![0; slots as usize], Vec::new());
        let (seed, slot_bits) = (mix(seed), slots.ilog2());
        Self { seed, slot_bits, text, value_bytes, versions, live: 0..0, value }
    }

    /// The slot of the entry that was added as this `number`. Each step can be undone, so no two share one.
    #[inline]
    pub(super) fn slot_of(&self, number: u64) -> Slot {
        let (mask, shift) = ((1 << self.slot_bits) - 1, self.slot_bits / 2);
        let round = |number: u64, _| {
            let number = number.wrapping_add(self.seed).wrapping_mul(0x9e37_79b9_7f4a_7c15) & mask;
            number ^ number >> shift
        };
        Slot((0..3).fold(number, round) as usize)
    }

    #[inline]
    pub(super) fn random_slot(&self, rng: &mut Rng) -> Slot {
        self.slot_of(rng.u64(self.live.clone()))
    }

    #[inline]
    fn key(&self, Slot(slot): Slot) -> [u8; KEY_BYTES] {
        let random = mix(slot as u64 ^ self.seed);
        let first = (slot as u64) << (64 - self.slot_bits) | random >> self.slot_bits;
        let words = [first, mix(random), mix(!random)].map(u64::to_be_bytes);
        words.as_flattened().try_into().expect("three words are a key")
    }

    #[inline]
    fn value(&self, Slot(slot): Slot) -> ([u8; STAMP_BYTES], &[u8]) {
        let stamp = mix((slot as u64) << 8 | u64::from(self.versions[slot]));
        let rest = &self.text[stamp as usize % OFFSETS..][..self.value_bytes - STAMP_BYTES];
        (stamp.to_le_bytes(), rest)
    }

    /// Writes a new value to a slot.
    pub(super) fn update(&mut self, slot: Slot, writer: &mut dyn Writer) -> Result<()> {
        self.versions[slot.0] = self.versions[slot.0] % u8::MAX + 1;
        let mut value = std::mem::take(&mut self.value);
        let (stamp, rest) = self.value(slot);
        value.clear();
        value.extend_from_slice(&stamp);
        value.extend_from_slice(rest);
        self.value = value;
        writer.put(&self.key(slot), &self.value)
    }

    /// Adds an entry. There are slots for as many as the load had, once more.
    pub(super) fn add(&mut self, writer: &mut dyn Writer) -> Result<()> {
        self.live.end += 1;
        self.update(self.slot_of(self.live.end - 1), writer)
    }

    /// Removes the oldest entry.
    pub(super) fn remove(&mut self, writer: &mut dyn Writer) -> Result<()> {
        let slot = self.slot_of(self.live.start);
        (self.versions[slot.0], self.live.start) = (0, self.live.start + 1);
        writer.remove(&self.key(slot))
    }

    #[inline]
    fn check_entry(&self, slot: Slot, key: &[u8], value: &[u8]) -> Result<()> {
        let (stamp, rest) = self.value(slot);
        if *key != self.key(slot) {
            Err(self.wrong(slot, "was not the next"))
        } else if value.split_first_chunk() != Some((&stamp, rest)) {
            Err(self.wrong(slot, "has the wrong value"))
        } else {
            Ok(())
        }
    }

    #[cold]
    fn wrong(&self, slot: Slot, what: &str) -> Error {
        Error::Wrong(format!("the key \"{}\" {what}", self.key(slot).escape_ascii()))
    }

    /// Looks up an entry that exists, and checks it.
    #[inline]
    pub(super) fn get(&self, slot: Slot, reader: &mut dyn Reader) -> Result<()> {
        let mut is_found = false;
        reader.get(&self.key(slot), &mut |key, value| {
            is_found = true;
            self.check_entry(slot, key, value)
        })?;
        if is_found { Ok(()) } else { Err(self.wrong(slot, "is missing")) }
    }

    /// Scans from a slot, or from the start. It checks each entry and their number, and gives that.
    pub(super) fn scan(
        &self,
        from: Option<Slot>,
        limit: usize,
        reader: &mut dyn Reader,
    ) -> Result<u64> {
        let first = from.map_or(0, |slot| slot.0);
        let filled =
            self.versions[first..].iter().zip(first..).filter(|(version, _)| **version > 0);
        let (mut expected, mut count) = (filled.map(|(_, slot)| Slot(slot)).take(limit), 0);
        let start = from.map_or([0; KEY_BYTES], |slot| self.key(slot));
        reader.scan(&start, limit, &mut |key, value| {
            count += 1;
            let extra =
                || Error::Wrong(format!("the key \"{}\" is one too many", key.escape_ascii()));
            self.check_entry(expected.next().ok_or_else(extra)?, key, value)
        })?;
        expected.next().map_or(Ok(count), |slot| Err(self.wrong(slot, "is missing from a scan")))
    }
}
