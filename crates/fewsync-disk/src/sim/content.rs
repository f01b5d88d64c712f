//! One simulated file: what a reader sees, and what a power cut may leave.

use std::collections::BTreeMap;

use crate::SECTOR_BYTES;

type Sector = [u8; SECTOR_BYTES];

#[derive(Clone, Debug, Default)]
pub(super) struct Content {
    pub(super) visible: Vec<u8>,
    durable: Vec<u8>,
    /// Each unsynced version of each sector, oldest first. Any of them may have reached the device.
    unsynced: BTreeMap<usize, Vec<Sector>>,
    unsynced_sizes: Vec<usize>,
}

impl Content {
    pub(super) fn durable(bytes: Vec<u8>) -> Self {
        Self { visible: bytes.clone(), durable: bytes, ..Self::default() }
    }

    pub(super) fn write(&mut self, bytes: &[u8], offset: usize, through: bool) {
        let end = offset + bytes.len();
        if end > self.visible.len() {
            self.resize(end);
        }
        self.visible[offset..end].copy_from_slice(bytes);
        if through && self.durable.len() < end {
            self.durable.resize(end, 0);
            self.unsynced_sizes.retain(|&size| size >= end);
        }
        for number in offset / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES) {
            let version = self.visible_sector(number);
            if through {
                self.unsynced.remove(&number);
                store(&mut self.durable, number, &version);
            } else {
                self.unsynced.entry(number).or_default().push(version);
            }
        }
    }

    pub(super) fn resize(&mut self, size: usize) {
        let old = self.visible.len();
        self.visible.resize(size, 0);
        self.unsynced_sizes.push(size);
        // What was cut off reads as zeros if the file grows again.
        for number in size / SECTOR_BYTES..old.div_ceil(SECTOR_BYTES) {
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

    /// Keeps some unsynced writes and forgets the rest, as a failed sync does: readers still see
    /// them all, and no later sync writes them.
    pub(super) fn sync_partly(&mut self, rng: &mut fastrand::Rng) {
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

    pub(super) fn lose_power(&mut self, rng: &mut fastrand::Rng) {
        self.sync_partly(rng);
        self.unsynced_sizes.clear();
        self.visible.clone_from(&self.durable);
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
