//! `/metrics` for Prometheus, `/health` and `/protected`.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use super::metrics::Metrics;
use super::watch::{Report, Watch};
use crate::Result;
use crate::events::Events;
use crate::net::http::{self, Response, put_metric};
use crate::net::{Listener, Rules};
use crate::receiver::protection::ProblemKind;

const SEND_PATIENCE: Duration = Duration::from_secs(5);

pub(super) fn serve(
    port: TcpListener,
    metrics: &Arc<Metrics>,
    watch: &Arc<Watch>,
    events: &Events,
) -> Result<Listener> {
    let (metrics, watch) = (Arc::clone(metrics), Arc::clone(watch));
    http::serve(port, Rules::open(SEND_PATIENCE), events, move |request| match &*request.path {
        "/metrics" => Response::Text(200, page(&metrics, &report(&metrics, &watch))),
        "/health" => {
            let problems = watch.report().protection.problems;
            let lasting = problems
                .iter()
                .filter(|problem| problem.kind.is_unhealthy())
                .map(ToString::to_string);
            verdict(
                metrics
                    .trouble()
                    .into_iter()
                    .chain(metrics.task_failures())
                    .chain(lasting)
                    .collect(),
                &[],
            )
        }
        "/protected" => {
            let found = report(&metrics, &watch).protection;
            verdict(found.problems.iter().map(ToString::to_string).collect(), &found.notes)
        }
        _ => Response::Text(404, "try /metrics, /health or /protected\n".into()),
    })
}

/// What the watch has found, and what is known of the stream at this moment.
fn report(metrics: &Metrics, watch: &Watch) -> Report {
    let mut report = watch.report();
    let found = &mut report.protection;
    if let Some(trouble) = metrics.trouble() {
        found.add(ProblemKind::NotStreaming, trouble, "the receiver keeps trying");
    } else if report.stream != metrics.stream() {
        found.add(
            ProblemKind::NotStreaming,
            "the primary has yet to be asked about this stream",
            "ask again",
        );
    } else if !metrics.has_caught_up() {
        found.add(
            ProblemKind::NotStreaming,
            "the receiver is behind the primary",
            "let it catch up",
        );
    }
    report
}

fn verdict(problems: Vec<String>, notes: &[String]) -> Response {
    let notes = notes.iter().map(|note| format!("note: {note}"));
    let (status, lines) =
        if problems.is_empty() { (200, vec!["ok".into()]) } else { (503, problems) };
    Response::Text(status, lines.into_iter().chain(notes).map(|line| line + "\n").collect())
}

fn page(metrics: &Metrics, report: &Report) -> String {
    use ProblemKind::*;
    let (problems, mut page) = (&report.protection.problems, metrics.page());
    let count = |kinds: &[ProblemKind]| {
        problems.iter().filter(|problem| kinds.contains(&problem.kind)).count() as u64
    };
    let is_synchronous = count(&[NotStreaming, NoPrimary, NotSynchronous, SharedName]) == 0;
    let rows = [
        (
            "protected",
            "Whether every commit would survive the primary now.",
            problems.is_empty().into(),
        ),
        (
            "synchronous",
            "Whether the primary's commits wait for this receiver.",
            is_synchronous.into(),
        ),
        (
            "gaps",
            "Stretches of WAL that were never received, or whose files are missing.",
            report.gaps,
        ),
        (
            "abandoned_timelines",
            "Timelines whose abandoned WAL holds commits.",
            count(&[AbandonedCommits]),
        ),
        ("backups", "Base backups from which the WAL is whole.", report.backups),
        (
            "newest_backup_timestamp_seconds",
            "When the newest of them was finished.",
            report.newest_backup,
        ),
    ];
    for (name, help, value) in rows {
        put_metric(&mut page, &format!("fewsync_wal_{name}"), help, value);
    }
    page
}
