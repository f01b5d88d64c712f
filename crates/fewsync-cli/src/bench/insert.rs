//! `bench insert`.

use clap::Args;
use fewsync::Durability;
use fewsync_bench::insert::{self, Embedded, Engine, Settings, Step};
use fewsync_bench::{Labelled, Observer, Report};

use super::results::Files;
use super::workload::{Workload, watch};
use crate::open::{Flush, durability_parser};
use crate::{Result, output};

/// The Insert Benchmark: load, index, churn and query a table, and check every answer
#[derive(Args)]
#[command(
    after_help = "Examples:\n  fewsync bench insert --rows 10M --memory 64MiB --html run.html\n  \
                        fewsync bench insert --engine postgres://me@localhost/scratch --rows 1M"
)]
pub struct Insert {
    /// A mysql:// or postgres:// URL; the password may be in MYSQL_PWD or PGPASSWORD
    #[arg(long, value_name = "URL", default_value = "fewsync")]
    engine: String,
    #[command(flatten)]
    workload: Workload,
    #[command(flatten)]
    files: Files,
    /// What a commit survives when it returns; the original benchmark uses written
    #[arg(long, value_name = "LEVEL", default_value = "written", ignore_case = true, value_parser = durability_parser())]
    durability: Durability,
    #[command(flatten)]
    flush: Flush,
}

impl Insert {
    pub fn run(self) -> Result {
        let settings = self.workload.settings(Step::ORIGINAL)?;
        self.files.check()?;
        let (report, outcome) = watch(|observer| self.measure(&settings, observer))?;
        let label = report.settings["engine"].as_str().unwrap_or_default().to_owned();
        let reported = self.files.report_one(Labelled::new(label, report));
        outcome?;
        reported
    }

    fn measure(
        &self,
        settings: &Settings,
        observer: &mut Observer<'_>,
    ) -> Result<(Report, fewsync_bench::Result<()>)> {
        if self.engine != "fewsync" {
            let server = insert::server(&self.engine)?;
            output::tell(format_args!(
                "note: the server's own memory, durability and flush settings apply, and are recorded"
            ));
            return Ok(insert::run(&*server, settings, observer));
        }
        let scratch = fewsync_bench::scratch_dir(&self.workload.dir)?;
        let engine = Embedded::create(
            scratch.path(),
            self.workload.memory.bytes,
            self.durability,
            self.flush.settings(),
        )?;
        if engine.settings()["direct_io"] == false {
            output::tell(format_args!(
                "warning: without direct I/O, the page cache adds to the engine's memory"
            ));
        }
        Ok(insert::run(&engine, settings, observer))
    }
}
