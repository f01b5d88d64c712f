use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use crate::cases::{self, MAX_SIZE, SIZES};
use crate::{Error, Result};

const MAX_THREADS: usize = 1024;

/// One measurement. Its name may hold any number of threads or any size, within limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Case(pub(super) Work);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Work {
    BareCommit,
    BareStream,
    Commit { threads: usize },
    Stream { size: usize, reused: bool },
    BehindStream,
}

impl Case {
    /// The usual ones, in order.
    pub fn all() -> Vec<Self> {
        let commits = [1, 8, 64].map(|threads| Work::Commit { threads });
        let streams = [false, true].map(|reused| SIZES.map(|size| Work::Stream { size, reused }));
        let all = [
            &[Work::BareCommit],
            &commits[..],
            &[Work::BareStream],
            streams.as_flattened(),
            &[Work::BehindStream],
        ];
        all.concat().into_iter().map(Self).collect()
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Work::BareCommit => f.write_str("bare/commit"),
            Work::BareStream => f.write_str("bare/stream"),
            Work::Commit { threads } => write!(f, "commit/threads={threads}"),
            Work::Stream { size, reused: false } => write!(f, "stream/size={size}"),
            Work::Stream { size, reused: true } => write!(f, "reused/size={size}"),
            Work::BehindStream => f.write_str("commit/behind-stream"),
        }
    }
}

impl FromStr for Case {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = |prefix, most| {
            text.trim().strip_prefix(prefix)?.parse().ok().filter(|n| (1..=most).contains(n))
        };
        let commit = number("commit/threads=", MAX_THREADS).map(|threads| Work::Commit { threads });
        let stream =
            |prefix, reused| number(prefix, MAX_SIZE).map(|size| Work::Stream { size, reused });
        let numbered = commit.or(stream("stream/size=", false)).or(stream("reused/size=", true));
        let named = Self::all().into_iter().find(|case| case.to_string() == text.trim());
        named.or(numbered.map(Self)).ok_or_else(|| {
            Error::Setup(format!(
                "unknown case {text:?}; choose from commit/threads=N (up to {MAX_THREADS}), stream/size=N and \
                 reused/size=N (up to {MAX_SIZE}), commit/behind-stream, bare/commit and bare/stream"
            ))
        })
    }
}

/// The size of a run. The defaults take about a minute.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Each case works in a fresh folder under this one.
    pub dir: PathBuf,
    /// What to run, in order.
    pub cases: Vec<Case>,
    /// The length of each stream.
    pub bytes: u64,
    /// The length of each case of commits.
    pub time: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { dir: ".".into(), cases: Case::all(), bytes: 1 << 30, time: Duration::from_secs(3) }
    }
}

impl Settings {
    /// Whether a run with these settings is possible.
    pub fn validate(&self) -> Result<()> {
        cases::validate(self.bytes, self.time)
    }
}
