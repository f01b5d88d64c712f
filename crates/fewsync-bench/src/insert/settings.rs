use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use crate::{Error, Result};

const MAX_CLIENTS: usize = 256;
pub(super) const MAX_ROWS: u64 = 1 << 40;
const MAX_TIME: Duration = Duration::from_secs(30 * 86_400);

/// One of the steps that may follow loading and indexing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    name: &'static str,
    pub(super) work: Work,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Work {
    Churn { rows_per_commit: usize },
    Ranges { inserts_per_second: u64 },
    Points { inserts_per_second: u64 },
    ColdRanges { inserts_per_second: u64 },
    BareCommits,
    DurableCommits,
}

impl Step {
    /// All of them, in the order in which they run.
    pub const ALL: &[Self] = &[
        Self { name: "l.i1", work: Work::Churn { rows_per_commit: 50 } },
        Self { name: "l.i2", work: Work::Churn { rows_per_commit: 5 } },
        Self { name: "qr100", work: Work::Ranges { inserts_per_second: 100 } },
        Self { name: "qp100", work: Work::Points { inserts_per_second: 100 } },
        Self { name: "qr500", work: Work::Ranges { inserts_per_second: 500 } },
        Self { name: "qp500", work: Work::Points { inserts_per_second: 500 } },
        Self { name: "qr1000", work: Work::Ranges { inserts_per_second: 1000 } },
        Self { name: "qp1000", work: Work::Points { inserts_per_second: 1000 } },
        Self { name: "qcold", work: Work::ColdRanges { inserts_per_second: 1000 } },
        Self { name: "bare/sync", work: Work::BareCommits },
        Self { name: "l.sync", work: Work::DurableCommits },
    ];

    /// Those of the original benchmark, which lacks the last three.
    pub const ORIGINAL: &[Self] = Self::ALL.split_at(8).0;

    /// Its name in results.
    pub fn name(self) -> &'static str {
        self.name
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

impl FromStr for Step {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|step| step.name.eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| {
                let names: Vec<_> = Self::ALL.iter().map(|step| step.name).collect();
                Error::Setup(format!(
                    "unknown step {text:?}; l.i0 and l.x always run, and the rest are {}",
                    names.join(", ")
                ))
            })
    }
}

/// The size of a run. The defaults take about a minute.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The rows that each client loads.
    pub rows: u64,
    /// The clients. Each has its own table.
    pub clients: usize,
    /// What runs after `l.x`.
    pub steps: Vec<Step>,
    /// The length of each of `l.i1` and `l.i2`.
    pub write_time: Duration,
    /// The length of each later step, if its writers keep up.
    pub query_time: Duration,
    /// The rest before the first query step.
    pub settle_time: Duration,
    /// Decides every value but the timestamps.
    pub seed: u64,
    /// Where `bare/sync` makes its folder. It should be on the engine's disk.
    pub bare_dir: PathBuf,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            rows: 5_000_000,
            clients: 1,
            steps: Step::ORIGINAL.to_vec(),
            write_time: Duration::from_secs(10),
            query_time: Duration::from_secs(4),
            settle_time: Duration::from_secs(1),
            seed: 1,
            bare_dir: ".".into(),
        }
    }
}

impl Settings {
    /// Whether a run with these settings is possible.
    pub fn validate(&self) -> Result<()> {
        let problem = if !(1..=MAX_ROWS).contains(&self.rows) {
            format!("the number of rows must be from 1 to {MAX_ROWS}")
        } else if !(1..=MAX_CLIENTS).contains(&self.clients) {
            format!("the number of clients must be from 1 to {MAX_CLIENTS}")
        } else if self.write_time.is_zero() || self.query_time.is_zero() {
            "a step must last more than zero seconds".into()
        } else if self.write_time.max(self.query_time).max(self.settle_time) > MAX_TIME {
            "a step must last at most 30 days".into()
        } else {
            return Ok(());
        };
        Err(Error::Setup(problem))
    }
}
