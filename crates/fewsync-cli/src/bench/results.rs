//! Results as tables, JSON and HTML.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use fewsync_bench::{Labelled, Report, StepResult, figure};
use serde_json::{Value, json};

use crate::grid::{Grid, printable};
use crate::{Failure, Result, units};

#[derive(Args)]
pub struct Files {
    /// Also write the results as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also write the results as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write a plot of the ratios to the first run
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

fn unwritable(path: &Path, cause: &io::Error) -> Failure {
    Failure::Other(format!("{}: cannot write: {cause}", path.display()))
}

impl Files {
    /// A file that cannot be written should show before a run, and not after it.
    pub fn check(&self) -> Result {
        for path in self.json.iter().chain(&self.html).chain(&self.svg) {
            let is_new = fs::symlink_metadata(path).is_err();
            let opened = fs::File::options().append(true).create(true).open(path);
            opened
                .and_then(|_| if is_new { fs::remove_file(path) } else { Ok(()) })
                .map_err(|cause| unwritable(path, &cause))?;
        }
        Ok(())
    }

    /// Reports the steps that finished, and then fails if the run did.
    pub fn report_one(&self, (report, outcome): (Report, fewsync_bench::Result<()>)) -> Result {
        let label = report.settings["engine"].as_str().unwrap_or_default().to_owned();
        let runs = [Labelled::new(label, report)];
        let reported = self.save(&json!(runs[0].report), &runs).and(print_one(&runs));
        outcome?;
        reported
    }

    pub fn report_many(&self, runs: &[Labelled]) -> Result {
        let ratios = |run: &Labelled| {
            let ratio =
                |step: &StepResult| (step.name.clone(), json!(run.ratio_to(&runs[0], &step.name)));
            run.report.results.iter().map(ratio).collect::<serde_json::Map<_, _>>()
        };
        let listed: Value = runs
            .iter()
            .map(|run| json!({ "label": run.label, "ratios": ratios(run), "report": run.report, "rounds": run.rounds }))
            .collect();
        let version = Report::FORMAT_VERSION;
        let all = json!({ "format_version": version, "benchmark": "compare", "runs": listed });
        self.save(&all, runs).and(print_many(runs))
    }

