//! What a running receiver knows of its own state, and the figures of it for Prometheus.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use fewsync_disk::Volume;
use fewsync_disk::sync::Mutex;

use crate::events::Events;
use crate::net::http::put_metric;
use crate::receiver::directory::SharedDir;
use crate::receiver::protection::{StreamFile, StreamInfo};
use crate::{Error, Lsn, ReceiverOptions, Result};

const FLUSH_BUCKETS: [f64; 12] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Task {
    Save,
    Tidy,
    Upload,
    Backup,
}

#[derive(Debug)]
pub(super) struct Metrics {
    shared: Arc<SharedDir>,
    volume: Volume,
    events: Events,
    figures: Mutex<Figures>,
    /// There is none on a simulated disk.
    stream_file: Mutex<Option<StreamFile>>,
}

#[derive(Clone, Debug, Default)]
struct Figures {
    /// Why it is not streaming, and why each task last failed.
    trouble: Option<String>,
    tasks: [Option<String>; 4],
    stream: Option<StreamInfo>,
    /// Whether that stream has once had all the server's WAL.
    has_caught_up: bool,
    /// The host that it should stream from instead.
    better_host: Option<String>,
    /// Why the files last failed, and the WAL that they must take to count as mended.
    stall: Option<(String, Lsn)>,
    received: Lsn,
    server_end: Lsn,
    interruptions: u64,
    upload_failures: u64,
    backlog: usize,
    /// The last counts those that were slower than every bucket.
    flushes: [u64; FLUSH_BUCKETS.len() + 1],
    flush_time: Duration,
}

impl Figures {
    fn histogram(&self) -> String {
        let (name, mut count, mut page) = ("fewsync_wal_flush_seconds", 0, String::new());
        let _ = writeln!(
            page,
            "# HELP {name} The write and the sync that a commit waits for.\n# TYPE {name} histogram"
        );
        for (bound, flushes) in FLUSH_BUCKETS
            .map(|bound| bound.to_string())
            .into_iter()
            .chain(["+Inf".into()])
            .zip(self.flushes)
        {
            count += flushes;
            let _ = writeln!(page, "{name}_bucket{{le=\"{bound}\"}} {count}");
        }
        page + &format!("{name}_sum {}\n{name}_count {count}\n", self.flush_time.as_secs_f64())
    }
}

impl Metrics {
    pub(super) fn new(shared: &Arc<SharedDir>, volume: &Volume, options: &ReceiverOptions) -> Self {
        let figures =
            Figures { trouble: Some("it has not yet connected".into()), ..Figures::default() };
        Self {
            shared: Arc::clone(shared),
            volume: volume.clone(),
            events: options.events.clone(),
            figures: Mutex::new(figures),
            stream_file: Mutex::new(options.volume.is_none().then(|| StreamFile::new(shared))),
        }
    }

    fn set_stream(&self, stream: Option<StreamInfo>) {
        if let Some(file) = &mut *self.stream_file.lock()
            && let Err(error) = file.write(stream.as_ref())
        {
            self.events.warn(format_args!("`fewsync wal check` will not see this stream: {error}"));
        }
        let figures = &mut *self.figures.lock();
        (figures.stream, figures.has_caught_up, figures.better_host) = (stream, false, None);
    }

    pub(super) fn set_streaming(&self, from: Lsn, stream: StreamInfo) {
        self.set_stream(Some(stream));
        self.figures.lock().trouble = None;
        self.set_positions(from, from);
    }

    pub(super) fn set_caught_up(&self) {
        self.figures.lock().has_caught_up = true;
    }

    pub(super) fn set_stopped(&self) {
        *self.stream_file.lock() = None;
        self.set_stream(None);
        self.figures.lock().trouble = Some("it is stopping".into());
    }

    pub(super) fn stream(&self) -> Option<StreamInfo> {
        self.figures.lock().stream.clone()
    }

    pub(super) fn has_caught_up(&self) -> bool {
        self.figures.lock().has_caught_up
    }

