//! The stores of `bench kv` and `bench table`. With no budget, each has its default options.

pub mod fjall;
pub mod lmdb;
pub mod redb;
pub mod rocksdb;
pub mod sqlite;

use std::path::{Path, PathBuf};

use fewsync_bench::EngineCounts;
use serde_json::{Map, Value};

/// What every store was opened with.
struct Home {
    dir: PathBuf,
    memory_bytes: Option<usize>,
}

impl Home {
    fn new(dir: &Path, memory_bytes: Option<usize>) -> Self {
        Self { dir: dir.into(), memory_bytes }
    }

    fn described(&self, mut settings: Value) -> Map<String, Value> {
        settings["memory_bytes"] = self.memory_bytes.into();
        crate::object(settings)
    }

    fn counts(&self) -> EngineCounts {
        EngineCounts::observed(&self.dir)
    }
}
