//! Looks at the servers and the directory, off the commit path, for what the stream cannot show.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fewsync_disk::sync::{Condvar, Mutex, join_unless_current};

use super::course::Course;
use super::metrics::Metrics;
use crate::connect::Dialer;
use crate::events::Events;
use crate::receiver::backup::BackupStore;
use crate::receiver::directory::{Abandoned, SharedDir, Stretch, WalFiles, WalPath};
use crate::receiver::protection::{
    Depth, PrimaryView, Problem, ProblemKind, Protection, StreamInfo, describe, judge_chain,
    with_fresh_files,
};
use crate::wal::{Lineage, Tli};
use crate::{Lsn, ReceiverOptions, Result, Stopper};

/// How often it looks unasked: while a primary's commits may be waiting for it, and otherwise.
const URGENT_PERIOD: Duration = Duration::from_secs(1);
const PERIOD: Duration = Duration::from_secs(15);

/// A request gets a report of at most the first age, or else the last one after the second time.
const FRESH: Duration = Duration::from_millis(250);
const REQUEST_PATIENCE: Duration = Duration::from_millis(800);

const CONNECT_TIME: Duration = Duration::from_secs(2);

/// Each refused login is a line in the server's log.
const SQL_RETRY: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Default)]
pub(super) struct Report {
    pub(super) protection: Protection,
    /// The stream that it is about.
    pub(super) stream: Option<StreamInfo>,
    pub(super) gaps: u64,
    pub(super) backups: u64,
    /// In seconds since 1970.
    pub(super) newest_backup: u64,
}

#[derive(Debug, Default)]
struct Latest {
    report: Report,
    /// When the look that gave it began.
    began: Option<Instant>,
    is_wanted: bool,
}

#[derive(Debug)]
pub(super) struct Watch {
    shared: Arc<SharedDir>,
    metrics: Arc<Metrics>,
    dialer: Dialer,
    events: Events,
    has_monitor: bool,
    stopper: Stopper,
    latest: Mutex<Latest>,
    changed: Condvar,
}

/// What the commits in abandoned WAL depend on.
type Cut = (Lineage, Vec<Stretch>, BTreeMap<Tli, Lsn>);

/// What one look leaves for the next.
#[derive(Default)]
struct Memory {
    sql_refused: Option<Instant>,
    abandoned: Option<(Cut, Vec<Abandoned>)>,
    logged: Vec<Problem>,
}

/// Dropping it ends the thread.
pub(super) struct Watching(Arc<Watch>, Option<JoinHandle<()>>);

impl Drop for Watching {
    fn drop(&mut self) {
        self.0.stopper.stop();
        drop(self.0.latest.lock());
        self.0.changed.notify_all();
        if let Some(thread) = self.1.take() {
            join_unless_current(thread);
        }
    }
}

impl Watch {
    pub(super) fn new(
        shared: &Arc<SharedDir>,
        metrics: &Arc<Metrics>,
        dialer: &Dialer,
        options: &ReceiverOptions,
    ) -> Self {
        Self {
            shared: Arc::clone(shared),
            metrics: Arc::clone(metrics),
            dialer: dialer.within(CONNECT_TIME),
            events: options.events.clone(),
            has_monitor: options.metrics.is_some(),
            stopper: Stopper::default(),
            latest: Mutex::default(),
            changed: Condvar::new(),
        }
    }

    fn has_choice(&self) -> bool {
        self.dialer.hosts() > 1 && !self.dialer.wants_standby()
    }

    /// With one host and no monitor, it has nothing to do.
    pub(super) fn start(self: &Arc<Self>) -> Result<Watching> {
        let own = Arc::clone(self);
        let is_needed = self.has_monitor || self.has_choice();
        let thread = is_needed.then(|| self.events.spawn("fewsync-watch", move || own.run()));
        Ok(Watching(Arc::clone(self), thread.transpose()?))
    }

    pub(super) fn report(&self) -> Report {
        let (asked, mut latest) = (Instant::now(), self.latest.lock());
        let is_stale = |latest: &mut Latest| latest.began.is_none_or(|began| began + FRESH < asked);
        if is_stale(&mut latest) {
            latest.is_wanted = true;
            self.changed.notify_all();
            self.changed.wait_while_until(&mut latest, is_stale, asked + REQUEST_PATIENCE);
        }
        latest.report.clone()
    }

    fn run(&self) {
        let mut memory = Memory::default();
        while !self.stopper.is_stopped() {
            let mut latest = self.latest.lock();
            let rests = |latest: &mut Latest| !latest.is_wanted && !self.stopper.is_stopped();
            self.changed.wait_while_until(&mut latest, rests, Instant::now() + URGENT_PERIOD);
            let stream = self.metrics.stream();
            let is_doubtful = latest.report.protection.problems.iter().any(|problem| {
                matches!(
                    problem.kind,
                    ProblemKind::NoPrimary
                        | ProblemKind::AbandonedCommits
                        | ProblemKind::OtherPrimary
                )
            });
            let is_due = std::mem::take(&mut latest.is_wanted)
                || latest.report.stream != stream
                || (is_doubtful && self.has_choice())
                || latest.began.is_none_or(|began| began.elapsed() >= PERIOD);
            drop(latest);
            if is_due && !self.stopper.is_stopped() {
                let (began, report) = (Some(Instant::now()), self.look(stream, &mut memory));
                self.log(&report, &mut memory);
                let latest = &mut *self.latest.lock();
                (latest.report, latest.began) = (report, began);
                self.changed.notify_all();
            }
        }
    }

