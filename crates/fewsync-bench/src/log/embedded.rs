//! fewsync's log, through its public interface.

use std::path::Path;

use fewsync_log::{Durability, FlushSettings, Log, LogOptions};
use serde_json::{Map, Value};

use super::LogEngine;
use crate::{EngineCounts, Result};

struct Embedded {
    log: Log,
    flush: FlushSettings,
}

/// Makes a log with the default options, but for `flush` and how much it keeps for reuse.
pub fn open_fewsync(
    dir: &Path,
    kept_bytes: Option<u64>,
    flush: FlushSettings,
) -> Result<Box<dyn LogEngine>> {
    let options = LogOptions::new().flush(flush);
    let options = kept_bytes.into_iter().fold(options, LogOptions::spare_bytes);
    Ok(Box::new(Embedded { log: options.open(dir)?, flush }))
}

impl LogEngine for Embedded {
    fn settings(&self) -> Map<String, Value> {
        let settings: [(&str, Value); 5] = [
            ("engine", "fewsync".into()),
            ("version", env!("CARGO_PKG_VERSION").into()),
            ("flush_method", self.flush.method.name().into()),
            ("log_file_buffering", self.flush.log_file_buffering.into()),
            ("log_file_write_through", self.flush.log_file_write_through.into()),
        ];
        settings.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }

    fn commit(&self, record: &[u8]) -> Result<()> {
        Ok(self.log.commit(self.log.append(record)?, Durability::Durable)?)
    }

    fn stream(&self, records: &mut dyn Iterator<Item = &[u8]>) -> Result<()> {
        for record in records {
            self.log.append(record)?;
        }
        Ok(self.log.sync()?)
    }

    fn clear(&self) -> Result<()> {
        Ok(self.log.drop_before(self.log.stats().end)?)
    }

    fn read(&self, visit: &mut dyn FnMut(&[u8])) -> Result<bool> {
        let mut reader = self.log.read_from(self.log.stats().start)?;
        while let Some(record) = reader.next_record()? {
            visit(record.bytes);
        }
        Ok(true)
    }

    fn counts(&self) -> EngineCounts {
        let stats = self.log.stats();
        EngineCounts {
            syncs: Some(stats.io.syncs),
            bytes_written: Some(stats.io.bytes_written),
            bytes_read: Some(stats.io.bytes_read),
            disk_bytes: Some(stats.file_bytes),
            peak_resident_bytes: crate::machine::peak_resident_bytes(std::process::id()),
        }
    }
}
