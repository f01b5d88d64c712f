//! What the MariaDB engine needs to keep tables of its own on trees. None of it is promised to users.

use smallvec::SmallVec;

use crate::commit::Op;
use crate::ids::TreeId;
use crate::version::Expect;
use crate::{Lock, Result, Transaction, Tree, TreeMut};

/// Names a tree within the transaction that gave it out, for as long as that does not drop the tree.
#[derive(Clone, Copy, Debug)]
pub struct TreeToken(pub(super) TreeId);

#[doc(hidden)]
impl Transaction {
    /// Like [`tree`](Self::tree), but it creates none. A tree that is newer than the snapshot is no
    /// conflict: plain reads find only the transaction's own changes in it.
    pub fn tree_token(&mut self, name: &str) -> Result<TreeToken> {
        self.with(|session| session.existing_tree(name)).map(TreeToken)
    }

    /// The tree, without a search for its name.
    pub fn tree_by_token(&mut self, tree: TreeToken) -> TreeMut<'_> {
        TreeMut::new(self.session.borrow(), tree.0)
    }

    /// Locks `key` and gives its newest value. The lock must not be one that skips.
    pub fn get_locked(
        &mut self,
        tree: TreeToken,
        key: &[u8],
        lock: Lock,
    ) -> Result<Option<Vec<u8>>> {
        self.with(|session| session.get_locked(tree.0, key, lock, Expect::Present))
    }

    /// Locks `key` exclusively and says whether it is free. Filters mostly settle that without a read.
    pub fn claim(&mut self, tree: TreeToken, key: &[u8]) -> Result<bool> {
        Ok(self.with(|session| session.get_to_change(tree.0, key, Expect::Absent))?.is_none())
    }

    /// A view of the newest commits and the transaction's own changes, which takes no locks.
    pub fn view_of_newest(&mut self, tree: TreeToken) -> Result<Tree> {
        Ok(Tree::new(self.with(|session| session.view_of_newest())?, tree.0))
    }

    /// Sets each key, or removes it if it has no value. It makes all of the changes or none.
    pub fn write_all<'a>(
        &mut self,
        changes: impl IntoIterator<Item = (TreeToken, &'a [u8], Option<&'a [u8]>)>,
    ) -> Result<()> {
        let as_op = |(tree, key, value): (TreeToken, _, Option<_>)| {
            (tree.0, value.map_or(Op::Delete { key }, |value| Op::Put { key, value }))
        };
        let ops: SmallVec<[_; 8]> = changes.into_iter().map(as_op).collect();
        self.with(|session| session.change_all(&ops))
    }
}
