//! What a run does, and its limits.

use std::path::PathBuf;
use std::time::Duration;

use super::{bank, tpcc};
use crate::Result;
use crate::cases::{self, check_within};

const MAX_THREADS: u64 = 1024;
const MAX_ACCOUNTS: u64 = 10_000_000_000;

/// The data, and the transactions on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workload {
    /// Transfers between two random accounts.
    Bank {
        /// The number of accounts.
        accounts: u64,
        /// If given, only this many of the accounts take part.
        hot_rows: Option<u64>,
    },
    /// TPC-C's new-order and payment.
    Tpcc {
        /// The number of warehouses.
        warehouses: u64,
        /// The number of items, which is 100,000 in the standard. Customers scale with it.
        items: u64,
    },
}

impl Workload {
    /// The number of accounts whose keys and values take `bytes`.
    pub fn accounts_in(bytes: u64) -> u64 {
        bytes.div_ceil(bank::ROW_BYTES)
    }
}

/// The size of a run.
#[derive(Clone, Debug)]
pub struct Settings {
    /// A folder on the disk that holds the engine's files.
    pub dir: PathBuf,
    /// What to run.
    pub workload: Workload,
    /// The threads, each of which runs one transaction after another.
    pub threads: usize,
    /// The length of the timed phase.
    pub time: Duration,
    /// Whether one more transaction writes an unrelated row, and stays open all that time.
    pub open_transaction: bool,
    /// Decides the rows and the transactions.
    pub seed: u64,
}

impl Settings {
    /// Whether a run with these settings is possible.
    pub fn validate(&self) -> Result<()> {
        check_within("threads", self.threads as u64, 1..=MAX_THREADS)?;
        match self.workload {
            Workload::Bank { accounts, hot_rows } => {
                check_within("accounts", accounts, 2..=MAX_ACCOUNTS)?;
                check_within("hot rows", hot_rows.unwrap_or(accounts), 2..=accounts)?;
            }
            Workload::Tpcc { warehouses, items } => {
                check_within("warehouses", warehouses, 1..=tpcc::MAX_WAREHOUSES)?;
                check_within("items", items, tpcc::ITEMS)?;
            }
        }
        cases::validate_time(self.time)
    }
}
