//! The stores of `bench txn`. Every commit is synced.

pub mod fjall;
pub mod rocksdb;
pub mod sqlite;

use fewsync_bench::Error;

/// A peer's error as the benchmark's.
fn failed(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::Engine(error.into())
}
