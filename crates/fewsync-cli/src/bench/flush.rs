//! `bench flush`.

use std::path::PathBuf;

use clap::Args;
use fewsync_bench::Labelled;
use fewsync_bench::insert::{FlushCase, Step};

use super::results::Files;
use super::workload::{Workload, watch};
use crate::{Failure, Result, output};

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
        let mut runs = Vec::new();
        let outcome = cases.iter().try_for_each(|case| {
            output::tell(format_args!("{}:", case.name()));
            let (report, outcome) = watch(|observer| {
                case.run(&self.workload.dir, self.workload.memory.bytes, &settings, observer)
            })?;
            runs.push(Labelled::new(case.name(), report));
            outcome
        });
        let reported = if runs.is_empty() { Ok(()) } else { self.files.report_many(&runs) };
        outcome?;
        reported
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
