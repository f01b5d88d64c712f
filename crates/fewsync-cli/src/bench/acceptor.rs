//! `bench acceptor`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use fewsync_bench::acceptor::{self, Case, Settings, Transport};

use super::results::Files;
use super::rounds::Rounds;
use crate::progress::watch;
use crate::{Failure, Result, limits, units};

/// Flushed appends and streams on the WAL acceptor, beside the bare device and inline renames
#[derive(Args)]
#[command(
    after_help = "Example:\n  fewsync bench acceptor --cases bare/stream,fsync=true/commit=false/size=1024"
)]
pub struct AcceptorBench {
    /// Work in fresh folders under this one, and remove only those
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// The cases to run, separated by commas, such as fsync=true/commit=false/size=1024 [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    cases: Vec<Case>,
    /// The payload of each stream
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = units::parse_size)]
    bytes: usize,
    /// The length of each case that is not a stream
    #[arg(long, value_name = "S", default_value = "1", value_parser = units::parse_duration)]
    seconds: Duration,
    /// How messages reach the acceptor: memory, or tcp on loopback
    #[arg(long, value_name = "NAME", default_value = "memory")]
    transport: Transport,
    /// How many times all the cases run; the medians are reported
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = Rounds::parser())]
    rounds: u16,
    #[command(flatten)]
    files: Files,
}

impl AcceptorBench {
    pub fn run(self) -> Result {
        let mut settings = Settings::default();
        (settings.dir, settings.bytes, settings.time) = (self.dir, self.bytes as u64, self.seconds);
        settings.transport = self.transport;
        if !self.cases.is_empty() {
            settings.cases = self.cases;
        }
        settings.validate().map_err(|error| Failure::Usage(error.to_string()))?;
        self.files.check()?;
        limits::allow_many_files();
        let once = || watch(|observer| acceptor::run(&settings, observer));
        if self.rounds == 1 {
            return self.files.report_one(once());
        }
        Rounds::new(["fewsync".into()].into_iter(), self.rounds).run(&self.files, |_| {
            let (report, outcome) = once();
            Ok((report, outcome.map_err(Failure::from)))
        })
    }
}
