//! Other engines that are built into this process.

use std::path::Path;

use fewsync::Durability;
use fewsync_bench::TransactionKind;
use fewsync_bench::insert::Engine;
use fewsync_bench::kv::KvEngine;
use fewsync_bench::log::LogEngine;
use fewsync_bench::txn::TxnEngine;

use crate::{Failure, Result};

/// Another engine, by name.
#[derive(Clone, Copy, Debug)]
pub enum Peer {
    /// Creates a database in an empty folder, with a memory budget in bytes.
    Database(&'static str, OpenDatabase),
    /// Creates a log, as an [`OpenLog`](fewsync_bench::log::OpenLog) does.
    Log(&'static str, OpenLog),
    /// Creates a transactional store in an empty folder, with a memory budget in bytes.
    Transactions(&'static str, OpenTransactions),
    /// Creates a key-value store in an empty folder, with a memory budget in bytes or its default options.
    KeyValue(&'static str, OpenKeyValue),
}

type OpenDatabase = fn(&Path, usize, Durability) -> fewsync_bench::Result<Box<dyn Engine>>;
type OpenKeyValue = fn(&Path, Option<usize>) -> fewsync_bench::Result<Box<dyn KvEngine>>;
type OpenLog = fn(&Path, Option<u64>) -> fewsync_bench::Result<Box<dyn LogEngine>>;
type OpenTransactions = fn(&Path, usize) -> fewsync_bench::Result<Box<dyn TxnEngine>>;

/// The kind of fewsync's transactions that an engine's name asks for, if it does.
pub fn transaction_kind(name: &str) -> Option<TransactionKind> {
    match &*name.to_ascii_lowercase() {
        "fewsync-begin" => Some(TransactionKind::Begin),
        "fewsync-write" => Some(TransactionKind::Write),
        _ => None,
    }
}

/// `None` for fewsync itself.
pub fn database(peers: &[Peer], name: &str) -> Result<Option<OpenDatabase>> {
    let databases = peers.iter().filter_map(|peer| match *peer {
        Peer::Database(name, open) => Some((name, open)),
        _ => None,
    });
    find_store(databases.collect(), name, "a mysql:// or postgres:// URL, or ")
}

/// `None` for fewsync itself.
pub fn log(peers: &[Peer], name: &str) -> Result<Option<OpenLog>> {
    let logs = peers.iter().filter_map(|peer| match *peer {
        Peer::Log(name, open) => Some((name, open)),
        _ => None,
    });
    find(logs.collect(), name, "")
}

/// `None` for fewsync itself.
pub fn transactions(peers: &[Peer], name: &str) -> Result<Option<OpenTransactions>> {
    let stores = peers.iter().filter_map(|peer| match *peer {
        Peer::Transactions(name, open) => Some((name, open)),
        _ => None,
    });
    find_store(stores.collect(), name, "")
}

/// `None` for fewsync itself.
pub fn key_value(peers: &[Peer], name: &str) -> Result<Option<OpenKeyValue>> {
    let stores = peers.iter().filter_map(|peer| match *peer {
        Peer::KeyValue(name, open) => Some((name, open)),
        _ => None,
    });
    find_store(stores.collect(), name, "")
}

/// For a benchmark that takes either kind of fewsync's transactions.
fn find_store<T: Copy>(peers: Vec<(&str, T)>, wanted: &str, others: &str) -> Result<Option<T>> {
    if transaction_kind(wanted).is_some() {
        return Ok(None);
    }
    find(peers, wanted, &format!("{others}fewsync-begin, fewsync-write, "))
}

fn find<T: Copy>(peers: Vec<(&str, T)>, wanted: &str, others: &str) -> Result<Option<T>> {
    let found = peers.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
    if found.is_some() || wanted.eq_ignore_ascii_case("fewsync") {
        return Ok(found.map(|(_, open)| *open));
    }
    let names: String = peers.iter().map(|(name, _)| format!(", {name}")).collect();
    let hint = if peers.is_empty() { " (peers/run adds other engines)" } else { "" };
    Err(Failure::Usage(format!("unknown engine; give {others}fewsync{names}{hint}")))
}
