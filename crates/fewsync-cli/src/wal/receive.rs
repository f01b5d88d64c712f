//! `wal receive`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args};
use fewsync_acceptor::{
    BackupCompression, Compression, Lsn, ReceiverOptions, create_slot, drop_slot,
};
use fewsync_remote::Bucket;

use super::backup::BackupFlags;
use super::listening::Listening;
use super::primary::Primary;
use super::{log_with_time as log, stop_on_signal};
use crate::{Failure, Result, units};

/// Be a synchronous standby that only stores WAL, until SIGINT or SIGTERM. It takes pg_receivewal's flags
#[derive(Args)]
#[command(
    version,
    disable_help_flag = true,
    args_override_self = true,
    after_help = "Example:\n  fewsync wal receive -D /var/lib/wal -d 'host=db user=wal' --slot fewsync --backup-every 1d --keep-window 7d"
)]
pub struct Receive {
    /// Where the WAL is kept; it is made if need be
    #[arg(short = 'D', long = "directory", value_name = "DIR", required_unless_present_any = ["create_slot", "drop_slot"])]
    dir: Option<PathBuf>,
    /// The primary's slot that holds WAL back for this receiver; it is made if it is missing
    #[arg(short = 'S', long, value_name = "NAME")]
    slot: Option<String>,
    /// Only make the slot, and exit
    #[arg(long, requires = "slot", conflicts_with = "drop_slot")]
    create_slot: bool,
    /// With --create-slot, let the slot exist already
    #[arg(long)]
    if_not_exists: bool,
    /// Only drop the slot, and exit
    #[arg(long, requires = "slot")]
    drop_slot: bool,
    /// Exit once the WAL is durable up to here
    #[arg(short = 'E', long, value_name = "LSN")]
    endpos: Option<Lsn>,
    /// Exit at a lost connection or a failure of the disk, and do not try again
    #[arg(short = 'n', long)]
    no_loop: bool,
    /// How often to report to an idle primary; 0 is never
    #[arg(short = 's', long, value_name = "SECS", default_value = "10", value_parser = units::parse_duration)]
    status_interval: Duration,
    /// Compress finished segments: gzip, gzip:LEVEL, lz4 or none
    #[arg(short = 'Z', long, value_name = "METHOD", default_value = "none")]
    compress: Compression,
    /// Always in effect
    #[arg(long)]
    synchronous: bool,
    /// Ignored: nothing is acknowledged before it is durable
    #[arg(long)]
    no_sync: bool,
    /// Report flushed WAL as applied too, which releases commits under remote_apply
    #[arg(long)]
    report_apply: bool,
    /// If the primary no longer has the WAL from exactly here on, record the gap and go on
    #[arg(long, value_name = "LSN")]
    accept_gap: Option<Lsn>,
    /// Take WAL that the primary no longer has from another archive, as by 'cp /archive/{file} {path}'
    #[arg(long, value_name = "COMMAND")]
    other_archive: Option<String>,
    /// Serve the WAL to standbys, and the backups too to `wal recover`, on HOST:PORT
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Serve /metrics, /health and /protected over HTTP on HOST:PORT
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
    /// Also log each segment
    #[arg(short, long, action = ArgAction::Count)]
    verbose: u8,
    /// Print help
    #[arg(short = '?', long, action = ArgAction::Help)]
    help: (),
    #[command(flatten)]
    primary: Primary,
    #[command(flatten)]
    keeping: Keeping,
    #[command(flatten)]
    schedule: Schedule,
    #[command(flatten)]
    listening: Listening,
}

#[derive(Args)]
#[command(next_help_heading = "Base backups")]
struct Schedule {
    /// Take one whenever the newest is older than this, or there is none
    #[arg(long, value_name = "TIME", value_parser = units::parse_kept_age)]
    backup_every: Option<Duration>,
    /// Compress them: zstd, zstd:LEVEL, lz4, gzip, gzip:LEVEL or none
    #[arg(long, value_name = "METHOD", default_value = "zstd")]
    backup_compress: BackupCompression,
    #[command(flatten)]
    flags: BackupFlags,
}

