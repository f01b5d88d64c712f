//! `bench flush`.

use std::path::PathBuf;

use clap::Args;
use fewsync_bench::insert::{FlushCase, Step};

use super::results::Files;
use super::rounds::Rounds;
use super::workload::Workload;
use crate::progress::watch;
use crate::{Failure, Result};

/// Compare flush methods on the Insert Benchmark's write steps, for fewsync or for MariaDB
#[derive(Args)]
#[command(
    after_help = "Example:\n  fewsync bench flush --mariadbd /usr/sbin/mariadbd --rows 4M --cases O_DIRECT_NO_FSYNC,O_DIRECT"
)]
pub struct FlushMethods {
    /// Start this MariaDB server in a scratch folder for each method [default: use fewsync]
    #[arg(long, value_name = "PATH")]
    mariadbd: Option<PathBuf>,
    /// The methods to run, in order, separated by commas; one may come twice [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    cases: Vec<String>,
    /// How many times each method runs; the medians are reported
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = Rounds::parser())]
    rounds: u16,
    #[command(flatten)]
    workload: Workload,
    #[command(flatten)]
    files: Files,
}

impl FlushMethods {
    pub fn run(self) -> Result {
        let (settings, cases) =
            (self.workload.settings(&Step::ORIGINAL[..2])?, self.chosen_cases()?);
        self.files.check()?;
        let Workload { dir, memory, .. } = &self.workload;
        let rounds = Rounds::new(cases.iter().map(|case| case.name().into()), self.rounds);
        rounds.run(&self.files, |case| {
            let (report, outcome) =
                watch(|observer| cases[case].run(dir, memory.bytes, &settings, observer))?;
            Ok((report, outcome.map_err(Failure::from)))
        })
    }

    fn chosen_cases(&self) -> Result<Vec<FlushCase>> {
        let all = self
            .mariadbd
            .as_deref()
            .map_or_else(|| Ok(FlushCase::of_fewsync()), FlushCase::of_mariadb)?;
        let find = |name: &String| {
            all.iter()
                .find(|case| case.name().eq_ignore_ascii_case(name.trim()))
                .cloned()
                .ok_or_else(|| {
                    let names: Vec<_> = all.iter().map(FlushCase::name).collect();
                    Failure::Usage(format!(
                        "unknown case {name:?}; choose from {}",
                        names.join(", ")
                    ))
                })
        };
        if self.cases.is_empty() { Ok(all) } else { self.cases.iter().map(find).collect() }
    }
}
