//! The `fewsync` command, with other engines for `bench` to measure against.

mod fjall;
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
        Peer::Database("rocksdb", kv::open::<rocksdb::Rocks<true>>),
        Peer::Database("rocksdb-uncompressed", kv::open::<rocksdb::Rocks<false>>),
        Peer::Database("fjall", kv::open::<fjall::Fjall>),
        Peer::Database("redb", kv::open::<redb::Redb>),
        Peer::Database("lmdb", kv::open::<lmdb::Lmdb>),
        Peer::Database("sqlite", sqlite::open),
        Peer::Log("raft-engine", raft_engine::open),
        Peer::Log("okaywal", okaywal::open),
        Peer::Transactions("rocksdb", txn::rocksdb::open),
        Peer::Transactions("fjall", txn::fjall::open_single_writer),
        Peer::Transactions("fjall-optimistic", txn::fjall::open_optimistic),
        Peer::Transactions("sqlite", txn::sqlite::open),
    ])
}

/// A peer's own result.
type Outcome<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn attempt<T>(work: impl FnOnce() -> Outcome<T>) -> Result<T> {
    work().map_err(Error::Engine)
}

/// The version of a crate that this was built with.
fn locked_version(name: &str) -> Option<&'static str> {
    let (_, rest) = include_str!("../Cargo.lock").split_once(&format!("name = \"{name}\"\n"))?;
    rest.split('"').nth(1)
}

fn object(settings: serde_json::Value) -> serde_json::Map<String, serde_json::Value> {
    settings.as_object().cloned().unwrap_or_default()
}
