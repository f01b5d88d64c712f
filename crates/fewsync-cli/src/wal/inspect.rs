//! `wal status` and `wal verify`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use fewsync_acceptor::{Status, status, timelines, verify};
use serde_json::{Value, json};

use super::holdings;
use crate::grid::{Grid, printable};
use crate::{Failure, Result, output, units};

/// Show positions, timelines, gaps and the recovery window
#[derive(Args)]
#[command(after_help = "Example:\n  fewsync wal status -D /var/lib/wal --json")]
pub struct ShowStatus {
    /// A receiver's directory, an acceptor's, or that of one of its timelines
    #[arg(short = 'D', long = "directory", value_name = "DIR")]
    dir: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Check every page and record of the stored WAL, and every backup
#[derive(Args)]
#[command(after_help = "Example:\n  fewsync wal verify -D /var/lib/wal")]
pub struct Verify {
    /// A receiver's directory, an acceptor's, or that of one of its timelines
    #[arg(short = 'D', long = "directory", value_name = "DIR")]
    dir: PathBuf,
}

/// Looks at every timeline, so that a bad one hides no other. Gives the findings and the verdict.
fn each_timeline<T>(
    all: &[PathBuf],
    look: impl Fn(&PathBuf) -> fewsync_acceptor::Result<T>,
) -> Result<(Vec<(PathBuf, T)>, Result)> {
    let mut found = Vec::new();
    for timeline in all {
        match look(timeline) {
            Ok(finding) => found.push((timeline.clone(), finding)),
            Err(error) => output::tell(format_args!("error: {}", printable(&error.to_string()))),
        }
    }
    let verdict = match all.len() - found.len() {
        0 => Ok(()),
        bad => Err(Failure::Other(format!(
            "{bad} of {} failed",
            units::counted(all.len() as u64, "timeline", "timelines")
        ))),
    };
    Ok((found, verdict))
}

impl ShowStatus {
    pub fn run(self) -> Result {
        let Some(all) = timelines(&self.dir)? else {
            return holdings::status(&self.dir, self.json);
        };
        let (found, verdict) = each_timeline(&all, |dir| status(dir))?;
        let out = &mut io::stdout().lock();
        let printed = if self.json {
            let timelines: Value = found.iter().map(|(dir, status)| to_json(dir, status)).collect();
            writeln!(out, "{:#}", json!({ "kind": "acceptor", "timelines": timelines }))
        } else {
            print_table(out, &found)
        };
        verdict.and(printed.map_err(Failure::from))
    }
}

fn to_json(dir: &Path, status: &Status) -> Value {
    let history = status
        .history
        .iter()
        .map(|(term, start)| json!({ "term": term, "start_lsn": start.to_string() }));
    json!({
        "directory": dir.to_string_lossy(),
        "tenant_id": status.tenant_id,
        "timeline_id": status.timeline_id,
        "pg_version": status.pg_version,
        // JSON's numbers are not exact at this size.
        "system_id": status.system_id.map(|id| id.to_string()),
        "segment_bytes": status.segment_bytes,
        "generation": status.generation,
        "term": status.term,
        "history": history.collect::<Value>(),
        "start_lsn": status.start_lsn.to_string(),
        "commit_lsn": status.commit_lsn.to_string(),
        "flush_lsn": status.flush_lsn.to_string(),
        "segments": status.segments,
        "gaps": holdings::gaps_to_json(&status.gaps),
        "damage": status.damage.as_ref().map(ToString::to_string),
    })
}

fn print_table(out: &mut impl Write, found: &[(PathBuf, Status)]) -> io::Result<()> {
    let numbers = ["term", "start", "commit", "flush", "segments"].map(|name| (name, true));
    let mut grid = Grid::new([("tenant/timeline", false)].into_iter().chain(numbers));
    let name = |status: &Status| format!("{}/{}", status.tenant_id, status.timeline_id);
    for (_, status) in found {
        let positions =
            [status.start_lsn, status.commit_lsn, status.flush_lsn].map(|at| at.to_string());
        let cells = [name(status), status.term.to_string()].into_iter().chain(positions);
        grid.push(out, cells.chain([status.segments.to_string()]))?;
    }
    grid.finish(out)?;
    for (_, status) in found {
        status.gaps.iter().try_for_each(|gap| {
            writeln!(out, "gap: {} lacks {} to {}", name(status), gap.start, gap.end)
        })?;
        status
            .damage
            .iter()
            .try_for_each(|damage| writeln!(out, "{}", printable(&damage.to_string())))?;
    }
    Ok(())
}

impl Verify {
    pub fn run(self) -> Result {
        let Some(all) = timelines(&self.dir)? else { return holdings::verify(&self.dir) };
        let (found, verdict) = each_timeline(&all, |dir| verify(dir))?;
        let out = &mut io::stdout().lock();
        let printed = found.iter().try_for_each(|(dir, sound)| {
            let (dir, records) = (
                printable(&dir.to_string_lossy()),
                units::counted(sound.records, "record", "records"),
            );
            writeln!(out, "{dir}: ok, {records} from {} to {}", sound.wal.start, sound.wal.end)
        });
        verdict?;
        printed?;
        Ok(if found.is_empty() { writeln!(out, "ok, no timelines") } else { Ok(()) }?)
    }
}
