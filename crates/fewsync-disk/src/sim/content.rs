//! One simulated file: what a reader sees, and what a power cut may leave.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::{PAGE_BYTES, SECTOR_BYTES};

type Sector = [u8; SECTOR_BYTES];

#[derive(Clone, Debug, Default)]
pub(super) struct Content {
    pub(super) visible: Vec<u8>,
    durable: Vec<u8>,
    /// Each unsynced version of each sector, oldest first. Any of them may have reached the device.
    unsynced: BTreeMap<usize, Vec<Sector>>,
    unsynced_sizes: Vec<usize>,
    /// Whether it has changed since the last power cut.
    pub(super) is_at_risk: bool,
}

impl Content {
    pub(super) fn durable(bytes: Vec<u8>) -> Self {
        Self { visible: bytes.clone(), durable: bytes, ..Self::default() }
    }

    pub(super) fn write(&mut self, bytes: &[u8], offset: usize) {
        let end = offset + bytes.len();
        self.is_at_risk = true;
        if end > self.visible.len() {
            self.resize(end);
        }
        self.visible[offset..end].copy_from_slice(bytes);
        for number in offset / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES) {
            let version = self.visible_sector(number);
            self.unsynced.entry(number).or_default().push(version);
        }
    }

    /// Makes only these bytes durable, and as much of the size as they need.
    pub(super) fn sync_range(&mut self, Range { start, end }: Range<usize>) {
        if self.durable.len() < end {
            self.durable.resize(end, 0);
            self.unsynced_sizes.retain(|&size| size >= end);
        }
        for number in start / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES) {
            let version = self.visible_sector(number);
            self.unsynced.remove(&number);
            store(&mut self.durable, number, &version);
        }
    }

    pub(super) fn resize(&mut self, size: usize) {
        // What is cut off reads as zeros if the file grows again.
        self.zero(size..self.visible.len().max(size));
        self.visible.resize(size, 0);
        self.unsynced_sizes.push(size);
    }

    pub(super) fn zero(&mut self, range: Range<usize>) {
        self.is_at_risk = true;
        self.visible.get_mut(range.clone()).unwrap_or_default().fill(0);
        let sectors = range.start / SECTOR_BYTES..range.end.div_ceil(SECTOR_BYTES);
        for number in sectors.filter(|_| !range.is_empty()) {
            let version = self.visible_sector(number);
            self.unsynced.entry(number).or_default().push(version);
        }
    }

    pub(super) fn sync(&mut self) {
        self.durable.resize(self.visible.len(), 0);
        self.unsynced_sizes.clear();
        for (number, versions) in std::mem::take(&mut self.unsynced) {
            store(&mut self.durable, number, &versions[versions.len() - 1]);
        }
    }

    /// No later sync writes what this one dropped. Readers may go on seeing it, or may not.
    pub(super) fn fail_sync(&mut self, rng: &mut fastrand::Rng) {
        self.sync_partly(rng);
        if rng.bool() {
            let size = self.visible.len();
            self.visible.clone_from(&self.durable);
            self.visible.resize(size, 0);
        }
    }

    /// Keeps some unsynced writes and forgets the rest.
    fn sync_partly(&mut self, rng: &mut fastrand::Rng) {
        if !self.unsynced_sizes.is_empty() && rng.bool() {
            self.durable.resize(self.unsynced_sizes[rng.usize(..self.unsynced_sizes.len())], 0);
        }
        // Losing none, few, half or all of the sectors each finds different faults.
        let keep_percent = [0, 50, 95, 100][rng.usize(..4)];
        for (number, versions) in std::mem::take(&mut self.unsynced) {
            if rng.u8(..100) < keep_percent {
                let pick =
                    if rng.u8(..4) == 0 { rng.usize(..versions.len()) } else { versions.len() - 1 };
                store(&mut self.durable, number, &versions[pick]);
            }
        }
    }

    pub(super) fn lose_power(&mut self, rng: &mut fastrand::Rng, has_extents: bool) {
        let sizes = self.unsynced_sizes.iter().copied().chain([self.durable.len()]);
        let straddled: Vec<_> =
            sizes.filter(|size| has_extents && self.is_written_across(*size)).collect();
        self.sync_partly(rng);
        // Without a journal, e2fsck drops an extent that passes the end of its file, and all of it.
        if let Some(end) = straddled.into_iter().find(|end| *end == self.durable.len()) {
            let pages = self.durable[..end].chunks_mut(PAGE_BYTES).rev();
            let extent = pages.take_while(|page| page.iter().any(|byte| *byte != 0));
            extent.for_each(|page| page.fill(0));
        }
        self.unsynced_sizes.clear();
        self.visible.clone_from(&self.durable);
        self.is_at_risk = false;
    }

    fn is_written_across(&self, size: usize) -> bool {
        let has_data = |file: &Vec<u8>| file.iter().skip(size).take(PAGE_BYTES).any(|b| *b != 0);
        size > 0
            && size.is_multiple_of(PAGE_BYTES)
            && [&self.durable, &self.visible].into_iter().any(has_data)
    }

    fn visible_sector(&self, number: usize) -> Sector {
        let mut sector = [0; SECTOR_BYTES];
        let rest = self.visible.get(number * SECTOR_BYTES..).unwrap_or_default();
        let len = rest.len().min(SECTOR_BYTES);
        sector[..len].copy_from_slice(&rest[..len]);
        sector
    }
}

fn store(file: &mut [u8], number: usize, sector: &Sector) {
    let rest = file.get_mut(number * SECTOR_BYTES..).unwrap_or_default();
    let len = rest.len().min(SECTOR_BYTES);
    rest[..len].copy_from_slice(&sector[..len]);
}
