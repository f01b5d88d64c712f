//! okaywal. Every entry is synced, so a stream is entries of many chunks, each a segment long.

use std::path::{Path, PathBuf};

use fewsync_bench::log::LogEngine;
use fewsync_bench::{EngineCounts, Result};
use okaywal::{Configuration, LogVoid, WriteAheadLog};
use serde_json::{Map, Value, json};

use crate::attempt;

const SEGMENT_BYTES: usize = 16 << 20;
const BUFFER_BYTES: usize = 1 << 20;

struct Okay {
    log: WriteAheadLog,
    dir: PathBuf,
}

/// It reuses each segment as soon as it is full, so even a new log soon writes to reused files.
pub fn open(dir: &Path, _: Option<u64>) -> Result<Box<dyn LogEngine>> {
    let configuration = Configuration::default_for(dir)
        .preallocate_bytes((SEGMENT_BYTES + 2 * BUFFER_BYTES) as u32)
        .checkpoint_after_bytes(SEGMENT_BYTES as u64)
        .buffer_bytes(BUFFER_BYTES);
    Ok(Box::new(Okay { log: attempt(|| Ok(configuration.open(LogVoid)?))?, dir: dir.into() }))
}

impl LogEngine for Okay {
    fn settings(&self) -> Map<String, Value> {
        crate::object(json!({
            "engine": "okaywal",
            "version": crate::locked_version("okaywal"),
            "checkpoint_after_bytes": SEGMENT_BYTES,
            "buffer_bytes": BUFFER_BYTES,
        }))
    }

    fn commit(&self, record: &[u8]) -> Result<()> {
        attempt(|| {
            let mut entry = self.log.begin_entry()?;
            entry.write_chunk(record)?;
            Ok(entry.commit().map(drop)?)
        })
    }

    fn stream(&self, records: &mut dyn Iterator<Item = &[u8]>) -> Result<()> {
        let mut records = records.peekable();
        attempt(|| {
            while records.peek().is_some() {
                let (mut entry, mut bytes) = (self.log.begin_entry()?, 0);
                while bytes < SEGMENT_BYTES
                    && let Some(record) = records.next()
                {
                    entry.write_chunk(record)?;
                    bytes += record.len();
                }
                entry.commit()?;
            }
            Ok(())
        })
    }

    fn clear(&self) -> Result<()> {
        Ok(())
    }

    fn counts(&self) -> EngineCounts {
        EngineCounts::observed(&self.dir)
    }
}

impl Drop for Okay {
    fn drop(&mut self) {
        let _ = self.log.clone().shutdown();
    }
}
