//! `wal`.

mod accept;
mod holdings;
mod inspect;
mod listening;
mod receive;
pub mod restore;

use clap::Subcommand;

use crate::grid::printable;
use crate::{Failure, Result, output};

#[derive(Subcommand)]
pub enum Wal {
    Receive(Box<receive::Receive>),
    Restore(restore::RestoreFile),
    Accept(accept::Accept),
    Status(inspect::ShowStatus),
    Verify(inspect::Verify),
}

impl Wal {
    pub fn run(self) -> Result {
        // WAL holds every row, so the directories that hold it are private too.
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
        match self {
            Self::Receive(command) => command.run(),
            Self::Restore(command) => command.run(),
            Self::Accept(command) => command.run(),
            Self::Status(command) => command.run(),
            Self::Verify(command) => command.run(),
        }
    }
}

fn log(line: &str) {
    output::tell(format_args!("{}", printable(line)));
}

/// Handles SIGINT and SIGTERM.
fn on_signal(handler: impl FnMut() + Send + 'static) -> Result {
    ctrlc::set_handler(handler)
        .map_err(|cause| Failure::Other(format!("cannot handle signals: {cause}")))
}
