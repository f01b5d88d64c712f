//! Durable appends and streams, on any write-ahead log and on the bare device.

mod case;
mod embedded;
mod run;

use std::path::Path;

pub use case::{Case, Settings};
pub use embedded::open_fewsync;
pub use run::run;

use crate::{EngineCounts, Result};

/// Makes a log in an empty folder. With `Some`, it should keep that many bytes of files for reuse.
pub type OpenLog<'a> = &'a dyn Fn(&Path, Option<u64>) -> Result<Box<dyn LogEngine>>;

/// A log under test.
pub trait LogEngine: Sync {
    /// Its name, version and the settings that matter.
    fn settings(&self) -> serde_json::Map<String, serde_json::Value>;

    /// Appends a record, and returns once it is durable.
    fn commit(&self, record: &[u8]) -> Result<()>;

    /// Appends records, and returns once all are durable.
    fn stream(&self, records: &mut dyn Iterator<Item = &[u8]>) -> Result<()>;

    /// Drops every record, so that its files can be reused.
    fn clear(&self) -> Result<()>;

    /// Visits each record since the last [`clear`](Self::clear), and says whether it could.
    fn read(&self, _visit: &mut dyn FnMut(&[u8])) -> Result<bool> {
        Ok(false)
    }

    /// Its own counters.
    fn counts(&self) -> EngineCounts;
}
