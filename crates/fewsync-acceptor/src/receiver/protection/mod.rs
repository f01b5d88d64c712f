//! Would every commit survive the loss of the primary now?

mod chain;
mod standby_names;
mod stream_file;
mod synchrony;

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use fewsync_disk::{ErrorKind, Volume};

pub(crate) use chain::{Depth, judge_chain, with_fresh_files};
pub(crate) use standby_names::StandbyNames;
pub use stream_file::{StreamFile, StreamInfo};
pub(crate) use synchrony::PrimaryView;

use super::directory::{Abandoned, Catalog, WalFiles};
use super::primary::{Primary, Server};
use crate::connect::Dialer;
use crate::{ConnectOptions, Error, Result, Stopper};

/// How long a check waits for a receiver to connect, and then to catch up.
const PATIENCE: Duration = Duration::from_secs(3);

/// A kind of [`Problem`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProblemKind {
    /// The receiver is not running, not connected, or has not caught up.
    NotStreaming,
    /// No primary of this cluster answers, or the receiver streams from a standby.
    NoPrimary,
    /// The primary acknowledges commits without waiting for this receiver.
    NotSynchronous,
    /// Commits wait for something that does not come.
    CommitsHang,
    /// Another standby can acknowledge commits in this receiver's name.
    SharedName,
    /// A primary takes commits on a timeline that the receiver does not follow.
    OtherPrimary,
    /// There is no base backup to recover from.
    NoBackup,
    /// WAL that should be stored is not.
    MissingWal,
    /// A change of timeline has left commits behind.
    AbandonedCommits,
    /// WAL or a backup cannot be read, or fails its checks.
    Damage,
}

impl ProblemKind {
    /// Its name in JSON, such as `no_backup`.
    pub fn name(self) -> &'static str {
        match self {
            Self::NotStreaming => "not_streaming",
            Self::NoPrimary => "no_primary",
            Self::NotSynchronous => "not_synchronous",
            Self::CommitsHang => "commits_hang",
            Self::SharedName => "shared_name",
            Self::OtherPrimary => "other_primary",
            Self::NoBackup => "no_backup",
            Self::MissingWal => "missing_wal",
            Self::AbandonedCommits => "abandoned_commits",
            Self::Damage => "damage",
        }
    }

    /// Whether `/health` fails on it too.
    pub(crate) fn is_unhealthy(self) -> bool {
        matches!(self, Self::CommitsHang | Self::SharedName | Self::OtherPrimary | Self::MissingWal)
    }
}

/// A reason why commits might not survive.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// Its kind.
    pub kind: ProblemKind,
    /// What is wrong.
    pub cause: String,
    /// What to do about it.
    pub remedy: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.cause, self.remedy)
    }
}

/// What a check has found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Protection {
    /// If there is none, every commit would survive.
    pub problems: Vec<Problem>,
    /// What the answer rests on, or could not see.
    pub notes: Vec<String>,
}

impl Protection {
    pub(crate) fn add(
        &mut self,
        kind: ProblemKind,
        cause: impl fmt::Display,
        remedy: impl fmt::Display,
    ) {
        self.problems.push(Problem { kind, cause: cause.to_string(), remedy: remedy.to_string() });
    }

    pub(crate) fn add_abandoned(&mut self, left: &Abandoned) {
        let timeline = left.timeline;
        let remedy = format!(
            "get them with `fewsync wal recover --timeline {timeline}`, or give them up with `fewsync wal abandon --timeline {timeline}`"
        );
        self.add(ProblemKind::AbandonedCommits, left, remedy);
    }

    pub(crate) fn add_standby(&mut self, stream: &StreamInfo) {
        let cause = format!("the receiver streams from {}, which is a standby", stream.host);
        self.add(
            ProblemKind::NoPrimary,
            cause,
            "start the primary, or add it to the receiver's hosts",
        );
    }

    /// For a primary of this cluster that the receiver does not stream from.
    pub(crate) fn add_other_primary(&mut self, host: &Dialer, server: &Server, catalog: &Catalog) {
        let (theirs, ours) = (server.identity.timeline, catalog.lineage.timeline);
        let cause = format!(
            "{host} is a primary on timeline {theirs}, whose commits do not come here: this WAL is on timeline {ours}"
        );
        let remedy = format!(
            "stop the server that should not be a primary; if that is the one on timeline {ours}, also run `fewsync wal abandon --timeline {ours}`"
        );
        self.add(ProblemKind::OtherPrimary, cause, remedy);
    }
}

