//! `bench mariadb`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use fewsync_bench::insert::Step;
use fewsync_bench::mariadb::{self, Comparison, StorageEngine};

use super::results::Files;
use super::rounds::Rounds;
use super::workload::Workload;
use crate::progress::watch;
use crate::{Failure, Result, units};

/// Compare MariaDB's storage engines on the Insert Benchmark and sysbench
#[derive(Args)]
#[command(
    after_help = "Example:\n  fewsync bench mariadb --mariadbd /usr/sbin/mariadbd --plugin-dir /usr/lib/mysql/plugin --rows 1M --rounds 1\n\n\
                  In the source tree, scripts/mariadb bench builds the plugin and fills in the two paths."
)]
pub struct StorageEngines {
    /// Start this server in a scratch folder for each part
    #[arg(long, value_name = "PATH")]
    mariadbd: PathBuf,
    /// The folder with ha_fewsync.so and ha_rocksdb.so for that server
    #[arg(long, value_name = "DIR")]
    plugin_dir: PathBuf,
    /// Of innodb, innodb-no-fsync, myrocks and fewsync, separated by commas; ratios are to the first
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    #[arg(default_value = "innodb-no-fsync,myrocks,fewsync")]
    engines: Vec<StorageEngine>,
    /// What to run, separated by commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    #[arg(default_value = "insert,oltp,oltp-cached")]
    parts: Vec<Part>,
    /// How many times each engine runs; the medians are reported
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = Rounds::parser())]
    rounds: u16,
    /// sysbench's connections
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=128))]
    threads: u16,
    /// The length of each of sysbench's steps
    #[arg(long, value_name = "S", default_value = "5", value_parser = units::parse_duration)]
    oltp_seconds: Duration,
    #[command(flatten)]
    workload: Workload,
    #[command(flatten)]
    files: Files,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// The Insert Benchmark
    Insert,
    /// sysbench, on four times --memory
    Oltp,
    /// sysbench on the same rows, with sixteen times --memory
    OltpCached,
}

impl StorageEngines {
    pub fn run(self) -> Result {
        let part = |part: &Part| match part {
            Part::Insert => mariadb::Part::Insert,
            Part::Oltp => mariadb::Part::Oltp,
            Part::OltpCached => mariadb::Part::OltpCached,
        };
        let comparison = Comparison {
            insert: self.workload.settings(Step::ORIGINAL)?,
            mariadbd: self.mariadbd,
            plugin_dir: self.plugin_dir,
            dir: self.workload.dir,
            memory_bytes: self.workload.memory.bytes,
            parts: self.parts.iter().map(part).collect(),
            threads: self.threads,
            oltp_time: self.oltp_seconds,
        };
        self.files.check()?;
        let rounds = Rounds::new(self.engines.iter().map(|it| it.name().into()), self.rounds);
        rounds.run(&self.files, |case| {
            let (report, outcome) = watch(|observer| comparison.run(self.engines[case], observer));
            Ok((report, outcome.map_err(Failure::from)))
        })
    }
}
