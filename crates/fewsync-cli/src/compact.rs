//! `compact`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use fewsync::{Compression, Database};

use crate::Result;
use crate::open::{Writing, compression_parser};
use crate::progress::spin;
use crate::units::size;

/// Merge everything, and give free space back to the file system
#[derive(Args)]
#[command(after_help = "Example:\n  fewsync compact places.db --compression lz4")]
pub struct Compact {
    /// The database's directory
    db: PathBuf,
    /// Store every table and tree with this codec from now on [default: as each has it]
    #[arg(long, value_name = "CODEC", ignore_case = true, value_parser = compression_parser())]
    compression: Option<Compression>,
    #[command(flatten)]
    writing: Writing,
}

fn file_bytes(db: &Database) -> u64 {
    let stats = db.stats();
    stats.data_file_bytes + stats.log_file_bytes
}

impl Compact {
    pub fn run(self) -> Result {
        let db = self.writing.options().create(false).open(&self.db)?;
        let before = file_bytes(&db);
        if let Some(codec) = self.compression {
            let mut txn = db.write()?;
            for name in [db.snapshot().table_names(), db.snapshot().tree_names()].concat() {
                txn.set_compression(&name, codec)?;
            }
            txn.commit()?;
        }
        spin("compacting", || db.compact())?;
        let after = file_bytes(&db);
        db.close()?;
        Ok(writeln!(io::stdout(), "compacted from {} to {}", size(before), size(after))?)
    }
}
