//! A patch: the schemas and leaves that differ between two roots' contents.
//!
//! Its entries carry their lengths, so a chain of patches is resolved before any run is decoded.
//! Decoding a run claims its pages, and those of a replaced run may belong to another by now.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use fewsync_disk::codec::{Decoder, put_bytes, put_varint};

use crate::catalog::{Catalog, Definition};
use crate::ids::TreeId;
use crate::lsm::leaves::{Directory, Leaf, Leaves};
use crate::store::{Layout, Store};

/// Visits each key of two sorted sequences, with its value in the old one and in the new one.
fn pair_up<K: Ord, V>(
    old: impl Iterator<Item = (K, V)>,
    new: impl Iterator<Item = (K, V)>,
    mut visit: impl FnMut(K, Option<V>, Option<V>),
) {
    let mut old = old.peekable();
    for (key, value) in new {
        while let Some((gone, value)) = old.next_if(|(its, _)| its.cmp(&key) == Ordering::Less) {
            visit(gone, Some(value), None);
        }
        let before = old.next_if(|(its, _)| *its == key).map(|(_, value)| value);
        visit(key, before, Some(value));
    }
    old.for_each(|(gone, value)| visit(gone, Some(value), None));
}

fn is_same<T>(old: Option<&Arc<T>>, new: Option<&Arc<T>>) -> bool {
    old.map(Arc::as_ptr) == new.map(Arc::as_ptr)
}

/// Appends the schemas that differ. One that is gone has an empty definition.
pub(super) fn put_schemas(old: &Catalog, new: &Catalog, out: &mut Vec<u8>) {
    let mut changed = Vec::new();
    if !std::ptr::eq(old, new) {
        pair_up(old.definitions(), new.definitions(), |name, old, new| {
            if !Definition::are_same(old, new) {
                put_bytes(&mut changed, name.as_bytes());
                put_bytes(&mut changed, &new.map(Definition::encode).unwrap_or_default());
            }
        });
    }
    put_bytes(out, &changed);
}

/// Appends the leaves that differ, each under its tree and its lowest key. One that is gone is empty.
pub(super) fn put_leaves(old: &Directory, new: &Directory, out: &mut Vec<u8>) {
    fn by_start(leaves: Option<&Arc<Leaves>>) -> impl Iterator<Item = (&[u8], &Arc<Leaf>)> {
        leaves.into_iter().flat_map(|all| (0..all.len()).map(|at| (all.start_of(at), &all[at])))
    }
    let mut encoded = Vec::new();
    pair_up(old.iter(), new.iter(), |tree, old, new| {
        if is_same(old, new) {
            return;
        }
        pair_up(by_start(old), by_start(new), |start, old, new| {
            if !is_same(old, new) {
                encoded.clear();
                if let Some(leaf) = new {
                    leaf.encode(&mut Layout::Actual, &mut encoded);
                }
                put_varint(out, tree.0.into());
                put_bytes(out, start);
                put_bytes(out, &encoded);
            }
        });
    });
}

/// What some patches say together. An empty value is a schema or a leaf that is gone.
#[derive(Default)]
pub(super) struct Resolved<'a> {
    schemas: BTreeMap<&'a [u8], &'a [u8]>,
    leaves: BTreeMap<(TreeId, &'a [u8]), &'a [u8]>,
}

impl<'a> Resolved<'a> {
    /// Lays a newer patch on top. `None` if it is malformed.
    pub(super) fn apply(&mut self, patch: &'a [u8]) -> Option<()> {
        let mut fields = Decoder::new(patch);
        self.apply_schemas(&mut fields)?;
        while !fields.rest().is_empty() {
            self.leaves.insert((TreeId(fields.varint()?), fields.bytes()?), fields.bytes()?);
        }
        Some(())
    }

    /// The same for only its schemas.
    pub(super) fn apply_schemas(&mut self, patch: &mut Decoder<'a>) -> Option<()> {
        let mut fields = Decoder::new(patch.bytes()?);
        while !fields.rest().is_empty() {
            self.schemas.insert(fields.bytes()?, fields.bytes()?);
        }
        Some(())
    }

    pub(super) fn catalog(&self) -> crate::Result<Arc<Catalog>> {
        let mut catalog = Catalog::default();
        for (name, definition) in self.schemas.iter().filter(|(_, it)| !it.is_empty()) {
            catalog.set(&String::from_utf8_lossy(name), Some(definition))?;
        }
        Ok(Arc::new(catalog))
    }

    /// Takes each run's pages out of the free map as it goes.
    pub(super) fn directory(&self, store: &Arc<Store>) -> Option<Directory> {
        let mut trees = BTreeMap::<TreeId, Vec<Arc<Leaf>>>::new();
        for (&(tree, start), encoded) in self.leaves.iter().filter(|(_, it)| !it.is_empty()) {
            let mut fields = Decoder::new(encoded);
            let leaf = Leaf::decode(store, start, &mut fields)?;
            trees.entry(tree).or_default().push(fields.rest().is_empty().then_some(leaf)?);
        }
        trees.into_iter().map(|(tree, leaves)| Some((tree, Leaves::new(leaves)?))).collect()
    }
}
