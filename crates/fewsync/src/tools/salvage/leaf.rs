//! Sorts what is left of one leaf into what is certain, what is doubtful and what is lost.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};

use crate::Error;
use crate::lsm::leaves::Leaf;
use crate::lsm::run::Remnant;

/// Keys whose newest version may be unreadable.
pub(super) struct Hole {
    pub(super) keys: (Bound<Vec<u8>>, Bound<Vec<u8>>),
    pub(super) cause: Error,
}

#[derive(Default)]
pub(super) struct LeafRemains {
    /// With no value, a key is deleted or lost.
    pub(super) certain: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    /// What lies under a hole of a newer run, which may have replaced or deleted it.
    pub(super) doubtful: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    pub(super) holes: Vec<Hole>,
}

impl LeafRemains {
    pub(super) fn of(leaf: &Leaf) -> crate::Result<Self> {
        let mut remains = Self::default();
        for run in &leaf.runs {
            let (newer_holes, mut open_hole) = (remains.holes.len(), None);
            let mut after = Bound::Included(run.first.to_vec());
            run.walk_remains(|remnant| match remnant {
                Remnant::Gap(cause) => _ = open_hole.get_or_insert(cause),
                Remnant::Entry(key, value) => {
                    let from = std::mem::replace(&mut after, Bound::Excluded(key.to_vec()));
                    if let Some(cause) = open_hole.take() {
                        remains.holes.push(Hole { keys: (from, after.clone()), cause });
                    }
                    remains.add(key.to_vec(), value, newer_holes);
                }
            })?;
            let keys = (after, Bound::Included(run.last.to_vec()));
            remains.holes.extend(open_hole.map(|cause| Hole { keys, cause }));
        }
        // A large value that a shortage kept from being read is not lost.
        match remains.holes.iter().find(|hole| hole.cause.is_shortage()) {
            Some(hole) => Err(hole.cause.clone()),
            None => Ok(remains),
        }
    }

    fn add(&mut self, key: Vec<u8>, value: crate::Result<Option<Vec<u8>>>, newer_holes: usize) {
        if self.certain.contains_key(&key) || self.doubtful.contains_key(&key) {
            return;
        }
        let is_doubtful = self.holes[..newer_holes].iter().any(|hole| hole.keys.contains(&key));
        match value {
            Ok(value) if is_doubtful => _ = self.doubtful.insert(key, value),
            Ok(value) => _ = self.certain.insert(key, value),
            Err(cause) => {
                let only = Bound::Included(key);
                self.holes.push(Hole { keys: (only.clone(), only), cause });
            }
        }
    }
}