    fn log(&self, report: &Report, memory: &mut Memory) {
        // The receiving thread has said why it does not stream.
        if report.stream.is_none()
            || report.stream != self.metrics.stream()
            || self.stopper.is_stopped()
        {
            return;
        }
        let problems = &report.protection.problems;
        for problem in problems.iter().filter(|problem| !memory.logged.contains(problem)) {
            self.events.warn(format_args!("not protected: {problem}"));
        }
        if problems.is_empty() && !memory.logged.is_empty() {
            self.events.tell("protected: every commit would survive the primary");
        }
        memory.logged.clone_from(problems);
    }

    fn look(&self, stream: Option<StreamInfo>, memory: &mut Memory) -> Report {
        let mut report = Report { stream, ..Report::default() };
        if self.shared.catalog().is_none() {
            report.protection.add(
                ProblemKind::NotStreaming,
                SharedDir::no_wal_yet(),
                "see the receiver's log",
            );
            return report;
        }
        let judged = with_fresh_files(
            || self.shared.files(),
            |files| self.look_at_files(files, &mut report, memory),
        );
        if let Some(stream) = report.stream.clone() {
            self.look_at_servers(&stream, &mut report.protection, memory);
        }
        match judged {
            Ok(chain) => report.protection.problems.extend(chain.problems),
            Err(error) => {
                report.protection.add(ProblemKind::Damage, error, "run `fewsync wal verify`")
            }
        }
        report
    }

    fn look_at_files(
        &self,
        files: &WalFiles,
        report: &mut Report,
        memory: &mut Memory,
    ) -> Result<Protection> {
        let (catalog, mut found, missing) =
            (&files.catalog, judge_chain(files, Depth::Names)?, files.missing()?);
        let path = WalPath::of(files, &catalog.lineage);
        // The chain's problems name a record that cannot be read.
        let mut usable = BackupStore::of(files).records().unwrap_or_default();
        usable.retain(|record| {
            record.is_usable(&path) && !record.needs_any(&missing, &catalog.lineage)
        });
        report.gaps = (catalog.gaps().len() + missing.len()) as u64;
        report.backups = usable.len() as u64;
        report.newest_backup =
            usable.last().map_or(0, |record| record.finished().as_second() as u64);

        let closed = catalog.stretches[..catalog.stretches.len() - 1].to_vec();
        let cut = (catalog.lineage.clone(), closed, files.given_up()?);
        let known = match memory.abandoned.take() {
            Some(known) if known.0 == cut => known,
            _ => (cut, files.abandoned(&catalog.lineage)?),
        };
        memory.abandoned.insert(known).1.iter().for_each(|left| found.add_abandoned(left));
        Ok(found)
    }

    fn look_at_servers(&self, stream: &StreamInfo, found: &mut Protection, memory: &mut Memory) {
        let (hosts, stopper) = (self.dialer.each_host(), Some(&self.stopper));
        let (own, others): (Vec<_>, Vec<_>) =
            hosts.iter().partition(|host| host.to_string() == stream.host);
        if stream.is_from_standby {
            found.add_standby(stream);
        } else if self.has_monitor {
            let tries_sql = memory.sql_refused.is_none_or(|at| at.elapsed() >= SQL_RETRY);
            match PrimaryView::ask(own.first().copied().unwrap_or(&self.dialer), tries_sql, stopper)
            {
                Ok(view) => {
                    if tries_sql {
                        memory.sql_refused = view.refuses_sql().then(Instant::now);
                    }
                    view.judge(stream, found);
                }
                Err(error) => {
                    let cause =
                        format!("the primary cannot be asked whether commits wait: {error}");
                    found.add(
                        ProblemKind::NoPrimary,
                        cause,
                        "let the receiver's role make a second connection",
                    );
                }
            }
        }
        for host in others.into_iter().filter(|_| self.has_choice()) {
            // A host that is down takes no commits.
            let (Ok(server), Ok(files)) = (describe(host, stopper), self.shared.files()) else {
                continue;
            };
            // Two names may lead to one server.
            let is_own = !stream.is_from_standby && server.lineage == files.catalog.lineage;
            if is_own
                || server.is_standby
                || server.identity.system_id != files.catalog.cluster.system_id
            {
                continue;
            }
            if server.lineage == files.catalog.lineage {
                let cause = format!(
                    "commits may hang: {host} is the primary, and the receiver streams from a standby"
                );
                found.add(ProblemKind::CommitsHang, cause, "it is about to change over");
            } else {
                found.add_other_primary(host, &server, &files.catalog);
            }
            let now = if stream.is_from_standby { Course::Standby } else { Course::Continues };
            match Course::of(&files, &server) {
                Ok(course) if course > now => self.metrics.suggest_host(stream, host.to_string()),
                Ok(_) => {}
                Err(error) => found.add(ProblemKind::Damage, error, "run `fewsync wal verify`"),
            }
        }
    }
}
