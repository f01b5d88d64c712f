/// Names one ordered map: the catalog, a tree, a table's rows or an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TreeId(pub(crate) u32);

/// A map whose copies share their nodes, so that changing one tree's entry in a copy does not cost
/// more with the number of trees.
pub(crate) type TreeMap<Value> = rpds::RedBlackTreeMapSync<TreeId, Value>;

impl TreeId {
    pub(crate) const CATALOG: Self = Self(0);

    /// The highest id that a definition may have. Those above it belong to row patches.
    pub(crate) const MAX: Self = Self(u32::MAX >> 1);

    /// The tree that holds the patches to this table's large rows.
    pub(crate) fn patches(self) -> Self {
        Self(self.0 | !Self::MAX.0)
    }

    pub(crate) fn holds_patches(self) -> bool {
        self > Self::MAX
    }

    /// The table whose patches this tree holds, or else the tree itself.
    pub(crate) fn owner(self) -> Self {
        Self(self.0 & Self::MAX.0)
    }
}

/// Counts the changes since opening. It is never stored: what was on disk at opening has zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Seq(pub(crate) u64);

impl Seq {
    /// Where a concurrent transaction's own changes count from. It lies beyond every commit's, so
    /// no dead span hides them.
    pub(crate) const PRIVATE: Self = Self(1 << 62);

    pub(crate) fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

/// Seeds the checksums of one run or large value, so that no other's bytes pass for its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ObjectId(pub(crate) u64);

impl ObjectId {
    pub(crate) fn block_seed(self, block: usize) -> u64 {
        self.0 ^ ((block as u64 + 1) << 40)
    }
}
