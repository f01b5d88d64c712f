//! Every leaf of every tree. It is held in memory.

use std::ops::Deref;
use std::sync::Arc;

use fewsync_disk::codec::{Decoder, put_bytes, put_varint};

use super::Leaf;
use crate::ids::{TreeId, TreeMap};
use crate::key::{count_before, prefix_of};
use crate::lsm::run::{Object, Run, is_exact};
use crate::range::{Direction, Edge};
use crate::store::{Layout, Store};

/// A tree with nothing in the data file is absent.
pub(crate) type Directory = TreeMap<Arc<Leaves>>;

/// The leaves of one tree, in order. There is at least one, and the first has no lower bound.
pub(crate) struct Leaves {
    prefixes: Vec<u128>,
    leaves: Vec<Arc<Leaf>>,
    disk_bytes: u64,
}

impl Leaves {
    pub(crate) fn new(leaves: Vec<Arc<Leaf>>) -> Option<Arc<Self>> {
        let prefixes = leaves.get(1..)?.iter().map(|leaf| prefix_of(&leaf.start)).collect();
        let disk_bytes = leaves.iter().map(|leaf| leaf.disk_bytes()).sum();
        Some(Arc::new(Self { prefixes, leaves, disk_bytes }))
    }

    /// Makes `leaves` the whole of `tree`.
    pub(crate) fn set(directory: &mut Directory, tree: TreeId, leaves: Vec<Arc<Leaf>>) {
        match Self::new(leaves) {
            Some(leaves) => directory.insert_mut(tree, leaves),
            None => _ = directory.remove_mut(&tree),
        }
    }

    pub(crate) fn start_of(&self, number: usize) -> &[u8] {
        if number == 0 { &[] } else { &self.leaves[number].start }
    }

    pub(crate) fn end_of(&self, number: usize) -> Edge<'_> {
        self.leaves.get(number + 1).map(|next| &*next.start)
    }

    pub(crate) fn leaf_for(&self, key: &[u8]) -> &Leaf {
        &self.leaves[self.entered_at(Some(key), Direction::Forward)]
    }

    /// The leaf that a walk from `edge` begins in.
    pub(crate) fn entered_at(&self, edge: Edge<'_>, direction: Direction) -> usize {
        let Some(edge) = edge else { return self.prefixes.len() };
        count_before(&self.prefixes, prefix_of(edge), |before| {
            let order = self.start_of(before + 1).cmp(edge);
            order.is_lt() || (order.is_eq() && direction == Direction::Forward)
        })
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = &Arc<Run>> {
        self.leaves.iter().flat_map(|leaf| &leaf.runs)
    }

    pub(crate) fn disk_bytes(&self) -> u64 {
        self.disk_bytes
    }
}

impl Deref for Leaves {
    type Target = [Arc<Leaf>];

    fn deref(&self) -> &[Arc<Leaf>] {
        &self.leaves
    }
}

/// Everything that `directory` keeps in the data file, in its order.
pub(crate) fn objects_of(directory: &Directory) -> impl Iterator<Item = Object<'_>> {
    directory.values().flat_map(|leaves| leaves.iter()).flat_map(|leaf| leaf.objects())
}

/// Whether any run's bounds may not be its keys, which format version 1 does not allow.
pub(crate) fn has_short_bounds(directory: &Directory) -> bool {
    let mut runs = directory.values().flat_map(|leaves| leaves.runs());
    runs.any(|run| !is_exact(&run.first) || !is_exact(&run.last))
}

pub(crate) fn encode_directory(directory: &Directory, layout: &mut Layout) -> Vec<u8> {
    let mut out = Vec::new();
    put_varint(&mut out, directory.size() as u64);
    for (tree, leaves) in directory {
        put_varint(&mut out, tree.0.into());
        put_varint(&mut out, leaves.len() as u64);
        for leaf in leaves.iter() {
            put_bytes(&mut out, &leaf.start);
            leaf.encode(layout, &mut out);
        }
    }
    out
}

/// Takes each run's pages out of the free map as it goes.
pub(crate) fn decode_directory(store: &Arc<Store>, bytes: &[u8]) -> Option<Directory> {
    let leaf = |fields: &mut Decoder<'_>| Leaf::decode(store, fields.bytes()?, fields);
    let mut fields = Decoder::new(bytes);
    let trees =
        fields.list(|fields| Some((TreeId(fields.varint()?), Leaves::new(fields.list(leaf)?)?)))?;
    fields.rest().is_empty().then(|| trees.into_iter().collect())
}
