//! What a layer above has asked the filters of its trees to hold. Nothing of this is stored: a
//! filter of another kind than a search needs only lets the search through.

use std::collections::BTreeMap;

use fewsync_disk::sync::Mutex;

use super::Resources;
use crate::catalog::Catalog;
use crate::ids::TreeId;
use crate::lsm::run::{Filtered, Style};

#[derive(Default)]
pub(crate) struct FilterHints(Mutex<Hints>);

#[derive(Default)]
struct Hints {
    by_tree: BTreeMap<TreeId, Filtered>,
    has_had_prefixes: bool,
}

impl FilterHints {
    pub(crate) fn set(&self, tree: TreeId, filtered: Filtered) {
        let mut hints = self.0.lock();
        hints.has_had_prefixes |= matches!(filtered, Filtered::Prefixes(_));
        hints.by_tree.insert(tree, filtered);
    }

    /// An earlier opening wrote such filters, or a backup may bring them.
    pub(crate) fn note_prefixes(&self) {
        self.0.lock().has_had_prefixes = true;
    }

    pub(crate) fn remove(&self, tree: TreeId) {
        self.0.lock().by_tree.remove(&tree);
    }
}

impl Resources {
    /// How the new runs of `tree` are written.
    pub(crate) fn style(&self, catalog: &Catalog, tree: TreeId) -> Style {
        let (style, hint) =
            (catalog.style(tree), self.filter_hints.0.lock().by_tree.get(&tree).cloned());
        Style { filtered: hint.unwrap_or(style.filtered), ..style }
    }

    /// Whether runs may have filters of prefixes, which the first release would misread.
    pub(crate) fn filters_prefixes(&self, catalog: &Catalog) -> bool {
        catalog.has_unique_index() || self.filter_hints.0.lock().has_had_prefixes
    }
}
