//! One storage engine of MariaDB through the Insert Benchmark and sysbench, each on a fresh server.

mod local;
mod storage_engine;
pub(crate) mod sysbench;

use std::path::PathBuf;
use std::time::Duration;

pub use local::LocalMariaDb;
pub(crate) use storage_engine::INNODB_TUNING;
pub use storage_engine::StorageEngine;

use crate::insert::{self, MysqlServer};
use crate::{Observer, Report, Result, StepResult, cases, scratch_dir};

/// sysbench's table has this many times the memory, and its cached runs this many times the table.
const SIZE_FACTOR: usize = 4;

/// A share of the comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The Insert Benchmark, whose commits are written and not synced.
    Insert,
    /// sysbench with durable commits, on more data than fits in memory.
    Oltp,
    /// The same with memory for all of it.
    OltpCached,
}

/// What every engine of a comparison is given.
#[derive(Clone, Debug)]
pub struct Comparison {
    /// The server's program.
    pub mariadbd: PathBuf,
    /// It has `ha_fewsync.so` and `ha_rocksdb.so`.
    pub plugin_dir: PathBuf,
    /// Each server gets a fresh folder under this one.
    pub dir: PathBuf,
    /// The engine's cache.
    pub memory_bytes: usize,
    /// What runs.
    pub parts: Vec<Part>,
    /// The size of the Insert Benchmark.
    pub insert: insert::Settings,
    /// sysbench's connections.
    pub threads: u16,
    /// The length of each of sysbench's steps.
    pub oltp_time: Duration,
}

impl Comparison {
    /// The report holds the steps that finished, even if the run then failed.
    pub fn run(&self, engine: StorageEngine, observer: &mut Observer<'_>) -> (Report, Result<()>) {
        let (mut results, mut described) = (Vec::new(), serde_json::Map::new());
        let outcome = cases::validate_time(self.oltp_time).and_then(|()| {
            if self.parts.iter().any(|part| *part != Part::Insert) {
                sysbench::check_installed()?;
            }
            self.parts.iter().try_for_each(|part| {
                let settings = self.run_part(engine, *part, &mut results, observer)?;
                let name = format!("{part:?}").to_lowercase();
                described.insert(format!("{name}_settings"), settings);
                Ok(())
            })
        });
        described.insert("engine".into(), engine.name().into());
        described.insert("memory_bytes".into(), self.memory_bytes.into());
        described.extend(engine.caveat().map(|caveat| ("caveat".into(), caveat.into())));
        (cases::report("mariadb", described, &self.dir, results, &outcome), outcome)
    }

    /// Gives the part's settings.
    fn run_part(
        &self,
        engine: StorageEngine,
        part: Part,
        results: &mut Vec<StepResult>,
        observer: &mut Observer<'_>,
    ) -> Result<serde_json::Value> {
        let data_bytes = SIZE_FACTOR * self.memory_bytes;
        let (memory_bytes, flush_setting, suffix) = match part {
            Part::Insert => (self.memory_bytes, 2, ""),
            Part::Oltp => (self.memory_bytes, 1, ""),
            Part::OltpCached => (SIZE_FACTOR * data_bytes, 1, "/cached"),
        };
        let mut options = engine.options(memory_bytes, flush_setting);
        let plugin_dir = std::path::absolute(&self.plugin_dir).unwrap_or(self.plugin_dir.clone());
        options.push(format!("--plugin-dir={}", plugin_dir.display()));
        let scratch = scratch_dir(&self.dir)?;
        let local = LocalMariaDb::start(&self.mariadbd, scratch.path(), &options)?;
        let server = MysqlServer::new(&local.url("root"))?.settling_by(engine.settling());
        if part == Part::Insert {
            let (report, outcome) = insert::run(&server, &self.insert, observer);
            results.extend(report.results);
            return outcome.map(|()| report.settings);
        }
        let (socket, threads, time) = (local.socket(), self.threads, self.oltp_time);
        let rows = data_bytes.div_ceil(sysbench::ROW_BYTES) as u64;
        let run = sysbench::Run { server: &server, socket, engine, rows, threads, time };
        run.all_steps(suffix, results, observer)
    }
}
