//! The built-in workloads. All that each stores follows from one number, which it acknowledges, so a
//! check needs only the highest. Each begins by checking what the last cut left, and goes on from there.

mod engine;
mod files;
mod full;
mod log;
mod mariadb;
mod primary;
mod receiver;
mod transactions;
mod wal;

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use fewsync::FlushMethod;

use crate::Result;
use crate::cuts::FirstCut;

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Engine,
    Transactions,
    Log,
    Wal,
    Receiver,
    Mariadb,
    Files,
    Full,
}

#[derive(Args)]
pub struct Workload {
    kind: Kind,
    #[arg(long, default_value = "auto")]
    method: FlushMethod,
    /// Only check.
    #[arg(long)]
    check: bool,
}

/// The shell commands that run a workload and check what a cut has left of it.
#[derive(Clone)]
pub struct Commands {
    pub run: String,
    pub check: String,
    pub first_cut: FirstCut,
}

/// The shell command for a workload.
pub fn command(arguments: &str) -> String {
    format!(r#"exec "$POWERCUT" workload {arguments}"#)
}

fn run_and_check(kind: &str, method: FlushMethod) -> Commands {
    Commands {
        run: command(&format!("{kind} --method {method}")),
        check: command(&format!("{kind} --check")),
        first_cut: FirstCut::AtMount,
    }
}

pub fn of_round(number: usize) -> Commands {
    let method = [FlushMethod::Auto, FlushMethod::Fsync, FlushMethod::ODsync][number / 5 % 3];
    run_and_check(["engine", "transactions", "log", "wal", "receiver"][number % 5], method)
}

pub fn files() -> Commands {
    run_and_check("files", FlushMethod::Auto)
}

pub fn mariadb() -> Commands {
    Commands { first_cut: FirstCut::AtFirstAck, ..run_and_check("mariadb", FlushMethod::Auto) }
}

pub fn unsynced() -> Commands {
    run_and_check("engine", FlushMethod::Nosync)
}

/// What a workload is given.
struct Setting {
    dir: PathBuf,
    acks: String,
    method: FlushMethod,
    only_checks: bool,
}

impl Setting {
    /// The highest number that was acknowledged under `label`, or zero.
    fn acknowledged(&self, label: &str) -> u64 {
        let numbers =
            self.acks.lines().filter_map(|line| line.strip_prefix(label)?.trim().parse().ok());
        numbers.max().unwrap_or(0)
    }

    fn require(&self, label: &str, found: u64) -> Result {
        let promised = self.acknowledged(label);
        ensure(
            found >= promised,
            format_args!("{label} {promised} was acknowledged, and {found} is left"),
        )
    }
}

fn ensure(holds: bool, otherwise: impl std::fmt::Display) -> Result {
    if holds { Ok(()) } else { Err(otherwise.to_string().into()) }
}

/// Mostly short, now and then long, and the same for the same seed.
fn payload(seed: u64, longest: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let most = if rng.u8(..40) == 0 { longest } else { 1500 };
    let mut bytes = vec![0; rng.usize(..most)];
    rng.fill(&mut bytes);
    bytes
}

impl Workload {
    pub fn run(self) -> Result {
        let variable = |name| std::env::var_os(name).ok_or("only the rig can run a workload");
        let (dir, acks) = (variable("DIR")?.into(), std::fs::read_to_string(variable("ACKS")?)?);
        let setting = Setting { dir, acks, method: self.method, only_checks: self.check };
        match self.kind {
            Kind::Engine => engine::run(&setting),
            Kind::Transactions => transactions::run(&setting),
            Kind::Log => log::run(&setting),
            Kind::Wal => wal::run(&setting),
            Kind::Receiver => receiver::run(&setting),
            Kind::Mariadb => mariadb::run(&setting),
            Kind::Files => files::run(&setting),
            Kind::Full => full::run(&setting),
        }
    }
}
