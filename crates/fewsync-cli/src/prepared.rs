//! `prepared`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;

use crate::open::Writing;
use crate::{Failure, Result};

/// List the prepared transactions, or end one whose coordinator is gone
#[derive(Args)]
#[command(after_help = "Example:\n  fewsync prepared places.db")]
pub struct Prepared {
    /// The database's directory
    db: PathBuf,
    /// Commit the transaction that is listed so
    #[arg(long, value_name = "ID", conflicts_with = "rollback")]
    commit: Option<String>,
    /// Roll back the transaction that is listed so
    #[arg(long, value_name = "ID")]
    rollback: Option<String>,
    #[command(flatten)]
    writing: Writing,
}

/// An id may be any bytes, so it is listed with escapes, and typed the same way.
fn listed(id: &[u8]) -> String {
    id.escape_ascii().to_string()
}

impl Prepared {
    pub fn run(self) -> Result {
        let Some(wanted) = self.commit.as_ref().or(self.rollback.as_ref()) else {
            for id in self.writing.memory.open_read_only(&self.db)?.prepared()? {
                writeln!(io::stdout(), "{}", listed(&id))?;
            }
            return Ok(());
        };
        let db = self.writing.options().create(false).open(&self.db)?;
        let id = db.prepared()?.into_iter().find(|id| listed(id) == *wanted);
        let id =
            id.ok_or_else(|| Failure::Other(format!("no transaction is prepared as {wanted}")))?;
        let (ended, what) = match self.commit {
            Some(_) => (db.commit_prepared(&id)?, "committed"),
            None => (db.rollback_prepared(&id)?, "rolled back"),
        };
        ended.sync()?;
        db.close()?;
        Ok(writeln!(io::stdout(), "{what} {wanted}")?)
    }
}
