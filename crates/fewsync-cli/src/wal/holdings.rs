//! `wal status` and `wal verify` on a receiver's directory.

use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;

use fewsync_acceptor::{
    Holdings, Lsn, RecoveryWindow, Restore, SavedSlot, Stretch, backups, holdings, recovery_window,
    verify_backup, verify_holdings,
};
use serde_json::{Value, json};

use super::{log, time};
use crate::grid::{Grid, printable};
use crate::{Failure, Result, units};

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
    // The positions are worth seeing even if a backup or the newest WAL is damaged.
    let window = recovery_window(dir).unwrap_or_else(|error| {
        log(&format!("warning: the recovery window is unknown: {error}"));
        None
    });
    if as_json {
        return Ok(writeln!(out, "{:#}", to_json(&found, window))?);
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
    match window.map(|window| [window.start, window.end].map(time::text)) {
        Some([start, end]) => writeln!(out, "recovery window: {start} to {end}")?,
        None => writeln!(out, "recovery window: none, since no backup here has all its WAL")?,
    }
    for SavedSlot { name, restart_lsn, .. } in &found.slots {
        let kept = restart_lsn.map_or("no WAL".into(), |at| format!("the WAL from {at}"));
        writeln!(out, "slot {}: it keeps {kept}", printable(name))?;
    }
    Ok(found
        .gaps
        .iter()
        .try_for_each(|gap| writeln!(out, "gap: it lacks {} to {}", gap.start, gap.end))?)
}

fn to_json(found: &Holdings, window: Option<RecoveryWindow>) -> Value {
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
        "recovery_window": window.map(|own| json!({ "start": time::text(own.start), "end": time::text(own.end) })),
        "slots": found.slots.iter().map(slot).collect::<Value>(),
    })
}

/// It looks at the WAL and at every backup, so that one fault hides no other.
pub fn verify(dir: &Path) -> Result {
    let (mut lines, mut faults) = (Vec::new(), Vec::new());
    match verify_holdings(dir) {
        Ok(sound) => {
            let records = units::counted(sound.records, "record", "records");
            lines.push(format!("ok, {records} from {} to {}", sound.wal.start, sound.wal.end));
        }
        Err(error) => faults.push(error),
    }
    match backups(&Restore::new().directory(dir)) {
        Ok(all) => {
            for backup in all {
                let remark = if backup.usable {
                    ""
                } else {
                    ", but the WAL here does not lead from it to the end"
                };
                match verify_backup(dir, &backup.name) {
                    Ok(()) => lines.push(format!("backup {}: ok{remark}", backup.name)),
                    Err(error) => faults.push(error),
                }
            }
        }
        Err(error) if faults.is_empty() => faults.push(error),
        // A directory whose WAL cannot be opened has been reported already.
        Err(_) => {}
    }
    let printed = lines.iter().try_for_each(|line| writeln!(io::stdout(), "{line}"));
    let Some(last) = faults.pop() else { return Ok(printed?) };
    for fault in faults {
        log(&format!("error: {fault}"));
    }
    Err(Failure::from(last))
}
