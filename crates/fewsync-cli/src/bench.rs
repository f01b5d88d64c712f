//! `bench`.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use clap::{Args, Subcommand};
use fewsync::Durability;
use fewsync_bench::insert::{self, Embedded, Engine, Settings, Step};
use fewsync_bench::{Progress, Report, StepResult};
use indicatif::{ProgressBar, ProgressStyle};

use crate::grid::Grid;
use crate::open::{Flush, Memory, durability_parser};
use crate::units::{self, grouped};
use crate::{Failure, Result, output};

#[derive(Subcommand)]
pub enum Bench {
    Insert(Insert),
}

impl Bench {
    pub fn run(self) -> Result {
        let Self::Insert(command) = self;
        command.run()
    }
}

/// The Insert Benchmark: load, index, churn and query a table, and check every answer
#[derive(Args)]
#[command(
    after_help = "Example:\n  fewsync bench insert --rows 10M --memory 64MiB --json run.json"
)]
pub struct Insert {
    /// Work in a fresh folder under this one, and remove only that
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// The rows that each client loads
    #[arg(long, value_name = "N", default_value_t = Settings::default().rows, value_parser = units::parse_count)]
    rows: u64,
    #[command(flatten)]
    memory: Memory,
    /// The clients, each with a table of its own
    #[arg(long, value_name = "N", default_value_t = Settings::default().clients)]
    clients: usize,
    /// The steps to run after l.i0 and l.x, separated by commas [default: all]
    #[arg(long, value_name = "NAMES", value_parser = parse_steps)]
    steps: Option<Steps>,
    /// The length of l.i1 and of l.i2 [default: 10]
    #[arg(long, value_name = "S", value_parser = units::parse_duration)]
    write_seconds: Option<Duration>,
    /// The length of each query step [default: 4]
    #[arg(long, value_name = "S", value_parser = units::parse_duration)]
    query_seconds: Option<Duration>,
    /// The rest before the first query step [default: 1]
    #[arg(long, value_name = "S", value_parser = units::parse_duration)]
    settle: Option<Duration>,
    /// Decides the rows and the queries
    #[arg(long, value_name = "N", default_value_t = Settings::default().seed)]
    seed: u64,
    /// Also write the results as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// What a commit survives when it returns; the original benchmark uses written
    #[arg(long, value_name = "LEVEL", default_value = "written", ignore_case = true, value_parser = durability_parser())]
    durability: Durability,
    #[command(flatten)]
    flush: Flush,
}

#[derive(Clone)]
struct Steps(Vec<Step>);

fn parse_steps(text: &str) -> fewsync_bench::Result<Steps> {
    let chosen = text.split(',').map(str::trim).filter(|name| !["", "l.i0", "l.x"].contains(name));
    chosen.map(str::parse).collect::<fewsync_bench::Result<_>>().map(Steps)
}

impl Insert {
    fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::default();
        (settings.rows, settings.clients, settings.seed) = (self.rows, self.clients, self.seed);
        settings.steps = self.steps.clone().map_or(settings.steps, |steps| steps.0);
        settings.write_time = self.write_seconds.unwrap_or(settings.write_time);
        settings.query_time = self.query_seconds.unwrap_or(settings.query_time);
        settings.settle_time = self.settle.unwrap_or(settings.settle_time);
        settings.validate().map_err(|error| Failure::Usage(error.to_string()))?;
        Ok(settings)
    }

    fn run(self) -> Result {
        static INTERRUPTED: AtomicBool = AtomicBool::new(false);
        let settings = self.settings()?;
        // Without the handler an interrupt still ends the run, but leaves its folder behind.
        let _ = ctrlc::set_handler(|| {
            if INTERRUPTED.swap(true, Relaxed) {
                std::process::exit(1);
            }
        });
        let scratch = fewsync_bench::scratch_dir(&self.dir)?;
        // A file that cannot be written should show now, and not after the run.
        if let Some(path) = &self.json {
            fs::File::options()
                .append(true)
                .create(true)
                .open(path)
                .map_err(|cause| unwritable(path, &cause))?;
        }
        let engine = Embedded::create(
            scratch.path(),
            self.memory.bytes,
            self.durability,
            self.flush.settings(),
        )?;
        if engine.settings()["direct_io"] == false {
            output::tell(format_args!(
                "warning: without direct I/O, the page cache adds to the engine's memory"
            ));
        }

        let bar = ProgressBar::new(1000).with_style(
            ProgressStyle::with_template("{msg:32} {wide_bar}").expect("the template is valid"),
        );
        let (report, outcome) = insert::run(&engine, &settings, &mut |progress| {
            show(&bar, progress);
            !INTERRUPTED.load(Relaxed)
        });
        bar.finish_and_clear();
        drop((engine, scratch));

        let saved = self.json.as_deref().map_or(Ok(()), |path| save(path, &report));
        let printed = print(&report);
        outcome?;
        saved.and(printed)
    }
}

