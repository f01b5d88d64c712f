//! `wal backup` and `wal backups`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{ArgAction, Args, ValueEnum};
use fewsync_acceptor::{Backup, BackupCompression, BackupOptions, backups};
use serde_json::{Value, json};

use super::primary::Primary;
use super::sources::Sources;
use super::{log, stop_on_signal, time};
use crate::grid::Grid;
use crate::progress::spin;
use crate::{Result, units};

/// Take a base backup into the directory of a receiver that is running
#[derive(Args)]
#[command(
    disable_help_flag = true,
    after_help = "Example:\n  fewsync wal backup -D /var/lib/wal -d 'host=db user=wal'"
)]
pub struct TakeBackup {
    /// The receiver's directory
    #[arg(short = 'D', long = "directory", value_name = "DIR")]
    dir: PathBuf,
    /// zstd, zstd:LEVEL, lz4, gzip, gzip:LEVEL or none
    #[arg(short = 'Z', long, value_name = "METHOD", default_value = "zstd")]
    compress: BackupCompression,
    #[command(flatten)]
    flags: BackupFlags,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print help
    #[arg(short = '?', long, action = ArgAction::Help)]
    help: (),
    #[command(flatten)]
    primary: Primary,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Checkpoint {
    Fast,
    Spread,
}

#[derive(Args)]
pub struct BackupFlags {
    /// Whether the checkpoint that a backup begins with is immediate, or takes its usual time
    #[arg(long, value_name = "KIND", default_value = "fast")]
    checkpoint: Checkpoint,
    /// The most that the server sends of a backup in a second
    #[arg(long, value_name = "SIZE", value_parser = units::parse_kept_size)]
    max_rate: Option<usize>,
}

impl BackupFlags {
    pub fn options(&self, compression: BackupCompression) -> BackupOptions {
        let options = BackupOptions::new().compression(compression);
        let options = options.spread_checkpoint(self.checkpoint == Checkpoint::Spread);
        match self.max_rate {
            Some(bytes) => options.max_rate(bytes as u64),
            None => options,
        }
    }
}

pub fn to_json(backup: &Backup) -> Value {
    json!({
        "name": backup.name,
        "timeline": backup.timeline,
        "start_lsn": backup.start_lsn.to_string(),
        "end_lsn": backup.end_lsn.to_string(),
        "finished": time::text(backup.finished),
        "bytes": backup.bytes,
        "stored_bytes": backup.stored_bytes,
        "usable": backup.usable,
    })
}

impl TakeBackup {
    pub fn run(self) -> Result {
        let (primary, options) =
            (self.primary.options()?, self.flags.options(self.compress).on_event(log));
        stop_on_signal(options.stopper())?;
        let backup = spin("taking a backup", || options.take(&primary, &self.dir))?;
        if self.json {
            return Ok(writeln!(io::stdout(), "{:#}", to_json(&backup))?);
        }
        let [bytes, stored] = [backup.bytes, backup.stored_bytes].map(units::size);
        Ok(writeln!(
            io::stdout(),
            "took backup {}: {bytes}, stored in {stored}, up to {}",
            backup.name,
            backup.end_lsn
        )?)
    }
}

/// List base backups
#[derive(Args)]
#[command(after_help = "Example:\n  fewsync wal backups -D /var/lib/wal")]
pub struct ListBackups {
    #[command(flatten)]
    sources: Sources,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl ListBackups {
    pub fn run(self) -> Result {
        let (all, out) = (backups(&self.sources.open()?.on_event(log))?, &mut io::stdout().lock());
        if self.json {
            return Ok(writeln!(
                out,
                "{:#}",
                json!({ "backups": all.iter().map(to_json).collect::<Value>() })
            )?);
        }
        let numbers = ["timeline", "start", "end", "size", "stored"].map(|name| (name, true));
        let mut grid = Grid::new(
            [("name", false), ("finished", false)]
                .into_iter()
                .chain(numbers)
                .chain([("usable", false)]),
        );
        for backup in all {
            let cells = [
                backup.name,
                time::text(backup.finished),
                backup.timeline.to_string(),
                backup.start_lsn.to_string(),
                backup.end_lsn.to_string(),
                units::size(backup.bytes),
                units::size(backup.stored_bytes),
                if backup.usable { "yes" } else { "no" }.into(),
            ];
            grid.push(out, cells)?;
        }
        Ok(grid.finish(out)?)
    }
}
