//! Filters for the MariaDB engine's secondary indexes. None of it is promised to users.

use std::sync::Arc;

use super::TreeToken;
use crate::ids::TreeId;
use crate::lsm::run::{Filtered, Prefixes, Probe};
use crate::range::KeyRange;
use crate::version::FilterHints;
use crate::{Database, Result, Transaction};

/// Gives the size of a key's prefix. No prefix may begin with another, and a tree's rule never changes.
pub type PrefixRule = Box<dyn Fn(&[u8]) -> usize + Send + Sync>;

impl Prefixes for PrefixRule {
    fn prefix_of<'k>(&self, key: &'k [u8]) -> &'k [u8] {
        key.get(..self(key)).unwrap_or(key)
    }
}

/// While it lives, it decides what the filters of a tree's new runs hold.
pub struct TreeFilter {
    hints: Arc<FilterHints>,
    tree: TreeId,
    rule: Option<Arc<dyn Prefixes>>,
}

impl Drop for TreeFilter {
    fn drop(&mut self) {
        self.hints.remove(self.tree);
    }
}

crate::opaque_debug!(TreeFilter);

#[doc(hidden)]
impl Database {
    /// Has the filters of a tree hold prefixes. With no rule it gets none, as suits one that is only scanned.
    pub fn filter_tree(&self, name: &str, rule: Option<PrefixRule>) -> Result<TreeFilter> {
        let engine = self.engine()?;
        let (tree, hints) = (engine.newest().catalog.tree(name)?, &engine.resources().filter_hints);
        let rule = rule.map(|rule| Arc::new(rule) as Arc<dyn Prefixes>);
        hints.set(tree, rule.clone().map_or(Filtered::Nothing, Filtered::Prefixes));
        Ok(TreeFilter { hints: Arc::clone(hints), tree, rule })
    }
}

#[doc(hidden)]
impl Transaction {
    /// Locks all keys that begin with `prefix`, and gives true if the tree's filter shows that there are none.
    pub fn claim_prefix(
        &mut self,
        tree: TreeToken,
        filter: &TreeFilter,
        prefix: &[u8],
    ) -> Result<bool> {
        let rule = filter.rule.as_deref().filter(|_| filter.tree == tree.0);
        let probe = Probe::for_prefix(prefix, rule.expect("the filter has this tree's prefixes"));
        let range = KeyRange::with_prefix(prefix);
        Ok(!self.with(|session| session.claim_prefix(tree.0, &range, probe))?)
    }
}
