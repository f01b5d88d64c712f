//! The flags of the Insert Benchmark.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use fewsync_bench::insert::{Settings, Step};

use crate::open::Memory;
use crate::units;
use crate::{Failure, Result};

#[derive(Args)]
pub struct Workload {
    /// Work in a fresh folder under this one, and remove only that
    #[arg(long, default_value = ".")]
    pub dir: PathBuf,
    /// The rows that each client loads
    #[arg(long, value_name = "N", default_value_t = Settings::default().rows, value_parser = units::parse_count)]
    rows: u64,
    #[command(flatten)]
    pub memory: Memory,
    /// The clients, each with a table of its own
    #[arg(long, value_name = "N", default_value_t = Settings::default().clients)]
    clients: usize,
    /// The steps to run after l.i0 and l.x, separated by commas; "all" adds qcold, bare/sync and l.sync
    #[arg(long, value_name = "NAMES", value_parser = parse_steps)]
    steps: Option<Steps>,
    /// The length of each of l.i1 and l.i2 [default: 10]
    #[arg(long, value_name = "S", value_parser = units::parse_duration)]
    write_seconds: Option<Duration>,
    /// The length of each later step [default: 4]
    #[arg(long, value_name = "S", value_parser = units::parse_duration)]
    query_seconds: Option<Duration>,
    /// The rest before the first query step [default: 1]
    #[arg(long, value_name = "S", value_parser = units::parse_duration)]
    settle: Option<Duration>,
    /// Decides the rows and the queries
    #[arg(long, value_name = "N", default_value_t = Settings::default().seed)]
    seed: u64,
}

#[derive(Clone)]
struct Steps(Vec<Step>);

fn parse_steps(text: &str) -> fewsync_bench::Result<Steps> {
    if text == "all" {
        return Ok(Steps(Step::ALL.to_vec()));
    }
    let chosen = text.split(',').map(str::trim).filter(|name| !["", "l.i0", "l.x"].contains(name));
    chosen.map(str::parse).collect::<fewsync_bench::Result<_>>().map(Steps)
}

impl Workload {
    pub fn settings(&self, default_steps: &[Step]) -> Result<Settings> {
        let mut settings = Settings::default();
        (settings.rows, settings.clients, settings.seed) = (self.rows, self.clients, self.seed);
        settings.steps = self.steps.clone().map_or(default_steps.to_vec(), |steps| steps.0);
        settings.write_time = self.write_seconds.unwrap_or(settings.write_time);
        settings.query_time = self.query_seconds.unwrap_or(settings.query_time);
        settings.settle_time = self.settle.unwrap_or(settings.settle_time);
        settings.bare_dir.clone_from(&self.dir);
        settings.validate().map_err(|error| Failure::Usage(error.to_string()))?;
        Ok(settings)
    }
}