    fn save(&self, json: &Value, runs: &[Labelled]) -> Result {
        let write = |path: &Option<PathBuf>, text: &dyn Fn() -> String| {
            let Some(path) = path else { return Ok(()) };
            fs::write(path, text()).map_err(|cause| unwritable(path, &cause))
        };
        write(&self.json, &|| format!("{json:#}\n"))
            .and(write(&self.html, &|| fewsync_bench::page(runs)))
            .and(write(&self.svg, &|| fewsync_bench::plot(runs) + "\n"))
    }
}

fn print_one(runs: &[Labelled; 1]) -> Result {
    let (out, results) = (&mut io::stdout().lock(), &runs[0].report.results);
    let headings = [
        "per second",
        "MiB/s",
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
    results.iter().try_for_each(|result| grid.push(out, cells(result)))?;
    grid.finish(out)?;
    print_extras(out, runs)?;
    if let Some(peak) = results.iter().filter_map(|result| result.peak_resident_bytes).max() {
        writeln!(out, "\npeak resident memory: {}", units::size(peak))?;
    }
    writeln!(
        out,
        "KiB are the engine's own count where it has one. --html FILE explains each step, and has the device's counts."
    )?;
    print_caveats(out, runs)
}

/// Bytes are the engine's own count where it has one, and else the device's.
fn cells(result: &StepResult) -> [String; 12] {
    let whole = |number: Option<u64>| number.map_or("-".into(), units::grouped);
    let per_op =
        |bytes: Option<u64>| figure(bytes.map(|bytes| bytes as f64 / 1024.0 / result.ops as f64));
    let latency = &result.latency_us;
    [
        result.name.clone(),
        figure(Some(result.ops_per_second)),
        figure(result.mib_per_second),
        figure(latency.p50),
        figure(latency.p99),
        figure(latency.p999),
        figure(latency.max),
        whole(result.syncs),
        whole(result.device.flushes),
        per_op(result.bytes_written.or(result.device.bytes_written)),
        per_op(result.bytes_read.or(result.device.bytes_read)),
        whole(result.disk_bytes.map(|bytes| bytes >> 20)),
    ]
}

fn print_many(runs: &[Labelled]) -> Result {
    let out = &mut io::stdout().lock();
    let rate = |run: &Labelled, step: &StepResult| {
        let ratio = run
            .ratio_to(&runs[0], &step.name)
            .map_or(String::new(), |ratio| format!(" ({ratio:.2}x)"));
        figure(Some(step.ops_per_second)) + &ratio
    };
    print_grid(out, runs, "per second", rate)?;
    writeln!(out)?;
    let flushes = |_: &Labelled, step: &StepResult| {
        figure(step.device.flushes.map(|flushes| flushes as f64 * 1000.0 / step.ops as f64))
    };
    print_grid(out, runs, "flushes per 1,000", flushes)?;
    print_extras(out, runs)?;
    print_caveats(out, runs)
}

/// A figure that one benchmark adds to the usual ones: its title, and its value for a step.
type Extra = (&'static str, fn(&StepResult) -> Option<f64>);

const COMMIT_EXTRAS: &[Extra] = &[
    ("p50 µs", |step| step.latency_us.p50),
    ("p99 µs", |step| step.latency_us.p99),
    ("retries", |step| Some(step.commits?.retries as f64)),
    ("commits per sync", |step| step.commits?.per_sync),
    ("commits per flush", |step| step.commits?.per_flush),
];

const LARGE_EXTRAS: &[Extra] = &[
    ("seconds", |step| Some(step.seconds)),
    ("peak MiB resident", |step| Some(step.peak_resident_bytes? as f64 / f64::from(1 << 20))),
];

const KV_EXTRAS: &[Extra] = &[
    ("device reads per op", |step| step.per_op.reads),
    ("MiB on disk", |step| Some(step.disk_bytes? as f64 / f64::from(1 << 20))),
];

/// One grid, with a row for each figure of each step.
fn print_extras(out: &mut impl Write, runs: &[Labelled]) -> Result {
    let extras = match runs.first().map(|run| &*run.report.benchmark) {
        Some("txn") => COMMIT_EXTRAS,
        Some("txn-large") => LARGE_EXTRAS,
        Some("table") => KV_EXTRAS,
        Some("kv") if runs.len() > 1 => KV_EXTRAS,
        _ => return Ok(()),
    };
    let names = fewsync_bench::step_names(runs);
    if names.is_empty() {
        return Ok(());
    }
    writeln!(out)?;
    let labels = runs.iter().map(|run| (&*run.label, true));
    let mut grid = Grid::new([("step", false), ("figure", false)].into_iter().chain(labels));
    for (title, value) in extras {
        for name in &names {
            let cells = runs.iter().map(|run| figure(run.step(name).and_then(value)));
            grid.push(out, [name, title].map(ToString::to_string).into_iter().chain(cells))?;
        }
    }
    Ok(grid.finish(out)?)
}

fn print_grid(
    out: &mut impl Write,
    runs: &[Labelled],
    title: &str,
    cell: impl Fn(&Labelled, &StepResult) -> String,
) -> Result {
    let mut grid =
        Grid::new([(title, false)].into_iter().chain(runs.iter().map(|run| (&*run.label, true))));
    for name in fewsync_bench::step_names(runs) {
        let cells =
            runs.iter().map(|run| run.step(name).map_or("-".into(), |step| cell(run, step)));
        grid.push(out, [name.to_owned()].into_iter().chain(cells))?;
    }
    Ok(grid.finish(out)?)
}

fn print_caveats(out: &mut impl Write, runs: &[Labelled]) -> Result {
    Ok(fewsync_bench::caveats(runs)
        .iter()
        .try_for_each(|caveat| writeln!(out, "note: {}", printable(caveat)))?)
}