fn show(bar: &ProgressBar, progress: Progress<'_>) {
    match progress {
        Progress::Running { step, ops, fraction, .. } => {
            bar.set_position((fraction.unwrap_or(0.0) * 1000.0) as u64);
            bar.set_message(if ops == 0 {
                step.into()
            } else {
                format!("{step}: {}", grouped(ops))
            });
        }
        Progress::Between(what) => bar.set_message(what.to_owned()),
        Progress::Finished(result) => bar.suspend(|| {
            let rate = grouped(result.ops_per_second as u64);
            output::tell(format_args!(
                "{:<6} {rate:>11} per second, in {:.1} s",
                result.name, result.seconds
            ));
        }),
        _ => {}
    }
}

fn unwritable(path: &Path, cause: &io::Error) -> Failure {
    Failure::Other(format!("{}: cannot write: {cause}", path.display()))
}

fn save(path: &Path, report: &Report) -> Result {
    let json = serde_json::to_string_pretty(report).map_err(io::Error::from);
    json.and_then(|json| fs::write(path, json + "\n")).map_err(|cause| unwritable(path, &cause))
}

fn print(report: &Report) -> Result {
    let out = &mut io::stdout().lock();
    let headings = [
        "per second",
        "p50 µs",
        "p99 µs",
        "p99.9 µs",
        "max µs",
        "syncs",
        "flushes",
        "KiB out/op",
        "KiB in/op",
        "MiB on disk",
    ];
    let mut grid =
        Grid::new([("step", false)].into_iter().chain(headings.map(|heading| (heading, true))));
    report.results.iter().try_for_each(|result| grid.push(out, cells(result)))?;
    grid.finish(out)?;
    for result in &report.results {
        if let Some(writes) = result.background_writes.filter(|writes| !writes.sla_met) {
            let (name, achieved, target) = (&result.name, writes.achieved, writes.target);
            writeln!(
                out,
                "{name} missed its write rate ({achieved:.0} of {target:.0} per second), so its score is not comparable"
            )?;
        }
    }
    if let Some(peak) = report.results.last().and_then(|result| result.peak_resident_bytes) {
        writeln!(out, "\npeak resident memory: {}", units::size(peak))?;
    }
    Ok(())
}

fn cells(result: &StepResult) -> [String; 11] {
    let whole = |number: Option<u64>| number.map_or("-".into(), grouped);
    let micros = |micros: Option<f64>| whole(micros.map(|micros| micros.round() as u64));
    let per_op = |bytes: Option<u64>| {
        bytes
            .map_or("-".into(), |bytes| format!("{:.3}", bytes as f64 / 1024.0 / result.ops as f64))
    };
    let latency = &result.latency_us;
    [
        result.name.clone(),
        grouped(result.ops_per_second as u64),
        micros(latency.p50),
        micros(latency.p99),
        micros(latency.p999),
        micros(latency.max),
        whole(result.syncs),
        whole(result.device.flushes),
        per_op(result.bytes_written),
        per_op(result.bytes_read),
        whole(result.disk_bytes.map(|bytes| bytes >> 20)),
    ]
}