/// Asks a host what it has, and leaves.
pub(crate) fn describe(host: &Dialer, stopper: Option<&Stopper>) -> Result<Server> {
    let mut primary = Primary(host.for_purpose("check").connect(stopper)?);
    let server = primary.describe();
    primary.0.say_goodbye();
    server
}

/// Finds out whether every commit of the primary would survive its loss now, from the receiver's
/// directory and from the hosts that `primary` names.
///
/// It reads the newest backup and all the WAL since, unless `is_quick`, when it only sees that
/// their files are there.
pub fn check(
    dir: impl AsRef<Path>,
    primary: &ConnectOptions,
    is_quick: bool,
) -> Result<Protection> {
    let (dir, dialer, mut found) = (dir.as_ref(), primary.resolve()?, Protection::default());
    let open = || WalFiles::of_directory(&Volume::default(), dir, None);
    let depth = if is_quick { Depth::Names } else { Depth::Contents };
    let stream = await_some(|| StreamFile::read(dir))?;
    let judge_files = |files: &WalFiles| {
        let mut found = judge_chain(files, depth)?;
        files.abandoned(&files.catalog.lineage)?.iter().for_each(|left| found.add_abandoned(left));
        Ok(found)
    };
    // The files come second, so that they are judged up to where the primary was when it was asked.
    match judge_hosts(&dialer, stream.as_ref(), &open, &mut found)
        .and_then(|()| with_fresh_files(open, judge_files))
    {
        Ok(chain) => found.problems.extend(chain.problems),
        Err(Error::Store(error)) if error.kind() == ErrorKind::NotFound => {
            found.add(ProblemKind::NotStreaming, error, "start `fewsync wal receive`");
        }
        Err(Error::Store(error)) => found.add(
            ProblemKind::Damage,
            error,
            "put a sound copy in its place, or begin a new directory",
        ),
        Err(error) => return Err(error),
    }
    Ok(found)
}

fn await_some<T>(mut look: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let began = Instant::now();
    loop {
        match look() {
            Ok(None) | Err(_) if began.elapsed() < PATIENCE => std::thread::sleep(PATIENCE / 60),
            found => return found,
        }
    }
}

fn judge_hosts(
    dialer: &Dialer,
    stream: Option<&StreamInfo>,
    open: &dyn Fn() -> Result<WalFiles>,
    found: &mut Protection,
) -> Result<()> {
    match stream {
        None => found.add(
            ProblemKind::NotStreaming,
            "no receiver is streaming into this directory",
            "if `fewsync wal receive` is running, its log has the reason; otherwise start it",
        ),
        Some(stream) if stream.is_from_standby => found.add_standby(stream),
        Some(_) => {}
    }
    let (catalog, mut others, mut has_primary) = (open()?.catalog, Vec::new(), false);
    for host in dialer.each_host() {
        let server = match describe(&host, None) {
            Ok(server) => server,
            Err(error) => {
                others.push(error.to_string());
                continue;
            }
        };
        if server.identity.system_id != catalog.cluster.system_id {
            others.push(format!("{host} is another cluster, {}", server.identity.system_id));
        } else if server.is_standby {
            others.push(format!("{host} is a standby"));
        } else if server.lineage != catalog.lineage {
            has_primary = true;
            found.add_other_primary(&host, &server, &catalog);
        } else if let Some(stream) = stream.filter(|stream| !stream.is_from_standby) {
            has_primary = true;
            PrimaryView::ask(&host, true, None)?.judge(stream, found);
            let wanted = server.identity.end;
            if await_some(|| Ok(Some(open()?.catalog.end()).filter(|end| *end >= wanted)))?
                .is_none()
            {
                let cause = format!(
                    "the WAL here ends at {}, and that of {host} at {wanted}",
                    open()?.catalog.end()
                );
                found.add(
                    ProblemKind::NotStreaming,
                    cause,
                    "let the receiver catch up, or see its log",
                );
            }
        } else {
            has_primary = true;
        }
    }
    if !has_primary {
        let cause = format!("no primary of this cluster answers: {}", others.join("; "));
        found.add(ProblemKind::NoPrimary, cause, "name the primary as for `fewsync wal receive`");
    }
    Ok(())
}
