//! Point reads.

use super::{Overlay, Resources, Version};
use crate::Result;
use crate::ids::TreeId;
use crate::key::KeyRef;
use crate::lsm::leaves::{DEVICE_READ_HEAT, Leaf};
use crate::lsm::run::{KeyHash, Reading, RunCursor, fetch_together};
use crate::range::Direction;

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
    number: usize,
    key: KeyRef<'a>,
    leaf: &'a Leaf,
    expect: Expect,
    /// How many of the leaf's runs have been tried or ruled out.
    tried: usize,
}

impl<'a> Lookup<'a> {
    /// A cursor aimed into the next run that may hold the key.
    fn aim(&mut self) -> Result<Option<RunCursor<'a>>> {
        while let Some(run) = self.leaf.runs.get(self.tried) {
            self.tried += 1;
            let mut cursor = RunCursor::new(run, Reading::Cached);
            let skips_filter = self.expect == Expect::Present && self.tried == self.leaf.runs.len();
            if run.may_hold(self.key.bytes)
                && (skips_filter || run.passes_filter(KeyHash::of(self.key.bytes))?)
                && cursor.aim(Some(self.key.bytes), Direction::Forward)?
            {
                return Ok(Some(cursor));
            }
        }
        Ok(None)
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
        let mut found = [None];
        self.get_group(tree, &[key], expect, &mut found)?;
        let [found] = found;
        Ok(found)
    }

    pub(crate) fn get_many(
        self,
        tree: TreeId,
        keys: &[impl AsRef<[u8]>],
    ) -> Result<Vec<Option<Vec<u8>>>> {
        let mut found = vec![None; keys.len()];
        for (keys, found) in keys.chunks(GROUP).zip(found.chunks_mut(GROUP)) {
            self.get_group(tree, keys, Expect::Present, found)?;
        }
        Ok(found)
    }

    fn get_group(
        self,
        tree: TreeId,
        keys: &[impl AsRef<[u8]>],
        expect: Expect,
        found: &mut [Option<Vec<u8>>],
    ) -> Result<()> {
        let (resources, base) = (self.resources, self.committed.base.get());
        let mut open = Vec::new();
        'keys: for (number, key) in keys.iter().enumerate() {
            let key = KeyRef::new(key.as_ref());
            for (changes, seq) in self.changes(&base, tree) {
                if let Some(value) = changes.get(key, seq)? {
                    found[number] = value;
                    continue 'keys;
                }
            }
            if let Some(leaves) = base.directory.get(&tree) {
                let mut lookup =
                    Lookup { number, key, leaf: leaves.leaf_for(key.bytes), expect, tried: 0 };
                open.extend(lookup.aim()?.map(|cursor| (lookup, cursor)));
            }
        }
        while !open.is_empty() {
            fetch_together(open.iter_mut().map(|(_, cursor)| cursor))?;
            for (mut lookup, mut cursor) in std::mem::take(&mut open) {
                if cursor.land_on(lookup.key)? {
                    found[lookup.number] = cursor.content().to_value()?;
                } else if let Some(next) = lookup.aim()? {
                    resources.charge_leaf(
                        lookup.leaf,
                        u64::from(cursor.device_reads) * DEVICE_READ_HEAT,
                    );
                    open.push((lookup, next));
                }
            }
        }
        Ok(())
    }
}
