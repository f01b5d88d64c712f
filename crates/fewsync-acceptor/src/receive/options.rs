use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fewsync_disk::Volume;

use super::Receiver;
use crate::events::Events;
use crate::vault::Retention;
use crate::{Archive, Compression, ConnectOptions, ListenOptions, Lsn, Result};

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
    pub(super) archive: Option<Arc<dyn Archive>>,
    pub(super) listen: Option<ListenOptions>,
    pub(super) metrics: Option<String>,
    pub(super) events: Events,
    pub(super) details: Events,
    pub(super) volume: Volume,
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
            archive: None,
            listen: None,
            metrics: None,
            events: Events::default(),
            details: Events::default(),
            volume: Volume::default(),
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

    /// Uploads finished segments, and removes none before that.
    pub fn upload(self, archive: impl Archive + 'static) -> Self {
        Self { archive: Some(Arc::new(archive)), ..self }
    }

    /// Serves its WAL to standbys and to [`Restore`](crate::Restore).
    pub fn listen(self, listen: impl Into<ListenOptions>) -> Self {
        Self { listen: Some(listen.into()), ..self }
    }

    /// Serves `/metrics` and `/health` over HTTP on `HOST:PORT`.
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

    /// The disk to use.
    #[doc(hidden)]
    pub fn volume(self, volume: Volume) -> Self {
        Self { volume, ..self }
    }

    /// Makes `dir` if need be, locks and recovers it, and begins to listen.
    pub fn open(self, dir: impl AsRef<Path>) -> Result<Receiver> {
        Receiver::open(dir.as_ref(), self)
    }
}
