//! `bench queue`.

use std::path::PathBuf;

use clap::Args;
use fewsync_bench::insert;

use super::Peer;
use super::engine::Subject;
use super::results::Files;
use crate::open::Memory;
use crate::progress::watch;
use crate::{Result, units};

/// Push to a short queue and pop its head, to see whether deleted rows slow it down
#[derive(Args)]
#[command(after_help = "Example:\n  fewsync bench queue --depth 1000 --pops 1M")]
pub struct Queue {
    /// Work in a fresh folder under this one, and remove only that
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// The rows that wait in the queue
    #[arg(long, value_name = "N", default_value = "1000", value_parser = units::parse_count)]
    depth: u64,
    /// The pushes, and as many pops
    #[arg(long, value_name = "N", default_value = "1M", value_parser = units::parse_count)]
    pops: u64,
    #[command(flatten)]
    memory: Memory,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    subject: Subject,
}

impl Queue {
    pub fn run(self, peers: &[Peer]) -> Result {
        self.files.check()?;
        self.files.report_one(watch(|observer| {
            self.subject.with(peers, &self.dir, self.memory.bytes, |engine| {
                insert::queue(engine, self.depth, self.pops, observer)
            })
        })?)
    }
}
