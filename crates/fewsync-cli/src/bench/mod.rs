//! `bench`.

mod compare;
mod flush;
mod insert;
mod results;
mod workload;

use clap::Subcommand;

use crate::Result;

#[derive(Subcommand)]
pub enum Bench {
    Insert(insert::Insert),
    Flush(flush::FlushMethods),
    Compare(compare::Compare),
}

impl Bench {
    pub fn run(self) -> Result {
        match self {
            Self::Insert(command) => command.run(),
            Self::Flush(command) => command.run(),
            Self::Compare(command) => command.run(),
        }
    }
}
