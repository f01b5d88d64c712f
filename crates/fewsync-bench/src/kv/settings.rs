//! What a run does, and its limits.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use super::data::STAMP_BYTES;
use crate::cases::{self, check_within};
use crate::{Error, Result};

const MAX_VALUE_BYTES: u64 = 16 << 20;

/// One timed part of a run. The load comes before them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Durable commits of one new entry.
    Commit,
    /// Durable commits of 1,000 new entries.
    Batch,
    /// Commits of one new entry that wait for no sync.
    Unsynced,
    /// Lookups of random keys.
    Get,
    /// The same on two threads.
    GetOnTwo,
    /// Scans of ten entries from random keys.
    ShortScan,
    /// Scans of everything.
    WholeScan,
    /// One of YCSB's workloads, from `'a'` to `'f'`.
    #[non_exhaustive]
    Ycsb(char),
    /// The removal of half of the entries.
    Remove,
}

impl Phase {
    /// Every phase, in the order in which they run. YCSB's are in the order that it recommends.
    pub const ALL: &[Self] = &[
        Self::Commit,
        Self::Batch,
        Self::Unsynced,
        Self::Get,
        Self::GetOnTwo,
        Self::ShortScan,
        Self::WholeScan,
        Self::Ycsb('a'),
        Self::Ycsb('b'),
        Self::Ycsb('c'),
        Self::Ycsb('f'),
        Self::Ycsb('d'),
        Self::Ycsb('e'),
        Self::Remove,
    ];

    /// The name that [`FromStr`] reads.
    pub fn name(self) -> String {
        match self {
            Self::Commit => "commit/1".into(),
            Self::Batch => "commit/1000".into(),
            Self::Unsynced => "commit/unsynced".into(),
            Self::Get => "get".into(),
            Self::GetOnTwo => "get/threads=2".into(),
            Self::ShortScan => "scan/10".into(),
            Self::WholeScan => "scan/all".into(),
            Self::Ycsb(letter) => format!("ycsb/{letter}"),
            Self::Remove => "remove".into(),
        }
    }
}

impl FromStr for Phase {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let all = || Self::ALL.iter().copied();
        all().find(|phase| phase.name().eq_ignore_ascii_case(text)).ok_or_else(|| {
            let names = Vec::from_iter(all().map(Self::name)).join(", ");
            Error::Setup(format!("unknown step {text:?}; choose from {names}"))
        })
    }
}

/// The size of a run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// A folder on the disk that holds the engine's files.
    pub dir: PathBuf,
    /// The entries or rows of the load.
    pub rows: u64,
    /// The entries in each transaction of the load and the removal, if not all. The table ignores it.
    pub batch: Option<u64>,
    /// The length of each value. The table's rows ignore it.
    pub value_bytes: usize,
    /// What runs after the load. The table has its own steps.
    pub phases: Vec<Phase>,
    /// The longest that each of those runs, except for the removal and the first whole scan.
    pub time: Duration,
    /// Decides the keys, the values and the order.
    pub seed: u64,
}

impl Default for Settings {
    fn default() -> Self {
        let (phases, time) = (Phase::ALL.to_vec(), Duration::from_secs(2));
        Self {
            dir: ".".into(),
            rows: 2_000_000,
            batch: None,
            value_bytes: 150,
            phases,
            time,
            seed: 1,
        }
    }
}

impl Settings {
    /// Whether a run with these settings is possible.
    pub fn validate(&self) -> Result<()> {
        check_within("rows", self.rows, 100..=1_000_000_000)?;
        check_within("entries in a batch", self.batch.unwrap_or(1), 1..=1_000_000_000)?;
        let lengths = STAMP_BYTES as u64..=MAX_VALUE_BYTES;
        check_within("bytes in a value", self.value_bytes as u64, lengths)?;
        cases::validate_time(self.time)
    }
}
