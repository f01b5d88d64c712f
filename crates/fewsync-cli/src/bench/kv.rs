//! `bench kv` and `bench table`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use fewsync::{Durability, FlushSettings};
use fewsync_bench::insert::Embedded;
use fewsync_bench::kv::{self, KvEngine, Phase, Settings};
use fewsync_bench::{Observer, Report, TransactionKind, scratch_dir};

use super::engine;
use super::peer::{self, Peer};
use super::results::Files;
use crate::open::Memory;
use crate::progress::watch;
use crate::{Failure, Result, units};

/// Load random keys, and time commits, lookups, scans, YCSB and removals
#[derive(Args)]
#[command(after_help = "Example:\n  fewsync bench kv --rows 2M --memory 4GiB")]
pub struct KvBench {
    /// The length of each value
    #[arg(long, value_name = "SIZE", default_value_t = Settings::default().value_bytes, value_parser = units::parse_size)]
    value_bytes: usize,
    /// Load and remove this many entries in each transaction [default: all in one]
    #[arg(long, value_name = "N", value_parser = units::parse_count)]
    batch: Option<u64>,
    /// The steps to run after the load, separated by commas [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    steps: Option<Vec<Phase>>,
    #[command(flatten)]
    subject: Subject,
}

/// Insert and update rows with random UUID keys, under two unique indexes and two plain ones
#[derive(Args)]
#[command(after_help = "Example:\n  fewsync bench table --rows 1M --memory 32MiB")]
pub struct TableBench {
    #[command(flatten)]
    subject: Subject,
}

#[derive(Args)]
struct Subject {
    /// fewsync, fewsync-begin for its concurrent transactions, or a peer
    #[arg(long, value_name = "NAME", default_value = "fewsync")]
    engine: String,
    /// Work in a fresh folder under this one, and remove only that
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// The size of the load
    #[arg(long, value_name = "N", default_value_t = Settings::default().rows, value_parser = units::parse_count)]
    rows: u64,
    #[command(flatten)]
    memory: Memory,
    /// Give the engine no budget and no other option
    #[arg(long, conflicts_with = "bytes")]
    defaults: bool,
    /// The length of each step after the load [default: 2]
    #[arg(long, value_name = "S", value_parser = units::parse_duration)]
    seconds: Option<Duration>,
    /// Decides the keys, the values and their order
    #[arg(long, value_name = "N", default_value_t = Settings::default().seed)]
    seed: u64,
    #[command(flatten)]
    files: Files,
}

type Workload =
    fn(&dyn KvEngine, &Settings, &mut Observer<'_>) -> (Report, fewsync_bench::Result<()>);

impl KvBench {
    pub fn run(self, peers: &[Peer]) -> Result {
        let mut settings = Settings::default();
        (settings.value_bytes, settings.batch) = (self.value_bytes, self.batch);
        settings.phases = self.steps.unwrap_or(settings.phases);
        self.subject.run(peers, settings, kv::run)
    }
}

impl TableBench {
    pub fn run(self, peers: &[Peer]) -> Result {
        self.subject.run(peers, Settings::default(), kv::table::run)
    }
}

impl Subject {
    fn run(self, peers: &[Peer], mut settings: Settings, workload: Workload) -> Result {
        (settings.dir, settings.rows, settings.seed) = (self.dir, self.rows, self.seed);
        settings.time = self.seconds.unwrap_or(settings.time);
        settings.validate().map_err(|error| Failure::Usage(error.to_string()))?;
        let peer = peer::key_value(peers, &self.engine)?;
        let kind = peer::transaction_kind(&self.engine).unwrap_or(TransactionKind::Write);
        let budget = (!self.defaults).then_some(self.memory.bytes);
        self.files.check()?;
        self.files.report_one(watch(|observer| -> Result<_> {
            let scratch = scratch_dir(&settings.dir)?;
            let (dir, flush) = (scratch.path(), FlushSettings::default());
            let engine: Box<dyn KvEngine> = match (peer, budget) {
                (Some(open), _) => open(dir, budget)?,
                (None, Some(bytes)) => Box::new(
                    engine::embedded(dir, bytes, Durability::Durable, flush)?.through(kind),
                ),
                (None, None) => Box::new(Embedded::with_defaults(dir)?.through(kind)),
            };
            Ok(workload(&*engine, &settings, observer))
        })?)
    }
}
