//! `salvage`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;

use crate::Result;
use crate::grid::printable;
use crate::open::Writing;
use crate::progress::spin;
use crate::units::counted;

/// Copy all that is readable of a damaged database into a new one, and list what is lost
#[derive(Args)]
#[command(after_help = "Example:\n  fewsync salvage places.db rescued.db")]
pub struct Salvage {
    /// The damaged database's directory, which is never changed
    db: PathBuf,
    /// The new database's directory. One that holds a database is refused
    new: PathBuf,
    #[command(flatten)]
    writing: Writing,
}

impl Salvage {
    pub fn run(self) -> Result {
        let salvage = spin("salvaging", || self.writing.options().salvage(&self.db, &self.new))?;
        let report = salvage.database.check()?;
        salvage.database.close()?;
        let out = &mut io::stdout().lock();
        salvage
            .losses
            .iter()
            .try_for_each(|loss| writeln!(out, "lost: {}", printable(&loss.to_string())))?;
        Ok(writeln!(
            out,
            "salvaged {} in {}, and {}, into {}{}",
            counted(report.rows, "row", "rows"),
            counted(report.tables, "table", "tables"),
            counted(report.trees, "tree", "trees"),
            self.new.display(),
            if salvage.losses.is_empty() { "; no loss was found" } else { "" }
        )?)
    }
}
