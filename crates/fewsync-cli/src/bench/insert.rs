//! `bench insert`.

use clap::Args;
use fewsync_bench::insert::{self, Step};

use super::Peer;
use super::engine::Subject;
use super::results::Files;
use super::workload::Workload;
use crate::Result;
use crate::progress::watch;

/// The Insert Benchmark: load, index, churn and query a table, and check every answer
#[derive(Args)]
#[command(
    after_help = "Examples:\n  fewsync bench insert --rows 10M --memory 64MiB --html run.html\n  \
                        fewsync bench insert --engine postgres://me@localhost/scratch --rows 1M"
)]
pub struct Insert {
    #[command(flatten)]
    workload: Workload,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    subject: Subject,
}

impl Insert {
    pub fn run(self, peers: &[Peer]) -> Result {
        let settings = self.workload.settings(Step::ORIGINAL)?;
        self.files.check()?;
        let Workload { dir, memory, .. } = &self.workload;
        self.files.report_one(watch(|observer| {
            let run = |engine: &dyn insert::Engine| insert::run(engine, &settings, observer);
            self.subject.with(peers, dir, memory.bytes, run)
        })?)
    }
}
