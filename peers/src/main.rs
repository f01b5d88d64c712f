//! The `fewsync` command, with other engines for `bench` to measure against.

mod fjall;
mod insert;
mod kv;
mod lmdb;
mod okaywal;
mod raft_engine;
mod redb;
mod rocksdb;
mod sqlite;
mod ticker;
mod txn;

use fewsync_bench::{Error, Result};
use fewsync_cli::Peer;

fn main() -> std::process::ExitCode {
    fewsync_cli::main(&[
        Peer::Database("rocksdb", insert::open::<rocksdb::Rocks<true>>),
        Peer::Database("rocksdb-uncompressed", insert::open::<rocksdb::Rocks<false>>),
        Peer::Database("fjall", insert::open::<fjall::Fjall>),
        Peer::Database("redb", insert::open::<redb::Redb>),
        Peer::Database("lmdb", insert::open::<lmdb::Lmdb>),
        Peer::Database("sqlite", sqlite::open),
        Peer::Log("raft-engine", raft_engine::open),
        Peer::Log("okaywal", okaywal::open),
        Peer::Transactions("rocksdb", txn::rocksdb::open),
        Peer::Transactions("fjall", txn::fjall::open_single_writer),
        Peer::Transactions("fjall-optimistic", txn::fjall::open_optimistic),
        Peer::Transactions("sqlite", txn::sqlite::open),
        Peer::KeyValue("rocksdb", kv::rocksdb::open),
        Peer::KeyValue("fjall", kv::fjall::open),
        Peer::KeyValue("redb", kv::redb::open),
        Peer::KeyValue("lmdb", kv::lmdb::open),
        Peer::KeyValue("sqlite", kv::sqlite::open),
    ])
}

/// A peer's own result.
type Outcome<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn attempt<T>(work: impl FnOnce() -> Outcome<T>) -> Result<T> {
    work().map_err(Error::Engine)
}

/// A peer's error as the benchmark's.
fn failed(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::Engine(error.into())
}

/// The version of a crate that this was built with.
fn locked_version(name: &str) -> Option<&'static str> {
    let (_, rest) = include_str!("../Cargo.lock").split_once(&format!("name = \"{name}\"\n"))?;
    rest.split('"').nth(1)
}

fn object(settings: serde_json::Value) -> serde_json::Map<String, serde_json::Value> {
    settings.as_object().cloned().unwrap_or_default()
}
