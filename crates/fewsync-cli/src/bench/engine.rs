//! The flags that choose the database under test.

use std::path::Path;

use clap::Args;
use fewsync::{Durability, FlushSettings};
use fewsync_bench::TransactionKind;
use fewsync_bench::insert::{self, Embedded, Engine};

use super::peer::{self, Peer};
use crate::open::{Flush, durability_parser};
use crate::{Failure, Result, output};

#[derive(Args)]
pub struct Subject {
    /// fewsync, fewsync-begin for its concurrent transactions, a peer, or a mysql:// or postgres:// URL; the password may be in MYSQL_PWD or PGPASSWORD
    #[arg(long, value_name = "URL", default_value = "fewsync")]
    engine: String,
    /// What a commit survives when it returns; the original benchmark uses written
    #[arg(long, value_name = "LEVEL", default_value = "written", ignore_case = true, value_parser = durability_parser())]
    durability: Durability,
    #[command(flatten)]
    flush: Flush,
}

impl Subject {
    /// Lends the engine to `work`. An embedded one is in a fresh folder under `dir`.
    pub fn with<T>(
        &self,
        peers: &[Peer],
        dir: &Path,
        memory_bytes: usize,
        work: impl FnOnce(&dyn Engine) -> T,
    ) -> Result<T> {
        if !self.engine.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            let server = insert::server(&self.engine)?;
            output::tell(format_args!(
                "note: the server's own memory, durability and flush settings apply, and are recorded"
            ));
            return Ok(work(&*server));
        }
        let peer = peer::database(peers, &self.engine)?;
        if peer.is_some()
            && (self.flush.settings() != FlushSettings::default()
                || self.durability == Durability::Buffered)
        {
            return Err(Failure::Usage(
                "a peer runs at durable or written, and has no flush method or switch".into(),
            ));
        }
        let scratch = fewsync_bench::scratch_dir(dir)?;
        if let Some(open) = peer {
            return Ok(work(&*open(scratch.path(), memory_bytes, self.durability)?));
        }
        let kind = peer::transaction_kind(&self.engine).unwrap_or(TransactionKind::Write);
        let flush = self.flush.settings();
        Ok(work(&embedded(scratch.path(), memory_bytes, self.durability, flush)?.through(kind)))
    }
}

/// Creates a fewsync database, with a warning if its memory is not all its own.
pub fn embedded(
    dir: &Path,
    memory_bytes: usize,
    durability: Durability,
    flush: FlushSettings,
) -> Result<Embedded> {
    let engine = Embedded::create(dir, memory_bytes, durability, flush)?;
    if engine.settings()["direct_io"] == false {
        output::tell(format_args!(
            "warning: without direct I/O, the page cache adds to the engine's memory"
        ));
    }
    Ok(engine)
}
