use std::sync::Arc;

use crate::version::PinnedVersion;
use crate::{Result, Table, Tree};

/// One unchanging state of the whole database. It is owned, cheap to clone, and `Send`.
///
/// The disk space that it can see is not reused while it, or anything opened from it, lives.
#[derive(Clone)]
pub struct Snapshot(pub(crate) Arc<PinnedVersion>);

impl Snapshot {
    pub(crate) fn new(pin: Arc<PinnedVersion>) -> Self {
        Self(pin)
    }

    /// A tree of byte keys and values.
    ///
    /// # Errors
    /// It fails with [`NotFound`](crate::ErrorKind::NotFound) if there is none of this name.
    pub fn tree(&self, name: &str) -> Result<Tree> {
        self.0.resources.store.check_process()?;
        Ok(Tree::new(Arc::clone(&self.0), self.0.catalog.tree(name)?))
    }

    /// A table.
    ///
    /// # Errors
    /// It fails with [`NotFound`](crate::ErrorKind::NotFound) if there is none of this name.
    pub fn table(&self, name: &str) -> Result<Table> {
        self.0.resources.store.check_process()?;
        Ok(Table::new(Arc::clone(&self.0), Arc::clone(self.0.catalog.table(name)?)))
    }

    /// The names of all trees, in order.
    pub fn tree_names(&self) -> Vec<String> {
        self.0.catalog.trees().map(|(name, _)| name.to_owned()).collect()
    }

    /// The names of all tables, in order.
    pub fn table_names(&self) -> Vec<String> {
        self.0.catalog.tables().map(|table| table.name.clone()).collect()
    }
}

crate::opaque_debug!(Snapshot);
