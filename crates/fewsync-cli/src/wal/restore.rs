//! `wal restore`.

use std::path::PathBuf;

use clap::Args;
use fewsync_acceptor::{Lsn, Restore};

use super::log;
use super::sources::{Quorum, Sources};
use crate::grid::printable;
use crate::{Failure, Result};

/// PostgreSQL takes any code up to 125 for "no such file", and ends its recovery there.
pub const STOP_RECOVERY: u8 = 200;

/// Whether arguments that were `refused`, or that ask for help, may be a `restore_command`'s.
pub fn was_meant(refused: bool) -> bool {
    let words: Vec<_> =
        std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    let mut rest = words.iter();
    let is_named = ["wal", "restore"].iter().all(|word| rest.any(|given| given == word));
    // PostgreSQL's %p ends in one of these.
    let has_target = words
        .iter()
        .any(|word| word.ends_with("RECOVERYXLOG") || word.ends_with("RECOVERYHISTORY"));
    has_target || (is_named && (refused || words.len() > 4))
}

/// Be PostgreSQL's restore_command. It exits with 1 if there is no such file, and with 200 on any failure
#[derive(Args)]
#[command(after_help = "Example:\n  restore_command = 'fewsync wal restore -D /var/lib/wal %f %p'")]
pub struct RestoreFile {
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    quorum: Quorum,
    /// Also draw on another archive, where that has more, as by 'cp /archive/{file} {path}'
    #[arg(long, value_name = "COMMAND")]
    other_archive: Option<String>,
    /// Report WAL from before all that is held here as absent, for a command that follows this one; --other-archive is safer
    #[arg(long)]
    older_elsewhere: bool,
    /// Let the WAL end at a recorded gap, and give up the commits after it
    #[arg(long)]
    stop_at_gap: bool,
    /// Report the unfinished segment as absent; a server that is recovering then finds it in pg_wal
    #[arg(long)]
    finished_only: bool,
    /// End the WAL with the record that ends here, as `wal recover` does for its target
    #[arg(long, value_name = "LSN", conflicts_with = "other_archive")]
    until: Option<Lsn>,
    /// The file's name: %f
    name: String,
    /// Where to put it: %p
    target: PathBuf,
}

impl RestoreFile {
    pub fn run(self) -> Result {
        // A panic's usual code would end the recovery in silence.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            std::process::exit(STOP_RECOVERY.into());
        }));
        match self.sources().and_then(|restore| restore.fetch(&self.name, &self.target)) {
            Ok(true) => Ok(()),
            Ok(false) => Err(Failure::NoSuchFile),
            Err(error) => Err(Failure::StopRecovery(printable(&error.to_string()))),
        }
    }

    fn sources(&self) -> fewsync_acceptor::Result<Restore> {
        let mut restore = self.sources.open_with(&self.quorum)?;
        if let Some(command) = &self.other_archive {
            restore = restore.other_archive(command);
        }
        if let Some(end) = self.until {
            restore = restore.until(end);
        }
        // The lines go to the server's log, among its own.
        let restore = restore
            .on_event(|line| log(&format!("fewsync: {line}")))
            .older_elsewhere(self.older_elsewhere);
        Ok(restore.stop_at_gap(self.stop_at_gap).finished_only(self.finished_only))
    }
}
