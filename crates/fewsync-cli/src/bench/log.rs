//! `bench log`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use fewsync::FlushSettings;
use fewsync_bench::log::{self, Case, Settings};

use super::peer::{self, Peer};
use super::results::Files;
use crate::open::Flush;
use crate::progress::watch;
use crate::{Failure, Result, units};

/// Durable appends and streams on the log, beside the bare device
#[derive(Args)]
#[command(
    after_help = "Example:\n  fewsync bench log --cases bare/stream,stream/size=8192 --bytes 1GiB"
)]
pub struct LogBench {
    /// fewsync, or a peer
    #[arg(long, value_name = "NAME", default_value = "fewsync")]
    engine: String,
    /// Work in fresh folders under this one, and remove only those
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// The cases to run, separated by commas, such as commit/threads=8 or stream/size=1024 [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    cases: Vec<Case>,
    /// The length of each stream
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = units::parse_size)]
    bytes: usize,
    /// The length of each case of commits
    #[arg(long, value_name = "S", default_value = "3", value_parser = units::parse_duration)]
    seconds: Duration,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    flush: Flush,
}

impl LogBench {
    pub fn run(self, peers: &[Peer]) -> Result {
        let mut settings = Settings::default();
        (settings.dir, settings.bytes, settings.time) = (self.dir, self.bytes as u64, self.seconds);
        if !self.cases.is_empty() {
            settings.cases = self.cases;
        }
        settings.validate().map_err(|error| Failure::Usage(error.to_string()))?;
        let (peer, flush) = (peer::log(peers, &self.engine)?, self.flush.settings());
        if peer.is_some() && flush != FlushSettings::default() {
            return Err(Failure::Usage("a peer has no flush method or switch".into()));
        }
        self.files.check()?;
        let open = |dir: &Path, kept_bytes| match peer {
            Some(open) => open(dir, kept_bytes),
            None => log::open_fewsync(dir, kept_bytes, flush),
        };
        self.files.report_one(watch(|observer| log::run(&open, &settings, observer)))
    }
}