    /// Asks the receiver to leave `stream` for `host`, unless it has left it already.
    pub(super) fn suggest_host(&self, stream: &StreamInfo, host: String) {
        let mut figures = self.figures.lock();
        if figures.stream.as_ref() == Some(stream) {
            figures.better_host = Some(host);
        }
    }

    pub(super) fn take_better_host(&self) -> Option<String> {
        self.figures.lock().better_host.take()
    }

    pub(super) fn set_trouble(&self, error: &Error) {
        self.set_stream(None);
        let mut figures = self.figures.lock();
        figures.interruptions += u64::from(figures.trouble.replace(error.to_string()).is_none());
        if matches!(error, Error::Store(_)) {
            let earlier = figures.stall.take().map_or(Lsn::ZERO, |(_, wanted)| wanted);
            figures.stall = Some((error.to_string(), figures.received.max(earlier)));
        }
    }

    pub(super) fn set_positions(&self, received: Lsn, server_end: Lsn) {
        let figures = &mut *self.figures.lock();
        (figures.received, figures.server_end) = (received, server_end);
    }

    pub(super) fn set_backlog(&self, segments: usize) {
        self.figures.lock().backlog = segments;
    }

    pub(super) fn note(&self, task: Task, outcome: &Result<()>) {
        let mut figures = self.figures.lock();
        figures.upload_failures += u64::from(task == Task::Upload && outcome.is_err());
        figures.tasks[task as usize] = outcome.as_ref().err().map(ToString::to_string);
    }

    pub(super) fn time_flush(&self, time: Duration) {
        let mut figures = self.figures.lock();
        figures.flushes[FLUSH_BUCKETS.partition_point(|bound| *bound < time.as_secs_f64())] += 1;
        figures.flush_time += time;
    }

    pub(super) fn page(&self) -> String {
        let (figures, catalog, mut page) =
            (self.figures.lock().clone(), self.shared.catalog(), String::new());
        let flushed = catalog.as_ref().map_or(Lsn::ZERO, |catalog| catalog.end());
        let rows = [
            (
                "streaming",
                "Whether it is connected to the primary.",
                figures.trouble.is_none().into(),
            ),
            (
                "timeline",
                "The current timeline.",
                catalog.as_ref().map_or(0, |catalog| catalog.lineage.timeline.0.into()),
            ),
            (
                "start_lsn_bytes",
                "Where the stored WAL begins.",
                catalog.as_ref().map_or(0, |catalog| catalog.start().get()),
            ),
            ("received_lsn_bytes", "How far WAL has come.", figures.received.get()),
            ("flush_lsn_bytes", "How far WAL is durable.", flushed.get()),
            (
                "primary_lsn_bytes",
                "Where the primary last said that its WAL ends.",
                figures.server_end.get(),
            ),
            (
                "lag_bytes",
                "The primary's position less the durable one.",
                figures.server_end - flushed,
            ),
            (
                "upload_backlog_segments",
                "Finished segments that await their upload.",
                figures.backlog as u64,
            ),
            (
                "upload_failures_total",
                "Uploads that failed, and will be tried again.",
                figures.upload_failures,
            ),
            ("interruptions_total", "Streams that ended in an error.", figures.interruptions),
            ("syncs_total", "Syncs of files and of the directory.", self.volume.counts().syncs),
        ];
        for (name, help, value) in rows {
            put_metric(&mut page, &format!("fewsync_wal_{name}"), help, value);
        }
        page + &figures.histogram()
    }

    /// Why it is not storing WAL, if it is not.
    pub(super) fn trouble(&self) -> Option<String> {
        let Figures { trouble, stall, .. } = self.figures.lock().clone();
        let flushed = self.shared.catalog().map_or(Lsn::ZERO, |catalog| catalog.end());
        trouble.or(stall.filter(|(_, wanted)| flushed < *wanted).map(|(cause, _)| cause))
    }

    /// Why its work off the commit path last failed.
    pub(super) fn task_failures(&self) -> Vec<String> {
        self.figures.lock().tasks.iter().flatten().cloned().collect()
    }
}
