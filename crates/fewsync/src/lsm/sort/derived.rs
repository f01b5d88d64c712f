//! Sorts the keys that follow from each entry of a tree, as an index's entries follow from rows.

use std::sync::Arc;

use super::{Sorted, Sorter, Workers};
use crate::Result;
use crate::lsm::leaves::{Leaf, LeafWriter};
use crate::lsm::memtable::Merge;
use crate::lsm::run::Content;
use crate::store::Store;

/// One thread's share of several sorts.
pub(crate) struct Sorters<'a> {
    each: Vec<Sorter<'a>>,
    writer: LeafWriter,
}

impl Sorters<'_> {
    #[inline]
    pub(crate) fn push(&mut self, sort: usize, key: &[u8]) -> Result<()> {
        self.each[sort].push(key, &mut self.writer)
    }
}

/// Does `count` sorts in one pass over `source`. Each thread calls `new_deriver` once, and gives
/// what that returns the key and the value of each of its entries.
pub(crate) fn sort_derived<D: FnMut(&[u8], &[u8], &mut Sorters<'_>) -> Result<()>>(
    store: &Arc<Store>,
    workers: Workers,
    source: &[Arc<Leaf>],
    count: usize,
    new_deriver: impl Fn() -> D + Sync,
) -> Result<Vec<Sorted>> {
    let memory_bytes = store.budget.sort_bytes(workers.size() * count);
    let shares = workers.share(source.len(), |leaves| {
        let each = (0..count).map(|_| Sorter::new(store, memory_bytes)).collect();
        let mut sorters = Sorters { each, writer: LeafWriter::new(store) };
        let (mut derive, mut large) = (new_deriver(), Vec::new());
        for leaf in leaves {
            Merge::of_runs(&source[leaf].runs)?.drain(|key, content| {
                let value = match content {
                    Content::Tombstone => return Ok(true),
                    Content::Inline(value) => value,
                    Content::Blob(_) => {
                        large.clear();
                        content.append_to(&mut large)?;
                        &large
                    }
                };
                derive(key.bytes, value, &mut sorters).map(|()| true)
            })?;
        }
        sorters.each.into_iter().map(Sorter::finish).collect::<Result<Vec<_>>>()
    })?;
    let mut all: Vec<_> = (0..count).map(|_| Sorted::default()).collect();
    for share in shares {
        all.iter_mut().zip(share).for_each(|(all, share)| all.absorb(share));
    }
    Ok(all)
}
