use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fewsync_disk::Volume;

use super::Receiver;
use crate::events::Events;
use crate::receiver::backup::BackupRetention;
use crate::receiver::directory::Retention;
use crate::receiver::other_archive::OtherArchive;
use crate::{Archive, BackupOptions, Compression, ConnectOptions, ListenOptions, Lsn, Result};

/// How to run a [`Receiver`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ReceiverOptions {
    pub(super) primary: ConnectOptions,
    pub(super) slot: Option<String>,
    pub(super) end: Option<Lsn>,
    pub(super) reconnects: bool,
    pub(super) status_interval: Duration,
    pub(super) timeout: Duration,
    pub(super) reports_apply: bool,
    pub(super) accepted_gap: Option<Lsn>,
    pub(super) compression: Compression,
    pub(super) retention: Retention,
    pub(super) backup_retention: BackupRetention,
    pub(super) backup_schedule: Option<(Duration, BackupOptions)>,
    pub(super) other_archive: Option<OtherArchive>,
    pub(super) archive: Option<Arc<dyn Archive>>,
    pub(super) listen: Option<ListenOptions>,
    pub(super) metrics: Option<String>,
    pub(super) events: Events,
    pub(super) details: Events,
    /// `None` for the real disk.
    pub(super) volume: Option<Volume>,
}

impl ReceiverOptions {
    /// Streams from `primary`, without a slot, and keeps all WAL.
    pub fn new(primary: ConnectOptions) -> Self {
        Self {
            primary,
            slot: None,
            end: None,
            reconnects: true,
            status_interval: Duration::from_secs(10),
            timeout: Duration::from_secs(60),
            reports_apply: false,
            accepted_gap: None,
            compression: Compression::default(),
            retention: Retention::default(),
            backup_retention: BackupRetention::default(),
            backup_schedule: None,
            other_archive: None,
            archive: None,
            listen: None,
            metrics: None,
            events: Events::default(),
            details: Events::default(),
            volume: None,
        }
    }

    /// The primary's slot that holds WAL back for this receiver. It is made if it is missing.
    pub fn slot(self, name: impl Into<String>) -> Self {
        Self { slot: Some(name.into()), ..self }
    }

    /// Stops once the WAL is durable up to here.
    pub fn stop_at(self, end: Lsn) -> Self {
        Self { end: Some(end), ..self }
    }

    /// Whether it tries again after a lost connection or a failure of the disk, as by default.
    pub fn reconnect(self, reconnects: bool) -> Self {
        Self { reconnects, ..self }
    }

    /// How often an idle receiver reports to the primary: every 10 s by default, and with zero never.
    pub fn status_interval(self, status_interval: Duration) -> Self {
        Self { status_interval, ..self }
    }

    /// How long the primary may leave a question unanswered: a minute by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Whether to report flushed WAL as applied too, which releases commits under `remote_apply`.
    pub fn report_apply(self, reports_apply: bool) -> Self {
        Self { reports_apply, ..self }
    }

    /// If the primary no longer has the WAL from exactly `start` on, records a gap and goes on.
    pub fn accept_gap(self, start: Lsn) -> Self {
        Self { accepted_gap: Some(start), ..self }
    }

    /// Compresses finished segments, off the commit path.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    /// Keeps this much of the newest WAL. With any such rule, WAL that no rule keeps is removed.
    pub fn keep_bytes(mut self, bytes: u64) -> Self {
        self.retention.bytes = Some(bytes);
        self
    }

    /// Keeps the segments that were written within this time.
    pub fn keep_age(mut self, age: Duration) -> Self {
        self.retention.age = Some(age);
        self
    }

    /// Keeps the WAL from this position on.
    pub fn keep_from(mut self, position: Lsn) -> Self {
        self.retention.from = Some(position);
        self
    }

    /// Keeps the WAL from the first position or segment name in this file, which is read each time.
    pub fn keep_from_file(mut self, path: impl AsRef<Path>) -> Self {
        self.retention.from_file = Some(path.as_ref().into());
        self
    }

    /// Keeps this many of the newest usable backups, and the WAL from the oldest of them on. With
    /// any rule for backups, those that no rule keeps are removed, from the archive too.
    pub fn keep_backups(mut self, count: usize) -> Self {
        self.backup_retention.count = Some(count);
        self
    }

    /// Keeps the backups and the WAL that a recovery to any moment within this time needs.
    pub fn keep_window(mut self, window: Duration) -> Self {
        self.backup_retention.window = Some(window);
        self
    }

    /// Takes a backup whenever the newest usable one is older than `period`, or there is none.
    /// The receiver's own stopper and listener take the place of those in `options`.
    pub fn back_up_every(self, period: Duration, options: BackupOptions) -> Self {
        Self { backup_schedule: Some((period, options)), ..self }
    }

    /// Takes WAL that the primary no longer has from another tool's archive, by a `command` as for
    /// [`Restore::other_archive`](crate::Restore::other_archive).
    pub fn other_archive(self, command: impl Into<String>) -> Self {
        Self { other_archive: Some(OtherArchive(command.into())), ..self }
    }

    /// Uploads finished segments and backups, and removes no WAL before that.
    pub fn upload(self, archive: impl Archive + 'static) -> Self {
        Self { archive: Some(Arc::new(archive)), ..self }
    }

    /// Serves its WAL to standbys and to [`Restore`](crate::Restore).
    pub fn listen(self, listen: impl Into<ListenOptions>) -> Self {
        Self { listen: Some(listen.into()), ..self }
    }

    /// Serves `/metrics`, `/health` and `/protected` over HTTP on `HOST:PORT`.
    pub fn metrics(self, address: impl Into<String>) -> Self {
        Self { metrics: Some(address.into()), ..self }
    }

    /// Calls `listener` with a line for the log at each connection, change of timeline and failure.
    pub fn on_event(self, listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { events: Events::to(listener), ..self }
    }

    /// Likewise for each finished, uploaded and removed segment.
    pub fn on_detail(self, listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { details: Events::to(listener), ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        self.slot.as_deref().map(crate::net::check_slot_name).transpose()?;
        self.other_archive.as_ref().map(OtherArchive::check).transpose()?;
        self.backup_schedule.as_ref().map(|(_, options)| options.check()).transpose()?;
        let zero = if self.timeout.is_zero() {
            "the timeout"
        } else if self.backup_retention.count == Some(0) {
            "the number of backups to keep"
        } else if self.backup_schedule.as_ref().is_some_and(|(period, _)| period.is_zero()) {
            "the time between backups"
        } else {
            return Ok(());
        };
        Err(crate::Error::Settings(format!("{zero} must be above zero")))
    }

    /// The disk to use.
    #[doc(hidden)]
    pub fn volume(self, volume: Volume) -> Self {
        Self { volume: Some(volume), ..self }
    }

    /// Makes `dir` if need be, locks and recovers it, and begins to listen.
    pub fn open(self, dir: impl AsRef<Path>) -> Result<Receiver> {
        Receiver::open(dir.as_ref(), self)
    }
}
