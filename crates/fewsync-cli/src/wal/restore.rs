//! `wal restore`.

use std::path::PathBuf;

use clap::Args;
use fewsync_acceptor::{ConnectOptions, Error, Restore};
use fewsync_remote::Bucket;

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
    /// A receiver's directory; give one source for each receiver
    #[arg(short = 'D', long = "directory", value_name = "DIR", required_unless_present = "from")]
    dirs: Vec<PathBuf>,
    /// A receiver that listens, as postgres://HOST:PORT, or an object store, as s3://BUCKET/PREFIX
    #[arg(long, value_name = "URL")]
    from: Vec<String>,
    /// Commits waited for K receivers, as under ANY K, so K - 1 sources may be lost [default: 1]
    #[arg(long, value_name = "K")]
    any: Option<usize>,
    /// There were N receivers [default: as many as are given]
    #[arg(long, value_name = "N")]
    of: Option<usize>,
    /// Restore from an object store alone, which lacks the newest commits
    #[arg(long)]
    accept_loss: bool,
    /// Report WAL from before all that is held here as absent. If no other archive has it, the recovery ends early
    #[arg(long)]
    older_elsewhere: bool,
    /// Let the WAL end at a recorded gap, and give up the commits after it
    #[arg(long)]
    stop_at_gap: bool,
    /// Withhold the unfinished segment. A standby that is promoted with this loses the commits in it
    #[arg(long)]
    finished_only: bool,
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
        let (mut restore, mut receivers) =
            (self.dirs.iter().fold(Restore::new(), Restore::directory), self.dirs.len());
        for url in &self.from {
            restore = if url.contains("://") && !url.starts_with("postgres") {
                let unusable = |cause| Error::Settings(format!("--from: {cause}"));
                restore.archive(Bucket::open(url).map_err(unusable)?)
            } else {
                receivers += 1;
                restore.receiver(ConnectOptions::parse(url)?)
            };
        }
        if self.any.or(self.of).is_some() {
            restore = restore.quorum(self.any.unwrap_or(1), self.of.unwrap_or(receivers));
        }
        let restore = restore.accept_loss(self.accept_loss).older_elsewhere(self.older_elsewhere);
        Ok(restore.stop_at_gap(self.stop_at_gap).finished_only(self.finished_only))
    }
}
