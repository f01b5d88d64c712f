//! `wal`.

mod accept;
mod inspect;

use clap::Subcommand;

use crate::Result;

#[derive(Subcommand)]
pub enum Wal {
    Accept(accept::Accept),
    Status(inspect::ShowStatus),
    Verify(inspect::Verify),
}

impl Wal {
    pub fn run(self) -> Result {
        match self {
            Self::Accept(command) => command.run(),
            Self::Status(command) => command.run(),
            Self::Verify(command) => command.run(),
        }
    }
}
