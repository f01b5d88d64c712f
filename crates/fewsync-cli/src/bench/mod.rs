//! `bench`.

mod acceptor;
mod compare;
mod engine;
mod flush;
mod insert;
mod kv;
mod log;
mod mariadb;
mod peer;
mod queue;
mod results;
mod rounds;
mod txn;
mod versus;
mod workload;

use clap::Subcommand;

pub use peer::Peer;

use crate::Result;

#[derive(Subcommand)]
pub enum Bench {
    Insert(insert::Insert),
    Kv(kv::KvBench),
    Table(kv::TableBench),
    /// Durable transactions from many threads, or one that is larger than memory
    #[command(subcommand, after_help = "Example:\n  fewsync bench txn bank --threads 64")]
    Txn(txn::TxnBench),
    Log(log::LogBench),
    Acceptor(acceptor::AcceptorBench),
    Queue(queue::Queue),
    Flush(flush::FlushMethods),
    Mariadb(mariadb::StorageEngines),
    Versus(versus::Versus),
    Compare(compare::Compare),
}

impl Bench {
    pub fn run(self, peers: &[Peer]) -> Result {
        match self {
            Self::Insert(command) => command.run(peers),
            Self::Kv(command) => command.run(peers),
            Self::Table(command) => command.run(peers),
            Self::Txn(command) => command.run(peers),
            Self::Log(command) => command.run(peers),
            Self::Acceptor(command) => command.run(),
            Self::Queue(command) => command.run(peers),
            Self::Flush(command) => command.run(),
            Self::Mariadb(command) => command.run(),
            Self::Versus(command) => command.run(),
            Self::Compare(command) => command.run(),
        }
    }
}
