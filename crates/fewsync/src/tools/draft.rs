//! Fills a draft and opens it, for restores and salvage.

use std::path::Path;

use crate::options::Draft;
use crate::txn::Session;
use crate::{Database, Durability, Options, Result};

impl Database {
    /// An exclusive transaction, with the calls that users do not get.
    pub(super) fn session(&self) -> Result<Session> {
        self.transactions()?.write()
    }
}

impl Draft {
    /// Makes the database `dir` with `fill`, and opens it. After a failure nothing of it is left.
    pub(crate) fn build(
        self,
        dir: &Path,
        mut options: Options,
        fill: impl FnOnce(&Database) -> Result<()>,
    ) -> Result<Database> {
        // The three openings below must all be of the same directory.
        options.volume = options.volume.create_and_hold(dir)?;
        let mut filling = options.clone().create(true).read_only(false);
        // The caller's cap is for its own transactions.
        (filling.draft, filling.transaction_bytes) = (Some(self), None);
        let filled = filling.durability(Durability::Buffered).open(dir).and_then(|db| {
            let engine = db.engine()?;
            let done = fill(&db)
                .and_then(|()| db.checkpoint())
                .and_then(|()| engine.maintenance.finish_draft(options.feed_bytes.unwrap_or(0)));
            // This spares closing its checkpoint.
            done.inspect_err(|error| _ = engine.parts().failures.fail(error.clone()))?;
            db.close()
        });
        if let Err(error) = filled {
            if let Err(error) = Draft::discard(&options.volume, dir) {
                tracing::warn!(%error, "an unfinished restore was left behind");
            }
            return Err(error);
        }
        options.create(false).open(dir)
    }
}
