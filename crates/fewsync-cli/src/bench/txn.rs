//! `bench txn`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, Subcommand};
use fewsync::{Durability, FlushSettings};
use fewsync_bench::insert::Embedded;
use fewsync_bench::txn::{self, Large, Settings, TxnEngine, Workload};
use fewsync_bench::{TransactionKind, scratch_dir};

use super::engine;
use super::peer::{self, Peer};
use super::results::Files;
use crate::open::{Flush, Memory};
use crate::progress::watch;
use crate::{Failure, Result, units};

/// Unless told otherwise, the accounts take this many times the memory budget.
const BUDGETS_OF_ACCOUNTS: u64 = 10;

#[derive(Subcommand)]
pub enum TxnBench {
    Bank(Bank),
    Tpcc(Tpcc),
    Large(LargeTransaction),
}

/// Transfer money between two random accounts, and check the total of all balances
#[derive(Args)]
#[command(after_help = "Example:\n  fewsync bench txn bank --threads 16 --data 1GiB --hot-rows 10")]
pub struct Bank {
    /// The number of accounts, in place of --data
    #[arg(long, value_name = "N", conflicts_with = "data", value_parser = units::parse_count)]
    accounts: Option<u64>,
    /// What the accounts take [default: ten times --memory]
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    data: Option<usize>,
    /// Transfer among only this many of the accounts
    #[arg(long, value_name = "N", value_parser = units::parse_count)]
    hot_rows: Option<u64>,
    #[command(flatten)]
    workers: Workers,
    #[command(flatten)]
    subject: Subject,
}

/// Run TPC-C's new-order and payment, and check its consistency conditions
#[derive(Args)]
#[command(after_help = "Example:\n  fewsync bench txn tpcc --warehouses 8 --threads 16")]
pub struct Tpcc {
    /// The number of warehouses, each of about 70 MiB
    #[arg(long, value_name = "N", default_value = "8", value_parser = units::parse_count)]
    warehouses: u64,
    /// The number of items; fewer make the warehouses smaller
    #[arg(long, value_name = "N", default_value = "100k", value_parser = units::parse_count)]
    items: u64,
    #[command(flatten)]
    workers: Workers,
    #[command(flatten)]
    subject: Subject,
}

/// Write many times the memory budget in one fewsync transaction, and watch the memory
#[derive(Args)]
#[command(after_help = "Example:\n  fewsync bench txn large --memory 8MiB --times 40")]
pub struct LargeTransaction {
    /// What the rows take, as a multiple of --memory
    #[arg(long, value_name = "N", default_value = "40", value_parser = units::parse_count)]
    times: u64,
    #[command(flatten)]
    subject: Subject,
}

#[derive(Args)]
struct Workers {
    /// The threads, each of which runs one transaction after another
    #[arg(long, value_name = "N", default_value_t = 64)]
    threads: usize,
    /// The length of the timed phase
    #[arg(long, value_name = "S", default_value = "10", value_parser = units::parse_duration)]
    seconds: Duration,
    /// Keep one more transaction open for all that time, after it has written an unrelated row
    #[arg(long)]
    open_transaction: bool,
}

#[derive(Args)]
struct Subject {
    /// fewsync for its concurrent transactions, fewsync-write for write(), or a peer
    #[arg(long, value_name = "NAME", default_value = "fewsync")]
    engine: String,
    /// Work in a fresh folder under this one, and remove only that
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    #[command(flatten)]
    memory: Memory,
    /// Decides the rows and the transactions
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    flush: Flush,
}

impl TxnBench {
    pub fn run(self, peers: &[Peer]) -> Result {
        match self {
            Self::Bank(Bank { accounts, data, hot_rows, workers, subject }) => {
                let bytes = data.map_or(subject.budgets(BUDGETS_OF_ACCOUNTS), |bytes| bytes as u64);
                let accounts = accounts.unwrap_or(Workload::accounts_in(bytes));
                subject.run(peers, Workload::Bank { accounts, hot_rows }, &workers)
            }
            Self::Tpcc(Tpcc { warehouses, items, workers, subject }) => {
                subject.run(peers, Workload::Tpcc { warehouses, items }, &workers)
            }
            Self::Large(LargeTransaction { times, subject }) => subject.run_large(times),
        }
    }
}

impl Subject {
    fn budgets(&self, times: u64) -> u64 {
        times.saturating_mul(self.memory.bytes as u64)
    }

    fn run(&self, peers: &[Peer], workload: Workload, workers: &Workers) -> Result {
        let Workers { threads, seconds: time, open_transaction } = *workers;
        let (dir, seed) = (self.dir.clone(), self.seed);
        let settings = Settings { dir, workload, threads, time, open_transaction, seed };
        settings.validate().map_err(|error| Failure::Usage(error.to_string()))?;
        let (peer, flush) = (peer::transactions(peers, &self.engine)?, self.flush.settings());
        if peer.is_some() && flush != FlushSettings::default() {
            return Err(Failure::Usage("a peer has no flush method or switch".into()));
        }
        self.files.check()?;
        self.files.report_one(watch(|observer| -> Result<_> {
            let scratch = scratch_dir(&self.dir)?;
            let engine: Box<dyn TxnEngine> = match peer {
                Some(open) => open(scratch.path(), self.memory.bytes)?,
                None => Box::new(self.fewsync(scratch.path(), flush)?),
            };
            Ok(txn::run(&*engine, &settings, observer))
        })?)
    }

    fn run_large(&self, times: u64) -> Result {
        let size = Large { bytes: self.budgets(times), seed: self.seed };
        size.validate().map_err(|error| Failure::Usage(error.to_string()))?;
        if peer::transactions(&[], &self.engine).is_err() {
            return Err(Failure::Usage("large runs only on fewsync or fewsync-write".into()));
        }
        self.files.check()?;
        self.files.report_one(watch(|observer| -> Result<_> {
            let scratch = scratch_dir(&self.dir)?;
            let engine = self.fewsync(scratch.path(), self.flush.settings())?;
            Ok(txn::large(&engine, size, observer))
        })?)
    }

    fn fewsync(&self, dir: &Path, flush: FlushSettings) -> Result<Embedded> {
        let kind = peer::transaction_kind(&self.engine).unwrap_or(TransactionKind::Begin);
        Ok(engine::embedded(dir, self.memory.bytes, Durability::Durable, flush)?.through(kind))
    }
}
