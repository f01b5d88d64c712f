//! Fills a draft and opens it, for restores and salvage.

use std::path::Path;

use crate::engine::Draft;
use crate::{Database, Durability, Options, Result};

impl Draft {
    /// Makes the database `dir` with `fill`, and opens it. After a failure nothing of it is left.
    pub(crate) fn build(
        self,
        dir: &Path,
        options: Options,
        fill: impl FnOnce(&Database) -> Result<()>,
    ) -> Result<Database> {
        let mut filling = options.clone().create(true).read_only(false);
        filling.draft = Some(self);
        let filled = filling.durability(Durability::Buffered).open(dir).and_then(|db| {
            let done = fill(&db).and_then(|()| db.engine().finish_draft(options.feed_bytes));
            // This spares closing its checkpoint.
            done.inspect_err(|error| _ = db.engine().fail(error.clone()))?;
            db.close()
        });
        filled.inspect_err(|_| _ = Draft::discard(&options.volume, dir))?;
        options.create(false).open(dir)
    }
}
