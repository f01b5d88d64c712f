//! Point reads.

use super::{Base, Overlay, Resources, Version};
use crate::Result;
use crate::ids::TreeId;
use crate::lsm::leaves::{DEVICE_READ_HEAT, FILTER_HEAT, Leaf};
use crate::lsm::run::{Found, Probe, Reading, RunCursor, Settled, fetch_together};
use crate::range::Direction;

/// What a lookup spends on a memtable's layer that lacks its key, in rough nanoseconds.
const LAYER_HEAT: u64 = 40;

/// The keys whose blocks are read in one batch.
const GROUP: usize = 32;

/// What a lookup is likely to find.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Expect {
    /// The oldest run's filter would only add a read.
    Present,
    Absent,
}

/// A key that the memtables did not settle.
struct Lookup<'a> {
    probe: Probe<'a>,
    leaf: &'a Leaf,
    expect: Expect,
    /// How many of the leaf's runs have been tried or ruled out.
    tried: usize,
}

impl<'a> Lookup<'a> {
    #[inline]
    fn new(base: &'a Base, tree: TreeId, probe: Probe<'a>, expect: Expect) -> Option<Self> {
        let leaf = base.directory.get(&tree)?.leaf_for(probe.key.bytes);
        Some(Self { probe, leaf, expect, tried: 0 })
    }

    /// A cursor aimed into the next run that may hold the key.
    #[inline]
    fn aim(&mut self) -> Result<Option<RunCursor<'a>>> {
        let key = self.probe.key.bytes;
        while let Some(run) = self.leaf.runs.get(self.tried) {
            self.tried += 1;
            let skips_filter = self.expect == Expect::Present && self.tried == self.leaf.runs.len();
            if run.may_hold(key) && (skips_filter || run.passes_filter(self.probe)?) {
                let mut cursor = RunCursor::new(run, Reading::Cached);
                if cursor.aim(Some(key), Direction::Forward)? {
                    return Ok(Some(cursor));
                }
            }
        }
        Ok(None)
    }

    /// Searches the block that `cursor` is aimed at, and charges the leaf for what its deltas cost.
    #[inline]
    fn land(&self, cursor: &mut RunCursor<'_>, resources: &Resources) -> Result<Settled> {
        let settled = cursor.find(self.probe.key)?;
        let heat = match settled {
            Some(_) => (self.tried as u64 - 1) * FILTER_HEAT,
            None if self.tried == self.leaf.runs.len() => 0,
            None => u64::from(cursor.device_reads) * DEVICE_READ_HEAT,
        };
        resources.charge_leaf(self.leaf, heat);
        Ok(settled)
    }
}

impl Version {
    pub(crate) fn get(
        &self,
        resources: &Resources,
        tree: TreeId,
        key: &[u8],
        expect: Expect,
    ) -> Result<Option<Vec<u8>>> {
        Overlay::of(resources, self).get(tree, key, expect)
    }
}

impl Overlay<'_> {
    pub(crate) fn get(self, tree: TreeId, key: &[u8], expect: Expect) -> Result<Option<Vec<u8>>> {
        self.find(tree, key, expect)?.map(Found::into_vec).transpose()
    }

    #[inline]
    pub(crate) fn find(self, tree: TreeId, key: &[u8], expect: Expect) -> Result<Option<Found>> {
        let mut found = self.find_stored(tree, key, expect)?;
        if let Some(value) = &mut found {
            self.patch(tree, key, value)?;
        }
        Ok(found)
    }

    /// The value as its tree holds it, without any patch.
    pub(super) fn find_stored(
        self,
        tree: TreeId,
        key: &[u8],
        expect: Expect,
    ) -> Result<Option<Found>> {
        let (base, probe) = (self.committed.base.read(), Probe::for_key(key));
        if let Some(settled) = self.find_in_memtables(&base, tree, probe)? {
            return Ok(settled);
        }
        let Some(mut lookup) = Lookup::new(&base, tree, probe, expect) else { return Ok(None) };
        while let Some(mut cursor) = lookup.aim()? {
            if let Some(settled) = lookup.land(&mut cursor, self.resources)? {
                return Ok(settled);
            }
        }
        Ok(None)
    }

    pub(crate) fn find_many(
        self,
        tree: TreeId,
        keys: &[impl AsRef<[u8]>],
    ) -> Result<Vec<Option<Found>>> {
        let mut found = Vec::from_iter(keys.iter().map(|_| None));
        for (group, found) in keys.chunks(GROUP).zip(found.chunks_mut(GROUP)) {
            self.find_group(tree, group, found)?;
            for (key, found) in group.iter().zip(&mut *found) {
                if let Some(value) = found {
                    self.patch(tree, key.as_ref(), value)?;
                }
            }
            if keys.len() > GROUP {
                // Each would keep a whole block in memory.
                found.iter_mut().flatten().for_each(Found::let_go_of_block);
            }
        }
        Ok(found)
    }

    fn find_group(
        self,
        tree: TreeId,
        keys: &[impl AsRef<[u8]>],
        found: &mut [Option<Found>],
    ) -> Result<()> {
        let (base, mut open) = (self.committed.base.read(), Vec::new());
        for (key, found) in keys.iter().zip(found) {
            let probe = Probe::for_key(key.as_ref());
            if let Some(settled) = self.find_in_memtables(&base, tree, probe)? {
                *found = settled;
            } else if let Some(mut lookup) = Lookup::new(&base, tree, probe, Expect::Present) {
                open.extend(lookup.aim()?.map(|cursor| (lookup, cursor, found)));
            }
        }
        while !open.is_empty() {
            fetch_together(open.iter_mut().map(|(_, cursor, _)| cursor))?;
            for (mut lookup, mut cursor, found) in std::mem::take(&mut open) {
                match lookup.land(&mut cursor, self.resources)? {
                    Some(settled) => *found = settled,
                    None => open.extend(lookup.aim()?.map(|next| (lookup, next, found))),
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn find_in_memtables(self, base: &Base, tree: TreeId, probe: Probe<'_>) -> Result<Settled> {
        self.resources.charge_memtable(self.committed, tree, LAYER_HEAT);
        for (changes, seq) in self.changes(base, tree) {
            if let Some(settled) = changes.find(probe, seq)? {
                return Ok(Some(settled));
            }
        }
        Ok(None)
    }

    /// False if no key begins with the probe's prefix. True may be for one that is deleted.
    /// Filters mostly settle it without a read.
    pub(crate) fn may_have_prefix(self, tree: TreeId, probe: Probe<'_>) -> Result<bool> {
        let (base, prefix) = (self.committed.base.read(), probe.key.bytes);
        self.resources.charge_memtable(self.committed, tree, LAYER_HEAT);
        for (changes, seq) in self.changes(&base, tree) {
            if changes.has_prefix(probe, seq)? {
                return Ok(true);
            }
        }
        let Some(leaves) = base.directory.get(&tree) else { return Ok(false) };
        let from = &leaves[leaves.entered_at(Some(prefix), Direction::Forward)..];
        let later = from[1..].iter().take_while(|leaf| leaf.start.starts_with(prefix));
        for run in from[..1].iter().chain(later).flat_map(|leaf| &leaf.runs) {
            if run.has_prefix(probe)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
