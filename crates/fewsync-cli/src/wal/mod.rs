//! `wal`.

mod accept;
mod backup;
mod check;
mod holdings;
mod inspect;
mod listening;
mod primary;
mod receive;
mod recover;
pub mod restore;
mod sources;
mod time;

use clap::Subcommand;
use fewsync_acceptor::Stopper;

use crate::grid::printable;
use crate::signals::{self, SIGHUP, SIGINT, SIGTERM};
use crate::{Result, output};

#[derive(Subcommand)]
pub enum Wal {
    Receive(Box<receive::Receive>),
    Backup(backup::TakeBackup),
    Backups(backup::ListBackups),
    Check(check::Check),
    Recover(recover::Recover),
    Drill(recover::Drill),
    Restore(restore::RestoreFile),
    Abandon(check::Abandon),
    Accept(accept::Accept),
    Status(inspect::ShowStatus),
    Verify(inspect::Verify),
    #[command(hide = true)]
    EndRecovery(recover::EndRecovery),
}

impl Wal {
    pub fn run(self) -> Result {
        // WAL holds every row, so the directories that hold it are private too.
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
        match self {
            Self::Receive(command) => command.run(),
            Self::Backup(command) => command.run(),
            Self::Backups(command) => command.run(),
            Self::Check(command) => command.run(),
            Self::Recover(command) => command.run(),
            Self::Drill(command) => command.run(),
            Self::Restore(command) => command.run(),
            Self::Abandon(command) => command.run(),
            Self::Accept(command) => command.run(),
            Self::Status(command) => command.run(),
            Self::Verify(command) => command.run(),
            Self::EndRecovery(command) => command.run(),
        }
    }
}

fn log(line: &str) {
    output::tell(format_args!("{}", printable(line)));
}

fn log_with_time(line: &str) {
    log(&format!("{:.3} {line}", jiff::Timestamp::now()));
}

/// Calls `stop` on SIGINT and SIGTERM. A terminal that hangs up stops nothing, since commits would hang.
fn on_signal(mut stop: impl FnMut() + Send + 'static) -> Result {
    signals::handle(&[SIGINT, SIGTERM, SIGHUP], move |signal| match signal {
        SIGHUP => log_with_time("SIGHUP is ignored; SIGINT or SIGTERM stops this"),
        _ => stop(),
    })
}

fn stop_on_signal(stopper: Stopper) -> Result {
    on_signal(move || stopper.stop())
}
