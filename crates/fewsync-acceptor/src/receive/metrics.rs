//! `/metrics` for Prometheus, and `/health`.

use std::fmt::Write;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fewsync_disk::Volume;
use fewsync_disk::sync::Mutex;

use crate::events::Events;
use crate::net::{Listener, Socket, Transport};
use crate::vault::Shelf;
use crate::{Error, Lsn, Result};

const FLUSH_BUCKETS: [f64; 12] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0];
const MOST_SCRAPERS: usize = 16;
const REQUEST_TIME: Duration = Duration::from_secs(5);
const REQUEST_BYTES: usize = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Chore {
    Save,
    Tidy,
    Upload,
}

#[derive(Debug)]
pub(super) struct Metrics {
    shelf: Arc<Shelf>,
    volume: Volume,
    figures: Mutex<Figures>,
}

#[derive(Clone, Debug, Default)]
struct Figures {
    /// Why it is not streaming, and why each chore last failed.
    trouble: Option<String>,
    chores: [Option<String>; 3],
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
    pub(super) fn new(shelf: &Arc<Shelf>, volume: &Volume) -> Self {
        let figures =
            Figures { trouble: Some("it has not yet connected".into()), ..Figures::default() };
        Self { shelf: Arc::clone(shelf), volume: volume.clone(), figures: Mutex::new(figures) }
    }

    pub(super) fn set_streaming(&self, from: Lsn) {
        self.figures.lock().trouble = None;
        self.set_positions(from, from);
    }

    pub(super) fn set_trouble(&self, error: &Error) {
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

    pub(super) fn note(&self, chore: Chore, outcome: &Result<()>) {
        let mut figures = self.figures.lock();
        figures.upload_failures += u64::from(chore == Chore::Upload && outcome.is_err());
        figures.chores[chore as usize] = outcome.as_ref().err().map(ToString::to_string);
    }

    pub(super) fn time_flush(&self, time: Duration) {
        let mut figures = self.figures.lock();
        figures.flushes[FLUSH_BUCKETS.partition_point(|bound| *bound < time.as_secs_f64())] += 1;
        figures.flush_time += time;
    }

    fn page(&self) -> String {
        let (figures, catalog, mut page) =
            (self.figures.lock().clone(), self.shelf.catalog(), String::new());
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
                "gaps",
                "Recorded gaps in the stored WAL.",
                catalog.as_ref().map_or(0, |catalog| catalog.gaps().len() as u64),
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
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            let _ = writeln!(
                page,
                "# HELP fewsync_wal_{name} {help}\n# TYPE fewsync_wal_{name} {kind}\nfewsync_wal_{name} {value}"
            );
        }
        page + &figures.histogram()
    }

    fn answer(&self, path: &str) -> (&'static str, String) {
        let Figures { trouble, chores, stall, .. } = self.figures.lock().clone();
        let flushed = self.shelf.catalog().map_or(Lsn::ZERO, |catalog| catalog.end());
        let troubles: String = trouble
            .or(stall.filter(|(_, wanted)| flushed < *wanted).map(|(cause, _)| cause))
            .into_iter()
            .chain(chores.into_iter().flatten())
            .map(|line| line + "\n")
            .collect();
        match path.split('?').next() {
            Some("/metrics") => ("200 OK", self.page()),
            Some("/health") if troubles.is_empty() => ("200 OK", "ok\n".into()),
            Some("/health") => ("503 Service Unavailable", troubles),
            _ => ("404 Not Found", "try /metrics or /health\n".into()),
        }
    }

    pub(super) fn serve(self: &Arc<Self>, port: TcpListener, events: &Events) -> Result<Listener> {
        let metrics = Arc::clone(self);
        let serve = move |mut socket: Socket, _: &Events| {
            let Some((path, wants_body)) = read_request(&mut socket) else { return };
            let (status, body) = metrics.answer(&path);
            let kind = "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\nX-Content-Type-Options: nosniff";
            let head = format!(
                "HTTP/1.1 {status}\r\n{kind}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            );
            let _ =
                socket.send((head + if wants_body { &body } else { "" }).as_bytes(), REQUEST_TIME);
        };
        Listener::start(port, MOST_SCRAPERS, events.clone(), serve, |_, _| {})
    }
}

/// The path, and whether the answer should have a body.
fn read_request(socket: &mut Socket) -> Option<(String, bool)> {
    let (mut buf, mut filled, began) = (vec![0; REQUEST_BYTES], 0, Instant::now());
    loop {
        filled += socket
            .receive(&mut buf[filled..], REQUEST_TIME.checked_sub(began.elapsed())?)
            .ok()?
            .filter(|count| *count > 0)?;
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&buf[..filled]).ok()?.is_complete() {
            return Some((request.path?.into(), request.method != Some("HEAD")));
        }
    }
}
