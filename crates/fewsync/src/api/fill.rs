//! Fills trees from another, as the MariaDB engine builds its indexes. None of it is promised to users.

use std::ops::Range;

use fewsync_disk::sync::Mutex;

use crate::limits::{self, MAX_KEY_BYTES};
use crate::lsm::sort::{Items, MAX_SORTED_VALUE_BYTES, Sorters, join_pair, sort_derived};
use crate::{Database, Error, ErrorKind, Result};

/// An empty tree to be filled.
#[derive(Clone, Copy, Debug)]
pub struct TreeToFill<'a> {
    /// Its name.
    pub name: &'a str,
    /// If not, every value must be empty, and the sort is quicker.
    pub has_values: bool,
}

/// Takes the entries for the trees that are being filled.
pub struct Filler<'a, 'b> {
    sorters: &'a mut Sorters<'b>,
    /// Those of this pass over the source, and the number of the first.
    trees: &'a [TreeToFill<'a>],
    first: usize,
    pair: &'a mut Vec<u8>,
}

impl Filler<'_, '_> {
    /// The numbers of the trees that this pass over the source fills. Memory may not allow all at once.
    pub fn trees(&self) -> Range<usize> {
        self.first..self.first + self.trees.len()
    }

    /// No key of a tree may be another of its keys, or begin with one.
    #[inline]
    pub fn put(&mut self, tree: usize, key: &[u8], value: &[u8]) -> Result<()> {
        let tree = tree - self.first;
        limits::check("a key", key.len(), MAX_KEY_BYTES)?;
        if !self.trees[tree].has_values {
            limits::check("a value", value.len(), 0)?;
            return self.sorters.push(tree, key);
        }
        limits::check("a value", value.len(), MAX_SORTED_VALUE_BYTES)?;
        join_pair(key, value, self.pair);
        self.sorters.push(tree, self.pair)
    }
}

#[doc(hidden)]
impl Database {
    /// Fills `trees` with what follows from each entry of `source`, by an external sort and without the
    /// log. Each thread gets a function from `new_deriver`, and calls it with entries' keys and values.
    ///
    /// The caller keeps all changes from these trees and from `source` meanwhile. The entries appear
    /// together and durably, or not at all.
    pub fn fill_trees<D, E>(
        &self,
        source: &str,
        trees: &[TreeToFill<'_>],
        new_deriver: impl Fn() -> D + Sync,
    ) -> std::result::Result<(), E>
    where
        D: FnMut(&[u8], &[u8], &mut Filler<'_, '_>) -> std::result::Result<(), E>,
        E: From<Error> + Send,
    {
        self.checkpoint()?;
        let engine = self.engine()?;
        let (store, workers, pin) = (engine.store(), engine.sort_workers(), engine.newest());
        let (catalog, base) = (pin.catalog.clone(), pin.version()?.base.get());
        let source = base.directory.get(&catalog.tree(source)?).map(|leaves| leaves.to_vec());
        drop((pin, base));
        let Some(source) = source else { return Ok(()) };

        let (failure, mut filled) = (&Mutex::new(None), Vec::new());
        let step = store.budget.sorts_at_once();
        for (first, group) in (0..).step_by(step).zip(trees.chunks(step)) {
            let sorted = sort_derived(store, workers, &source, group.len(), || {
                let (mut derive, mut pair) = (new_deriver(), Vec::new());
                move |key: &[u8], value: &[u8], sorters: &mut Sorters<'_>| {
                    let mut filler = Filler { sorters, trees: group, first, pair: &mut pair };
                    derive(key, value, &mut filler).map_err(|error| {
                        failure.lock().get_or_insert(error);
                        Error::new(ErrorKind::Cancelled, "the entries cannot be derived")
                    })
                }
            });
            let sorted = sorted.map_err(|error| failure.lock().take().unwrap_or(error.into()))?;
            for (tree, sorted) in group.iter().zip(sorted) {
                let id = catalog.tree(tree.name)?;
                let items = if tree.has_values { Items::Pairs } else { Items::Keys };
                let style = engine.resources().style(&catalog, id);
                filled.push((id, sorted.into_leaves(store, workers, &style, items)?));
            }
        }
        // Other writers wait for the second of these two checkpoints, which this one makes small.
        self.checkpoint()?;
        Ok(engine.pipeline.begin_checkpointed()?.attach(filled, None)?)
    }
}