#[derive(Args)]
#[command(
    next_help_heading = "Keeping; with any --keep flag, WAL that none of them and no backup keeps is removed"
)]
struct Keeping {
    /// Keep this many of the newest backups, and remove the others
    #[arg(long, value_name = "N")]
    keep_backups: Option<usize>,
    /// Keep the backups for a recovery to any moment within this time, and remove the others
    #[arg(long, value_name = "TIME", value_parser = units::parse_kept_age)]
    keep_window: Option<Duration>,
    /// Keep the segments that were written within this time
    #[arg(long, value_name = "TIME", value_parser = units::parse_kept_age)]
    keep_age: Option<Duration>,
    /// Keep this much of the newest WAL
    #[arg(long, value_name = "SIZE", value_parser = units::parse_kept_size)]
    keep_size: Option<usize>,
    /// Keep the WAL from this position on
    #[arg(long, value_name = "LSN")]
    keep_from: Option<Lsn>,
    /// Keep the WAL from the position or segment that this file names at the time, such as a backup_label
    #[arg(long, value_name = "FILE")]
    keep_from_file: Option<PathBuf>,
    /// Upload finished segments and backups to s3://BUCKET/PREFIX or file:///DIR, and remove no WAL before that
    #[arg(long, value_name = "URL")]
    upload: Option<String>,
}

impl Keeping {
    fn apply(self, mut options: ReceiverOptions) -> Result<ReceiverOptions> {
        if let Some(count) = self.keep_backups {
            options = options.keep_backups(count);
        }
        if let Some(window) = self.keep_window {
            options = options.keep_window(window);
        }
        options = self.keep_age.into_iter().fold(options, ReceiverOptions::keep_age);
        options = self
            .keep_size
            .map(|bytes| bytes as u64)
            .into_iter()
            .fold(options, ReceiverOptions::keep_bytes);
        options = self.keep_from.into_iter().fold(options, ReceiverOptions::keep_from);
        options = self.keep_from_file.into_iter().fold(options, ReceiverOptions::keep_from_file);
        let bucket = self
            .upload
            .map(|url| Bucket::open(&url))
            .transpose()
            .map_err(|cause| Failure::Usage(format!("--upload: {cause}")))?;
        Ok(bucket.into_iter().fold(options, |options, bucket| options.upload(bucket)))
    }
}

impl Receive {
    pub fn run(self) -> Result {
        let (primary, slot) = (self.primary.options()?, self.slot.as_deref().unwrap_or_default());
        if self.drop_slot {
            return Ok(drop_slot(&primary, slot)?);
        }
        let Some(dir) = self.dir.as_ref().filter(|_| !self.create_slot) else {
            let is_as_asked = create_slot(&primary, slot)? || self.if_not_exists;
            return if is_as_asked {
                Ok(())
            } else {
                Err(Failure::Other(format!("the slot {slot} already exists")))
            };
        };
        let mut options = ReceiverOptions::new(primary)
            .reconnect(!self.no_loop)
            .status_interval(self.status_interval)
            .timeout(self.listening.timeout)
            .compression(self.compress)
            .report_apply(self.report_apply)
            .on_event(log);
        options = self.slot.iter().fold(options, ReceiverOptions::slot);
        options = self.endpos.into_iter().fold(options, ReceiverOptions::stop_at);
        options = self.accept_gap.into_iter().fold(options, ReceiverOptions::accept_gap);
        options = self.metrics.iter().fold(options, ReceiverOptions::metrics);
        if let Some(address) = &self.listen {
            options = options.listen(self.listening.options(address)?);
        }
        if let Some(command) = &self.other_archive {
            options = options.other_archive(command);
        }
        if let Schedule { backup_every: Some(period), backup_compress, flags } = &self.schedule {
            options = options.back_up_every(*period, flags.options(*backup_compress));
        }
        if self.verbose > 0 {
            options = options.on_detail(log);
        }
        let receiver = self.keeping.apply(options)?.open(dir)?;
        stop_on_signal(receiver.stopper())?;
        receiver.address().iter().for_each(|address| log(&format!("listening on {address}")));
        receiver
            .metrics_address()
            .iter()
            .for_each(|address| log(&format!("serving metrics on {address}")));
        if self.no_sync {
            log("warning: --no-sync is ignored; nothing is acknowledged before it is durable");
        }
        if self.slot.is_none() {
            log("warning: without --slot, the primary may remove WAL while this receiver is away");
        }
        Ok(receiver.run()?)
    }
}
