//! `wal status` and `wal verify` on a receiver's directory.

use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;

use fewsync_acceptor::{Holdings, Lsn, SavedSlot, Stretch, holdings, verify_holdings};
use serde_json::{Value, json};

use crate::grid::{Grid, printable};
use crate::{Result, units};

pub fn gaps_to_json(gaps: &[Range<Lsn>]) -> Value {
    gaps.iter()
        .map(|gap| json!({ "start_lsn": gap.start.to_string(), "end_lsn": gap.end.to_string() }))
        .collect()
}

/// Where the way to the current timeline leaves a stretch's, and how much of the stretch is off that way.
fn fork_and_abandoned(found: &Holdings, stretch: &Stretch) -> (Option<Lsn>, u64) {
    let fork = found
        .ancestors
        .iter()
        .find(|(ancestor, _)| *ancestor == stretch.timeline)
        .map(|(_, fork)| *fork);
    let kept_to =
        if stretch.timeline == found.timeline { stretch.wal.end } else { fork.unwrap_or_default() };
    (fork, stretch.wal.end - kept_to.max(stretch.wal.start))
}

pub fn status(dir: &Path, as_json: bool) -> Result {
    let (found, out) = (holdings(dir)?, &mut io::stdout().lock());
    if as_json {
        return Ok(writeln!(out, "{:#}", to_json(&found))?);
    }
    writeln!(
        out,
        "system id {}, on timeline {}, durable up to {}\n",
        found.system_id, found.timeline, found.flush_lsn
    )?;
    let mut grid =
        Grid::new(["timeline", "start", "end", "left at", "abandoned"].map(|name| (name, true)));
    for stretch in &found.stretches {
        let ((fork, abandoned), Range { start, end }) =
            (fork_and_abandoned(&found, stretch), &stretch.wal);
        let abandoned = if abandoned == 0 { "-".into() } else { units::size(abandoned) };
        grid.push(
            out,
            [
                stretch.timeline.to_string(),
                start.to_string(),
                end.to_string(),
                fork.map_or("-".into(), |at| at.to_string()),
                abandoned,
            ],
        )?;
    }
    grid.finish(out)?;
    for SavedSlot { name, restart_lsn, .. } in &found.slots {
        let kept = restart_lsn.map_or("no WAL".into(), |at| format!("the WAL from {at}"));
        writeln!(out, "slot {}: it keeps {kept}", printable(name))?;
    }
    Ok(found
        .gaps
        .iter()
        .try_for_each(|gap| writeln!(out, "gap: it lacks {} to {}", gap.start, gap.end))?)
}

fn to_json(found: &Holdings) -> Value {
    let stretch = |stretch: &Stretch| {
        let (fork, abandoned) = fork_and_abandoned(found, stretch);
        json!({
            "timeline": stretch.timeline,
            "start_lsn": stretch.wal.start.to_string(),
            "end_lsn": stretch.wal.end.to_string(),
            "fork_lsn": fork.map(|at| at.to_string()),
            "abandoned_bytes": abandoned,
        })
    };
    let slot = |slot: &SavedSlot| json!({ "name": slot.name, "restart_lsn": slot.restart_lsn.map(|at| at.to_string()) });
    json!({
        "kind": "receiver",
        "system_id": found.system_id.to_string(),
        "segment_bytes": found.segment_bytes,
        "timeline": found.timeline,
        "start_lsn": found.start_lsn.to_string(),
        "flush_lsn": found.flush_lsn.to_string(),
        "stretches": found.stretches.iter().map(stretch).collect::<Value>(),
        "gaps": gaps_to_json(&found.gaps),
        "slots": found.slots.iter().map(slot).collect::<Value>(),
    })
}

pub fn verify(dir: &Path) -> Result {
    let sound = verify_holdings(dir)?;
    let records = units::counted(sound.records, "record", "records");
    Ok(writeln!(io::stdout(), "ok, {records} from {} to {}", sound.wal.start, sound.wal.end)?)
}
