//! `wal recover` and `wal drill`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use clap::Args;
use fewsync_acceptor::{Lsn, Recovery, RecoveryPlan, RecoveryTarget, end_recovery};
use serde_json::json;

use super::sources::{Quorum, Sources, server_command};
use super::{backup, log, stop_on_signal, time};
use crate::grid::printable;
use crate::progress::spin;
use crate::{Failure, Result};

/// Fill a data directory from a backup, and set it up to recover. Starting PostgreSQL does the rest
#[derive(Args)]
#[command(
    after_help = "Example:\n  fewsync wal recover -D /var/lib/wal --pgdata /var/lib/data --target-time '2026-01-31 14:30+01'"
)]
pub struct Recover {
    /// The new data directory, which must be empty or absent
    #[arg(long, value_name = "DIR", required_unless_present = "dry_run")]
    pgdata: Option<PathBuf>,
    /// Put the tablespace that was in OLD in NEW
    #[arg(short = 'T', long, value_name = "OLD=NEW", value_parser = parse_mapping)]
    tablespace_mapping: Vec<(PathBuf, PathBuf)>,
    /// Only check the WAL, and say where the recovery would end
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    goal: Goal,
}

/// Rehearse a recovery with a real server, in a scratch directory that is then removed
#[derive(Args)]
#[command(after_help = "Example:\n  fewsync wal drill -D /var/lib/wal --scratch /var/tmp")]
pub struct Drill {
    /// Where to make the scratch directory, which takes as much space as the cluster [default: TMPDIR]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
    /// The directory of PostgreSQL's programs [default: Debian's for the cluster's version, or the PATH]
    #[arg(long, value_name = "DIR")]
    pg_bin: Option<PathBuf>,
    #[command(flatten)]
    goal: Goal,
}

#[derive(Args)]
struct Goal {
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    quorum: Quorum,
    /// End before the first commit after this time, which must name its zone
    #[arg(long, value_name = "TIME", group = "target", value_parser = time::parse)]
    target_time: Option<SystemTime>,
    /// End at this position in the WAL
    #[arg(long, value_name = "LSN", group = "target")]
    target_lsn: Option<Lsn>,
    /// End at this restore point
    #[arg(long, value_name = "NAME", group = "target")]
    target_name: Option<String>,
    /// Follow this timeline [default: the receiver's current one]
    #[arg(long, value_name = "N")]
    timeline: Option<u32>,
    /// Begin with this backup [default: the newest that leads to the target]
    #[arg(long, value_name = "NAME")]
    backup: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Be the recovery_end_command that takes a recovery's settings out of the current directory
#[derive(Args)]
#[command(after_help = "Example:\n  fewsync wal end-recovery")]
pub struct EndRecovery {}

fn parse_mapping(text: &str) -> std::result::Result<(PathBuf, PathBuf), String> {
    match text.split_once('=') {
        Some((old, new)) if old.starts_with('/') && !new.is_empty() => Ok((old.into(), new.into())),
        _ => {
            Err("expected OLD=NEW, where OLD is the tablespace's absolute path on the primary"
                .into())
        }
    }
}

impl Goal {
    fn target(&self) -> RecoveryTarget {
        match (self.target_time, self.target_lsn, &self.target_name) {
            (Some(time), ..) => RecoveryTarget::Time(time),
            (_, Some(position), _) => RecoveryTarget::Lsn(position),
            (.., Some(name)) => RecoveryTarget::Name(name.clone()),
            _ => RecoveryTarget::End,
        }
    }

    fn recovery(&self) -> Result<Recovery> {
        let mut recovery = Recovery::new(self.sources.open_with(&self.quorum)?.on_event(log))
            .target(self.target());
        if let Some(timeline) = self.timeline {
            recovery = recovery.timeline(timeline);
        }
        if let Some(name) = &self.backup {
            recovery = recovery.backup(name);
        }
        stop_on_signal(recovery.stopper())?;
        Ok(recovery)
    }

    /// `outcome` goes in front of where the recovery ends.
    fn report(&self, plan: &RecoveryPlan, outcome: &str) -> io::Result<()> {
        let last_commit = plan.last_commit.map(time::text);
        if self.json {
            let all = json!({
                "backup": backup::to_json(&plan.backup),
                "timeline": plan.timeline,
                "end_lsn": plan.end_lsn.to_string(),
                "last_commit": last_commit,
                "warnings": plan.warnings,
            });
            return writeln!(io::stdout(), "{all:#}");
        }
        let commits = last_commit.map_or("no commit since the backup".into(), |time| {
            format!("the last commit at {time}")
        });
        writeln!(
            io::stdout(),
            "the WAL from backup {} on is whole\n{outcome} {} on timeline {}, with {commits}",
            plan.backup.name,
            plan.end_lsn,
            plan.timeline
        )
    }
}

fn plan(recovery: Recovery) -> Result<RecoveryPlan> {
    let plan = spin("checking the WAL", || recovery.plan())?;
    for warning in &plan.warnings {
        log(&format!("warning: {warning}"));
    }
    Ok(plan)
}

impl Recover {
    pub fn run(self) -> Result {
        let (goal, mut recovery) = (&self.goal, self.goal.recovery()?);
        for (old, new) in &self.tablespace_mapping {
            recovery = recovery.move_tablespace(old, new);
        }
        let plan = plan(recovery)?;
        let Some(pgdata) = self.pgdata.filter(|_| !self.dry_run) else {
            return Ok(goal.report(&plan, "a recovery would end at")?);
        };
        let has_target = goal.target() != RecoveryTarget::End;
        let restore_command =
            goal.sources.restore_command(&goal.quorum, has_target.then_some(plan.end_lsn))?;
        let end_command = server_command(&["end-recovery".into()])?;
        spin("restoring the backup", || plan.prepare(&pgdata, &restore_command, &end_command))?;
        if !pgdata.join("postgresql.conf").exists() {
            log(
                "warning: the backup has no postgresql.conf; the cluster keeps its settings elsewhere, as on Debian",
            );
        }
        for warning in goal.sources.secret_warnings() {
            log(&format!("warning: {warning}"));
        }
        if rustix::process::geteuid().is_root() {
            log("warning: the files are root's; give them to the user that runs PostgreSQL");
        }
        goal.report(&plan, "the recovery will end at")?;
        if !goal.json {
            writeln!(
                io::stdout(),
                "start PostgreSQL on {} to run it",
                printable(&pgdata.to_string_lossy())
            )?;
        }
        Ok(())
    }
}

impl Drill {
    pub fn run(self) -> Result {
        if rustix::process::geteuid().is_root() {
            return Err(Failure::Usage(
                "PostgreSQL does not run as root; run the drill as another user".into(),
            ));
        }
        let (goal, scratch) = (&self.goal, self.scratch.unwrap_or_else(std::env::temp_dir));
        let plan = plan(goal.recovery()?)?;
        let restore_command = goal.sources.restore_command(&goal.quorum, Some(plan.end_lsn))?;
        spin("replaying the backup", || {
            plan.drill(&scratch, self.pg_bin.as_deref(), &restore_command)
        })?;
        Ok(goal.report(&plan, "PostgreSQL replayed it up to")?)
    }
}

impl EndRecovery {
    pub fn run(self) -> Result {
        Ok(end_recovery(".")?)
    }
}
