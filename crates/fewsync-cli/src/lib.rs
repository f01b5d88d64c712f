//! The `fewsync` command. It parses arguments and prints; the libraries do the work.
//!
//! It is a library only so that the benchmark's peers can be built into it, and has no stable API.
#![doc(hidden)]
#![forbid(unsafe_code)]

mod backup;
mod bench;
mod compact;
mod failure;
mod grid;
mod inspect;
mod keys;
mod limits;
mod load;
mod manual;
mod open;
mod output;
mod prepared;
mod probe;
mod progress;
mod rows;
mod salvage;
mod signals;
mod units;
mod wal;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

pub use bench::Peer;
use failure::{Failure, Result};

/// Durable writes with the fewest device flushes.
#[derive(Parser)]
#[command(name = "fewsync", version, max_term_width = 100)]
#[command(after_help = "Example:\n  fewsync load places.db zipcodes zipcodes.csv --key zip_code")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Load(load::Load),
    Get(rows::Get),
    Scan(rows::ScanRows),
    Delete(rows::Delete),
    Stat(inspect::Stat),
    Check(inspect::Check),
    Salvage(salvage::Salvage),
    Compact(compact::Compact),
    Prepared(prepared::Prepared),
    Backup(backup::TakeBackup),
    Backups(backup::ListBackups),
    Dump(backup::Dump),
    Restore(backup::Restore),
    Probe(probe::ProbeDir),
    /// Keep PostgreSQL WAL
    #[command(subcommand, after_help = "Example:\n  fewsync wal status -D /var/lib/wal")]
    Wal(wal::Wal),
    /// Run a benchmark
    #[command(subcommand, after_help = "Example:\n  fewsync bench insert --rows 1M")]
    Bench(bench::Bench),
    Completions(manual::Completions),
    Man(manual::Man),
}

/// Runs the command. `peers` are more engines for `bench`.
pub fn main(peers: &[Peer]) -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if wal::restore::was_meant(error.use_stderr()) => {
            let _ = error.print();
            return ExitCode::from(wal::restore::STOP_RECOVERY);
        }
        Err(error) => error.exit(),
    };
    let outcome = match cli.command {
        Command::Load(command) => command.run(),
        Command::Get(command) => command.run(),
        Command::Scan(command) => command.run(),
        Command::Delete(command) => command.run(),
        Command::Stat(command) => command.run(),
        Command::Check(command) => command.run(),
        Command::Salvage(command) => command.run(),
        Command::Compact(command) => command.run(),
        Command::Prepared(command) => command.run(),
        Command::Backup(command) => command.run(),
        Command::Backups(command) => command.run(),
        Command::Dump(command) => command.run(),
        Command::Restore(command) => command.run(),
        Command::Probe(command) => command.run(),
        Command::Wal(command) => command.run(),
        Command::Bench(command) => command.run(peers),
        Command::Completions(command) => command.run(),
        Command::Man(command) => command.run(),
    };
    let (message, code) = match outcome {
        Ok(()) | Err(Failure::ClosedPipe) => return ExitCode::SUCCESS,
        Err(Failure::NoSuchFile) => return ExitCode::FAILURE,
        Err(Failure::StopRecovery(message)) => (message, wal::restore::STOP_RECOVERY),
        Err(Failure::Usage(message)) => (message, 2),
        Err(Failure::Other(message)) => (message, 1),
    };
    output::tell(format_args!("error: {message}"));
    ExitCode::from(code)
}
