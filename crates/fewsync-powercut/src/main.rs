//! Power cuts under a real Linux file system.
//!
//! The file system lies on a loop device, which lies on one FUSE file that this program serves from
//! memory. So it sees each write and flush that a disk would, and can work out what a disk with a
//! volatile cache might hold had the power gone at any moment.
#![forbid(unsafe_code)]

mod campaign;
mod cuts;
mod device;
mod file_system;
mod guest;
mod handover;
mod image;
mod machine;
mod workloads;

use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};

use file_system::FileSystem;
use machine::Machine;

type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T = ()> = std::result::Result<T, Error>;

/// Power cuts and slow flushes under a real file system. It needs root.
///
/// It exits with 0 if nothing was lost, 1 if something was, and 2 if it has no verdict.
#[derive(Parser)]
#[command(name = "scripts/powercut", max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Cut(campaign::Cut),
    Slow(Slow),
    /// Fill the volume under a database, which must then reopen, read, delete and write again
    Full(Volume),
    #[command(hide = true)]
    Guest(guest::Guest),
    #[command(hide = true)]
    Workload(workloads::Workload),
}

#[derive(Args)]
struct Volume {
    /// The file system
    #[arg(long, default_value = "ext4")]
    fs: FileSystem,
    /// Its size in MiB. Only what is written takes memory
    #[arg(long, default_value_t = 512, value_parser = clap::value_parser!(u64).range(320..1 << 20))]
    mib: u64,
}

/// Run a command on a disk whose flushes take longer. $DIR is a folder there
#[derive(Args)]
struct Slow {
    #[command(flatten)]
    volume: Volume,
    /// What each flush takes
    #[arg(long, default_value_t = 2000)]
    flush_micros: u64,
    /// A shell command
    command: String,
}

fn run_once(volume: &Volume, flush_time: Duration, command: &str) -> Result<bool> {
    let machine = Machine { flush_time, ..Machine::new(volume.fs) };
    let outcome = machine.run_aloud(machine.format(volume.mib << 20)?, command)?;
    eprintln!("{} flushes", outcome.flushes);
    Ok(outcome.passed)
}

fn run(command: Command) -> Result<bool> {
    if !rustix::process::geteuid().is_root() {
        return Err("it needs root, to mount file systems in a namespace of its own".into());
    }
    match command {
        Command::Cut(cut) => cut.run(),
        Command::Slow(slow) => {
            run_once(&slow.volume, Duration::from_micros(slow.flush_micros), &slow.command)
        }
        Command::Full(volume) => run_once(&volume, Duration::ZERO, &workloads::command("full")),
        Command::Guest(guest) => guest.run(),
        Command::Workload(workload) => {
            Ok(workload.run().inspect_err(|error| eprintln!("{error}")).is_ok())
        }
    }
}

fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(passed) => ExitCode::from(u8::from(!passed)),
        Err(error) => {
            eprintln!("no verdict: {error}");
            ExitCode::from(2)
        }
    }
}
