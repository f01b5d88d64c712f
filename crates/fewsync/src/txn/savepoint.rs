//! Marks in a transaction's changes.

use std::sync::{Arc, Weak};

use crate::engine::Mark;
use crate::{Error, Result};

/// A point in a transaction that it can [roll back to](crate::Transaction::roll_back_to). Dropping it releases it.
#[must_use = "a savepoint that is dropped is released"]
pub struct Savepoint(Arc<()>);

/// A transaction's savepoints, oldest first. The marks stay here, so that none outlives it.
#[derive(Default)]
pub(crate) struct Savepoints(Vec<(Weak<()>, Mark)>);

impl Savepoints {
    pub(crate) fn add(&mut self, mark: Mark) -> Savepoint {
        // Clearing out the released ones only when the list is full keeps the cost constant.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|(savepoint, _)| savepoint.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        let savepoint = Savepoint(Arc::new(()));
        self.0.push((Arc::downgrade(&savepoint.0), mark));
        savepoint
    }

    /// Forgets the savepoints after `savepoint`, and gives its mark.
    pub(crate) fn return_to(&mut self, savepoint: &Savepoint) -> Result<&Mark> {
        let is_it = |(known, _): &(Weak<()>, Mark)| known.as_ptr() == Arc::as_ptr(&savepoint.0);
        let at = self.0.iter().rposition(is_it).ok_or_else(|| {
            Error::invalid(
                "the savepoint is another transaction's, or a rollback to an earlier one has undone it",
            )
        })?;
        self.0.truncate(at + 1);
        Ok(&self.0[at].1)
    }
}

crate::opaque_debug!(Savepoint);
