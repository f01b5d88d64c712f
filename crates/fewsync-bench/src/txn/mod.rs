//! Durable transactions from many threads, on any transactional key-value store.

mod bank;
mod embedded;
mod large;
mod row;
mod run;
mod settings;
mod tpcc;

pub use large::{Large, large};
pub use run::run;
pub use settings::{Settings, Workload};

use crate::{EngineCounts, Result};

/// The reads and writes of one transaction. It may run more than once.
pub type Work<'a> = &'a mut dyn FnMut(&mut dyn Txn) -> Result<()>;

/// Is given a key and its value.
pub type Visit<'a> = &'a mut dyn FnMut(u64, &[u8]) -> Result<()>;

/// A store under test: one ordered map, whose keys are below 2<sup>63</sup>.
pub trait TxnEngine: Sync {
    /// Its name, version and the settings that matter.
    fn settings(&self) -> serde_json::Map<String, serde_json::Value>;

    /// Adds a batch of rows, which need not be durable yet. Keys ascend, from batch to batch too.
    fn load(&self, rows: &[(u64, Vec<u8>)]) -> Result<()>;

    /// Makes the load durable, and finishes the work that it left for the background.
    fn settle(&self) -> Result<()>;

    /// Runs `work` as one transaction, again after each conflict, and returns once it is durable.
    fn transact(&self, work: Work<'_>) -> Result<()>;

    /// Whether others can commit while a transaction that has written is open.
    fn overlaps_writes(&self) -> bool;

    /// Visits every row, in key order.
    fn scan(&self, visit: Visit<'_>) -> Result<()>;

    /// Its own counters.
    fn counts(&self) -> EngineCounts;
}

/// An open transaction. It reads its own writes, and the workloads update rows in key order.
pub trait Txn {
    /// Reads a row, of which the caller uses only fields that never change.
    fn get(&mut self, key: u64) -> Result<Option<Vec<u8>>>;

    /// Reads a row that no other transaction may change before this one commits.
    fn get_for_update(&mut self, key: u64) -> Result<Option<Vec<u8>>>;

    /// Adds a row, or replaces one.
    fn put(&mut self, key: u64, value: &[u8]) -> Result<()>;
}

/// Reads a key that a store keeps as big-endian bytes.
///
/// # Errors
/// Any length but eight is a wrong answer.
pub fn decode_key(bytes: &[u8]) -> Result<u64> {
    match bytes.try_into() {
        Ok(bytes) => Ok(u64::from_be_bytes(bytes)),
        Err(_) => Err(crate::Error::Wrong(format!("a key has {} bytes, not 8", bytes.len()))),
    }
}
