use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use fewsync_disk::UnknownName;

use crate::cases::{self, MAX_SIZE, SIZES};
use crate::{Error, Result};

const MAX_PIPELINED: usize = 1_000_000;
const MAX_IDLE: usize = 4000;

/// One measurement. Its name may hold other numbers than the usual ones, within limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Case(pub(super) Work);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Work {
    BareCommit,
    BareStream,
    /// One flushed append after another.
    Append(Load),
    /// Batches of small appends, each awaited.
    Pipeline {
        fsync: bool,
        count: usize,
    },
    Stream(Load),
    /// A stream on the baseline, which takes this many syncs to make a segment.
    Rename {
        syncs: usize,
        size: usize,
    },
    /// A stream beside idle timelines.
    Crowd {
        idle: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Load {
    pub(super) fsync: bool,
    /// Whether each append commits all before it.
    pub(super) commit: bool,
    pub(super) size: usize,
}

impl Case {
    /// The usual ones, in order.
    pub fn all() -> Vec<Self> {
        let loads = |sizes: &[usize]| {
            let switches = [(true, false), (true, true), (false, false), (false, true)];
            let with =
                |(fsync, commit)| sizes.iter().map(move |&size| Load { fsync, commit, size });
            switches.into_iter().flat_map(with).collect::<Vec<_>>()
        };
        let mut all = vec![Work::BareCommit];
        all.extend(loads(&[&[8], &SIZES[..]].concat()).into_iter().map(Work::Append));
        all.extend(
            [true, false]
                .map(|fsync| [1, 100, 10_000].map(|count| Work::Pipeline { fsync, count }))
                .as_flattened(),
        );
        all.push(Work::BareStream);
        all.extend(loads(&SIZES).into_iter().map(Work::Stream));
        all.extend(
            [3, 2].map(|syncs| SIZES.map(|size| Work::Rename { syncs, size })).as_flattened(),
        );
        all.into_iter().map(Self).collect()
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "fsync={}/commit={}/size={}", self.fsync, self.commit, self.size)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Work::BareCommit => f.write_str("bare/commit"),
            Work::BareStream => f.write_str("bare/stream"),
            Work::Append(load) => write!(f, "append/{load}"),
            Work::Pipeline { fsync, count } => write!(f, "pipeline/fsync={fsync}/n={count}"),
            Work::Stream(load) => load.fmt(f),
            Work::Rename { syncs, size } => write!(f, "rename/syncs={syncs}/size={size}"),
            Work::Crowd { idle } => write!(f, "crowd/idle={idle}"),
        }
    }
}

fn parse_work(words: &[&str]) -> Option<Work> {
    let number = |text: &str, most| text.parse().ok().filter(|number| (1..=most).contains(number));
    Some(match *words {
        ["bare", "commit"] => Work::BareCommit,
        ["bare", "stream"] => Work::BareStream,
        ["append", ref rest @ ..] => match parse_work(rest.get(..6).filter(|load| *load == rest)?)?
        {
            Work::Stream(load) => Work::Append(load),
            _ => return None,
        },
        ["pipeline", "fsync", fsync, "n", count] => {
            Work::Pipeline { fsync: fsync.parse().ok()?, count: number(count, MAX_PIPELINED)? }
        }
        ["fsync", fsync, "commit", commit, "size", size] => Work::Stream(Load {
            fsync: fsync.parse().ok()?,
            commit: commit.parse().ok()?,
            size: number(size, MAX_SIZE)?,
        }),
        ["rename", "syncs", syncs @ ("2" | "3"), "size", size] => {
            Work::Rename { syncs: number(syncs, 3)?, size: number(size, MAX_SIZE)? }
        }
        ["crowd", "idle", idle] => Work::Crowd { idle: number(idle, MAX_IDLE)? },
        _ => return None,
    })
}

impl FromStr for Case {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_work(&text.trim().split(['/', '=']).collect::<Vec<_>>()).map(Self).ok_or_else(|| {
            Error::Setup(format!(
                "unknown case {text:?}; choose from fsync=B/commit=B/size=N, append/fsync=B/commit=B/size=N and \
                 rename/syncs=2|3/size=N (up to {MAX_SIZE}), pipeline/fsync=B/n=N (up to {MAX_PIPELINED}), \
                 crowd/idle=N (up to {MAX_IDLE}), bare/commit and bare/stream, where B is true or false"
            ))
        })
    }
}

/// How messages reach the acceptor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// A lone append is a call. Any other goes, encoded, through a queue to another thread.
    #[default]
    Memory,
    /// Over loopback, where an append holds at most 128 KiB and a longer record takes several.
    Tcp,
}

impl Transport {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Tcp => "tcp",
        }
    }
}

impl FromStr for Transport {
    type Err = UnknownName;

    fn from_str(text: &str) -> std::result::Result<Self, UnknownName> {
        UnknownName::pick("transport", text, &[Self::Memory, Self::Tcp], Self::name)
    }
}

/// The size of a run. The defaults take about two minutes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Each case works in a fresh folder under this one.
    pub dir: PathBuf,
    /// What to run, in order.
    pub cases: Vec<Case>,
    /// The payload of each stream.
    pub bytes: u64,
    /// The length of each other case.
    pub time: Duration,
    /// How messages reach the acceptor.
    pub transport: Transport,
}

impl Default for Settings {
    fn default() -> Self {
        let (cases, time) = (Case::all(), Duration::from_secs(1));
        Self { dir: ".".into(), cases, bytes: 1 << 30, time, transport: Transport::default() }
    }
}

impl Settings {
    /// Whether a run with these settings is possible.
    pub fn validate(&self) -> Result<()> {
        cases::validate(self.bytes, self.time)
    }
}
