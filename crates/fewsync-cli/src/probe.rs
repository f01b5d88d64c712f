//! `probe`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use fewsync_bench::figure;
use fewsync_bench::probe::{Probe, probe};
use serde_json::json;

use crate::Result;
use crate::grid::{Grid, printable};
use crate::progress::watch;

const UNKNOWN: &str = "unknown";

/// Show what a durable write costs in a directory, and which flush methods are safe there
#[derive(Args)]
#[command(after_help = "Example:\n  fewsync probe /var/lib/app")]
pub struct ProbeDir {
    /// A directory on the disk in question; nothing is left in it
    dir: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl ProbeDir {
    pub fn run(self) -> Result {
        let (found, out) =
            (watch(|observer| probe(&self.dir, observer))?, &mut io::stdout().lock());
        if self.json {
            return Ok(writeln!(out, "{:#}", json!(found))?);
        }
        print_facts(out, &found)?;
        print_commits(out, &found)?;
        Ok(print_methods(out, &found)?)
    }
}

fn yes_or_no(answer: Option<bool>) -> &'static str {
    answer.map_or(UNKNOWN, |yes| if yes { "yes" } else { "no" })
}

fn print_facts(out: &mut impl Write, found: &Probe) -> io::Result<()> {
    let direct = found
        .alignment_bytes
        .map_or("refused".into(), |bytes| format!("accepted, aligned to {bytes} bytes"));
    let facts = [
        ("file system", found.file_system.clone()),
        ("mounted with", found.mount_options.as_ref().map(|options| options.join(","))),
        ("device", found.device.clone()),
        ("write cache", found.write_cache.clone()),
        ("FUA", Some(yes_or_no(found.fua).into())),
        ("direct I/O", Some(direct)),
    ];
    facts.iter().try_for_each(|(name, fact)| {
        writeln!(out, "{name:14}{}", printable(fact.as_deref().unwrap_or(UNKNOWN)))
    })
}

fn print_commits(out: &mut impl Write, found: &Probe) -> io::Result<()> {
    writeln!(out)?;
    let mut grid = Grid::new([
        ("a commit of 4 KiB", false),
        ("p50 µs", true),
        ("p99 µs", true),
        ("device flushes", true),
    ]);
    for way in &found.commits {
        let flushes =
            way.flushes_per_commit.map_or(UNKNOWN.into(), |flushes| format!("{flushes:.2}"));
        grid.push(
            out,
            [way.name.clone(), figure(way.latency_us.p50), figure(way.latency_us.p99), flushes],
        )?;
    }
    grid.finish(out)
}

fn print_methods(out: &mut impl Write, found: &Probe) -> io::Result<()> {
    writeln!(out)?;
    let mut grid = Grid::new([("flush method", false), ("safe", false), ("because", false)]);
    for verdict in &found.methods {
        grid.push(out, [verdict.method, yes_or_no(verdict.safe), &verdict.reason])?;
    }
    grid.finish(out)?;
    writeln!(out, "\nOnly a power cut can show whether the device does what it claims.")
}
