//! The stores of `bench txn`. Every commit is synced.

pub mod fjall;
pub mod rocksdb;
pub mod sqlite;
