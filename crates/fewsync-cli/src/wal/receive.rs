//! `wal receive`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args};
use fewsync_acceptor::{
    Compression, ConnectOptions, Error, Lsn, ReceiverOptions, create_slot, drop_slot,
};
use fewsync_remote::Bucket;

use super::listening::Listening;
use super::{log, on_signal};
use crate::{Failure, Result, units};

/// Be a synchronous standby that only stores WAL, until SIGINT or SIGTERM. It takes pg_receivewal's flags
#[derive(Args)]
#[command(
    version,
    disable_help_flag = true,
    args_override_self = true,
    after_help = "Example:\n  fewsync wal receive -D /var/lib/wal -d 'host=db user=wal' --slot fewsync --keep-age 7d"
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
    /// Serve the WAL to standbys and to `wal restore` on HOST:PORT
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Serve /metrics and /health over HTTP on HOST:PORT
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
    listening: Listening,
}

#[derive(Args)]
#[command(next_help_heading = "The primary, as for libpq, whose environment applies too")]
struct Primary {
    /// A connection string or a URI
    #[arg(
        short = 'd',
        long,
        value_name = "CONNSTR",
        default_value = "",
        hide_default_value = true
    )]
    dbname: String,
    /// Its host, or the directory of its socket
    #[arg(short = 'h', long)]
    host: Option<String>,
    /// Its port
    #[arg(short = 'p', long)]
    port: Option<String>,
    /// A role with REPLICATION
    #[arg(short = 'U', long, value_name = "NAME")]
    username: Option<String>,
    /// Never prompt for a password
    #[arg(short = 'w', long, overrides_with = "password")]
    no_password: bool,
    /// Prompt for the password
    #[arg(short = 'W', long)]
    password: bool,
}

#[derive(Args)]
#[command(
    next_help_heading = "Keeping WAL; with any --keep flag, what none of them keeps is removed"
)]
struct Keeping {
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
    /// Upload finished segments to s3://BUCKET/PREFIX or file:///DIR, and remove none before that
    #[arg(long, value_name = "URL")]
    upload: Option<String>,
}

impl Primary {
    fn options(&self) -> Result<ConnectOptions> {
        let mut given =
            [("host", &self.host), ("port", &self.port), ("user", &self.username)].into_iter();
        let set = |options: ConnectOptions, (keyword, value): (_, &Option<String>)| {
            value.iter().try_fold(options, |options, value| options.set(keyword, value))
        };
        let options = given.try_fold(ConnectOptions::parse(&self.dbname)?, set)?;
        let may_prompt = !self.no_password && std::io::stdin().is_terminal();
        if !(self.password || (may_prompt && matches!(options.check(), Err(Error::NoPassword)))) {
            return Ok(options);
        }
        let password = rpassword::prompt_password("Password: ")
            .map_err(|cause| Failure::Other(format!("cannot ask for the password: {cause}")))?;
        Ok(options.set("password", &password)?)
    }
}

impl Keeping {
    fn apply(self, mut options: ReceiverOptions) -> Result<ReceiverOptions> {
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
        if self.verbose > 0 {
            options = options.on_detail(log);
        }
        let receiver = self.keeping.apply(options)?.open(dir)?;
        let stopper = receiver.stopper();
        on_signal(move || stopper.stop())?;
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
